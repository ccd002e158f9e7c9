"""IBSI's convolutional filters: undecimated wavelets and the Laplacian of Gaussian (LoG).

Each response is a sum of separable terms, so that it takes one pass along each axis.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from featurekit.imaging.volume import BoundingBox

#: A one-dimensional kernel of odd length, by which an image is convolved.
Kernel = tuple[float, ...]
#: The kernels across slices, down rows and along columns.
Term = tuple[Kernel, ...]
_IDENTITY: Kernel = (1.0,)
LOG_CUT = 4  # sigmas
_POSITIONS_AT_ONCE = 16  # with more, a convolution's matrix would be mostly zeros


@dataclass(frozen=True)
class Filter:
    """A filter with one or several responses, each of which is the sum of its terms."""

    terms: dict[str, list[Term]]

    @property
    def reach(self) -> np.ndarray:
        """How many voxels along each axis a response depends on, to either side."""
        terms = itertools.chain(*self.terms.values())
        return np.max([[len(kernel) // 2 for kernel in term] for term in terms], axis=0)

    def responses(self, values: np.ndarray, box: BoundingBox) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each response's name and its values within a box. Beyond the edge of `values`, they are mirrored."""
        passed: dict[Term, np.ndarray] = {(): values}  # by the kernels applied so far, which terms may share
        for name, terms in self.terms.items():
            for term in terms:
                for axis in (0, 1):
                    if (kernels := term[: axis + 1]) not in passed:
                        passed[kernels] = _convolved(passed[kernels[:-1]], term[axis], axis, box[axis])
            yield name, functools.reduce(np.add, (_convolved(passed[term[:2]], term[2], 2, box[2]) for term in terms))


def laplacian_of_gaussian(name: str, sigma: float, spacing: np.ndarray, dimensions: int) -> Filter:
    """The LoG of `sigma` millimetres. As in IBSI, its unit of length is the pixel, also across thicker slices."""
    gaussians, curvatures = [_IDENTITY] * 3, {}
    for axis in range(3 - dimensions, 3):
        width = sigma / spacing[axis]
        radius = math.floor(LOG_CUT * width + 0.5)
        squares = (np.arange(-radius, radius + 1) / width) ** 2
        gaussian = np.exp(-squares / 2) / (math.sqrt(2 * math.pi) * width)
        gaussians[axis] = tuple(gaussian.tolist())
        curvatures[axis] = tuple((gaussian * (squares - 1) * (spacing[1:].min() / sigma) ** 2).tolist())
    terms = [(*gaussians[:axis], curvature, *gaussians[axis + 1 :]) for axis, curvature in curvatures.items()]
    return Filter({name: terms})


def wavelet_bands(dimensions: int, *, invariant: bool) -> list[str]:
    """The names of a wavelet's bands, with a letter for the low or high pass along x, y and z.

    Where rotations in 3D are averaged, the order of the letters makes no difference.
    """
    bands = ["".join(letters) for letters in itertools.product("LH", repeat=dimensions)]
    return [band for band in bands if not (invariant and dimensions == 3 and "HL" in band)]


@functools.cache
def wavelet(family: str, level: int, directions: tuple[int, ...], *, invariant: bool) -> Filter:
    """The undecimated wavelet transform at one level, with a response for each band.

    `directions` has 1 or -1 for each of the last two or all three axes: whether it runs as the patient's axis does.
    """
    passes = _wavelet_passes(family, level)
    unfiltered = (_IDENTITY,) * (3 - len(directions))
    terms = {}
    for band in wavelet_bands(len(directions), invariant=invariant):
        kernels = [passes[letter][::direction] for letter, direction in zip(reversed(band), directions)]
        separable = _rotations(kernels) if invariant else [kernels]
        terms[f"wavelet_{band}"] = [(*unfiltered, *(tuple(kernel.tolist()) for kernel in term)) for term in separable]
    return Filter(terms)


def _wavelet_passes(family: str, level: int) -> dict[str, np.ndarray]:
    """The low-pass and high-pass kernels of a level, each with the low passes of the levels before it."""
    import pywt

    def dilated(coefficients: Sequence[float], level: int) -> np.ndarray:
        kernel = np.zeros(len(coefficients) * 2 ** (level - 1) | 1)  # IBSI makes the length odd with a last zero
        kernel[: len(coefficients) * 2 ** (level - 1) : 2 ** (level - 1)] = coefficients
        return kernel

    low, high = pywt.Wavelet(family).filter_bank[:2]
    before = functools.reduce(np.convolve, (dilated(low, earlier) for earlier in range(1, level)), np.ones(1))
    return {"L": np.convolve(before, dilated(low, level)), "H": np.convolve(before, dilated(high, level))}


def _rotations(kernels: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """The terms whose sum is a separable filter's mean over all right-angle rotations.

    In 3D two of the three kernels are alike, so that the rotations include every flip. The mean over flips is the
    filter of the kernels' symmetric parts, which leaves their distinct orders.
    """
    if len(kernels) == 2:
        down, along = kernels
        turned = [(down, along), (along, down[::-1]), (down[::-1], along[::-1]), (along[::-1], down)]
        return [[first, second / len(turned)] for first, second in turned]
    symmetric = [tuple(((kernel + kernel[::-1]) / 2).tolist()) for kernel in kernels]
    orders = sorted(set(itertools.permutations(symmetric)))
    return [[*map(np.array, order[:-1]), np.array(order[-1]) / len(orders)] for order in orders]


def _convolved(values: np.ndarray, kernel: Kernel, axis: int, kept: slice) -> np.ndarray:
    """Convolve along one axis, at the `kept` positions only. Matrix products do that several times faster."""
    if kernel == _IDENTITY:
        return values[(slice(None),) * axis + (kept,)]
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    lines = values.reshape(math.prod(before), values.shape[axis], -1)
    convolved = np.empty((len(lines), kept.stop - kept.start, lines.shape[2]))
    for start in range(kept.start, kept.stop, _POSITIONS_AT_ONCE):
        sources, matrix = _convolution_matrix(
            kernel, values.shape[axis], start, min(start + _POSITIONS_AT_ONCE, kept.stop)
        )
        part = convolved[:, start - kept.start :][:, : len(matrix)]
        if after:
            np.matmul(matrix, lines[:, sources], out=part)
        else:
            np.matmul(lines[:, sources, 0], matrix.T, out=part[..., 0])
    return convolved.reshape(*before, -1, *after)


@functools.lru_cache(maxsize=256)
def _convolution_matrix(kernel: Kernel, length: int, start: int, stop: int) -> tuple[slice, np.ndarray]:
    """The positions of a line that outputs `start` to `stop` use, and their weights on those."""
    sources = (np.arange(start, stop)[:, None] + len(kernel) // 2 - np.arange(len(kernel))) % (2 * length)
    sources = np.minimum(sources, 2 * length - 1 - sources)
    matrix = np.zeros((stop - start, np.ptp(sources) + 1))
    np.add.at(matrix, (np.arange(stop - start)[:, None], sources - sources.min()), kernel)
    return slice(sources.min(), sources.max() + 1), matrix
