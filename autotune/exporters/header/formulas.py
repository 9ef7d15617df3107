"""A plan's expressions as C++ that people can read: what is used twice gets a name."""

from collections import Counter
from collections.abc import Iterable, Mapping

from autotune.core.symbolic import Expr, Size, to_cpp

_NEUTRAL = {"*": 1, "//": 1, "+": 0, "-": 0}
_SHORTEST_NAMED = 12


class Formulas:
    def __init__(self, sizes: Iterable[Size], symbols: Mapping[str, str]) -> None:
        """`symbols` says how each one is spelled."""
        self._symbols = symbols
        self._uses = Counter[str]()
        self._names: dict[str, str] = {}
        self._definitions: list[str] = []
        for size in sizes:
            self._count(size)

    def text(self, size: Size) -> str:
        text = to_cpp(_simplified(size), self._spell)
        return text[1:-1] if text.startswith("(") else text

    def take_definitions(self) -> list[str]:
        """Of the names that have come up since the last time.

        None may come sooner than its first use: a guard may be what keeps a divisor from being 0.
        """
        definitions, self._definitions = self._definitions, []
        return definitions

    def _count(self, size: Size) -> None:
        if isinstance(size := _simplified(size), Expr) and size.operands:
            self._uses[_key(size)] += 1
            if self._uses[_key(size)] == 1:
                for operand in (_as_call(size) or size).operands:
                    self._count(operand)

    def _spell(self, size: Expr) -> str | None:
        if not size.operands:
            return self._symbols[size.op]
        if (simpler := _simplified(size)) is not size:
            return to_cpp(simpler, self._spell)
        if (key := _key(size)) in self._names:
            return self._names[key]
        if call := _as_call(size):
            text = f"{call.op}({', '.join(map(self.text, call.operands))})"
        else:
            text = to_cpp(size, lambda inner: None if inner is size else self._spell(inner))
        if self._uses[key] < 2 or len(text) < _SHORTEST_NAMED:
            return text
        self._names[key] = f"t{len(self._names) + 1}"
        value = text[1:-1] if text.startswith("(") else text
        self._definitions.append(f"const long long {self._names[key]} = {value};")
        return self._names[key]


def _key(size: Size) -> str:
    return size.digest if isinstance(size, Expr) else str(size)


def _simplified(size: Size) -> Size:
    if not isinstance(size, Expr) or size.op not in _NEUTRAL or not size.operands:
        return size
    left, right = size.operands
    if _key(right) == _key(_NEUTRAL[size.op]):
        return _simplified(left)
    if size.op in "*+" and _key(left) == _key(_NEUTRAL[size.op]):
        return _simplified(right)
    return size


class _Application:
    def __init__(self, op: str, *operands: Size) -> None:
        self.op, self.operands = op, operands


def _as_call(size: Expr) -> _Application | None:
    """What `cdiv()` and `minimum()` made, as the calls that they were."""
    first, *rest = size.operands
    if not isinstance(first, Expr):
        return None
    if size.op == "//" and first.op == "+" and _key(first.operands[1]) == _key(rest[0] - 1):
        return _Application("ceil_div", first.operands[0], rest[0])
    if size.op == "select" and first.op in "<>":
        compared = first.operands if first.op == "<" else first.operands[::-1]
        if list(map(_key, compared)) == list(map(_key, rest)):
            return _Application("least", *rest)
    return None
