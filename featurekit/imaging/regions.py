"""A lesion's region, which is an outline or a mark, as a study takes it. Either is a `Mask`."""

from dataclasses import replace

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.marks.drawing import draw_mark
from featurekit.imaging.marks.field_of_view import with_field_of_view
from featurekit.imaging.marks.placement import check_placement
from featurekit.imaging.marks.reduction import reduced
from featurekit.imaging.perturbations import Perturbation, perturb_mask
from featurekit.imaging.rings import Ring
from featurekit.imaging.volume import Mask, Volume
from featurekit.imaging.windows import parse_value_range
from featurekit.settings import CLICK, RING_RANGE, RegionSettings

_CUT_RING = "the ring reaches the edge of the image, and is incomplete there"
_NARROWEST_RING = 0.75  # pixels; a narrower one would not reach the voxels next to the lesion


def studied_region(
    image: Volume, drawn: Mask, settings: RegionSettings, modality: str, perturbation: Perturbation | None = None
) -> Mask:
    """Return what a reader drew: reduced as the settings say, with a click's field of view, and with any ring.

    A mark that lies in air is noted or refused.
    """
    modality, region = modality or image.modality, drawn
    if drawn.mark and not settings.allow_air:
        region = replace(drawn, notes=drawn.notes + check_placement(image, drawn.mark, modality))
    mark = reduced(image, drawn, settings.reduce_to) if settings.reduce_to else drawn.mark
    if mark and mark.kind == CLICK:
        mark = with_field_of_view(image, mark, settings.field_of_view)
    if mark and mark is not drawn.mark:
        region = replace(draw_mark(image, mark), notes=region.notes)
    if perturbation:
        region = perturb_mask(image, region, perturbation)
    return _with_ring(image, region, settings, modality) if settings.ring else region


def _with_ring(image: Volume, region: Mask, settings: RegionSettings, modality: str) -> Mask:
    if region.kind == CLICK:
        raise InputError("--ring is drawn around a lesion, and a click does not say where that ends. Leave it out.")
    if settings.ring < _NARROWEST_RING * (pixel := image.spacing[np.array(image.shape) > 1].min()):
        raise InputError(
            f"A --ring of {settings.ring:g} {image.unit} is too narrow for {image.path}, whose pixels measure "
            f"{pixel:.3g}. Give a wider one."
        )
    in_hounsfield = modality == "CT" and not image.display_values
    ring = Ring(settings.ring, parse_ring_range(settings.ring_range) if in_hounsfield else None)
    extent = np.array(region.voxels.shape)
    room = np.minimum(region.start, image.shape - region.start - extent) + 1
    is_cut = ((room * image.spacing <= ring.width) & (extent > 1)).any()
    return replace(region, ring=ring, notes=region.notes + (_CUT_RING,) * bool(is_cut))


def parse_ring_range(text: str) -> tuple[float, float]:
    """Parse --ring-range into its lowest and highest Hounsfield unit. A blank is the default."""
    if (limits := parse_value_range(text or RING_RANGE)) is None:
        raise InputError(f"--ring-range cannot be {text!r}. Write the lowest and highest value, as in {RING_RANGE}.")
    return limits
