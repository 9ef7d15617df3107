"""The lists of values that a T1 file spells in Python, such as `[2**i for i in range(6)]`.

Python never runs the text. Each item is an expression of ours.
"""

import ast
from typing import Any

from autotune.codegen.expressions import Expression, parse_tree
from autotune.core.errors import AutotuneError

MAX_VALUES = 10_000
_MAX_LENGTH = 100_000


def parse_values(place: str, text: str) -> list[Any]:
    return _values(place, parse_tree(place, text, _MAX_LENGTH))


def _values(place: str, node: ast.expr) -> list[Any]:
    def value(item: ast.expr, /, **scope: Any) -> Any:
        return Expression(place, item, true_division=True).evaluate(scope)

    match node:
        case ast.List(items) | ast.Tuple(items):
            values = [value(item) for item in items]
        case ast.BinOp(left, ast.Add(), right):
            values = _values(place, left) + _values(place, right)
        case ast.Call(ast.Name("list"), [inner], []):
            values = _values(place, inner)
        case ast.Call(ast.Name("range"), limits, []):
            try:
                values = list(range(*map(value, limits))[: MAX_VALUES + 1])
            except (TypeError, ValueError) as error:
                raise AutotuneError(f"{place}: {error}") from None
        case ast.ListComp(item, [ast.comprehension(ast.Name(name), source, tests)]):
            scopes = [{name: each} for each in _values(place, source)]
            values = [value(item, **s) for s in scopes if all(value(t, **s) for t in tests)]
        case _:
            raise AutotuneError(
                f"{place}: {ast.unparse(node)!r:.60} is no list; give [1, 2], range(), "
                "[2**i for i in range(6)], or a sum of those"
            )
    if len(values) > MAX_VALUES:
        raise AutotuneError(f"{place} has more than {MAX_VALUES:,} values")
    return values
