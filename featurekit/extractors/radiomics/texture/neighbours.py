"""The grey levels of each voxel's neighbours, gathered once for all texture families."""

from dataclasses import dataclass
from itertools import product

import numpy as np

# One of each two opposite steps (slices, rows, columns). The first four lie in a slice, and the very first along a row.
DIRECTIONS = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
DIRECTIONS_IN_SLICE = 4


@dataclass(frozen=True)
class VoxelNeighbours:
    """A lesion's voxels with the grey levels of their neighbours, which is the input of every texture family.

    A region is what one matrix is counted over: the whole lesion in 3D, a slice in 2D. A voxel's label is
    `region * level_span + level`, so that one count of labels serves all regions at once, and 0 outside the mask.
    """

    box: np.ndarray  # Labels, padded with a voxel of 0 and flattened, so that a step in any direction is one offset.
    offsets: list[int]  # (directions,)
    labels: np.ndarray  # (voxels,)
    levels: np.ndarray  # (voxels,)
    around: np.ndarray  # (2 * directions, voxels): the level a step ahead, then a step behind; 0 outside the mask.
    level_span: int  # The highest grey level, plus one.
    regions: int
    longest_side: int  # In voxels.

    @property
    def ahead(self) -> np.ndarray:
        """The level one step ahead of each voxel, as (directions, voxels). It covers each pair of voxels once."""
        return self.around[: len(self.offsets)]

    @property
    def axis_offsets(self) -> list[int]:
        """The offsets of one step along a row, down a column and, in 3D, across slices."""
        return [offset for offset, step in zip(self.offsets, DIRECTIONS) if np.count_nonzero(step) == 1]

    @property
    def label_span(self) -> int:
        """The number of possible labels."""
        return self.regions * self.level_span

    @classmethod
    def gather(cls, levels: np.ndarray, *, by_slice: bool) -> "VoxelNeighbours":
        """Gather the neighbours from grey levels (slices, rows, columns), which are 0 outside the mask.

        With `by_slice`, only neighbours within a slice count.
        """
        level_span = int(levels.max()) + 1
        slices, rows, columns = (length + 2 for length in levels.shape)
        regions = slices if by_slice else 1
        padded = np.zeros((slices, rows, columns), np.min_scalar_type(level_span))
        padded[1:-1, 1:-1, 1:-1] = levels
        flat = padded.ravel()
        positions = np.flatnonzero(flat != 0)

        directions = DIRECTIONS[:DIRECTIONS_IN_SLICE] if by_slice else DIRECTIONS
        offsets = (directions @ (rows * columns, columns, 1)).tolist()
        reach = max(offsets)
        corners = positions - reach
        around = np.empty((2 * len(offsets), len(positions)), flat.dtype)
        for neighbour, offset in zip(around, offsets + [-offset for offset in offsets]):
            # Shifting the box is free, unlike shifting the positions. None is clipped; the mode only spares a buffer.
            flat[reach + offset :].take(corners, out=neighbour, mode="clip")

        voxel_levels = flat[positions]
        labels = voxel_levels.astype(np.int64)
        box = flat
        if by_slice:
            labels += positions // (rows * columns) * level_span
            box = np.zeros(len(flat), np.min_scalar_type(regions * level_span))
            box[positions] = labels
        return cls(box, offsets, labels, voxel_levels, around, level_span, regions, max(levels.shape))
