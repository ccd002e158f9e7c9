"""The columns of a radiomics matrix, and the weights that the default model gives to their blocks."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from featurekit.extractors.features import RING_WEIGHT, Block
from featurekit.extractors.radiomics import names

_FAMILY_WEIGHT = 0.5  # so that the eight families together weigh as much as a ResNet's four stages
_FILTERS_WEIGHT = 1.0  # of all responses together, however many there are


@dataclass(frozen=True)
class Columns:
    """The columns of one phase: the lesion's features and those of each filter's response, and then the ring's.

    `responses` and `ring` are how those columns' names begin, such as wavelet_HHL and ring_5mm.
    """

    mode: str = "3D"
    with_shape: bool = True
    responses: tuple[str, ...] = ()
    ring: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        return _names(self)

    def blocks(self, share: float) -> tuple[Block, ...]:
        """The blocks of a phase that has this share of the weight."""
        weights = [(size, _FAMILY_WEIGHT) for size in names.family_sizes(with_shape=self.with_shape)]
        width = len(names.tags(self.mode, with_shape=False))
        weights += [(width, _FILTERS_WEIGHT / len(self.responses)) for _ in self.responses]
        weights += [(size, weight * RING_WEIGHT) for size, weight in weights if self.ring]
        return tuple(Block(size, weight * share) for size, weight in weights)

    def taken_from(self, own: "Columns", values: np.ndarray) -> np.ndarray:
        """The values of these columns, given those of `own` along the last axis. Any that it lacks is NaN."""
        places = _places(self, own)
        return np.where(places < 0, np.nan, values[..., places])


@functools.cache
def _names(columns: Columns) -> tuple[str, ...]:
    without_shape = names.tags(columns.mode, with_shape=False)
    of_lesion = names.tags(columns.mode, with_shape=columns.with_shape)
    of_lesion += tuple(f"{response}_{tag}" for response in columns.responses for tag in without_shape)
    return of_lesion + tuple(f"{columns.ring}_{name}" for name in of_lesion if columns.ring)


@functools.cache
def _places(wanted: Columns, own: Columns) -> np.ndarray:
    """The place of each wanted column among a lesion's own, or -1. Texture in 2D stands in for that in 3D."""
    places = {name: place for place, name in enumerate(replace(own, mode=wanted.mode).names)}
    return np.array([places.get(name, -1) for name in wanted.names])
