"""Numbers and blanks as people type them."""

import math
import re

from featurekit.errors import InputError

_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", ".", "unknown"))
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.' \xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([,.])\d{3}")


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def number(cell: str) -> float | None:
    """A cell as a number, NaN if it is missing, or None if it is text. One comma or point alone is the decimal one."""
    if is_missing(cell) or cell.startswith(("#DIV", "#NUM", "#VALUE")):
        return math.nan
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if (grouped := _GROUPED.fullmatch(cell)) and not _EITHER_WAY.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    try:
        return None if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        return None


class Numbers:
    """Reads one sheet's numbers, and notices where 1,234 or 1.234 could be a thousand and more."""

    def __init__(self) -> None:
        self._doubtful: dict[str, tuple[int, str]] = {}
        self._decimal_comma = False

    def read(self, cell: str, row: int) -> float | None:
        found = number(cell)
        if doubtful := _EITHER_WAY.fullmatch(cell):
            self._doubtful.setdefault(doubtful[1], (row, cell))
        elif found is not None and cell.count(",") == 1 and cell.rfind(",") > cell.rfind("."):
            self._decimal_comma = True
        return found

    def refuse_doubt(self, source: str) -> None:
        if doubt := self._doubtful.get("." if self._decimal_comma else ","):
            raise InputError(
                f"{source}, row {doubt[0]}: {doubt[1]} could be a decimal or have a thousands separator. Save the "
                "numbers with a decimal point and without separators."
            )
