"""Figures of several lettered panels, two in a row. Those that would not fit a page go on in a further figure."""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from featurekit.report.parts import Figure, Priority
from featurekit.report.plotting import COLUMN, in_pages, line_count, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE, _RIGHT, _EDGE = 0.135, 0.15, 0.08  # inches
_TITLE_WIDTH, _LEGEND_WIDTH = 44, 50  # characters
_MOST_ENTRIES = 12  # of a legend


@dataclass(frozen=True)
class Panel:
    """One panel. `draw` fills its axes, and returns what each entry of the `legend` below them stands for.

    `height` is that of the axes, and `left` and `bottom` are the room for their labels, in inches.
    """

    title: str
    draw: Callable[..., Sequence[Any]]
    x_name: str = ""
    y_name: str = ""
    legend: Sequence[str] = ()
    legend_title: str = ""
    legend_columns: int = 1
    height: float = 2.2
    left: float = 0.55
    bottom: float = 0.42

    @property
    def heading(self) -> str:
        return wrapped(self.title, _TITLE_WIDTH)

    @property
    def entries(self) -> list[str]:
        """The entries of its legend, wrapped, or none if there are too many to read."""
        width = _LEGEND_WIDTH if self.legend_columns == 1 else _LEGEND_WIDTH // self.legend_columns - 1
        return [wrapped(name, width) for name in self.legend] if len(self.legend) <= _MOST_ENTRIES else []

    @property
    def room_below(self) -> float:
        """The inches from its axes to its lower edge."""
        per_column = -(-len(self.entries) // self.legend_columns)
        columns = [self.entries[start : start + per_column] for start in range(0, len(self.entries), per_column or 1)]
        lines = max((line_count(*column) for column in columns), default=0) + len(self.legend_title.splitlines())
        return self.bottom + _LINE * lines + _EDGE


def panel_figures(
    name: str, caption: str, panels: Sequence[Panel], priority: Priority = Priority.SUPPLEMENT
) -> list[Figure]:
    """The figure of these panels, and its continuations."""
    rows = [panels[start : start + 2] for start in range(0, len(panels), 2)]
    pages = in_pages([_row_height(row) for row in rows]) if rows else []
    drawings = [partial(draw_panels, [panel for row in rows[page] for panel in row]) for page in pages]
    return continued(Figure(name, caption, draw_panels, len(panels) > 1, priority), drawings)


def continued(figure: Figure, drawings: Sequence[Callable[..., "Axes"]]) -> list[Figure]:
    """A figure for each page's drawing. Those after the first have a number in their name, and less claim to room."""
    further = replace(figure, caption=f"Continued: {figure.caption}", priority=min(figure.priority, Priority.IF_ROOM))
    return [
        replace(further, name=f"{figure.name}-{number}", draw=draw) if number > 1 else replace(figure, draw=draw)
        for number, draw in enumerate(drawings, 1)
    ]


def draw_panels(panels: Sequence[Panel]) -> "Axes":
    """Draw the panels, which get letters if there are several."""
    import matplotlib.figure

    rows = [panels[start : start + 2] for start in range(0, len(panels), 2)]
    width, height = len(rows[0]) * COLUMN, sum(map(_row_height, rows))
    figure, letters, top = matplotlib.figure.Figure((width, height)), iter(string.ascii_uppercase), height
    for row in rows:
        for column, panel in enumerate(row):
            left, bottom = column * COLUMN, top - _room_above(row) - panel.height
            inner_width = COLUMN - panel.left - _RIGHT
            corner = (left + panel.left) / width, bottom / height
            axes = figure.add_axes((*corner, inner_width / width, panel.height / height))
            title: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "top"}
            if len(panels) > 1:
                figure.text(left + _EDGE, top - _EDGE + 0.02, next(letters), size=10, weight="bold", **title)
            figure.text(left + 0.3, top - _EDGE, panel.heading, **title)
            _fill(axes, panel, inner_width)
        top -= _row_height(row)
    return axes


def _fill(axes: "Axes", panel: Panel, width: float) -> None:
    axes.set(xlabel=panel.x_name, ylabel=panel.y_name)
    axes.xaxis.set_label_coords(0.5, -0.25 / panel.height)
    axes.yaxis.set_label_coords(-0.4 / width, 0.5)
    handles = panel.draw(axes)
    if panel.entries:
        axes.legend(
            handles,
            panel.entries,
            loc="upper left",
            bbox_to_anchor=((0.15 - panel.left) / width, -panel.bottom / panel.height),
            ncols=panel.legend_columns,
            title=panel.legend_title or None,
            alignment="left",
            fontsize=7,
            title_fontsize=7,
            labelspacing=0.3,
            borderpad=0,
            borderaxespad=0.3,
            columnspacing=1,
            handletextpad=0.5,
        )


def _room_above(row: Sequence[Panel]) -> float:
    return 2 * _EDGE + _LINE * max(line_count(panel.heading) for panel in row)


def _row_height(row: Sequence[Panel]) -> float:
    return _room_above(row) + max(panel.height + panel.room_below for panel in row)
