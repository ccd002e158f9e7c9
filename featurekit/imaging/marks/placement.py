"""Finding marks that lie in air or outside the body, as they do when their coordinates are misread."""

import numpy as np

from featurekit.imaging.marks.mark import CHECK_COORDINATES, Mark, MisplacedMarkError
from featurekit.imaging.orientation import reorient
from featurekit.imaging.volume import Volume

#: The note on a mark that may have missed its lesion. A few such marks are in cavities or on faint ground glass.
IN_AIR = "the mark seems to lie in air or aerated lung; see in check.html that it is on the lesion"
_NEAR_MM, _FAR_MM = 3.0, 10.0  # from a mark's centre: within which it should have tissue, and within which it must
_BRIGHT = 90  # the percentile that stands for a region, so that the wall of a cavity counts
_AERATED, _AIR = -750, -940  # Hounsfield units
_SAMPLE_SIDE = 64  # pixels, which suffice to find the background
_BACKGROUND = 0.35  # of the way from a slice's lowest value to its mean


def marked_slice(image: Volume, mark: Mark) -> np.ndarray:
    """The whole slice through a mark's centre, reoriented, with tissue bright and NaN where nothing was scanned."""
    upright, _ = reorient(image, None)
    index = int(mark.voxel[0])
    section = (upright.read_unpadded or upright.read)((slice(index, index + 1), slice(None), slice(None)))[0]
    return -section.astype(np.float32) if image.inverted else section


def thinned(section: np.ndarray, side: int) -> np.ndarray:
    """A slice as floats, with every so many of its rows and columns, so that at least `side` of each remain."""
    step = max(min(section.shape) // side, 1)
    return section[step // 2 :: step, step // 2 :: step].astype(np.float32)


def check_placement(image: Volume, mark: Mark, modality: str) -> tuple[str, ...]:
    """Return a note if a mark seems to lie in air, and raise MisplacedMarkError if no tissue is near it at all."""
    section = marked_slice(image, mark)
    # CT that has lost its intercept has no negative values, and is judged as any other image is.
    in_hounsfield = modality == "CT" and not (image.display_values or image.inverted) and (section < 0).any()

    def is_in_air(radius: float, lowest_tissue: float) -> bool:
        brightness = _brightness(section, mark, radius)
        return brightness < lowest_tissue if in_hounsfield else _is_outside_body(section, mark, brightness)

    if not is_in_air(_NEAR_MM, _AERATED):
        return ()
    if not is_in_air(_FAR_MM, _AIR):
        return (IN_AIR,)
    raise MisplacedMarkError(
        f"The mark lies in air or outside the body in {image.path}. {CHECK_COORDINATES} If it is meant to lie there, "
        "say --allow-air."
    )


def _brightness(section: np.ndarray, mark: Mark, least_radius: float) -> float:
    """A high percentile of the values within a mark's ellipse, or minus infinity if nothing was scanned there."""
    radii = np.maximum(np.maximum(mark.size[1:] / 2, least_radius) / mark.spacing[1:], 1)
    down, along = (((np.arange(section.shape[axis]) - mark.voxel[1 + axis]) / radii[axis]) ** 2 for axis in (0, 1))
    rows, columns = np.flatnonzero(down <= 1), np.flatnonzero(along <= 1)
    values = section[np.ix_(rows, columns)][down[rows, None] + along[columns] <= 1]
    values = values[np.isfinite(values)]
    return float(np.percentile(values, _BRIGHT)) if values.size else -np.inf


def _is_outside_body(section: np.ndarray, mark: Mark, brightness: float) -> bool:
    """Whether a mark is as dark as the background, and has no tissue in two of the four directions from it.

    A dark lesion, such as a cyst, has tissue all around.
    """
    if brightness == -np.inf:
        return True
    sample = thinned(section, _SAMPLE_SIDE)
    lowest = float(np.nanmin(sample))
    background = lowest + _BACKGROUND * (np.nanmean(sample) - lowest)
    _, row, column = mark.voxel
    rays = [section[row, :column], section[row, column:], section[:row, column], section[row:, column]]
    return brightness <= background and sum(not (ray > background).any() for ray in rays) >= 2
