"""Tables as text for the terminal."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from featurekit.report.parts import Table

_WIDTH = 110  # of a caption or a note
_NARROWEST = 32  # of a header


def table_text(table: Table) -> str:
    """A table with its caption and note. A header takes several lines where that keeps its column narrow."""
    rows = [[table.text_of(cell) for cell in row.cells] for row in table.rows]
    for row, cells in zip(table.rows, rows):
        cells[0] = f"  {cells[0]}" if row.indented else cells[0]
    widths = [max(map(len, column)) for column in zip(*(cells for cells in rows if len(cells) > 1))]
    titles = [_wrapped(title, max(width, _NARROWEST)) for title, width in zip(table.header, widths)]
    lines = _aligned([*zip_longest(*titles, fillvalue=""), *rows])
    return "\n".join([*_wrapped(table.caption), *lines, *_wrapped(table.note)])


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table for the terminal. A row of one cell runs across it."""
    widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1))] or [0]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]


def _wrapped(text: str, width: int = _WIDTH) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
