"""Reads a workload file of either kind into its distinct problems."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from autotune.errors import AutotuneError
from autotune.model.operation import Operation
from autotune.model.problem import Problem
from autotune.workloads import tunableop
from autotune.workloads.rows import Line, Row, UnsupportedError, blaming
from autotune.workloads.table import Defaults, Header, is_header, problem_of

MAX_FILE_BYTES, MAX_PROBLEMS = 4 * 2**20, 10_000

_SEPARATORS = ",;\t| "
_MAX_TITLE_ROWS = 100
_LINES_SHOWN = 10
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|\d+$)")  # Unlike a spreadsheet's #REF!, or a #3.


@dataclass
class Workload:
    path: Path
    problems: dict[Problem, int] = field(default_factory=dict)
    """Each with the line where it first appears."""
    skipped: dict[str, list[int]] = field(default_factory=dict)
    """Lines, by the reason for leaving them out."""
    remarks: dict[str, list[int]] = field(default_factory=dict)
    ignored_columns: Sequence[str] = ()

    def place(self, *lines: int) -> str:
        shown = ", ".join(map(str, lines[:_LINES_SHOWN]))
        more = f" and {len(lines) - _LINES_SHOWN} more" if len(lines) > _LINES_SHOWN else ""
        return f"{self.path}, line{'s' * (len(lines) > 1)} {shown}{more}"

    def skip(self, line: int, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(line)

    def notices(self) -> list[str]:
        return [
            *(f"{self.place(*lines)}: skipped: {why}" for why, lines in self.skipped.items()),
            *(f"{self.place(*lines)}: {remark}" for remark, lines in self.remarks.items()),
        ]


def read_workload(path: Path, operations: Mapping[str, Operation], defaults: Defaults) -> Workload:
    """`operations` are by their names in lower case. The first bad row raises `AutotuneError`."""
    workload = Workload(path)
    text = _read_text(path)
    separator, (start, first) = _find_start(text, workload, operations)
    read: Callable[[Sequence[str]], Row | None] = tunableop.read_call
    if not tunableop.is_recorded(first):
        with blaming(workload.place(start)):
            header = Header(first, operations)
        read, workload.ignored_columns = header.read, header.ignored

    @cache
    def problem(cells: tuple[tuple[str, str], ...]) -> Problem:
        return problem_of(dict(cells), operations, defaults)

    for line, cells in _lines(text, separator, workload):
        if line < start or _COMMENT.match(cells[0]):
            continue
        with blaming(workload.place(line)):
            try:
                if row := read(cells):
                    workload.problems.setdefault(problem(tuple(row.cells.items())), line)
                    if row.remark:
                        workload.remarks.setdefault(row.remark, []).append(line)
            except UnsupportedError as reason:
                workload.skip(line, str(reason))
        if len(workload.problems) + len(workload.skipped) > MAX_PROBLEMS:
            raise AutotuneError(f"{path} has more than {MAX_PROBLEMS:,} distinct problems")
    return workload


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise AutotuneError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise AutotuneError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
    return content.decode("utf-8-sig", errors="replace")


def _find_start(
    text: str, workload: Workload, operations: Mapping[str, Operation]
) -> tuple[str, Line]:
    """The separator, and the header or first recorded row. What is above that is a title."""
    for separator in _SEPARATORS:
        lines = _lines(text, separator, workload, strict=False)
        for _, (line, cells) in zip(range(_MAX_TITLE_ROWS), lines, strict=False):
            if tunableop.is_recorded(cells) or is_header(cells, operations):
                return separator, (line, cells)
    raise AutotuneError(
        f"{workload.path} has no header such as op,m,n,k,dtype and no TunableOp rows; "
        "it must be a CSV file in UTF-8"
    )


def _lines(text: str, separator: str, workload: Workload, strict: bool = True) -> Iterator[Line]:
    """The rows that hold anything, trimmed. Unless `strict`, an open quote takes all below it."""
    source = (line.rstrip(" \n") + "\n" for line in io.StringIO(text, newline=None))
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise AutotuneError(f"{workload.place(line)}: check its quotes ({error})") from None
