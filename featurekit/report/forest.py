"""Forest plots: estimates with their confidence intervals, one a row."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from featurekit.evaluation.intervals import Estimate
from featurekit.report.formatting import known
from featurekit.report.panels import continued
from featurekit.report.parts import Figure
from featurekit.report.plotting import COLOURS, GREY, TALLEST, in_pages, line_count, panels, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE, _CHARACTER, _SPACING, _MARGINS = 0.13, 0.075, 0.07, 1.0  # inches
#: A category with only one outcome has an interval so wide that it would squeeze every other to a dot.
_LARGEST_RATIO = 100.0
_RATIO_TICKS = (
    (0.8, 0.9, 1, 1.1, 1.25),
    (0.5, 0.7, 1, 1.5, 2),
    (0.25, 0.5, 1, 2, 4),
    (0.1, 0.2, 0.5, 1, 2, 5, 10),
    (0.01, 0.1, 1, 10, 100),
)


class ForestRow(NamedTuple):
    """One row of a forest plot. `text` stands to its right, and a row without an estimate is a heading."""

    name: str
    estimate: Estimate | None
    text: str
    highlighted: bool = False

    @property
    def label(self) -> str:
        return wrapped(self.name, 38 if self.estimate else 34)

    @property
    def height(self) -> float:
        return _LINE * line_count(self.label) + _SPACING


def forest_figures(
    name: str, caption: str, rows: Sequence[ForestRow], x_name: str, reference: float, *, ratios: bool = False
) -> list[Figure]:
    """A figure of the rows, which goes on in further ones if it would not fit a page."""
    pages = in_pages([row.height for row in rows], TALLEST - _MARGINS)
    figure = Figure(name, caption, _draw, wide=True)
    return continued(figure, [partial(_draw, rows[page], x_name, reference, ratios=ratios) for page in pages])


def _draw(rows: Sequence[ForestRow], x_name: str, reference: float, *, ratios: bool = False) -> "Axes":
    """Draw the rows beside a dotted line at `reference`. `ratios` get a logarithmic axis."""
    heights = np.array([row.height for row in rows])
    places, x_name = heights.cumsum() - heights / 2, wrapped(f"{x_name} (95% CI)", 70)
    bottom = 0.32 + _LINE * line_count(x_name)
    right = float(np.clip(_CHARACTER * max(len(row.text) for row in rows), 1.7, 2.8))
    (axes,) = panels(x_name, "", columns=2, left=2.6, right=right, bottom=bottom, height=heights.sum() + bottom + 0.25)
    axes.xaxis.set_label_coords(0.5, -0.27 / heights.sum())
    axes.axvline(reference, linestyle=":", color=GREY)
    drawable = (_LARGEST_RATIO**-2, _LARGEST_RATIO**2) if ratios else (-math.inf, math.inf)
    beside: dict[str, Any] = {"va": "center", "transform": axes.get_yaxis_transform()}
    for place, row in zip(places, rows):
        axes.text(-0.03, place, row.label, ha="right", weight="normal" if row.estimate else "bold", **beside)
        axes.text(1.04, place, row.text, **beside)
        if row.estimate:
            colour = COLOURS[1] if row.highlighted else COLOURS[0]
            ends = np.clip([row.estimate.low, row.estimate.estimate, row.estimate.high], *drawable)
            axes.plot(ends, [place] * 3, "s-", markevery=[1], color=colour)
    if ratios:
        _use_ratio_scale(axes, [row.estimate for row in rows if row.estimate])
    else:
        axes.locator_params("x", nbins=4)
    axes.set(ylim=(heights.sum(), 0), yticks=[])
    axes.spines["left"].set_visible(False)
    return axes


def _use_ratio_scale(axes: "Axes", ratios: Sequence[Estimate]) -> None:
    """Make the axis logarithmic and centred on 1, so that a halving looks as large as a doubling."""
    ends = [end for ratio in ratios if known(ratio) for end in (ratio.low, ratio.high)]
    shown = np.clip([1, *ends], 1 / _LARGEST_RATIO, _LARGEST_RATIO)
    reach = math.exp(np.abs(np.log(shown)).max())
    ticks = next((ticks for ticks in _RATIO_TICKS if ticks[-1] >= reach), _RATIO_TICKS[-1])
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(ticks[0] / 1.05, ticks[-1] * 1.05)
