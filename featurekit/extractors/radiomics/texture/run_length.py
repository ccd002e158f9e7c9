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
    has_pair = np.asarray(neighbours.ahead.any(axis=1))
    offsets = [offset for offset, paired in zip(neighbours.offsets, has_pair) if paired]
    if not offsets:
        return dict.fromkeys(TITLES, np.empty(0))

    length_span, label_span = neighbours.longest_side + 1, neighbours.label_span
    keys = []
    for direction, offset in enumerate(offsets):
        labels, lengths = _longer_runs(neighbours.box, offset)
        lengths += direction * label_span * length_span
        keys.append(lengths + labels * np.int64(length_span))
    span = len(offsets) * label_span * length_span
    cells, counts = tally(np.concatenate(keys), span)

    # Every voxel that is in no longer run is a run by itself. In a noisy image those are most.
    labels, lengths = np.divmod(cells, length_span)
    voxels = np.tile(np.bincount(neighbours.labels, minlength=label_span), len(offsets))
    alone = voxels - np.bincount(labels, lengths * counts, len(voxels))
    filled = np.flatnonzero(alone)
    cells, counts = tally(np.append(cells, filled * length_span + 1), span, np.append(counts, alone[filled]))

    formulas = level_by_size.measure(*np.divmod(cells, length_span), counts, neighbours.level_span)
    return {tag: formulas[formula] for tag, (formula, _) in _FEATURES.items()}


def _longer_runs(box: np.ndarray, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """The label and length of each run of at least two voxels, in one direction."""
    # Folded into rows of `offset` voxels, the box has the direction's lines as its columns. The padding keeps the lines
    # apart, and is all that an incomplete last row holds.
    rows = len(box) // offset
    lines = box[: rows * offset].reshape(rows, offset).T.ravel()
    continues = (lines[:-1] == lines[1:]) & (lines[1:] != 0)
    edges = (continues[:-1] != continues[1:]).nonzero()[0]  # by turns before a run, and before its last voxel
    return lines.take(edges[1::2]), edges[1::2] - edges[::2] + 1
