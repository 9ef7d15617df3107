import json
import operator
import random
import subprocess

import pytest

from autotune.core.symbolic import (
    Expr,
    Formula,
    UntraceableError,
    cdiv,
    evaluate,
    from_data,
    minimum,
    select,
    to_cpp,
    to_data,
)

VALUES = {"m": 70_001, "n": 13}


def random_formula(rng, depth):
    """A function of m and n that works on numbers and on symbols."""
    if depth == 0:
        constant = rng.randint(-9, 99)
        return rng.choice([lambda m, n: m, lambda m, n: n, lambda m, n: constant])
    left, right = random_formula(rng, depth - 1), random_formula(rng, depth - 1)
    divisor = rng.choice([2, 7, 64])
    combine = rng.choice(
        [
            operator.add,
            operator.sub,
            minimum,
            lambda a, b: a * divisor * 1000,
            lambda a, b: a // divisor,
            lambda a, b: -a % divisor,
            lambda a, b: a // -divisor,
            lambda a, b: cdiv(a, divisor),
            lambda a, b: select(a % 2 == 0, a, b),
            lambda a, b: select(a >= b, 1, a),
        ]
    )
    return lambda m, n: combine(left(m, n), right(m, n))


def test_python_json_and_cpp_agree_on_random_formulas(tmp_path):
    rng = random.Random(1)
    formulas = [random_formula(rng, 3) for _ in range(300)]
    expected = [formula(**VALUES) for formula in formulas]
    traced = [formula(Expr("m"), Expr("n")) for formula in formulas]
    assert [evaluate(size, VALUES) for size in traced] == expected
    assert [Formula(size)(VALUES) for size in traced] == expected
    revived = [from_data(json.loads(json.dumps(to_data(size)))) for size in traced]
    assert [evaluate(size, VALUES) for size in revived] == expected

    prints = "".join(f'printf("%lld\\n", (long long){to_cpp(size)});\n' for size in traced)
    program = f"#include <stdio.h>\nint main() {{ long long m = 70001, n = 13;\n{prints} }}"
    subprocess.run(["c++", "-w", "-xc++", "-", "-o", "main"], input=program, text=True, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, text=True, check=True).stdout
    assert list(map(int, printed.split())) == expected


def test_branching_on_a_dimension_is_refused():
    with pytest.raises(UntraceableError, match="select"):
        bool(Expr("m") > 4)


def test_a_fraction_cannot_be_traced_since_cpp_would_truncate_it():
    with pytest.raises(UntraceableError, match=r"0\.5"):
        Expr("m") * 0.5


def test_plain_arithmetic_prints_plainly():
    assert to_cpp(cdiv(Expr("m"), 128) * 2) == "(((m + 127) / 128) * 2)"
