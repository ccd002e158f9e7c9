"""A plain Word document, laid out as journals take manuscripts: black, serif, and tables with three rules."""

import io
import itertools
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any
from xml.sax.saxutils import escape

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_COLOR_INDEX
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Inches, Length, Mm, Pt, RGBColor

from featurekit.report.formatting import is_short_number
from featurekit.report.parts import Row, Table
from featurekit.report.plotting import TALLEST, in_pages
from featurekit.storage import NOT_IN_XML

_A4 = Mm(210), Mm(297)
_MARGIN = Mm(20)
_FONT = "Times New Roman"
_TABLE_STYLE = "Light Shading"  # rules above and below, and under the header
_HEADER_ONLY = {"val": "0620", "firstColumn": "0", "noHBand": "1"}  # which of that style's emphases apply
_SMALL = Pt(9)
_LETTER, _DIGIT = Mm(1.7), Mm(1.5)  # at that size; a number also has narrow points and brackets
_PADDING, _INDENT = Mm(4.5), Mm(3)
_MINUS = re.compile(r"(?<![^\s(])-(?=\d)")
_WIDEST_COLUMN = 50  # characters; longer cells wrap
_ROWS_KEPT_TOGETHER = 32  # a longer table may break across pages


class WordFile:
    """A Word document that is being written.

    All text goes in as runs of characters, so nothing in it can become markup or a field.
    """

    def __init__(self, created: datetime) -> None:
        self._document = docx.Document()
        properties = self._document.core_properties
        properties.author = properties.comments = ""
        properties.created = properties.modified = created
        page = self._document.sections[0]
        page.page_width, page.page_height = _A4
        page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = _MARGIN
        styles = self._document.styles
        for name in ("Normal", "Heading 1", "Heading 2"):
            font = styles[name].font
            styles[name].element.get_or_add_rPr()._remove_rFonts()  # the theme's font would win
            font.name, font.color.rgb = _FONT, RGBColor(0, 0, 0)
        styles[_TABLE_STYLE].font.size = _SMALL
        page.footer.paragraphs[0]._p.append(parse_xml(f'<w:fldSimple {nsdecls("w")} w:instr="PAGE"/>'))

    @property
    def _text_width(self) -> int:
        return int(self._document.sections[-1].page_width or 0) - 2 * _MARGIN

    def add_heading(self, text: str, level: int) -> None:
        self._document.add_heading(_storable(text), level)

    def start_page(self, tables: Iterable[Table] = ()) -> None:
        """Begin a section on a new page, in landscape if any of its `tables` is too wide for an upright one."""
        page = self._document.add_section()
        is_wide = any(sum(least for least, _ in _widths_needed(table)) > _A4[0] - 2 * _MARGIN for table in tables)
        page.orientation = WD_ORIENT.LANDSCAPE if is_wide else WD_ORIENT.PORTRAIT
        page.page_width, page.page_height = _A4[::-1] if is_wide else _A4

    def add_paragraph(self, text: str, gaps: Sequence[str] = (), style: str | None = None) -> None:
        """Add a paragraph. Its `gaps` follow the text, highlighted and in square brackets."""
        paragraph = self._document.add_paragraph(_storable(text), style)
        for gap in gaps:
            if paragraph.runs:
                paragraph.add_run(" ")
            paragraph.add_run(f"[{_storable(gap)}]").font.highlight_color = WD_COLOR_INDEX.YELLOW

    def add_table(self, label: str, table: Table) -> None:
        """Add a table below its caption. One that is too wide is divided, and each part has the first column."""
        texts = [[table.text_of(cell) for cell in row.cells] for row in table.rows]
        needs = _widths_needed(table)
        parts = in_pages([least for least, _ in needs[1:]], self._text_width - needs[0][0])
        for number, part in enumerate(parts):
            caption = self._add_caption(f"{label} (continued)" if number else label, "" if number else table.caption)
            caption.paragraph_format.keep_with_next = True
            caption.paragraph_format.space_before = Pt(10)
            header, *rows = ([row[0], *row[1:][part]] for row in (table.header, *texts))
            self._add_grid(header, table.rows, rows, _column_widths([needs[0], *needs[1:][part]], self._text_width))
        note = self._document.add_paragraph()
        note.paragraph_format.keep_together = True
        note.add_run(_storable(table.note)).font.size = _SMALL

    def _add_grid(
        self, header: Sequence[str], rows: Sequence[Row], texts: Sequence[Sequence[str]], widths: Sequence[Length]
    ) -> None:
        grid = self._document.add_table(0, len(header), _TABLE_STYLE)
        grid.autofit = False
        for name, value in _HEADER_ONLY.items():
            grid._tbl.tblPr.find(qn("w:tblLook")).set(qn(f"w:{name}"), value)
        for column, width in zip(grid.columns, widths):
            column.width = width
        is_short = len(rows) <= _ROWS_KEPT_TOGETHER
        lines = [_row_xml(Row(header), header, widths, keep_with_next=True, is_header=True)]
        for row, cells in zip(rows, texts):  # the last one stays with the note
            lines.append(_row_xml(row, cells, widths, is_short or len(cells) == 1 or row is rows[-1]))
        grid._tbl.extend(parse_xml(f"<w:tbl {nsdecls('w')}>{''.join(lines)}</w:tbl>"))

    def add_figure(self, label: str, caption: str, png: bytes) -> None:
        """Add a figure above its caption, at the size at which it was drawn unless the page is too short for that."""
        paragraph = self._document.add_paragraph()
        paragraph.paragraph_format.keep_with_next = True
        paragraph.paragraph_format.space_before = Pt(10)
        picture = paragraph.add_run().add_picture(io.BytesIO(png))
        picture._inline.attrib.update({"distL": "0", "distR": "0"})  # or LibreOffice pushes it into the margin
        if picture.height > (tallest := Inches(TALLEST)):
            picture.width, picture.height = Length(picture.width * tallest // picture.height), tallest
        self._add_caption(label, caption).paragraph_format.keep_together = True

    def content(self) -> bytes:
        """The bytes of the .docx file."""
        self._document.save(stream := io.BytesIO())
        return stream.getvalue()

    def _add_caption(self, label: str, caption: str) -> Any:
        paragraph = self._document.add_paragraph()
        paragraph.paragraph_format.space_after = Pt(4)
        paragraph.add_run(f"{label}. ").bold = True
        paragraph.add_run(_storable(caption))
        return paragraph


def _row_xml(
    row: Row, texts: Sequence[str], widths: Sequence[Length], keep_with_next: bool, *, is_header: bool = False
) -> str:
    """A table's row in WordprocessingML, since python-docx takes a millisecond for each cell."""
    is_heading = len(texts) == 1 and len(widths) > 1
    emphasis = "<w:b/>" if row.strong else "<w:i/>" if is_heading else ""
    texts, cells = [*texts, *[""] * (len(widths) - len(texts))], []
    for place, (text, width) in enumerate(zip(texts[:1] if is_heading else texts, widths)):
        size = f'<w:gridSpan w:val="{len(widths)}"/>' if is_heading else f'<w:tcW w:type="dxa" w:w="{width.twips}"/>'
        layout = "<w:keepNext/>" if keep_with_next else ""
        layout += f'<w:ind w:left="{_INDENT.twips}"/>' if row.indented and not place else ""
        style = emphasis + ('<w:highlight w:val="yellow"/>' if row.is_gap and place == len(texts) - 1 else "")
        run = f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{escape(_storable(text))}</w:t></w:r>'
        cells.append(f"<w:tc><w:tcPr>{size}</w:tcPr><w:p><w:pPr>{layout}</w:pPr>{run}</w:p></w:tc>")
    repeated = "<w:tblHeader/>" if is_header else ""  # on each page
    return f"<w:tr><w:trPr><w:cantSplit/>{repeated}</w:trPr>{''.join(cells)}</w:tr>"


def _widths_needed(table: Table) -> list[tuple[float, float]]:
    texts = (map(table.text_of, row.cells) for row in table.rows if len(row.cells) > 1)
    return [_width_needed(title, cells) for title, *cells in itertools.zip_longest(table.header, *texts, fillvalue="")]


def _width_needed(title: str, cells: Sequence[str]) -> tuple[float, float]:
    """The least width of a column, in which no word or number breaks, and that in which no cell does."""
    words = " ".join([title, *cells]).split()
    longest_cell = min(max(map(len, cells), default=0), _WIDEST_COLUMN)
    longest_word = max(min(max(map(len, words), default=0), _WIDEST_COLUMN), longest_cell // 2)
    longest_number = max(map(len, filter(is_short_number, cells)), default=0)
    least = max(longest_word * _LETTER, longest_number * _DIGIT)
    texts = [cell for cell in cells if not is_short_number(cell)]
    wanted = min(max(map(len, texts), default=0), _WIDEST_COLUMN) * _LETTER
    return least + _PADDING, max(least, wanted) + _PADDING


def _column_widths(needs: Sequence[tuple[float, float]], text_width: int) -> list[Length]:
    """Share the page among the columns: each gets its least width, and the rest goes to those that wrap."""
    least, wanted = zip(*needs)
    lacking = sum(wanted) - sum(least)
    granted = min(max(text_width - sum(least), 0) / lacking, 1) if lacking else 0
    widths = [low + granted * (high - low) for low, high in needs]
    return [Length(int(text_width * width / sum(widths))) for width in widths]


def _storable(text: str) -> str:
    """The text without what XML cannot hold, and with true minus signs, after which no line breaks."""
    return _MINUS.sub("\N{MINUS SIGN}", NOT_IN_XML.sub(" ", text))
