"""Diagrams of boxes and arrows: the flow of patients, and the steps of a pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from featurekit.report.panels import continued
from featurekit.report.parts import Figure, Priority
from featurekit.report.plotting import WIDE, canvas, in_pages, line_count, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE, _PADDING, _CHARACTER, _ARROW, _TITLE = 0.125, 0.05, 0.061, 0.2, 0.28  # inches
_MAIN_LEFT, _MAIN_WIDTH = 0.3, 3.0
_SIDE_LEFT, _SIDE_WIDTH = 3.55, 3.05
_MOST_LINES = 6  # of one entry in a box


@dataclass(frozen=True)
class Box:
    """A box with a heading in bold, and entries below it. One that `is_gap` is highlighted, for the authors to fill."""

    heading: str
    entries: Sequence[str] = ()
    is_gap: bool = False

    def texts(self, width: float) -> list[str]:
        """Its heading and entries, wrapped for a box so many inches wide. Bold letters are wider."""
        characters = int((width - 2 * _PADDING) / _CHARACTER)
        heading = wrapped(self.heading, int(0.9 * characters), _MOST_LINES)
        return [heading, *(wrapped(entry, characters, _MOST_LINES) for entry in self.entries)]

    def height(self, width: float) -> float:
        return _LINE * line_count(*self.texts(width)) + 2 * _PADDING


class Stage(NamedTuple):
    """A row of a flow diagram: one box, or two into which the last divides, and who was `excluded` on the way to it."""

    boxes: Sequence[Box]
    excluded: Box | None = None

    @property
    def room_above(self) -> float:
        return self.excluded.height(_SIDE_WIDTH) + _PADDING if self.excluded else _ARROW * len(self.boxes)

    @property
    def height(self) -> float:
        return max(box.height(_MAIN_WIDTH) for box in self.boxes)


class Flow(NamedTuple):
    """The flow of one cohort's patients."""

    title: str
    stages: Sequence[Stage]

    @property
    def height(self) -> float:
        first, *others = self.stages
        return _TITLE + first.height + sum(stage.room_above + stage.height for stage in others) + _PADDING


def flow_figures(name: str, caption: str, flows: Sequence[Flow]) -> list[Figure]:
    """The flow diagrams, one below the other, on as many pages as they need."""
    drawings = [partial(_draw_flows, flows[page]) for page in in_pages([flow.height for flow in flows])]
    return continued(Figure(name, caption, _draw_flows, wide=True, priority=Priority.ESSENTIAL), drawings)


def _draw_flows(flows: Sequence[Flow]) -> "Axes":
    axes, top, middle = canvas(sum(flow.height for flow in flows)), 0.0, _MAIN_LEFT + _MAIN_WIDTH / 2
    for number, flow in enumerate(flows):
        if len(flows) > 1:
            axes.text(_PADDING, top + _TITLE / 2, chr(ord("A") + number), size=10, weight="bold", va="center")
        axes.text(_MAIN_LEFT, top + _TITLE / 2, flow.title, va="center")
        top += _TITLE
        for place, stage in enumerate(flow.stages):
            if place:
                halfway, above, top = top + stage.room_above / 2, top, top + stage.room_above
                _arrow(axes, [(middle, above), (middle, top)])
                if stage.excluded:
                    _arrow(axes, [(middle, halfway), (_SIDE_LEFT, halfway)])
                    height = stage.excluded.height(_SIDE_WIDTH)
                    _draw_box(axes, stage.excluded, _SIDE_LEFT, halfway - height / 2, _SIDE_WIDTH, height)
                if stage.boxes[1:]:
                    beside = _SIDE_LEFT + _MAIN_WIDTH / 2
                    _arrow(axes, [(middle, halfway), (beside, halfway), (beside, top)])
            for left, box in zip((_MAIN_LEFT, _SIDE_LEFT), stage.boxes):
                _draw_box(axes, box, left, top, _MAIN_WIDTH, stage.height)
            top += stage.height
        top += _PADDING
    return axes


def draw_pipeline(steps: Sequence[Box]) -> "Axes":
    """Draw the steps from left to right."""
    width = (WIDE - 2 * _PADDING - _ARROW * (len(steps) - 1)) / len(steps)
    spacing = _LINE / 2
    height = max(step.height(width) + spacing * len(step.entries) for step in steps)
    axes = canvas(height + 2 * _PADDING)
    for place, step in enumerate(steps):
        left = _PADDING + place * (width + _ARROW)
        _draw_box(axes, step, left, _PADDING, width, height, spacing)
        if place:
            _arrow(axes, [(left - _ARROW, _PADDING + height / 2), (left, _PADDING + height / 2)])
    return axes


def _draw_box(axes: "Axes", box: Box, left: float, top: float, width: float, height: float, spacing: float = 0) -> None:
    right, bottom, colour = left + width, top + height, "#ffff66" if box.is_gap else "#f3f6f9"
    axes.fill([left, right, right, left], [top, top, bottom, bottom], facecolor=colour, edgecolor="black", lw=0.6)
    top += _PADDING + 0.015
    for place, text in enumerate(box.texts(width)):
        axes.text(left + _PADDING, top, text, va="top", size=7, weight="normal" if place else "bold", linespacing=1.3)
        top += _LINE * line_count(text) + spacing


def _arrow(axes: "Axes", corners: Sequence[tuple[float, float]]) -> None:
    """Draw a line through some points, which ends in a head that points down or to the right."""
    axes.plot(*zip(*corners), color="black", linewidth=0.6)
    (x, y), is_downward = corners[-1], corners[-1][0] == corners[-2][0]
    along, across = [0, -0.07, -0.07], [0, -0.03, 0.03]
    x_steps, y_steps = (across, along) if is_downward else (along, across)
    axes.fill([x + step for step in x_steps], [y + step for step in y_steps], color="black", linewidth=0)
