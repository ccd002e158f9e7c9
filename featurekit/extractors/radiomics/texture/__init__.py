"""IBSI's texture families, one file each.

In 3D a family has one matrix for the lesion, and in 2D one for each slice; co-occurrence and run length have that for
each direction. A feature is the mean of its values over the matrices for which it is defined, and NaN if there is none.
"""

import numpy as np

from featurekit.extractors.radiomics.texture import (
    cooccurrence,
    dependence,
    grey_tone_difference,
    run_length,
    size_zone,
)
from featurekit.extractors.radiomics.texture.cells import ratio
from featurekit.extractors.radiomics.texture.neighbours import VoxelNeighbours

_FAMILIES = (cooccurrence, run_length, size_zone, grey_tone_difference, dependence)
_BY_DIRECTION = {*cooccurrence.TITLES, *run_length.TITLES}

TITLES: dict[str, str] = {tag: title for family in _FAMILIES for tag, title in family.TITLES.items()}


def tags(mode: str) -> list[str]:
    """Return the texture features' IBSI tags with their aggregation suffix, in the order of `TITLES`.

    >>> tags("3D")[0], tags("2D")[-1]
    ('cm_joint_max_3D_avg', 'ngl_dc_energy_2D')
    """
    if mode not in ("2D", "3D"):
        raise ValueError(f"mode is {mode!r}, but must be '2D' or '3D'")
    return [f"{tag}_{mode}_avg" if tag in _BY_DIRECTION else f"{tag}_{mode}" for tag in TITLES]


def measure(levels: np.ndarray, mode: str) -> dict[str, float]:
    """Return every texture feature of a lesion, keyed by `tags(mode)`.

    Parameters
    ----------
    levels
        Integers (slices, rows, columns): grey levels from 1, and 0 outside the intensity mask.
    mode
        "3D", or "2D" for no voxel to have a neighbour in another slice.
    """
    full_tags = tags(mode)
    if levels.ndim != 3 or levels.dtype.kind not in "iu":
        raise ValueError(f"levels must be a 3D array of integers, not a {levels.ndim}D array of {levels.dtype}")
    if not levels.any():
        return dict.fromkeys(full_tags, np.nan)
    if levels.min() < 0:
        raise ValueError(f"grey levels start from 1, with 0 outside the mask, but the lowest is {levels.min()}")

    neighbours = VoxelNeighbours.of(levels, by_slice=mode == "2D")
    means = []
    for family in _FAMILIES:
        by_matrix = family.measure(neighbours)
        values = np.array([by_matrix[tag] for tag in family.TITLES])
        is_defined = ~np.isnan(values)
        means += ratio(values.sum(axis=1, where=is_defined), is_defined.sum(axis=1)).tolist()
    return dict(zip(full_tags, means))
