"""The Methods of a study that took features from a ring around each lesion too."""

from typing import Any

from featurekit.analyses.record import Analysis, Methods, Record, Supplement
from featurekit.report.formatting import joined
from featurekit.report.parts import Paragraph

_NEIGHBOURS = "Whether the peritumoral regions were reviewed, since they may include other organs or lesions."
_IN_THE_CROP = "The network's crop was widened where necessary to hold that region."


class PeritumoralRegion(Analysis):
    """The description of a study's ring. It computes and stores nothing."""

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        if not (record.images and (ring := record.images.ring)):
            return []
        shell = ring.in_words(record.images.unit, marked=bool(record.mark_kind))
        text = f"The peritumoral region was defined automatically as {shell}."
        is_cropped = (record.backbones or record.primary.backbone) and record.images.crop.crop != "whole"
        return [
            Paragraph(Methods.IMAGING, text, [_NEIGHBOURS]),
            Paragraph(Supplement.PREPROCESSING, joined(ring.details(), _IN_THE_CROP if is_cropped else "")),
        ]
