"""The expressions that users write for launches and restrictions.

A text is parsed into a tree, and the tree becomes closures. Python never runs the text: only the
operators listed here are applied.
"""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from autotune.core.errors import AutotuneError, unknown
from autotune.core.plan import IllegalConfigError
from autotune.core.symbolic import cdiv

Value: TypeAlias = int | float | str | tuple[int, ...]
"""A number, a tensor's name, or a vector's members."""
Scope: TypeAlias = Mapping[str, Any]
_Closure: TypeAlias = Callable[[Scope], Any]

MAX_LENGTH = 500
_MOST_BITS = 1024
_MOST_DEPTH = 250  # Each level takes a frame or two of Python's stack.
_VECTOR = re.compile(r"(?:make_)?(?:u?int|dim)([234])")
_SEQUENCES = (str, list, tuple)


def _multiply(left: Any, right: Any) -> Any:
    if isinstance(left, _SEQUENCES) or isinstance(right, _SEQUENCES):
        raise TypeError("only numbers can be multiplied")
    return left * right


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, str):  # Python would format it, to any width.
        raise TypeError("only numbers have a remainder")
    return left % right


def _power(base: Any, exponent: Any) -> Any:
    is_whole = isinstance(base, int) and isinstance(exponent, int)
    if is_whole and (base.bit_length() - 1) * exponent > _MOST_BITS and exponent > 0:
        raise OverflowError
    if isinstance(power := base**exponent, complex):
        raise ValueError("a negative number has no fractional power")
    return power


def _shift_left(number: Any, bits: Any) -> Any:
    if isinstance(bits, int) and bits > _MOST_BITS:
        raise OverflowError
    return number << bits


