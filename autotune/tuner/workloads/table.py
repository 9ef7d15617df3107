"""A table of shapes: its header, and the problem that each row asks for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError, suggestion
from autotune.core.operation import Operation
from autotune.core.problem import Problem, format_shape, split_epilogue
from autotune.tuner.workloads.numbers import read_shape, read_size
from autotune.tuner.workloads.rows import Cells, Row, UnsupportedError

# These stand for the dimensions of any operation, in order.
_POSITIONS = ("m", "n", "k")
_COLUMNS = ("op", "shape", "dtype", "layout", "batch", "epilogue", "bias", "count")
_SYNONYMS = {
    "operation": "op",
    "operator": "op",
    "datatype": "dtype",
    "columns": "cols",
    "batchsize": "batch",
}
_BLANKS = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
_YES, _NO = ("1", "1.0", "true", "yes", "y"), ("0", "0.0", "false", "no", "n")
_SIZES = re.compile(r"\d[,;|\s]+\d")
# Tells a type that we lack from a slip of the hand, or a cell in the wrong column.
_REAL_DTYPE = re.compile(
    r"((q?u?int|[usi]|(mx|nv)?fp|float|n?f|complex|c)(1|2|4|6|8|16|32|64|128)(_\w+)?"
    r"|(fp8)?e[0-9]m[0-9]\w*|bf8|bool|byte|char|short|long|c(half|float|double))"
)


@dataclass(frozen=True)
class Defaults:
    """For absent columns and empty cells."""

    op: str
    dtype: str
    layout: str
    batch: int
    epilogue: str | Sequence[str]


class Header:
    def __init__(self, cells: Sequence[str], operations: Mapping[str, Operation]) -> None:
        self._names = _column_names(cells)
        self._known = {*_COLUMNS, *_dimensions(operations)}
        for name in self._known:
            if self._names.count(name) > 1:
                raise AutotuneError(f"there are two columns named {name}")
        unread = (c for c, name in zip(cells, self._names, strict=True) if name not in self._known)
        self.ignored = [cell for cell in unread if cell]
        # An export has a row for each device or trial of a problem, however often that runs.
        self._is_export = "config" in self._names and "count" not in self._names

    def read(self, cells: Sequence[str]) -> Row | None:
        """None where the header comes again, as it does in files that were joined."""
        if len(cells) == len(self._names) and _column_names(cells) == self._names:
            return None
        if len(cells) > len(self._names):
            raise AutotuneError(
                f"there are {len(cells)} cells under {len(self._names)} columns; "
                "write numbers in plain digits, and quote a cell that holds the separator"
            )
        known = (pair for pair in zip(self._names, cells, strict=False) if pair[0] in self._known)
        filled = {name: cell for name, cell in known if not _is_blank(name, cell)}
        if not filled and any(map(_SIZES.search, cells)):
            raise AutotuneError("its sizes are in a column that is ignored; check its separator")
        if not filled:
            return None
        count = read_size("count", filled.pop("count", "1"))
        return Row(filled, count=None if self._is_export else count)


def is_header(cells: Sequence[str], operations: Mapping[str, Operation]) -> bool:
    """A header says where the sizes are."""
    names = set(_column_names(cells))
    named = (set(_column_names(operation.dims)) for operation in operations.values())
    return any(sizes <= names for sizes in ({"shape"}, {"m", "n"}, {"op", "m"}, *named))


def problem_of(cells: Cells, operations: Mapping[str, Operation], defaults: Defaults) -> Problem:
    """A default layout, batch or epilogue is only for the operations that take one."""
    operation = _operation(cells, operations, defaults.op)
    dtype = _dtype(cells.get("dtype", defaults.dtype), operation)
    layout = defaults.layout if len(operation.layouts) > 1 else operation.layouts[0]
    batch = defaults.batch if operation.takes_batches else 1
    epilogue = defaults.epilogue if operation.epilogue_steps else ""
    return operation.problem(
        _shape(cells, operation, _dimensions(operations)),
        dtype,
        cells.get("layout", layout),
        read_size("batch", cells["batch"]) if "batch" in cells else batch,
        _steps(operation, cells.get("epilogue", epilogue), cells.get("bias")),
    )


def _column_names(cells: Sequence[str]) -> list[str]:
    names = (re.sub(r"\([^()]*\)|[\W_]", "", cell.lower()) for cell in cells)
    return [_SYNONYMS.get(name, name) for name in names]


def _dimensions(operations: Mapping[str, Operation]) -> set[str]:
    dims = [dim for operation in operations.values() for dim in operation.dims]
    return {*_POSITIONS, *_column_names(dims)}


def _is_blank(column: str, cell: str) -> bool:
    return cell.lower() in _BLANKS or (cell.lower() == "none" and column != "epilogue")


def _operation(cells: Cells, operations: Mapping[str, Operation], default: str) -> Operation:
    if name := cells.get("op", default):
        if name.lower() not in operations:
            if name[0].isdigit() or _SIZES.search(name):
                raise AutotuneError(f"op is {name[:40]!r}; check its columns and its separator")
            raise UnsupportedError(
                f"there is no operation {name[:40]!r}{suggestion(name[:40], operations)}"
            )
        return operations[name.lower()]
    filled = cells.keys() & _dimensions(operations)
    fitting = [op for op in operations.values() if set(_column_names(op.dims)) == filled]
    if len(fitting) != 1:
        raise AutotuneError("no operation is named; give it in an op column, or as OPERATION")
    return fitting[0]


def _dtype(text: str, operation: Operation) -> str:
    try:
        name = parse_dtype(text).name
    except AutotuneError:
        name = text.lower().rpartition(".")[2]
        if not _REAL_DTYPE.fullmatch(name):
            raise
    if name not in operation.dtypes:
        raise UnsupportedError(f"{operation.name} has no {name}")
    return name


def _shape(cells: Cells, operation: Operation, dimensions: set[str]) -> str:
    filled = [column for column in cells if column in dimensions]
    whole = read_shape(cells["shape"]) if "shape" in cells else None
    if whole and not filled:
        return whole
    columns = _column_names(operation.dims)
    if not set(columns) <= set(filled) and set(filled) & set(_POSITIONS):
        columns = [*_POSITIONS[: len(columns)], *columns[len(_POSITIONS) :]]
    takes = f"{operation.name} takes {' x '.join(operation.dims)}"
    if missing := [column for column in columns if column not in filled]:
        raise AutotuneError(f"{missing[0]} is missing; {takes}")
    if extra := [column for column in filled if column not in columns]:
        raise AutotuneError(f"{extra[0]} is {cells[extra[0]][:40]!r}, but {takes}; leave it empty")
    shape = format_shape([read_size(column, cells[column]) for column in columns])
    if whole and whole != shape:
        raise AutotuneError(f"shape is {whole}, but the other columns say {shape}")
    return shape


def _steps(operation: Operation, epilogue: str | Sequence[str], bias: str | None) -> list[str]:
    steps = split_epilogue(epilogue, operation.step_names)
    if bias is None:
        return steps
    if bias.lower() not in (*_YES, *_NO):
        raise AutotuneError(f"bias is {bias[:40]!r}; give true or false")
    return [*steps, "bias"] if bias.lower() in _YES else [s for s in steps if s != "bias"]
