"""The parts of which a report is made: tables, figures, paragraphs, and the sections that hold them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Literal, TypeVar

from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.report.formatting import fitted_interval, interval, number, p_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Priority(IntEnum):
    """The claim of a table or a figure to one of the few places in a manuscript's body."""

    SUPPLEMENT = auto()
    IF_ROOM = auto()
    WANTED = auto()
    ESSENTIAL = auto()


@dataclass(frozen=True)
class PValue:
    """A p-value in a table, which is written as "< 0.001" where it is that small."""

    value: float


#: Numbers stay numbers, so that a CSV file can give them unrounded. None is an empty cell.
Cell = str | int | float | Estimate | Difference | PValue | None


@dataclass(frozen=True)
class Row:
    """One row of a table, which its first cell names. A row of only that cell runs across the table."""

    cells: Sequence[Cell]
    strong: bool = False
    indented: bool = False
    is_gap: bool = False  # whether its last cell is for the authors to replace


@dataclass(frozen=True)
class Table:
    """A table for the page, the manuscript and a CSV file.

    `caption` says what it is, even far from the text. `note` stands below it, with the abbreviations.
    """

    name: str  # of its CSV file
    caption: str
    header: Sequence[str]
    rows: Sequence[Row]
    note: str = ""
    digits: int | None = 3  # None where the rows are intervals in different units, which get what each needs
    priority: Priority = Priority.SUPPLEMENT

    def text_of(self, cell: Cell) -> str:
        """A cell as a reader sees it."""
        if cell is None:
            return ""
        if isinstance(cell, PValue):
            return p_number(cell.value)
        if isinstance(cell, Estimate | Difference):
            return interval(cell, self.digits) if self.digits else fitted_interval(cell)
        return number(cell, self.digits or 3) if isinstance(cell, float) else str(cell)


@dataclass(frozen=True)
class Figure:
    """A figure with its caption. It is drawn only when a report is written.

    `draw` returns any of its panels. It is given the paths of the `pictures`, which are in the study's folder.
    """

    name: str  # of its files
    caption: str
    draw: Callable[..., "Axes"]
    wide: bool = False
    priority: Priority = Priority.SUPPLEMENT
    pictures: Sequence[str] = ()


@dataclass(frozen=True)
class Picture:
    """A PNG file of a lesion that is already in the study's folder, with its caption."""

    path: str
    caption: str


@dataclass(frozen=True)
class Text:
    """A paragraph or a subheading of the page."""

    text: str
    style: Literal["plain", "quiet", "note", "caution", "answer", "subheading"] = "plain"


@dataclass(frozen=True)
class SideBySide:
    """Tables, figures or pictures in a row."""

    blocks: Sequence[Table | Figure | Picture]


@dataclass(frozen=True)
class Folded:
    """Secondary blocks, which stay folded under their `summary` until they are opened or printed."""

    summary: str
    blocks: Sequence["Block"]


#: What a page is made of. None is passed over, and so is a fold without content.
Block = Table | Figure | Picture | Text | SideBySide | Folded | None


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of a manuscript's Methods or Results.

    `gaps` say what only the authors can add to it, and `shows` has the tables and figures that it points to.
    The manuscript has no others.
    """

    heading: str
    text: str
    gaps: Sequence[str] = ()
    shows: Sequence[Block] = ()


class Chapter(IntEnum):
    """The parts of a report, in their order. Each section belongs to one."""

    COHORT = auto()
    PERFORMANCE = auto()  # in all sets of patients, side by side
    TEST_SET = auto()  # which leads wherever there is one, since the study set out to be judged by it
    RESULTS = auto()
    DETAILS = auto()


@dataclass(frozen=True)
class Section:
    """What one analysis says on one subject: as `blocks` for the page, and as `results` for the manuscript.

    Without a `title` it goes on from the section before it.
    """

    title: str
    blocks: Sequence[Block]
    results: Sequence[Paragraph] = ()
    chapter: Chapter = Chapter.RESULTS
    subtitle: str = ""


@dataclass(frozen=True)
class Manuscript:
    """The text of a paper, with the tables and figures that its paragraphs point to."""

    created: str
    abstract: Sequence[Paragraph]
    key_points: Sequence[str]
    methods: Sequence[Paragraph]
    results: Sequence[Paragraph]
    limitations: Sequence[str]  # for the authors to discuss
    supplement: Sequence[Paragraph]  # the details of Methods

    @property
    def paragraphs(self) -> list[Paragraph]:
        return [*self.abstract, *self.methods, *self.results, *self.supplement]

    @property
    def blocks(self) -> list[Block]:
        """Its tables and figures, in the order in which it points to them."""
        return [block for paragraph in self.paragraphs for block in paragraph.shows]


@dataclass(frozen=True)
class Report:
    """All that a study's page says. `opening` is the answer with its cautions, and `appendix` follows the paper."""

    title: str
    subtitle: str
    opening: Sequence[Block]
    sections: Sequence[Section]
    manuscript: Manuscript
    appendix: Sequence[Block]

    @property
    def blocks(self) -> list[Block]:
        """All of its blocks, and those of its manuscript."""
        of_sections = [block for section in self.sections for block in section.blocks]
        return [*self.opening, *of_sections, *self.appendix, *self.manuscript.blocks]


def tables_in(blocks: Iterable[Block]) -> dict[str, Table]:
    """The tables among some blocks, by name."""
    return {table.name: table for table in _blocks_of_kind(Table, blocks)}


def figures_in(blocks: Iterable[Block]) -> dict[str, Figure]:
    """The figures among some blocks, by name."""
    return {figure.name: figure for figure in _blocks_of_kind(Figure, blocks)}


Kind = TypeVar("Kind")


def _blocks_of_kind(kind: type[Kind], blocks: Iterable[Block]) -> Iterator[Kind]:
    """The tables or the figures among some blocks, in their order, including those in folds and rows."""
    for block in blocks:
        if isinstance(block, kind):
            yield block
        elif isinstance(block, Folded | SideBySide):
            yield from _blocks_of_kind(kind, block.blocks)
