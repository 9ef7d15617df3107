import pickle
from pathlib import Path

import pytest

from autotune import AutotuneError
from autotune.codegen.expressions import parse, parse_list
from autotune.core.plan import IllegalConfigError

SCOPE = {"n": 10, "zero": 0, "real": "float", "sizes": [4, 8, 2]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("7/2", 3),
        ("cdiv(n, 4) * 4 - n % 4", 10),
        ("min(n, 3) + max(-1, -2)", 2),
        ("int2(n, 1)", (10, 1)),
    ],
)
def test_a_launchs_expressions(text, value):
    assert parse_list("--grid", text)[0].value({"n": 10}) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("n / 4 + n // 3 + 0.5", 5.5),
        ("2**n + (1 << 4) + (n >> 1) + (n & 6) + (n | 1)", 1058),
        ("1 < n <= 10 != 11", True),
        ("1 < n < 5 < n / zero", False),
        ("n in (1, 10) and n not in [2, 3] and 8 in sizes", True),
        ("zero == 0 or n % zero", True),
        ("zero and n % zero", 0),
        ("not zero and True", True),
        ("n % zero if zero else -n", -10),
        ("real == 'float'", True),
        ("abs(-n) + int(2.9) + min(n, 7, 9) + max(sizes) + sizes[-1]", 29),
        ("n > 1 and\n  n < 20", True),
    ],
)
def test_general_expressions(text, value):
    assert parse("--restrict", text).evaluate(SCOPE) == value


def test_true_division_is_asked_for_and_survives_pickling():
    expression = parse("a condition", "max(n / 4, sizes[zero] / 8)", true_division=True)
    assert expression.names == {"n", "sizes", "zero"}
    assert expression.evaluate(SCOPE) == 2.5
    assert pickle.loads(pickle.dumps(expression)).evaluate(SCOPE) == 2.5


@pytest.mark.parametrize("text", ["n / zero", "n % zero", "cdiv(n, zero)", "zero ** -1"])
def test_dividing_by_zero_rules_a_config_out(text):
    with pytest.raises(IllegalConfigError, match="--restrict divides by zero"):
        parse("--restrict", text).evaluate(SCOPE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real < n", "cannot work out 'real < n' with n=10, real='float': '<' not supported"),
        ("N > 1", "unknown name 'N'.*did you mean 'n'"),
        ("sizes[3]", "out of range"),
        ("abs(1, 2)", "one argument"),
        ("(-8) ** 0.5", "no fractional power"),
        ("9**9**9", "too large"),
        ("((9**300)**300)**300", "too large"),
        ("1 << 10**12", "too large"),
        ("2.0 ** 9999", "too large"),
        ("real * 10**12", "only numbers"),
        ("10**12 * [1]", "only numbers"),
        ("'%999999999999d' % n", "only numbers"),
        ("-" * 490 + "1", "nested too deeply"),
        ("n > 1 && n < 4", "write and, or and not"),
        ("n > 1, n < 4", "one expression"),
        ("True or n.real", "'n.real' is not supported"),
        ("[i for i in sizes]", "is not supported"),
    ],
)
def test_a_fault_is_one_line(text, message):
    with pytest.raises(AutotuneError, match=f"^--restrict.*{message}.*$"):
        parse("--restrict", text).evaluate(SCOPE)


@pytest.mark.parametrize(
    "text", ["open('made', 'w')", "n.real", "[n][0]", "9**9**9", "1+" * 600 + "1"]
)
def test_expressions_are_never_run_as_python(text):
    with pytest.raises(AutotuneError):
        parse_list("--grid", text)[0].value({"n": 10})
    with pytest.raises(AutotuneError):
        parse("--restrict", text).evaluate({"n": 10})
    assert not Path("made").exists()


@pytest.mark.parametrize("text", ["+".join("n" * 240), "-" * 240 + "n"])
def test_the_deepest_expression_fits_the_stack(text):
    expression = parse("--restrict", text)
    assert expression.evaluate(SCOPE) == expression.integer(SCOPE)
    assert str(expression).endswith("n")
