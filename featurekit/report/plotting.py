"""What all figures share. Each is one or two columns of 85 mm wide, as SVG for the page and PDF for a journal.

An analysis's words live beside its figures, and the terminal needs those. So matplotlib is imported only to draw.
"""

import importlib
import io
import logging
import math
import sys
import textwrap
import warnings
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurekit import parallel
from featurekit.storage import NOT_IN_XML, write

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from featurekit.report.parts import Figure

log = logging.getLogger(__name__)

# Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442")
GREY = "#888888"
MOST_NAMED = 8  # more curves than this get no legend
TICKS = (0, 0.25, 0.5, 0.75, 1)
COLUMN, _HEIGHT, _TOP = 3.35, 3.1, 0.25  # inches
WIDE, TALLEST = 2 * COLUMN, 8.7  # an A4 page holds that, and a caption
_MOST_LINES = 3  # of a label
_DPI = 300
_NO_FONT = (
    "No font on this computer has the characters %s, so the figure %s shows boxes for them. Install a font that has "
    "them, such as one of the Noto family, and run this again."
)
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "text.parse_math": False,  # a user's label stays text
    "svg.hashsalt": "featurekit",
}


@contextmanager
def plot_process(workers: int) -> Iterator[Executor | None]:
    """A process that imports matplotlib while a study is fitted, which saves a tenth of a short study's time.

    There is none where it would have no core of its own, or where matplotlib is already imported.
    """
    if "matplotlib" in sys.modules or parallel.worker_count(workers) == 1:
        yield None
        return
    with parallel.process_pool(1, idle_seconds=None) as process:
        process.submit(_import_libraries)
        yield process


def _import_libraries() -> None:
    for name in ("matplotlib.figure", "matplotlib.backends.backend_pdf", "featurekit.analyses"):
        importlib.import_module(name)


@contextmanager
def writing_figures(
    folder: Path, figures: Sequence["Figure"], as_png: Collection[str], process: Executor | None
) -> Iterator[None]:
    """Write the figures into a study's folder by the end of the `with` block. Those named in `as_png` are PNG too.

    If there is a `process`, it starts on them meanwhile, and this one then draws from the other end.
    """
    jobs = [(folder, figure, figure.name in as_png) for figure in figures]
    drawings = [process.submit(_write_figure, *job) if process else None for job in jobs]
    yield
    for figure, job, drawing in reversed([*zip(figures, jobs, drawings)]):
        if unprintable := drawing.result() if drawing and not drawing.cancel() else _write_figure(*job):
            log.warning(_NO_FONT, unprintable, figure.name)


def _write_figure(folder: Path, figure: "Figure", as_png: bool) -> str:
    """Draw a figure as SVG and PDF, and as PNG for the manuscript. Return its characters that no font has."""
    import matplotlib
    from matplotlib.rcsetup import cycler

    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"axes.prop_cycle": cycler(color=COLOURS)})
        drawn = figure.draw(*(folder / picture for picture in figure.pictures)).figure
        return _save(drawn, folder / "figures", figure.name, as_png)


def _save(figure: Any, folder: Path, name: str, as_png: bool) -> str:
    import matplotlib
    from matplotlib.patheffects import Normal
    from matplotlib.text import Text

    from featurekit.report.fonts import add_fonts

    def save(kind: str, **options: Any) -> None:
        figure.savefig(content := io.BytesIO(), format=kind, **options)
        drawn = NOT_IN_XML.sub(" ", content.getvalue().decode()).encode() if kind == "svg" else content.getvalue()
        write(folder / f"{name}.{kind}", drawn, durable=False)

    unprintable = add_fonts(figure)
    with matplotlib.rc_context({"svg.fonttype": "none" if unprintable else "path"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # said once, with its remedy
        save("svg", metadata={"Date": None})
        if as_png:
            save("png", dpi=_DPI, pil_kwargs={"compress_level": 1})
        for text in figure.findobj(Text):
            text.set_path_effects([Normal()])  # outlines, since journals want no font left to embed
        save("pdf", metadata={"CreationDate": None})
    return unprintable


def panels(
    x_name: str,
    y_name: str,
    *,
    columns: int = 1,
    count: int = 1,
    left: float = 0.55,
    right: float = 0.12,
    bottom: float = 0.45,
    height: float = _HEIGHT,
) -> list["Axes"]:
    """Create a figure with panels side by side, and return their axes.

    Margins are in inches and fixed, since working them out takes longer than the drawing.
    """
    import matplotlib.figure

    figure = matplotlib.figure.Figure((columns * COLUMN, height))
    width = columns * COLUMN / count  # of a panel with its margins
    inner_width, inner_height = width - left - right, height - bottom - _TOP
    for place in range(count):
        corner = (place + left / width) / count, bottom / height
        axes = figure.add_axes((*corner, inner_width / width / count, inner_height / height))
        axes.set(xlabel=x_name, ylabel=y_name)
        axes.xaxis.set_label_coords(0.5, -(bottom - 0.15) / inner_height)
        axes.yaxis.set_label_coords(-(left - 0.14 * line_count(y_name)) / inner_width, 0.5)
    return figure.axes


def canvas(height: float) -> "Axes":
    """Create a wide figure without axes to draw on freely, in inches from its top left corner."""
    import matplotlib.figure

    axes = matplotlib.figure.Figure((WIDE, height)).add_axes((0, 0, 1, 1), xlim=(0, WIDE), ylim=(height, 0))
    axes.set_axis_off()
    return axes


def legend(axes: "Axes", handles: Sequence[Any], names: Sequence[str], where: Any, **options: Any) -> None:
    """Add a legend, unless there are too many names to read."""
    if len(names) <= MOST_NAMED:
        axes.legend(handles, [wrapped(name, 28) for name in names], loc=where, **options)


def wrapped(label: str, width: int, most_lines: int = _MOST_LINES) -> str:
    """A label in lines of at most `width` characters. One that is too long even so loses its middle."""
    lines = textwrap.wrap(label, width)
    if len(lines) > most_lines:
        lines = [*lines[: most_lines - 1], f"…{label[1 - width :]}"]
    return "\n".join(lines)


def line_count(*labels: str) -> int:
    """The lines that some wrapped labels take, one below the other."""
    return sum(label.count("\n") + 1 for label in labels)


def in_pages(heights: Sequence[float], room: float = TALLEST) -> list[slice]:
    """Divide consecutive items, such as rows of these `heights`, into groups that each fit the `room` of a page."""
    starts, used = [0], 0.0
    for place, height in enumerate(heights):
        if used and used + height > room:
            starts.append(place)
            used = 0
        used += height
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(heights)])]


def round_values(lowest: float, highest: float, *, whole: bool = False) -> list[float]:
    """Up to a dozen evenly spaced round values that cover a range, for an axis. With `whole`, they are integers."""
    least_step = max((highest - lowest) / 10, 1 if whole else 0) or abs(highest) or 1
    magnitude = 10.0 ** math.floor(math.log10(least_step))
    step = next(magnitude * digit for digit in (1, 2, 5, 10) if magnitude * digit >= least_step)
    first = math.floor(lowest / step)
    return [float(f"{count * step:.12g}") for count in range(first, max(math.ceil(highest / step), first + 1) + 1)]
