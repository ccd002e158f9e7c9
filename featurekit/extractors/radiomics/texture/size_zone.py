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
    offsets, alike, reach = neighbours.offsets, neighbours.alike, max(neighbours.offsets)

    def shifted(box: np.ndarray, offset: int = 0) -> np.ndarray:
        """The values at this offset from each place where the lesion can be."""
        return box[reach + offset : len(box) - reach + offset]

    steps = [offsets[direction] for direction in neighbours.along_axes]
    ends = ~alike[neighbours.along_axes]  # whether a run along each axis ends at a voxel
    is_last_of_run = ends[0].take(neighbours.positions)
    last_voxels = np.flatnonzero(is_last_of_run)
    runs = np.empty(len(neighbours.box), np.intp)
    runs[neighbours.positions] = np.cumsum(is_last_of_run) - is_last_of_run

    earlier, later = [], []
    for offset, same, direction in zip(offsets[1:], alike[1:], DIRECTIONS[1:, ::-1].tolist()):
        if offset in steps:
            # Two runs may lie side by side for long. One link is enough, where either of them ends.
            touching = shifted(same) & (shifted(ends[0]) | shifted(ends[0], offset))
        else:
            # Two voxels that touch at an edge or a corner need no link if one between them joins them.
            touching = shifted(same).copy()
            for sign, step, ends_along_axis in zip(direction, steps, ends):
                if sign:
                    touching &= shifted(ends_along_axis, min(sign * step, 0))
                    touching &= shifted(ends_along_axis, offset - max(sign * step, 0))
        links = touching.nonzero()[0]
        earlier.append(shifted(runs).take(links))
        later.append(shifted(runs, offset).take(links))

    zones = _components(len(last_voxels), np.concatenate(earlier), np.concatenate(later))
    sizes = np.bincount(zones, np.diff(last_voxels, prepend=-1)).astype(np.intp)
    labels = np.empty_like(sizes)
    labels[zones] = neighbours.labels.take(last_voxels)
    return labels, sizes


def _components(nodes: int, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The number of each node's connected component, given the two nodes of every link.

    Each node joins its earliest neighbour, and the trees that this makes are the nodes of the next round. It spares
    every process the import of scipy's graphs, which takes longer than many lesions do.
    """
    numbers = np.arange(nodes)
    if not len(earlier):
        return numbers
    roots = numbers.copy()
    np.minimum.at(roots, later, earlier)
    while np.count_nonzero((further := roots.take(roots)) != roots):
        roots = further.take(further)
    firsts = np.flatnonzero(roots == numbers)
    numbers[firsts] = np.arange(len(firsts))
    trees = numbers.take(roots)
    first, second = trees.take(earlier), trees.take(later)
    apart = np.flatnonzero(first != second)
    first, second = first.take(apart), second.take(apart)
    return _components(len(firsts), np.minimum(first, second), np.maximum(first, second)).take(trees)
