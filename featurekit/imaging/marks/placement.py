"""Refusing a mark that lies in air or outside the body, as marks do whose coordinates were misread."""

import numpy as np

from featurekit.imaging.marks.mark import CHECK_COORDINATES, Mark, MisplacedMarkError
from featurekit.imaging.orientation import reorient
from featurekit.imaging.volume import Volume

_LEAST_RADIUS_MM = 3.0  # by which a mark may miss a small lesion
_BRIGHT = 90  # the percentile that stands for what is under a mark, so that the wall of a cavity counts
_AERATED = -750  # Hounsfield units; nearly all ground glass is denser
_BACKGROUND = 0.35  # of the way from a slice's lowest value to its mean


def marked_slice(image: Volume, mark: Mark) -> np.ndarray:
    """The whole slice through a mark's centre, reoriented, with tissue bright and NaN where nothing was scanned."""
    upright, _ = reorient(image, None)
    index = int(mark.voxel[0])
    section = (upright.read_unpadded or upright.read)((slice(index, index + 1), slice(None), slice(None)))[0]
    return section.astype(np.float32) * (-1 if image.inverted else 1)


def require_tissue(image: Volume, mark: Mark, modality: str) -> None:
    """Raise MisplacedMarkError if a mark is outside the body, or on CT in air or aerated lung."""
    section = marked_slice(image, mark)
    values = _under(section, mark)
    level = np.percentile(values, _BRIGHT) if values.size else -np.inf
    if _is_outside_body(section, mark, level):
        place = "outside the body"
    elif modality == "CT" and not (image.display_values or image.inverted) and level < _AERATED:
        place = f"in air or aerated lung ({np.median(values):.0f} HU)"
    else:
        return
    raise MisplacedMarkError(
        f"The mark lies {place} in {image.path}. {CHECK_COORDINATES} If it is meant to lie there, say --allow-air."
    )


def _under(section: np.ndarray, mark: Mark) -> np.ndarray:
    """The values that were scanned within a mark's ellipse."""
    radii = np.maximum(np.maximum(mark.size[1:] / 2, _LEAST_RADIUS_MM) / mark.spacing[1:], 1)
    down, along = (((np.arange(section.shape[axis]) - mark.voxel[1 + axis]) / radii[axis]) ** 2 for axis in (0, 1))
    rows, columns = np.flatnonzero(down <= 1), np.flatnonzero(along <= 1)
    values = section[np.ix_(rows, columns)][down[rows, None] + along[columns] <= 1]
    return values[np.isfinite(values)]


def _is_outside_body(section: np.ndarray, mark: Mark, level: float) -> bool:
    """Whether a mark is as dark as the background, and has no tissue in two of the four directions from it.

    A dark lesion, such as a cyst, has tissue all around.
    """
    scanned = section[np.isfinite(section)]
    if level == -np.inf:
        return True
    background = scanned.min() + _BACKGROUND * (scanned.mean() - scanned.min())
    if level > background:
        return False
    _, row, column = mark.voxel
    rays = [section[row, :column], section[row, column:], section[:row, column], section[row:, column]]
    return sum(not (ray > background).any() for ray in rays) >= 2
