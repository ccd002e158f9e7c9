"""The drawing of a nomogram: an axis of points, one for each variable, the total points, and the predictions."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from featurekit.report.plotting import WIDE, panels, round_values, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 100
_LEFT, _RIGHT, _ROW_HEIGHT, _TICK = 2.1, 0.45, 0.5, 0.05  # inches
_LENGTH = WIDE - _LEFT - _RIGHT  # of the longest axis
_CHARACTER, _LINE_HEIGHT = 0.062, 0.13  # inches, at the size of a label
_NAME_WIDTH = 30  # characters in a line


class Axis(msgspec.Struct):
    """One variable of a nomogram, with the points of some of its values, or of each of its categories.

    The `rare` categories are those that few training lesions had. A score has the file of its `formula`.
    """

    name: str
    labels: list[str]
    points: list[float]
    is_categorical: bool = False
    rare: list[str] = []
    formula: str = ""


class _Label(NamedTuple):
    """A tick's label, `place` inches along its axis. Its `level` is 1, 2, ... below the axis, and negative above."""

    place: float
    text: str
    level: int


def draw_nomogram(variables: Sequence[Axis], predictions: Sequence[Axis]) -> "Axes":
    """Draw the variables on one scale, and the predictions on that of the total points."""
    totals = round_values(0, sum(max(axis.points) for axis in variables))
    lines = [(axis, MOST_POINTS * 1.0) for axis in (_ruler("Points", range(0, MOST_POINTS + 1, 10)), *variables)]
    lines += [(axis, totals[-1]) for axis in (_ruler("Total points", totals), *predictions) if axis.points]
    labelled = [(axis.name, _labels(axis, full)) for axis, full in lines]
    heights = [_ROW_HEIGHT + 2 * _LINE_HEIGHT * (max(abs(one.level) for one in labels) - 1) for _, labels in labelled]
    (axes,) = panels("", "", columns=2, left=_LEFT, right=_RIGHT, bottom=0.1, height=sum(heights) + 0.35)
    axes.set(xlim=(0, _LENGTH), ylim=(sum(heights), 0))
    axes.set_axis_off()
    for y, (name, labels) in zip(np.cumsum(heights) - np.divide(heights, 2), labelled):
        name = wrapped(name, _NAME_WIDTH)
        axes.text(0.05 - _LEFT, y, name, va="center", fontsize=7.5, linespacing=1)
        axes.plot([min(labels).place, max(labels).place], [y, y], color="black", linewidth=0.8, clip_on=False)
        for place, text, level in labels:
            end = y + np.sign(level) * (_TICK + _LINE_HEIGHT * (abs(level) - 1))
            axes.plot([place, place], [y, end], color="black", linewidth=0.6, clip_on=False)
            white = {"facecolor": "white", "linewidth": 0, "pad": 0}  # so that a longer tick passes behind it
            middle = _within_page(place, text)
            axes.text(middle, end + np.sign(level) * 0.07, text, ha="center", va="center", size=7, bbox=white)
    return axes


def _within_page(place: float, text: str) -> float:
    """The middle of a tick's label, which is moved if it would run into the axis's name or off the page."""
    half = _CHARACTER * len(text) / 2
    return min(max(place, half - _LEFT / 3), _LENGTH + _RIGHT - half)


def _ruler(name: str, points: Sequence[float]) -> Axis:
    return Axis(name, [f"{value:g}" for value in points], list(points))


def _labels(axis: Axis, full: float) -> list[_Label]:
    """The labels of an axis on a scale that runs to `full` points, each as near to the line as there is room.

    Every category is labelled. A number is left out if there is no room on either side, and the ends come first.
    """
    placed: list[_Label] = []

    def has_room(label: _Label) -> bool:
        beside = [other for other in placed if other.level == label.level]
        return all(
            abs(_within_page(*label[:2]) - _within_page(*one[:2])) > _CHARACTER * (len(label.text + one.text) / 2 + 0.7)
            for one in beside
        )

    depth = len(axis.labels) if axis.is_categorical else 1
    for tick in dict.fromkeys([np.argmin(axis.points), np.argmax(axis.points), *range(len(axis.points))]):
        place, text = axis.points[tick] / full * _LENGTH, axis.labels[tick]
        choices = (_Label(place, text, side * level) for level in range(1, depth + 1) for side in (1, -1))
        placed += itertools.islice(filter(has_room, choices), 1)
    return placed
