"""Grey level co-occurrence matrix (GLCM) features: which levels lie next to each other, in symmetric matrices."""

import numpy as np

from featurekit.extractors.radiomics.texture.cells import Cells, ratio, tally
from featurekit.extractors.radiomics.texture.neighbours import VoxelNeighbours

TITLES = {
    "cm_joint_max": "Joint maximum",
    "cm_joint_avg": "Joint average",
    "cm_joint_var": "Joint variance",
    "cm_joint_entr": "Joint entropy",
    "cm_diff_avg": "Difference average",
    "cm_diff_var": "Difference variance",
    "cm_diff_entr": "Difference entropy",
    "cm_sum_avg": "Sum average",
    "cm_sum_var": "Sum variance",
    "cm_sum_entr": "Sum entropy",
    "cm_energy": "Angular second moment",
    "cm_contrast": "Co-occurrence contrast",
    "cm_dissimilarity": "Dissimilarity",
    "cm_inv_diff": "Inverse difference",
    "cm_inv_diff_norm": "Normalised inverse difference",
    "cm_inv_diff_mom": "Inverse difference moment",
    "cm_inv_diff_mom_norm": "Normalised inverse difference moment",
    "cm_inv_var": "Inverse variance",
    "cm_corr": "Co-occurrence correlation",
    "cm_auto_corr": "Autocorrelation",
    "cm_clust_tend": "Cluster tendency",
    "cm_clust_shade": "Cluster shade",
    "cm_clust_prom": "Cluster prominence",
    "cm_info_corr1": "Information correlation 1",
    "cm_info_corr2": "Information correlation 2",
}


def measure(neighbours: VoxelNeighbours) -> dict[str, np.ndarray]:
    """Return each GLCM feature's values, one for each direction and region that has a pair of voxels."""
    matrices, high, low, counts = _count_pairs(neighbours)
    if not len(counts):
        return dict.fromkeys(TITLES, np.empty(0))
    pairs = Cells(matrices, counts)

    # Only a triangle is held. A cell off the diagonal stands for two of the symmetric matrix, with half of it in each.
    joint = np.where(high == low, pairs.probabilities, pairs.probabilities / 2)
    joint_entropy = pairs.mean(np.log2(1 / joint))
    level_entropy = pairs.marginal(high, low)[0].entropy()
    # IBSI's HXY1 and HXY2 both equal twice the entropy of the levels. Rounding must not take this below 0.
    mutual_information = np.maximum(2 * level_entropy - joint_entropy, 0)

    by_difference, difference = pairs.marginal(high - low)
    squared_difference = difference**2
    difference_average = by_difference.mean(difference)
    contrast = by_difference.mean(squared_difference)
    highest_level = neighbours.level_span - 1

    by_sum, level_sum = pairs.marginal(high + low)
    sum_average = by_sum.mean(level_sum)
    centred_sum = by_sum.centred(level_sum)
    squared_sum = centred_sum**2
    sum_variance = by_sum.mean(squared_sum)

    return {
        "cm_joint_max": pairs.maximum(joint),
        "cm_joint_avg": sum_average / 2,
        # The variances of i + j and of i - j are twice the joint variance, plus and minus twice the covariance.
        "cm_joint_var": (sum_variance + contrast) / 4,
        "cm_joint_entr": joint_entropy,
        "cm_diff_avg": difference_average,
        "cm_diff_var": by_difference.variance(difference),
        "cm_diff_entr": by_difference.entropy(),
        "cm_sum_avg": sum_average,
        "cm_sum_var": sum_variance,
        "cm_sum_entr": by_sum.entropy(),
        "cm_energy": pairs.mean(joint),
        "cm_contrast": contrast,
        "cm_dissimilarity": difference_average,
        "cm_inv_diff": by_difference.mean(1 / (1 + difference)),
        "cm_inv_diff_norm": by_difference.mean(1 / (1 + difference / highest_level)),
        "cm_inv_diff_mom": by_difference.mean(1 / (1 + squared_difference)),
        "cm_inv_diff_mom_norm": by_difference.mean(1 / (1 + squared_difference / highest_level**2)),
        "cm_inv_var": by_difference.mean((difference != 0) / np.maximum(squared_difference, 1)),
        "cm_corr": ratio(sum_variance - contrast, sum_variance + contrast),
        "cm_auto_corr": pairs.mean(high * low),
        "cm_clust_tend": sum_variance,
        "cm_clust_shade": by_sum.mean(squared_sum * centred_sum),
        "cm_clust_prom": by_sum.mean(squared_sum**2),
        "cm_info_corr1": ratio(-mutual_information, level_entropy),
        "cm_info_corr2": np.sqrt(1 - np.exp(-2 * mutual_information)),
    }


def _count_pairs(neighbours: VoxelNeighbours) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The matrix, higher level, lower level and count of each filled cell."""
    matrices, levels, next_levels, _, counts = neighbours.successors
    span, inside = neighbours.level_span, next_levels != 0
    keys = (matrices * span + np.maximum(levels, next_levels)) * span + np.minimum(levels, next_levels)
    cells, counts = tally(keys[inside], len(neighbours.offsets) * neighbours.label_span * span, counts[inside])
    rows, low = np.divmod(cells, span)
    matrices, high = np.divmod(rows, span)
    return matrices, high, low, counts
