"""The expressions of `--args`, `--block`, `--grid`, `--shared` and `--set`.

They are parsed into a tree, and only the operators listed here are ever applied to it.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from autotune.core.errors import AutotuneError, unknown
from autotune.core.plan import require
from autotune.core.symbolic import cdiv

Value: TypeAlias = int | float | str | tuple[int, ...]
"""A number, a tensor's name, or a vector's members."""

MAX_LENGTH = 500

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"cdiv": cdiv, "min": min, "max": max}
_VECTOR = re.compile(r"(?:make_)?(?:u?int|dim)([234])")


@dataclass(frozen=True)
class Expression:
    option: str
    """Where it was given, for messages."""
    tree: ast.expr

    def __str__(self) -> str:
        return ast.unparse(self.tree)

    @property
    def names(self) -> set[str]:
        called = {id(node.func) for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        return {
            n.id for n in ast.walk(self.tree) if isinstance(n, ast.Name) and id(n) not in called
        }

    def value(self, scope: Mapping[str, Value]) -> Value:
        match self.tree:
            case ast.Name(name) if name in scope:
                return scope[name]
            case ast.Constant(float(number)):
                return number
            case ast.UnaryOp(ast.USub(), ast.Constant(float(number))):
                return -number
            case ast.Call(ast.Name(name), members, []) if vector := _VECTOR.fullmatch(name):
                if len(members) != int(vector[1]):
                    raise AutotuneError(f"{self.option}: {name}() takes {vector[1]} values")
                return tuple(self._integer(member, scope) for member in members)
        return self.integer(scope)

    def integer(self, scope: Mapping[str, Value]) -> int:
        return self._integer(self.tree, scope)

    def _integer(self, node: ast.expr, scope: Mapping[str, Value]) -> int:
        match node:
            case ast.Constant(int(number)):
                return int(number)
            case ast.Name(name) if name not in scope:
                raise AutotuneError(f"{self.option}: {unknown('name', name, scope)}")
            case ast.Name(name) if isinstance(known := scope[name], int):
                return known
            case ast.UnaryOp(ast.USub(), operand):
                return -self._integer(operand, scope)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                function = _OPERATORS[type(op)]
            case ast.Call(ast.Name(name), [left, right], []) if name in _FUNCTIONS:
                function = _FUNCTIONS[name]
            case _:
                raise AutotuneError(
                    f"{self.option}: {ast.unparse(node)!r} is not an integer expression; those "
                    "have whole numbers, dimensions, parameters, + - * / %, cdiv(), min() and max()"
                )
        operands = self._integer(left, scope), self._integer(right, scope)
        divides = function in (operator.floordiv, operator.mod, cdiv)
        require(not divides or operands[1] != 0, f"{self.option} divides by zero")
        return function(*operands)


def parse_list(option: str, text: str) -> list[Expression]:
    """Expressions separated by commas."""
    if len(text) > MAX_LENGTH:
        raise AutotuneError(f"{option} is longer than {MAX_LENGTH} characters")
    try:  # To Python, # would start a comment.
        tree = ast.parse(text.strip().replace("#", "?"), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise AutotuneError(f"{option}: cannot read {text!r}") from error
    return [
        Expression(option, item) for item in (tree.elts if isinstance(tree, ast.Tuple) else [tree])
    ]