_INTEGER_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_INTEGER_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"cdiv": cdiv, "min": min, "max": max}
_OPERATORS: dict[type, Callable[..., Any]] = {
    **_INTEGER_OPERATORS,
    ast.Mult: _multiply,
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.LShift: _shift_left,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {**_INTEGER_FUNCTIONS, "abs": abs, "int": int}


@dataclass(frozen=True)
class Expression:
    """A division by zero raises `IllegalConfigError`, and any other fault `AutotuneError`."""

    option: str
    """Where it was given, for messages."""
    tree: ast.expr
    true_division: bool = False

    def __str__(self) -> str:
        return ast.unparse(self.tree)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.option, self.tree, self.true_division)  # Closures do not pickle.

    @cached_property
    def names(self) -> frozenset[str]:
        called = {id(node.func) for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        return frozenset(
            n.id for n in ast.walk(self.tree) if isinstance(n, ast.Name) and id(n) not in called
        )

    @cached_property
    def members(self) -> list["Expression"]:
        """Those of a struct, which is written `{a, n}`. Anything else has none."""
        listed = self.tree.elts if isinstance(self.tree, ast.Set) else []
        return [Expression(self.option, member) for member in listed]

    def check_names(self, known: Collection[str]) -> None:
        if others := self.names.difference(known):
            raise AutotuneError(f"{self.option}: {unknown('name', min(others), known)}")

    def evaluate(self, scope: Scope) -> Any:
        try:
            return self._general(scope)
        except (KeyError, IndexError, TypeError, ValueError, ArithmeticError) as fault:
            raise self._explained(fault, scope) from None

    def integer(self, scope: Scope) -> int:
        """For a size of a launch, which has only integers and C's arithmetic."""
        try:
            number: int = self._integer(scope)
        except (KeyError, ZeroDivisionError) as fault:
            raise self._explained(fault, scope) from None
        return number

    def value(self, scope: Scope) -> Value:
        """For a kernel's argument: an integer, a name, a float constant or a vector."""
        match self.tree:
            case ast.Name(name) if name in scope:
                known: Value = scope[name]
                return known
            case ast.Constant(float(number)):
                return number
            case ast.UnaryOp(ast.USub(), ast.Constant(float(number))):
                return -number
            case ast.Call(ast.Name(name), members, []) if vector := _VECTOR.fullmatch(name):
                if len(members) != int(vector[1]):
                    raise AutotuneError(f"{self.option}: {name}() takes {vector[1]} values")
                return tuple(member.integer(scope) for member in self._vector)
        return self.integer(scope)

    @cached_property
    def _vector(self) -> list["Expression"]:
        assert isinstance(self.tree, ast.Call)
        return [Expression(self.option, member) for member in self.tree.args]

    @cached_property
    def _general(self) -> _Closure:
        return self._closure(self.tree)

    @cached_property
    def _integer(self) -> _Closure:
        return self._integer_closure(self.tree)

    def _closure(self, node: ast.expr) -> _Closure:
        match node:
            case ast.Constant(int() | float() | str() as constant):
                return lambda _: constant
            case ast.Name(name):
                return operator.itemgetter(name)
            case ast.BinOp(left, ast.Div(), right) if self.true_division:
                return _call(operator.truediv, self._closure(left), self._closure(right))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _call(_OPERATORS[type(op)], self._closure(left), self._closure(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _call(_OPERATORS[type(op)], self._closure(operand))
            case ast.Compare(first, ops, others) if all(type(op) in _OPERATORS for op in ops):
                tests = [_OPERATORS[type(op)] for op in ops]
                return _chain(tests, *map(self._closure, (first, *others)))
            case ast.BoolOp(op, operands):
                return _short_circuit(isinstance(op, ast.Or), *map(self._closure, operands))
            case ast.IfExp():
                test, chosen, otherwise = map(self._closure, (node.test, node.body, node.orelse))
                return lambda scope: chosen(scope) if test(scope) else otherwise(scope)
            case ast.List(items) | ast.Tuple(items):
                return _call(lambda *values: list(values), *map(self._closure, items))
            case ast.Subscript(ast.Name() as items, index):
                return _call(operator.getitem, self._closure(items), self._closure(index))
            case ast.Call(ast.Name(name), [_, *_] as arguments, []) if name in _FUNCTIONS:
                return _call(_FUNCTIONS[name], *map(self._closure, arguments))
        raise AutotuneError(
            f"{self.option}: {ast.unparse(node)!r} is not supported; an expression has numbers, "
            f"strings, names, arithmetic, comparisons, and, or, not, {'(), '.join(_FUNCTIONS)}()"
        )

    def _integer_closure(self, node: ast.expr) -> _Closure:
        match node:
            case ast.Constant(int(constant)):
                number = int(constant)
                return lambda _: number
            case ast.Name(name):

                def known(scope: Scope) -> int:
                    if isinstance(value := scope[name], int):
                        return value
                    raise self._no_integer(node)

                return known
            case ast.UnaryOp(ast.USub(), operand):
                return _call(operator.neg, self._integer_closure(operand))
            case ast.BinOp(left, op, right) if type(op) in _INTEGER_OPERATORS:
                function = _INTEGER_OPERATORS[type(op)]
            case ast.Call(ast.Name(name), [left, right], []) if name in _INTEGER_FUNCTIONS:
                function = _INTEGER_FUNCTIONS[name]
            case _:
                raise self._no_integer(node)
        return _call(function, self._integer_closure(left), self._integer_closure(right))

    def _no_integer(self, node: ast.expr) -> AutotuneError:
        return AutotuneError(
            f"{self.option}: {ast.unparse(node)!r} is not an integer expression; those "
            "have whole numbers, dimensions, parameters, + - * / %, cdiv(), min() and max()"
        )

    def _explained(self, fault: Exception, scope: Scope) -> Exception:
        if isinstance(fault, ZeroDivisionError):
            return IllegalConfigError(f"{self.option} divides by zero")
        if isinstance(fault, KeyError):
            return AutotuneError(f"{self.option}: {unknown('name', str(fault.args[0]), scope)}")
        reason = "a number is too large" if isinstance(fault, OverflowError) else fault
        values = [f"{name}={scope[name]!r:.40}" for name in sorted(self.names) if name in scope]
        given = f" with {', '.join(values)}" if values else ""
        return AutotuneError(f"{self.option}: cannot work out {str(self)!r}{given}: {reason}")


def _call(function: Callable[..., Any], *operands: _Closure) -> _Closure:
    if len(operands) == 2:  # Nearly all are, and a list would double their cost.
        left, right = operands
        return lambda scope: function(left(scope), right(scope))
    return lambda scope: function(*[operand(scope) for operand in operands])


def _chain(tests: list[Callable[..., Any]], first: _Closure, *others: _Closure) -> _Closure:
    if len(tests) == 1:
        return _call(tests[0], first, *others)
    links = list(zip(tests, others, strict=True))

    def holds(scope: Scope) -> bool:
        left = first(scope)
        for test, operand in links:
            if not test(left, right := operand(scope)):
                return False
            left = right
        return True

    return holds


def _short_circuit(stops_at: bool, *operands: _Closure) -> _Closure:
    def deciding_value(scope: Scope) -> Any:
        for operand in operands:
            if bool(value := operand(scope)) is stops_at:
                break
        return value

    return deciding_value


def parse(option: str, text: str, *, true_division: bool = False) -> Expression:
    """`/` rounds down unless `true_division`. What is not supported is refused here."""
    tree = parse_tree(option, text)
    if isinstance(tree, ast.Tuple):  # As a condition, it would always hold.
        raise AutotuneError(f"{option} takes one expression, not the list {text!r}")
    expression = Expression(option, tree, true_division)
    expression._closure(tree)
    return expression


def parse_list(option: str, text: str) -> list[Expression]:
    """Expressions separated by commas."""
    tree = parse_tree(option, text)
    return [
        Expression(option, item) for item in (tree.elts if isinstance(tree, ast.Tuple) else [tree])
    ]


def parse_tree(option: str, text: str, most: int = MAX_LENGTH) -> ast.expr:
    if len(text) > most:
        raise AutotuneError(f"{option} is longer than {most} characters")
    try:  # To Python, # would start a comment.
        tree = ast.parse(" ".join(text.replace("#", "?").splitlines()).strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError) as error:
        advice = "; write and, or and not" if re.search(r"&&|\|\||!(?!=)", text) else ""
        raise AutotuneError(f"{option}: cannot read {text!r}{advice}") from error
    level: list[ast.AST] = [tree]
    for _ in range(_MOST_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise AutotuneError(f"{option} is nested too deeply")
