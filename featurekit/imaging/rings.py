"""The ring around a lesion, which papers call the peritumoral region."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from featurekit.imaging.units import length_label, unit_symbol

#: In pixels. Distances are between centres, and the nearest centre inside lies about so far below a curved surface.
_BELOW_THE_SURFACE = 0.25


@dataclass(frozen=True)
class Ring:
    """A shell of `width` millimetres around a lesion. On CT, only its voxels within `hounsfield` are measured."""

    width: float
    hounsfield: tuple[float, float] | None = None

    def reach(self, spacing: np.ndarray, *, in_plane: bool) -> np.ndarray:
        """How many voxels along each axis it extends beyond the lesion."""
        return (self._limit(spacing) / spacing * [not in_plane, 1, 1]).astype(int)

    def around(self, lesion: np.ndarray, spacing: np.ndarray, *, in_plane: bool) -> np.ndarray:
        """The shell's voxels in a box where the `lesion` is True. `in_plane` keeps it to the lesion's slices."""
        from scipy.ndimage import distance_transform_edt

        sampling = [2 * self._limit(spacing), *spacing[1:]] if in_plane else spacing
        return (distance_transform_edt(~lesion, sampling) <= self._limit(spacing)) & ~lesion

    def is_tissue(self, values: np.ndarray) -> np.ndarray:
        """Which values count, as air and bone do not."""
        lowest, highest = self.hounsfield or (-np.inf, np.inf)
        return np.isfinite(values) & (values >= lowest) & (values <= highest)

    def in_words(self, unit: str, *, marked: bool) -> str:
        """What it is, for a paper. `unit` is that of the images' lengths."""
        around = "the marked region" if marked else "the lesion"
        return f"a shell of {self.width:g} {unit_symbol(unit)} around {around}"

    def details(self) -> str:
        """Sentences for Methods on how it was drawn."""
        text = (
            "The peritumoral region extended equally in all directions as far as the image went, or within the slice "
            "where the lesion lay in one."
        )
        if self.hounsfield:
            text += " On CT, only its voxels from {:g} to {:g} HU were included.".format(*self.hounsfield)
        return text

    def _limit(self, spacing: np.ndarray) -> float:
        return float(self.width + _BELOW_THE_SURFACE * spacing[1:].min())


def ring_of_cohort(rings: Iterable[Ring | None]) -> Ring | None:
    """The ring that describes those of all scans: as on CT, if any scan is CT."""
    return max(rings, key=lambda ring: bool(ring and ring.hounsfield), default=None)


def ring_label(ring: Ring | None, unit: str) -> str:
    """How the names of a ring's columns begin, such as ring_5mm, or '' for no ring."""
    return f"ring_{length_label(ring.width, unit)}" if ring else ""
