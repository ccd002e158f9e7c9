"""Interpolation onto a part of IBSI's resampling grid, which shares its centre with the whole image."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_ROUNDING = 1e-3  # voxels; formats round the spacing differently, which must not add a voxel to the grid
#: The voxels beyond which a value changes a cubic spline by less than a ten-millionth of itself.
SPLINE_REACH = 13
_DECIMALS = 9  # of a position, so that one which falls on an old voxel takes nothing from its neighbour


@dataclass(frozen=True)
class Axis:
    """The resampling of one image axis: `length` voxels of `spacing` mm become voxels of `new_spacing` mm."""

    length: int
    spacing: float
    new_spacing: float
    through: int | None = None  # an old voxel on which a new one is centred, in the place of the image's centre

    @property
    def step(self) -> float:
        """The size of a new voxel, in old voxels."""
        return self.new_spacing / self.spacing

    @property
    def new_length(self) -> int:
        if self.through is not None:
            return math.floor((self.length - 0.5 - self.origin) / self.step) + 1
        return max(math.ceil(self.length / self.step - _ROUNDING), 1)

    @property
    def origin(self) -> float:
        """The centre of the first new voxel, as an old index."""
        if self.through is not None:
            return (self.through + 0.5) % self.step - 0.5
        return (self.length - 1) / 2 - (self.new_length - 1) / 2 * self.step

    def covering(self, old: slice) -> range:
        """Return the range of new voxels whose interpolation uses any of these old ones."""
        first = math.floor((old.start - 1 - self.origin) / self.step) + 1
        stop = math.ceil((old.stop - self.origin) / self.step)
        return range(max(first, 0), min(stop, self.new_length))

    def positions(self, new: range) -> np.ndarray:
        """Return the centres of new voxels as fractional old indices. Beyond the image, its edge is repeated."""
        positions = self.origin + np.arange(new.start, new.stop) * self.step
        return positions.round(_DECIMALS).clip(0, self.length - 1)


def interpolate(values: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """Interpolate `values` linearly at the given fractional indices along each axis, in float64."""
    # The axis that shrinks most goes first, so that no step holds more than the input or the result.
    for axis in sorted(range(values.ndim), key=lambda axis: len(positions[axis]) / values.shape[axis]):
        below, above = np.floor(positions[axis]).astype(int), np.ceil(positions[axis]).astype(int)
        interpolated = values.take(below, axis).astype(float, copy=False)
        if (below != above).any():
            share = (positions[axis] - below).reshape([-1 if other == axis else 1 for other in range(values.ndim)])
            with np.errstate(invalid="ignore"):  # an infinite voxel gives NaN, which is left out later
                rise = values.take(above, axis) - interpolated
                rise *= share
                interpolated += rise
        values = interpolated
    return values


def interpolate_cubic(values: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """Interpolate finite `values` by cubic B-spline. Beyond the positions, they need a margin of SPLINE_REACH."""
    from scipy.interpolate import BSpline
    from scipy.ndimage import spline_filter1d

    for axis, along in enumerate(positions):
        # The edge is repeated, so that the spline needs no boundary condition of its own.
        repeated = np.pad(np.eye(values.shape[axis]), ((SPLINE_REACH, SPLINE_REACH), (0, 0)), "edge")
        knots = np.arange(len(repeated) + 4) - SPLINE_REACH - 2
        weights = BSpline(knots, spline_filter1d(repeated, 3, axis=0), 3)(along)
        values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
    return values


def rectangular_grid(
    shape: Sequence[int], middle: np.ndarray, steps: np.ndarray, spacing: np.ndarray
) -> Callable[..., np.ndarray]:
    """Return a function that resamples a box from a sheared grid with `steps` onto a rectangular one with `spacing`.

    The grids share the voxel `middle`. The function takes the box's values, and SciPy's `order` and `mode`.
    """
    from scipy.ndimage import affine_transform

    to_old = np.linalg.solve(steps, np.diag(spacing))
    reach = np.ceil(np.abs(np.linalg.inv(to_old)) @ np.maximum(middle, shape - middle - 1)).astype(int)
    grid = {"offset": middle - to_old @ reach, "output_shape": tuple(2 * reach + 1), "output": float}
    return functools.partial(affine_transform, matrix=to_old, **grid)
