"""Neighbouring grey level dependence matrix (NGLDM) features: how many of a voxel's neighbours share its level."""

import numpy as np

from featurekit.extractors.radiomics.texture import level_by_size
from featurekit.extractors.radiomics.texture.cells import tally
from featurekit.extractors.radiomics.texture.neighbours import VoxelNeighbours

# Each tag's formula in `level_by_size`, and its title.
_FEATURES = {
    "ngl_lde": ("small", "Low dependence emphasis"),
    "ngl_hde": ("large", "High dependence emphasis"),
    "ngl_lgce": ("low", "Low grey level count emphasis"),
    "ngl_hgce": ("high", "High grey level count emphasis"),
    "ngl_ldlge": ("small_low", "Low dependence low grey level emphasis"),
    "ngl_ldhge": ("small_high", "Low dependence high grey level emphasis"),
    "ngl_hdlge": ("large_low", "High dependence low grey level emphasis"),
    "ngl_hdhge": ("large_high", "High dependence high grey level emphasis"),
    "ngl_glnu": ("level_non_uniformity", "Grey level non-uniformity of dependence"),
    "ngl_glnu_norm": ("level_non_uniformity_normalised", "Normalised grey level non-uniformity of dependence"),
    "ngl_dcnu": ("size_non_uniformity", "Dependence count non-uniformity"),
    "ngl_dcnu_norm": ("size_non_uniformity_normalised", "Normalised dependence count non-uniformity"),
    "ngl_dc_perc": ("percentage", "Dependence count percentage"),
    "ngl_gl_var": ("level_variance", "Grey level variance of dependence"),
    "ngl_dc_var": ("size_variance", "Dependence count variance"),
    "ngl_dc_entr": ("entropy", "Dependence count entropy"),
    "ngl_dc_energy": ("energy", "Dependence count energy"),
}
TITLES = {tag: title for tag, (_, title) in _FEATURES.items()}


def measure(neighbours: VoxelNeighbours) -> dict[str, np.ndarray]:
    """Return each NGLDM feature's values, one for each region (the lesion in 3D, a slice in 2D)."""
    dependence_box = np.ones(len(neighbours.box), np.uint8)  # IBSI counts the voxel itself too
    for offset, same in zip(neighbours.offsets, neighbours.alike.view(np.uint8)):
        dependence_box += same
        dependence_box[offset:] += same[:-offset]
    dependences = dependence_box.take(neighbours.positions)
    span = 2 * len(neighbours.offsets) + 2
    cells, counts = tally(neighbours.labels * span + dependences, neighbours.label_span * span)
    labels, sizes = np.divmod(cells, span)
    formulas = level_by_size.measure(labels, sizes, counts, neighbours.level_span)
    # Unlike runs and zones, neighbourhoods overlap: there is one for each voxel, even at the lesion's edge.
    formulas["percentage"] = np.ones_like(formulas["percentage"])
    return {tag: formulas[formula] for tag, (formula, _) in _FEATURES.items()}
