"""The formulas that run length, size zone and dependence share: each counts things by grey level and by size."""

import numpy as np

from featurekit.extractors.radiomics.texture.cells import Cells


def measure(labels: np.ndarray, sizes: np.ndarray, counts: np.ndarray, level_span: int) -> dict[str, np.ndarray]:
    """Return each shared formula's values, one per matrix, in IBSI's order. Only the dependence family uses the last.

    The arrays describe the filled cells, in the order of their labels: `matrix * level_span + level`.
    """
    matrices, levels = np.divmod(labels, level_span)
    cells = Cells(matrices, counts)
    high = levels.astype(float) ** 2
    large = sizes.astype(float) ** 2
    level_uniformity = cells.marginal(levels)[0].energy()
    size_uniformity = cells.marginal(sizes)[0].energy()
    return {
        "small": cells.mean(1 / large),
        "large": cells.mean(large),
        "low": cells.mean(1 / high),
        "high": cells.mean(high),
        "small_low": cells.mean(1 / (large * high)),
        "small_high": cells.mean(high / large),
        "large_low": cells.mean(large / high),
        "large_high": cells.mean(large * high),
        "level_non_uniformity": level_uniformity * cells.totals,
        "level_non_uniformity_normalised": level_uniformity,
        "size_non_uniformity": size_uniformity * cells.totals,
        "size_non_uniformity_normalised": size_uniformity,
        "percentage": 1 / cells.mean(sizes),
        "level_variance": cells.variance(levels),
        "size_variance": cells.variance(sizes),
        "entropy": cells.entropy(),
        "energy": cells.energy(),
    }
