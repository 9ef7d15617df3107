"""A table of shapes: its header, and the problems that each row asks for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.core.dtypes import parse_dtype
from autotune.core.errors import AutotuneError, suggestion
from autotune.core.operation import Operation
from autotune.core.problem import MAX_DIMENSION, Problem, split_epilogue
from autotune.tuner.workloads.numbers import read_size
from autotune.tuner.workloads.rows import Cells, Row, UnsupportedError
from autotune.tuner.workloads.size_lists import (
    LIST_SEPARATORS,
    describe_doubt,
    multiply_out,
    read_shapes,
    read_sizes,
)

# These stand for the dimensions of any operation, in order.
_POSITIONS = ("m", "n", "k")
_ONLY_BY_NAME = ("grouped_matmul", "quantize")
"""Their columns are those of a matmul, or of one that lacks a cell."""
_COLUMNS = ("op", "shape", "dtype", "layout", "batch", "epilogue", "bias")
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
_PART_OF_SHAPE = re.compile(r"[0-9][0-9xX ]*")
_QUOTE_IT = "write numbers in plain digits, and quote a list or other cell that holds the separator"
_EXTRA_SEPARATOR = (
    "the separator at the end is ignored, and each cell is one value; "
    "quote a list that holds the separator"
)
_BAD_COUNT = f"count is read as 1; give a whole number from 1 to {MAX_DIMENSION:,} in plain digits"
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
    def __init__(
        self, cells: Sequence[str], separator: str, operations: Mapping[str, Operation]
    ) -> None:
        self._width, self._splits_lists = len(cells), separator in LIST_SEPARATORS
        cells = _trimmed(cells)
        self._names, self._sizes = _column_names(cells), {"shape", *_dimensions(operations)}
        self._known = {*_COLUMNS, *self._sizes}
        for name in self._known:
            if self._names.count(name) > 1:
                raise AutotuneError(f"there are two columns named {name}")
        # Releases that ignored this column took anything in it, so it never makes a file bad.
        has_counts = self._names.count("count") == 1 and "count" not in self._sizes
        self._count_at = self._names.index("count") if has_counts else None
        read = self._known | ({"count"} if has_counts else set())
        unread = (c for c, name in zip(cells, self._names, strict=True) if name not in read)
        self.ignored = [cell for cell in unread if cell]
        # An export has a row for each device or trial of a problem, however often that runs.
        self._is_export = "config" in self._names and not has_counts

    def read(self, cells: Sequence[str]) -> Row | None:
        """None where the header comes again, as it does in files that were joined."""
        width, cells = len(cells), _trimmed(cells)
        if len(cells) == len(self._names) and _column_names(cells) == self._names:
            return None
        if len(cells) > len(self._names):
            raise AutotuneError(
                f"there are {len(cells)} cells under {len(self._names)} columns; {_QUOTE_IT}"
            )
        known = (pair for pair in zip(self._names, cells, strict=False) if pair[0] in self._known)
        filled = {name: cell for name, cell in known if not _is_blank(name, cell)}
        if not filled and any(map(_SIZES.search, cells)):
            raise AutotuneError("its sizes are in a column that is ignored; check its separator")
        if not filled:
            return None
        doubts = (describe_doubt(cell) for name, cell in filled.items() if name in self._sizes)
        remarks = [f"read as one size: {doubt}" for doubt in doubts if doubt][:1]
        shifted = self._perhaps_shifted(cells)
        if shifted and width > self._width:
            remarks.append(_EXTRA_SEPARATOR)
        is_misplaced = any(
            name in ("dtype", "layout", "epilogue") or (name in self._known and "x" in cell.lower())
            for name, cell in shifted
        )
        try:
            count = self._count(cells)
        except AutotuneError:
            count = 1
            remarks.append(_BAD_COUNT)
        return Row(filled, remarks, None if self._is_export else count, _QUOTE_IT * is_misplaced)

    def _count(self, cells: Sequence[str]) -> int:
        at = self._count_at
        cell = cells[at] if at is not None and at < len(cells) else ""
        return 1 if _is_blank("count", cell) else read_size("count", cell)

    def _perhaps_shifted(self, cells: Sequence[str]) -> list[tuple[str, str]]:
        """Columns with their cells. An unquoted list pushes a size into the one after the sizes."""
        if not self._splits_lists:
            return []
        return [
            (name, cell)
            for before, name, cell in zip(self._names, self._names[1:], cells[1:], strict=False)
            if before in self._sizes and name not in self._sizes and _PART_OF_SHAPE.fullmatch(cell)
        ]


def is_header(cells: Sequence[str], operations: Mapping[str, Operation]) -> bool:
    """A header says where the sizes are."""
    names = set(_column_names(cells))
    named = (set(_column_names(operation.dims)) for operation in operations.values())
    return any(sizes <= names for sizes in ({"shape"}, {"m", "n"}, {"op", "m"}, *named))


def problems_of(
    cells: Cells, operations: Mapping[str, Operation], defaults: Defaults
) -> list[Problem]:
    """A default layout, batch or epilogue is only for the operations that take one."""
    operation = _operation(cells, operations, defaults.op)
    dtype = _dtype(cells.get("dtype", defaults.dtype), operation)
    layout = defaults.layout if len(operation.layouts) > 1 else operation.layouts[0]
    batch = defaults.batch if operation.takes_batches else 1
    epilogue = defaults.epilogue if operation.epilogue_steps else ""
    shapes = _shapes(cells, operation, _dimensions(operations))
    manner = (
        dtype,
        cells.get("layout", layout),
        read_size("batch", cells["batch"]) if "batch" in cells else batch,
        _steps(operation, cells.get("epilogue", epilogue), cells.get("bias")),
    )
    return [operation.problem(shape, *manner) for shape in shapes]


def _trimmed(cells: Sequence[str]) -> Sequence[str]:
    return cells[: max(index for index, cell in enumerate(cells, 1) if cell)]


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
    implied = (op for op in operations.values() if op.name not in _ONLY_BY_NAME)
    fitting = [op for op in implied if set(_column_names(op.dims)) == filled]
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


def _shapes(cells: Cells, operation: Operation, dimensions: set[str]) -> list[str]:
    filled = [column for column in cells if column in dimensions]
    whole = read_shapes(cells["shape"]) if "shape" in cells else None
    takes = f"{operation.name} takes {' x '.join(operation.dims)}"
    if whole and not filled:
        if whole[0].count("x") + 1 < len(operation.dims):
            raise AutotuneError(f"shape is {cells['shape'][:40]!r}, but {takes}; {_QUOTE_IT}")
        return whole
    columns = _column_names(operation.dims)
    if not set(columns) <= set(filled) and set(filled) & set(_POSITIONS):
        columns = [*_POSITIONS[: len(columns)], *columns[len(_POSITIONS) :]]
    if missing := [column for column in columns if column not in filled]:
        raise AutotuneError(f"{missing[0]} is missing; {takes}")
    if extra := [column for column in filled if column not in columns]:
        raise AutotuneError(f"{extra[0]} is {cells[extra[0]][:40]!r}, but {takes}; leave it empty")
    shapes = multiply_out([read_sizes(column, cells[column]) for column in columns])
    if whole and set(whole) != set(shapes):
        said = "x".join(cells[column][:40] for column in columns)
        raise AutotuneError(f"shape is {cells['shape'][:40]}, but the other columns say {said}")
    return shapes


def _steps(operation: Operation, epilogue: str | Sequence[str], bias: str | None) -> list[str]:
    steps = split_epilogue(epilogue, operation.step_names)
    if bias is None:
        return steps
    if bias.lower() not in (*_YES, *_NO):
        raise AutotuneError(f"bias is {bias[:40]!r}; give true or false")
    return [*steps, "bias"] if bias.lower() in _YES else [s for s in steps if s != "bias"]
