"""A lesion's region, which is an outline or a mark, as a study takes it. Either is a `Mask`."""

from dataclasses import replace

from featurekit.imaging.marks.drawing import draw_mark
from featurekit.imaging.marks.field_of_view import with_field_of_view
from featurekit.imaging.marks.placement import check_placement
from featurekit.imaging.marks.reduction import reduced
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import CLICK, MarkSettings


def studied_region(image: Volume, drawn: Mask, settings: MarkSettings, modality: str) -> Mask:
    """Return what a reader drew, reduced as the settings say and with a click's field of view.

    A mark that lies in air is noted or refused.
    """
    if drawn.mark and not settings.allow_air:
        drawn = replace(drawn, notes=drawn.notes + check_placement(image, drawn.mark, modality or image.modality))
    mark = reduced(image, drawn, settings.reduce_to) if settings.reduce_to else drawn.mark
    if mark and mark.kind == CLICK:
        mark = with_field_of_view(image, mark, settings.field_of_view)
    if mark is None or mark is drawn.mark:
        return drawn
    return replace(draw_mark(image, mark), notes=drawn.notes)
