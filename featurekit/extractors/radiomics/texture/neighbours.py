"""How each voxel of a lesion relates to its neighbours, which is found once for all texture families."""

import functools
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from featurekit.extractors.radiomics.texture.cells import tally

# One of each two opposite steps (slices, rows, columns). The first four lie in a slice, and the very first along a row.
DIRECTIONS = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
_DIRECTIONS_IN_SLICE = 4
_ALONG_AXES = np.flatnonzero(np.count_nonzero(DIRECTIONS, axis=1) == 1).tolist()


class Successors(NamedTuple):
    """A lesion's voxels, counted by what follows them in each direction. Each array has one value for each count."""

    matrices: np.ndarray  # direction * regions + region, in ascending order
    levels: np.ndarray  # of the voxels
    next_levels: np.ndarray  # one step ahead, which is 0 outside the mask
    rest_of_run: np.ndarray  # how many voxels of the same level follow
    counts: np.ndarray


@dataclass(frozen=True)
class VoxelNeighbours:
    """A lesion's grey levels, laid out so that all voxels are compared with their neighbours at once.

    The box is padded and flattened, so that a step in any direction is one offset. Comparing shifted views of it is far
    faster than looking up each voxel's neighbours, although most of the box lies outside the mask.

    A region is what one matrix is counted over: the whole lesion in 3D, a slice in 2D. A voxel's label is
    `region * level_span + level`, so that one count of labels serves all regions at once.
    """

    box: np.ndarray  # Grey levels, and 0 outside the mask.
    offsets: list[int]  # (directions,)
    positions: np.ndarray  # (voxels,): where they are in the box.
    labels: np.ndarray  # (voxels,)
    alike: np.ndarray  # (directions, box): whether a voxel of the lesion has the level of the one a step ahead.
    level_span: int  # The highest grey level, plus one.
    regions: int
    longest_side: int  # In voxels.

    @classmethod
    def of(cls, levels: np.ndarray, *, by_slice: bool) -> "VoxelNeighbours":
        """Lay out grey levels (slices, rows, columns), which are 0 outside the mask.

        With `by_slice`, only neighbours within a slice count.
        """
        level_span, longest_side = int(levels.max()) + 1, max(levels.shape)
        slices, rows, columns = (length + 2 for length in levels.shape)
        padded = np.zeros((slices, rows, columns), np.min_scalar_type(level_span + longest_side))
        padded[1:-1, 1:-1, 1:-1] = levels
        box = padded.ravel()
        inside = box != 0
        positions = np.flatnonzero(inside)
        labels = box.take(positions).astype(np.intp)
        if by_slice:
            labels += positions // (rows * columns) * level_span

        directions = DIRECTIONS[:_DIRECTIONS_IN_SLICE] if by_slice else DIRECTIONS
        offsets = (directions @ (rows * columns, columns, 1)).tolist()
        alike = np.zeros((len(offsets), len(box)), bool)
        for same, offset in zip(alike, offsets):
            np.equal(box[:-offset], box[offset:], out=same[:-offset])
            same &= inside
        return cls(box, offsets, positions, labels, alike, level_span, slices if by_slice else 1, longest_side)

    @property
    def along_axes(self) -> list[int]:
        """Which directions run along a row, down a column and, in 3D, across slices."""
        return [direction for direction in _ALONG_AXES if direction < len(self.offsets)]

    @property
    def label_span(self) -> int:
        """The number of possible labels."""
        return self.regions * self.level_span

    @functools.cached_property
    def successors(self) -> Successors:
        """The voxels, counted by what follows them. Counting is the slowest step, so two families share it.

        Where the next voxel has the same level, that level need not be noted, and elsewhere no run goes on. One code
        therefore holds either: `longest_side` plus the next level, or minus the rest of the run.
        """
        code_span = self.longest_side + self.level_span
        span, first_keys = self.label_span * code_span, self.labels * code_span
        cells, counts = [], []
        for direction, (offset, same) in enumerate(zip(self.offsets, self.alike)):
            codes = self.longest_side - _rest_of_run(same, offset, self.box.dtype)
            codes[:-offset] += self.box[offset:] * (~same[:-offset]).view(np.uint8)
            its_cells, its_counts = tally(first_keys + codes.take(self.positions), span)
            cells.append(its_cells + direction * span)
            counts.append(its_counts)
        labels, codes = np.divmod(np.concatenate(cells), code_span)
        matrices, levels = np.divmod(labels, self.level_span)
        codes -= self.longest_side
        next_levels = np.where(codes < 0, levels, codes)
        return Successors(matrices, levels, next_levels, np.maximum(-codes, 0), np.concatenate(counts))


def _rest_of_run(same: np.ndarray, offset: int, dtype: np.dtype) -> np.ndarray:
    """How many voxels of the same level follow each one in a direction. Each pass looks twice as far ahead."""
    rest, reach = same.view(np.uint8).astype(dtype), 1
    goes_on = same
    while goes_on.any():
        jump = reach * offset
        rest[:-jump] += goes_on[:-jump].view(np.uint8) * rest[jump:]
        reach *= 2
        goes_on = rest == reach
    return rest
