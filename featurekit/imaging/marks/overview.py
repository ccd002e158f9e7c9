"""A small picture of a mark on its whole slice, in which a misread coordinate shows at a glance."""

import numpy as np
from PIL import Image, ImageDraw

from featurekit.imaging.marks.mark import Mark
from featurekit.imaging.marks.placement import marked_slice, thinned
from featurekit.imaging.volume import Volume
from featurekit.settings import CLICK, DIAMETER

_PERCENTILES = (1, 99.5)
_CROSSHAIR = (2, 7)  # pixels from the centre, between which each arm runs
_LEAST_RADIUS = 2  # pixels


def draw_overview(image: Volume, mark: Mark, size: int, colour: tuple[int, int, int]) -> Image.Image:
    """Return the slice through a mark, `size` pixels a side, with a crosshair, a circle or a rectangle on it."""
    section = marked_slice(image, mark)
    values = thinned(section, size)
    values[~np.isfinite(values)] = np.nanmin(values)
    scale = mark.spacing[1:] * size / (mark.spacing[1:] * section.shape).max()
    height, width = np.maximum(np.rint(section.shape * scale), 1).astype(int).tolist()
    low, high = np.percentile(values[::3, ::3], _PERCENTILES).tolist()
    grey = ((values - low) * (255 / ((high - low) or 1))).clip(0, 255).astype(np.uint8)
    corner = (size - np.array([height, width])) // 2
    picture = Image.new("RGB", (size, size))
    picture.paste(
        Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR), (int(corner[1]), int(corner[0]))
    )

    centre = (corner + (mark.centre[1:] + 0.5) * scale)[::-1]
    pen = ImageDraw.Draw(picture)
    if mark.kind == CLICK:
        for direction in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
            pen.line([tuple(centre + reach * direction) for reach in _CROSSHAIR], colour)
    else:
        radii = np.maximum(mark.extent[1:] * scale / 2, _LEAST_RADIUS)[::-1]
        draw = pen.ellipse if mark.kind == DIAMETER else pen.rectangle
        draw([*(centre - radii), *(centre + radii)], outline=colour)
    return picture
