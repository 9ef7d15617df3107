"""CSV as people save it: with any separator, a title above the header, and empty rows."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from autotune.core.errors import AutotuneError

SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 100


class LineError(AutotuneError):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")


@dataclass(frozen=True)
class CsvTable:
    """A text from its header on."""

    stream: io.StringIO
    first_line: int
    separator: str
    header: Sequence[str]
    has_padded_header: bool
    """Whether a space follows its first separator."""

    def rows(self, is_padded: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Those that hold anything, the header too, each with the line that it starts on."""
        self.stream.seek(0)
        lines = itertools.islice(self.stream, self.first_line - 1, None)
        reader = csv.reader(
            lines, delimiter=self.separator, skipinitialspace=is_padded, strict=True
        )
        line = self.first_line
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self.first_line + reader.line_num
        except csv.Error as error:
            raise LineError(line, f"check its quotes ({error})") from None

    def records(
        self,
        names: Sequence[str],
        is_remark: Callable[[list[str]], bool],
        is_padded: bool = True,
    ) -> Iterator[tuple[str, dict[str, str]]]:
        """The rows below the header, with their places. Columns without a name are left out."""
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise LineError(self.first_line, f"two columns are named {repeated[0]}")
        width = max(index for index, name in enumerate(names, 1) if name)
        length = self.stream.seek(0, io.SEEK_END)
        csv.field_size_limit(max(csv.field_size_limit(), length))  # A cell may be a whole source.
        for line, cells in itertools.islice(self.rows(is_padded), 1, None):
            if is_remark(cells):
                continue
            if len(cells) < width or any(map(str.strip, cells[len(names) :])):
                raise LineError(line, f"the header has {width} cells, but this row {len(cells)}")
            yield f"line {line}", {n: cell for n, cell in zip(names, cells, strict=False) if n}


def find_table(
    text: str, is_header: Callable[[list[str]], bool], separators: str = SEPARATORS
) -> CsvTable | None:
    stream = io.StringIO(text, newline=None)
    filled = (entry for entry in enumerate(stream, 1) if entry[1].strip(separators + ' "\n'))
    top = list(itertools.islice(filled, _MOST_TITLE_ROWS + 1))
    for index, (number, first) in enumerate(top):
        for separator in separators:
            below = (line for _, line in top[index:])  # A heading may have a line break in it.
            try:
                cells = next(csv.reader(below, delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            if is_header(header := [cell.strip() for cell in cells]):
                is_padded = first.partition(separator)[2].startswith(" ")
                return CsvTable(stream, number, separator, header, is_padded)
    return None
