"""The manuscript's figure of example lesions, which is put together from their pictures (figures/examples.svg)."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from featurekit.report.panels import Panel, draw_panels
from featurekit.report.parts import Figure, Priority

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDTH, _TALLEST = 2.9, 2.8  # of a picture, in inches


def examples_figure(caption: str, titles: Mapping[str, str]) -> Figure:
    """A lettered panel for each picture, given its title by its path in the study's folder."""
    draw = partial(_draw, list(titles.values()))
    return Figure("examples", caption, draw, wide=True, priority=Priority.WANTED, pictures=list(titles))


def _draw(titles: Sequence[str], *paths: Path) -> "Axes":
    panels = []
    for title, path in zip(titles, paths):
        with Image.open(path) as picture:
            height = min(_WIDTH * picture.height / picture.width, _TALLEST)
            panels.append(Panel(title, partial(_show, np.asarray(picture)), height=height, left=0.3, bottom=0))
    return draw_panels(panels)


def _show(pixels: np.ndarray, axes: "Axes") -> list[Any]:
    axes.imshow(pixels, interpolation="none")
    axes.set(anchor="NW")
    axes.set_axis_off()
    return []
