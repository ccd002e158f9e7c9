"""The Methods of a study whose lesions were marked by a click, a diameter or a box, and not outlined."""

from collections.abc import Mapping
from typing import Any

from featurekit.analyses.record import Analysis, Methods, Record, Supplement
from featurekit.report.formatting import in_words, joined, mid_sentence
from featurekit.report.parts import Paragraph
from featurekit.settings import BOX, CLICK, DIAMETER, OUTLINE, RECTANGLE

#: Each kind of region as a paper names it.
REGION_NAMES = {
    OUTLINE: "a segmentation",
    BOX: "a three-dimensional bounding box",
    RECTANGLE: "a bounding box in one slice",
    DIAMETER: "a diameter",
    CLICK: "a single point",
}
_STANDS_FOR_THE_LESION = {
    BOX: "The ellipsoid inscribed in the box stood for the lesion.",
    RECTANGLE: "The ellipse inscribed in the box stood for the lesion. Where the image had further slices, it was "
    "extended to an ellipsoid as deep as the box's shorter side.",
    DIAMETER: "The sphere on the diameter stood for the lesion, or on a single slice the circle.",
    CLICK: "The field of view was a square of {side}, centred on the point and the same for every lesion. A sphere a "
    "third as wide stood for the lesion.",
}
_POOLED_AROUND_A_CLICK = (
    "The network's feature maps were pooled with equal weight over three discs around the point, whose diameters were "
    "a ninth, a third and the whole of that side."
)
_FROM_AN_OUTLINE = {
    BOX: "A segmentation was reduced to its bounding box.",
    RECTANGLE: "A segmentation was reduced to the bounding box of its largest slice.",
    DIAMETER: "A segmentation was reduced to the longest diameter of its largest slice.",
    CLICK: "A segmentation was reduced to the pixel of its largest slice that lay nearest to that slice's centroid.",
}
_FROM_A_MARK = {
    RECTANGLE: "A three-dimensional box was reduced to its middle slice.",
    DIAMETER: "A box was reduced to its longer side within the slice.",
    CLICK: "A box or a diameter was reduced to its centre.",
}
_READERS = (
    "Who marked or segmented the lesions and their experience; the software and rules, and whether any step was "
    "automatic; and whether the readers were blinded to the outcome."
)


class Marks(Analysis):
    """The description of a study's marks. It computes and stores nothing."""

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        if not (record.images and (kind := record.mark_kind)):
            return []
        sentences = [_how_marked(kind, record.counts.drawn)]
        for validation in record.validations:
            if validation.counts.drawn.keys() != record.counts.drawn.keys():
                text = _how_marked(kind, validation.counts.drawn)
                sentences.append(f"In {validation.main_evaluation.subject}, {mid_sentence(text)}")
        carried = "its size and shape were" if kind == CLICK else "its shape was"
        sentences.append(f"Since such a mark does not show a lesion's border, {carried} not measured.")

        drawn = {name for one in record.records for name in one.counts.drawn} - {kind}
        side = record.images.field_of_view.replace("%", "% of the image's longer side")
        details = joined(
            _FROM_AN_OUTLINE[kind] if OUTLINE in drawn else "",
            _FROM_A_MARK[kind] if drawn - {OUTLINE} else "",
            _STANDS_FOR_THE_LESION[kind].format(side=side),
            _POOLED_AROUND_A_CLICK if kind == CLICK and _pools_feature_maps(record) else "",
        )
        return [
            Paragraph(Methods.IMAGING, joined(*sentences), [_READERS]),
            Paragraph(Supplement.PREPROCESSING, details),
        ]


def _pools_feature_maps(record: Record[Any]) -> bool:
    """Whether any model took a backbone's stages, as all but a network that is trained on slices do."""
    if record.primary.is_network:
        return bool(record.primary.backbone) and record.model_settings.get("freeze") == "all"
    return bool(record.primary.backbone or record.backbones)


def _how_marked(kind: str, drawn: Mapping[str, int]) -> str:
    """A sentence on what the readers drew, given the number of regions of each kind, and on what was made of it."""
    name = REGION_NAMES[kind]
    if drawn.keys() == {kind}:
        return f"Each lesion had been marked beforehand by {name}."
    if len(drawn) == 1:
        (given,) = drawn
        return f"Each lesion had been given {REGION_NAMES[given]}, which was reduced automatically to {name}."
    counts = in_words(f"{count:,} as {REGION_NAMES[given]}" for given, count in drawn.items())
    return f"The regions had been drawn in different ways: {counts}. Each was reduced automatically to {name}."
