"""Reads a workload file of either kind into its distinct problems."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from autotune.codegen.includes import ENCODING
from autotune.core.errors import AutotuneError, errors_at
from autotune.core.operation import Operation
from autotune.core.problem import Problem
from autotune.store.delimited import SEPARATORS, CsvTable, LineError, find_table
from autotune.tuner.workloads import tunableop
from autotune.tuner.workloads.rows import Row, UnsupportedError
from autotune.tuner.workloads.size_lists import MAX_PROBLEMS
from autotune.tuner.workloads.table import Defaults, Header, is_header, problems_of

MAX_FILE_BYTES = 4 * 2**20

# Rows whose lists overlap add no problems, but could take hours to multiply out.
_MAX_LISTED = 100_000
_LINES_SHOWN = 10
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|\d+$)")  # Unlike a spreadsheet's #REF!, or a #3.


@dataclass
class Workload:
    path: Path
    problems: dict[Problem, int] = field(default_factory=dict)
    """Each with the line where it first appears."""
    counts: Counter[Problem] = field(default_factory=Counter)
    skipped: dict[str, list[int]] = field(default_factory=dict)
    """Lines, by the reason for leaving them out."""
    remarks: dict[str, list[int]] = field(default_factory=dict)
    ignored_columns: Sequence[str] = ()

    def place(self, *lines: int) -> str:
        shown = ", ".join(map(str, lines[:_LINES_SHOWN]))
        more = f" and {len(lines) - _LINES_SHOWN} more" if len(lines) > _LINES_SHOWN else ""
        return f"{self.path}, line{'s' * (len(lines) > 1)} {shown}{more}"

    def add(self, problem: Problem, line: int, count: int | None) -> None:
        self.problems.setdefault(problem, line)
        self.counts[problem] = self.counts[problem] + count if count else 1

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
    table = _find_table(path, operations)
    read: Callable[[Sequence[str]], Row | None] = tunableop.read_call
    if not tunableop.is_recorded(table.header):
        with errors_at(workload.place(table.first_line)):
            header = Header(table.header, table.separator, operations)
        read, workload.ignored_columns = header.read, header.ignored

    @cache
    def problems_in(cells: tuple[tuple[str, str], ...]) -> list[Problem]:
        return problems_of(dict(cells), operations, defaults)

    def problems_for(row: Row) -> list[Problem]:
        try:
            return problems_in(tuple(row.cells.items()))
        except AutotuneError as error:
            if isinstance(error, UnsupportedError) or row.advice in str(error):
                raise
            raise AutotuneError(f"{error}; {row.advice}") from None

    listed = 0
    for line, cells in _rows(table, path):
        if _COMMENT.match(cells[0]):
            continue
        with errors_at(workload.place(line)):
            try:
                if row := read(cells):
                    problems = problems_for(row)
                    listed += len(problems) if len(problems) > 1 else 0
                    for problem in problems:
                        workload.add(problem, line, row.count)
                    for remark in row.remarks:
                        workload.remarks.setdefault(remark, []).append(line)
            except UnsupportedError as reason:
                workload.skip(line, str(reason))
        if len(workload.problems) + len(workload.skipped) > MAX_PROBLEMS:
            raise AutotuneError(f"{path} has more than {MAX_PROBLEMS:,} distinct problems")
        if listed > _MAX_LISTED:
            raise AutotuneError(
                f"{path} lists more than {_MAX_LISTED:,} problems, repeats included; "
                "give a repeated row once, with a count"
            )
    return workload


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise AutotuneError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise AutotuneError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
    return content.decode(ENCODING, errors="replace")


def _find_table(path: Path, operations: Mapping[str, Operation]) -> CsvTable:
    """It starts at the header, or at the first recorded row."""

    def is_start(cells: list[str]) -> bool:
        return tunableop.is_recorded(cells) or is_header(cells, operations)

    text = "\n".join(line.rstrip(" \n") for line in io.StringIO(_read_text(path), newline=None))
    # Spaces come last, for the whole file: a title has them too.
    for separator in SEPARATORS + " ":
        if table := find_table(text, is_start, separator):
            return table
    raise AutotuneError(
        f"{path} has no header such as op,m,n,k,dtype and no TunableOp rows; "
        "it must be a CSV file in UTF-8"
    )


def _rows(table: CsvTable, path: Path) -> Iterator[tuple[int, Sequence[str]]]:
    try:
        for line, cells in table.rows():
            yield line, [cell.strip() for cell in cells]
    except LineError as error:
        raise AutotuneError(f"{path}, {error}") from None
