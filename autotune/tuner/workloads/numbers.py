"""Sizes as spreadsheets and data frames write them."""

import re
from decimal import Decimal

from autotune.core.errors import AutotuneError
from autotune.core.problem import MAX_DIMENSION

# Three zeros after the mark would be a thousands group.
_ZERO_FRACTION = re.compile(r"(?<=[0-9])[.,](0{1,2}|0{4,})(?![0-9.,])")
_ONE_GROUP = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([\s_'\u2019.,])[0-9]{3}(\1[0-9]{3})*")
_SCIENTIFIC = re.compile(r"[1-9]([.,][0-9]{1,30})?[eE]\+?[0-9]{1,2}")


def without_zero_fractions(text: str) -> str:
    """`64.0x96.0` is `64x96`."""
    return _ZERO_FRACTION.sub("", text)


def is_one_number(text: str) -> bool:
    """Whether its marks fit a single number, as those of `64,0` and `1,048,576` do."""
    plain = without_zero_fractions(text).removeprefix("+")
    return plain.isdigit() or bool(_GROUPED.fullmatch(plain) or _SCIENTIFIC.fullmatch(text))


def read_size(column: str, cell: str) -> int:
    if _ONE_GROUP.fullmatch(cell):
        raise AutotuneError(
            f"{column} is {cell!r}, which could be a fraction or thousands; write plain digits"
        )
    if _SCIENTIFIC.fullmatch(cell):
        text = _from_scientific(column, cell)
    else:
        text = without_zero_fractions(cell).removeprefix("+")
    if _GROUPED.fullmatch(text):
        text = re.sub(r"[^0-9]", "", text)
    if not re.fullmatch(r"[0-9]{1,30}", text) or not 1 <= int(text) <= MAX_DIMENSION:
        raise AutotuneError(
            f"{column} is {cell[:40]!r}; give a whole number from 1 to {MAX_DIMENSION:,}"
        )
    return int(text)


def _from_scientific(column: str, cell: str) -> str:
    number = Decimal(cell.replace(",", "."))
    if int(number.as_tuple().exponent) > 0:
        raise AutotuneError(f"{column} is {cell!r}, which may be rounded; write every digit")
    return f"{number.normalize():f}"
