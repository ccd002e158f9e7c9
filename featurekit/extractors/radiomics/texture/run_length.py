"""Grey level run length matrix (GLRLM) features: how far a level continues along a line."""

import numpy as np

from featurekit.extractors.radiomics.texture import level_by_size
from featurekit.extractors.radiomics.texture.cells import tally
from featurekit.extractors.radiomics.texture.neighbours import VoxelNeighbours

# Each tag's formula in `level_by_size`, and its title.
_FEATURES = {
    "rlm_sre": ("small", "Short runs emphasis"),
    "rlm_lre": ("large", "Long runs emphasis"),
    "rlm_lgre": ("low", "Low grey level run emphasis"),
    "rlm_hgre": ("high", "High grey level run emphasis"),
    "rlm_srlge": ("small_low", "Short run low grey level emphasis"),
    "rlm_srhge": ("small_high", "Short run high grey level emphasis"),
    "rlm_lrlge": ("large_low", "Long run low grey level emphasis"),
    "rlm_lrhge": ("large_high", "Long run high grey level emphasis"),
    "rlm_glnu": ("level_non_uniformity", "Grey level non-uniformity of runs"),
    "rlm_glnu_norm": ("level_non_uniformity_normalised", "Normalised grey level non-uniformity of runs"),
    "rlm_rlnu": ("size_non_uniformity", "Run length non-uniformity"),
    "rlm_rlnu_norm": ("size_non_uniformity_normalised", "Normalised run length non-uniformity"),
    "rlm_r_perc": ("percentage", "Run percentage"),
    "rlm_gl_var": ("level_variance", "Grey level variance of runs"),
    "rlm_rl_var": ("size_variance", "Run length variance"),
    "rlm_rl_entr": ("entropy", "Run entropy"),
}
TITLES = {tag: title for tag, (_, title) in _FEATURES.items()}


def measure(neighbours: VoxelNeighbours) -> dict[str, np.ndarray]:
    """Return each GLRLM feature's values, one for each direction and region.

    A direction in which the lesion has no pair of voxels, such as out of a single slice, is left out: its runs would
    have length 1 whatever the texture.
    """
    matrices, levels, next_levels, rest_of_run, counts = neighbours.successors
    directions = matrices // neighbours.regions
    in_paired_direction = np.bincount(directions, next_levels)[directions] != 0
    if not in_paired_direction.any():
        return dict.fromkeys(TITLES, np.empty(0))

    # Each run of at least n voxels has exactly one that n - 1 more follow. Counting those voxels counts such runs,
    # and the difference from the count for n + 1 leaves the runs of exactly n.
    length_span = neighbours.longest_side + 1
    keys = (matrices * neighbours.level_span + levels) * length_span + rest_of_run + 1
    span = len(neighbours.offsets) * neighbours.label_span * length_span
    cells, at_least = tally(keys[in_paired_direction], span, counts[in_paired_direction])
    runs = at_least.copy()
    runs[:-1] -= at_least[1:] * (cells[1:] == cells[:-1] + 1)
    filled = runs != 0

    labels, lengths = np.divmod(cells[filled], length_span)
    formulas = level_by_size.measure(labels, lengths, runs[filled], neighbours.level_span)
    return {tag: formulas[formula] for tag, (formula, _) in _FEATURES.items()}
