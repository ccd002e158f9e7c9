"""Neighbourhood grey tone difference matrix (NGTDM) features: how far a voxel is from its neighbours' mean level."""

import numpy as np

from featurekit.extractors.radiomics.texture.cells import tally
from featurekit.extractors.radiomics.texture.neighbours import VoxelNeighbours

TITLES = {
    "ngt_coarseness": "Coarseness",
    "ngt_contrast": "Grey tone contrast",
    "ngt_busyness": "Busyness",
    "ngt_complexity": "Complexity",
    "ngt_strength": "Texture strength",
}

# Pairs of levels are summed for this many levels at a time, so that memory does not grow with their square.
_LEVELS_AT_ONCE = 128


def measure(neighbours: VoxelNeighbours) -> dict[str, np.ndarray]:
    """Return each NGTDM feature's values, one for each region. Only voxels with a neighbour inside the mask count."""
    sum_type = np.min_scalar_type((2 * len(neighbours.offsets) + 1) * neighbours.level_span)
    voxel_levels = neighbours.box.take(neighbours.positions)
    sums = _neighbourhood_sums(neighbours.box.astype(sum_type), neighbours) - voxel_levels
    sizes = _neighbourhood_sums((neighbours.box != 0).view(np.uint8), neighbours) - 1
    counted = sizes != 0
    if not counted.any():
        return dict.fromkeys(TITLES, np.empty(0))

    voxel_labels = neighbours.labels[counted]
    voxel_differences = np.abs(voxel_levels[counted] - sums[counted] / sizes[counted])
    labels, counts = tally(voxel_labels, neighbours.label_span)
    differences = np.bincount(voxel_labels, voxel_differences)[labels]

    regions, levels = np.divmod(labels, neighbours.level_span)
    borders = np.flatnonzero(regions[1:] != regions[:-1]) + 1
    matrices = zip(np.split(levels, borders), np.split(counts, borders), np.split(differences, borders))
    by_region = np.array([_features(*matrix) for matrix in matrices])
    return dict(zip(TITLES, by_region.T))


def _neighbourhood_sums(box: np.ndarray, neighbours: VoxelNeighbours) -> np.ndarray:
    """Return the sum of the values in a box at each voxel and its neighbours, which takes a pass along each axis."""
    steps = [neighbours.offsets[direction] for direction in neighbours.along_axes]
    for step in steps:
        box = box[: -2 * step] + box[step:-step] + box[2 * step :]
    return box.take(neighbours.positions - sum(steps))


def _features(levels: np.ndarray, counts: np.ndarray, differences: np.ndarray) -> tuple[float, ...]:
    """Return one region's features in the order of `TITLES`, from its levels, voxel counts and summed differences."""
    if not differences.any():
        # Without any change of level, coarseness is infinite, and IBSI's stand-in of a million would swamp a mean or
        # a model. IBSI defines the others as 0.
        return np.nan, 0.0, 0.0, 0.0, 0.0

    voxels = counts.sum()
    probabilities = counts / voxels
    weighted_differences = probabilities * differences
    level_variance = probabilities @ (levels - probabilities @ levels) ** 2
    level_totals = levels * counts  # Integers, so that a busyness with no denominator is seen as such.

    imbalance = complexity = spread = 0.0
    for first in range(0, len(levels), _LEVELS_AT_ONCE):
        rows = slice(first, first + _LEVELS_AT_ONCE)
        gaps = np.abs(levels[rows, None] - levels).astype(float)
        pair_probabilities = probabilities[rows, None] + probabilities
        pair_differences = weighted_differences[rows, None] + weighted_differences
        imbalance += np.abs(level_totals[rows, None] - level_totals).sum() / voxels
        complexity += (gaps * pair_differences / pair_probabilities).sum() / voxels
        spread += (pair_probabilities * gaps**2).sum()

    coarseness = 1 / weighted_differences.sum()
    contrast = 2 * level_variance / (len(levels) * (len(levels) - 1)) * differences.sum() / voxels
    busyness = weighted_differences.sum() / imbalance if imbalance else np.nan
    strength = spread / differences.sum()
    return coarseness, contrast, busyness, complexity, strength
