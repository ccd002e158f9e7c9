"""Grey level size zone matrix (GLSZM) features: how large the connected patches of one level are."""

import numpy as np

from featurekit.extractors.radiomics.texture import level_by_size
from featurekit.extractors.radiomics.texture.cells import tally
from featurekit.extractors.radiomics.texture.neighbours import DIRECTIONS, VoxelNeighbours

# Each tag's formula in `level_by_size`, and its title.
_FEATURES = {
    "szm_sze": ("small", "Small zone emphasis"),
    "szm_lze": ("large", "Large zone emphasis"),
    "szm_lgze": ("low", "Low grey level zone emphasis"),
    "szm_hgze": ("high", "High grey level zone emphasis"),
    "szm_szlge": ("small_low", "Small zone low grey level emphasis"),
    "szm_szhge": ("small_high", "Small zone high grey level emphasis"),
    "szm_lzlge": ("large_low", "Large zone low grey level emphasis"),
    "szm_lzhge": ("large_high", "Large zone high grey level emphasis"),
    "szm_glnu": ("level_non_uniformity", "Grey level non-uniformity of zones"),
    "szm_glnu_norm": ("level_non_uniformity_normalised", "Normalised grey level non-uniformity of zones"),
    "szm_zsnu": ("size_non_uniformity", "Zone size non-uniformity"),
    "szm_zsnu_norm": ("size_non_uniformity_normalised", "Normalised zone size non-uniformity"),
    "szm_z_perc": ("percentage", "Zone percentage"),
    "szm_gl_var": ("level_variance", "Grey level variance of zones"),
    "szm_zs_var": ("size_variance", "Zone size variance"),
    "szm_zs_entr": ("entropy", "Zone size entropy"),
}
TITLES = {tag: title for tag, (_, title) in _FEATURES.items()}


def measure(neighbours: VoxelNeighbours) -> dict[str, np.ndarray]:
    """Return each GLSZM feature's values, one for each region. Voxels that touch at a corner are connected."""
    labels, sizes = _zones(neighbours)
    size_span = int(sizes.max()) + 1
    cells, counts = tally(labels * size_span + sizes, neighbours.label_span * size_span)
    labels, sizes = np.divmod(cells, size_span)
    formulas = level_by_size.measure(labels, sizes, counts, neighbours.level_span)
    return {tag: formulas[formula] for tag, (formula, _) in _FEATURES.items()}


def _zones(neighbours: VoxelNeighbours) -> tuple[np.ndarray, np.ndarray]:
    """The label and size of each zone, found for all levels at once by joining the runs along rows that touch."""
    box = neighbours.box
    inside = box != 0
    # Whether each voxel has the label of the one before it: in its row, its column, and across slices.
    steps = neighbours.axis_offsets
    follows = [np.concatenate((np.zeros(step, bool), box[step:] == box[:-step])) for step in steps]
    starts_run = inside & ~follows[0]
    runs = np.cumsum(starts_run, dtype=np.int32) - 1

    earlier, later = [], []
    for offset, direction in zip(neighbours.offsets[1:], DIRECTIONS[1:, ::-1].tolist()):
        touching = (box[:-offset] == box[offset:]) & inside[offset:]
        if sum(map(abs, direction)) == 1:
            # Two runs may lie side by side for long. One link is enough, where either of them starts.
            touching &= starts_run[:-offset] | starts_run[offset:]
        else:
            # Two voxels that touch at an edge or a corner need no link if one between them joins them.
            for sign, step, same in zip(direction, steps, follows):
                if sign:
                    first, second = (step, offset) if sign > 0 else (0, offset + step)
                    length = len(box) - offset - step
                    touching[:length] &= ~(same[first : first + length] | same[second : second + length])
        links = touching.nonzero()[0]
        earlier.append(runs.take(links))
        later.append(runs[offset:].take(links))

    roots = _roots(int(runs[-1]) + 1, np.concatenate(earlier), np.concatenate(later))
    zones, sizes = tally(roots.take(runs[inside]), len(roots))
    return box.take(starts_run.nonzero()[0].take(zones)).astype(np.int64), sizes


def _roots(runs: int, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """For each run, the first run that it is connected to, by union-find on all links at once.

    This spares every process the import of scipy's graphs, which takes longer than many lesions do.
    """
    roots = np.arange(runs, dtype=earlier.dtype)
    while len(earlier):
        np.minimum.at(roots, later, earlier)
        while ((further := roots.take(roots)) != roots).any():
            roots = further
        first, second = roots.take(earlier), roots.take(later)
        apart = np.flatnonzero(first != second)
        first, second = first.take(apart), second.take(apart)
        earlier, later = np.minimum(first, second), np.maximum(first, second)
    return roots
