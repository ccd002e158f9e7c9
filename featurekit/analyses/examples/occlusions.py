"""The phases and slices that moved a network's prediction for a lesion, as told by withholding each in turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.cohort.reading import Cropping, PreprocessedScan, read_or_raise
from featurekit.imaging import views
from featurekit.imaging.crops import Crops
from featurekit.imaging.orientation import reorient
from featurekit.imaging.volume import Mask, Volume
from featurekit.outcomes.base import Outcome
from featurekit.steps import Linear, Step

if TYPE_CHECKING:
    from featurekit.training.occlusion import Occlusion

_NOTICEABLE = 0.1  # in log odds, or else in standard deviations of the cohort's predictions
#: By DICOM's patient axes: the plane across each, and the end at which an upright image begins.
_PLANES = (("sagittal", "right"), ("coronal", "front"), ("axial", "head"))
#: A slice's number, the scan's count of them, their plane, and the end from which they are counted.
_Place = tuple[int, int, str, str]
_ENDS = {"head": "from the head end", "front": "from the front", "right": "from the patient's right", "": "as stored"}


class SliceAttribution(msgspec.Struct):
    """How much one slice moved a prediction: its `part` is the score with it, less the score without it.

    It is slice `number` of the `count` that the whole scan has in that `plane`, from 1 at the end `counted_from`.
    """

    number: int
    count: int
    plane: str  # "axial", "coronal" or "sagittal"; blank if the file does not say where it lies in the patient
    counted_from: str  # "head", "front" or "right" (the patient's); blank for the order in which they are stored
    part: float | None  # None where it cannot be withheld


class PhaseAttribution(msgspec.Struct):
    """How much one phase moved a prediction (its `part`), and the same for each of its `slices`, in their order.

    `shown` is the place among them of the pictured slice: the one with the largest part of either sign, or the largest
    slice where no part is noticeable.
    """

    phase: str
    part: float | None  # None for a lesion's only phase
    slices: list[SliceAttribution]
    shown: int


class Attribution(msgspec.Struct):
    """How much each phase and slice moved one prediction: the score given everything, less that without it.

    Parts do not add up. The score depends on the kind of `outcome`: the log odds of the predicted class (against each
    other class, on average), the predicted value, or the log hazard. A part below `noticeable` is too small to speak
    of.
    """

    outcome: str
    phases: list[PhaseAttribution]
    noticeable: float = 0.0


def attribute(
    outcome: Outcome,
    cohort: Cohort,
    lesion: Lesion,
    cropping: Cropping,
    occlusion: "Occlusion",
    steps: Sequence[Step],
    direction: np.ndarray,
    cohort_outputs: np.ndarray,
) -> tuple[Attribution, list[Crops]]:
    """Work out how much each phase and slice moved a lesion's prediction, and return that with each phase's crops.

    `steps` follow the network, and `direction` weighs their last linear outputs into the score that is explained.
    """
    # A continuous outcome or a risk is in its own unit only after the first step. Classes' logits are log odds.
    weights, noticeable = direction, _NOTICEABLE
    if isinstance(steps[0], Linear):
        weights = steps[0].slopes @ direction
        noticeable = _NOTICEABLE * float(outcome.ranking_scores(cohort_outputs).std())

    def part(logits: np.ndarray) -> float:
        return float((occlusion.whole - logits) @ weights)

    phase_parts, phase_crops = [], []
    for scan in sorted(lesion.scans, key=lambda scan: cohort.phases.index(scan.phase)):
        phase = cohort.phases.index(scan.phase)
        crops, places = _read(scan, cropping)
        if phase in occlusion.without_slice:
            parts = [part(logits) for logits in occlusion.without_slice[phase]]
            slices = [SliceAttribution(*place, slice_part) for place, slice_part in zip(places, parts, strict=True)]
            shown = int(np.abs(parts).argmax()) if np.abs(parts).max() > noticeable else crops.largest
        else:
            slices, shown = [SliceAttribution(*place, None) for place in places], crops.largest
        phase_part = part(occlusion.without_phase[phase]) if phase in occlusion.without_phase else None
        phase_parts.append(PhaseAttribution(scan.phase, phase_part, slices, shown))
        phase_crops.append(crops)
    return Attribution(outcome.kind, phase_parts, noticeable), phase_crops


@dataclass(frozen=True)
class _PlacedCropping:
    """The preprocessing step that makes crops, and finds each one's place in the scan."""

    cropping: Cropping
    most_bytes: int = 0

    def __call__(self, image: Volume, mask: Mask | None, modality: str) -> PreprocessedScan:
        crops, summary = self.cropping(image, mask, modality)
        settings = self.cropping.settings
        turned, turned_mask = reorient(image, mask)
        chosen, _ = views.choose_views(turned, turned_mask, settings.crop, settings.slices, settings.max_slices)
        return PreprocessedScan((crops, [_place(image, turned, view) for view in chosen]), summary)


def _read(scan: Scan, cropping: Cropping) -> tuple[Crops, list[_Place]]:
    return read_or_raise(scan, _PlacedCropping(cropping)).material


def _place(stored: Volume, turned: Volume, view: views.View) -> _Place:
    count = turned.shape[view.axis]
    if stored.placed:
        patient_axis = int(np.abs(turned.affine[:3, view.axis]).argmax())
        return view.index + 1, count, *_PLANES[patient_axis]
    # Without geometry there is no head end, and turning the image may have reversed the order of its slices.
    step = np.linalg.solve(stored.affine[:3, :3], turned.affine[:3, view.axis])
    backwards = step[np.abs(step).argmax()] < 0
    return count - view.index if backwards else view.index + 1, count, "", ""


def attribution_sentence(attribution: Attribution, score: str) -> str:
    """The phase and the slice that moved the `score` most, for an example's caption."""
    sentences = []
    phase = max(attribution.phases, key=lambda phase: abs(phase.part or 0))
    if phase.part is not None:
        sentences.append(_told("phase", phase.phase, phase.part, score, attribution.noticeable))
    # A phase of one slice has been told of already.
    stacks = [phase for phase in attribution.phases if len(phase.slices) > 1 and _shown(phase).part is not None]
    if stacks:
        stack = max(stacks, key=lambda phase: abs(_shown(phase).part or 0))
        place = _slice_name(_shown(stack), stack.phase if len(attribution.phases) > 1 else "")
        sentences.append(_told("slice", place, _shown(stack).part or 0, score, attribution.noticeable))
    return " ".join(sentences)


def attribution_legend(attributions: list[Attribution], colours: str) -> str:
    """How to read the pictures of all examples. `colours` is the outcome's phrase for what red and blue mean."""
    phases = [phase for lesion in attributions for phase in lesion.phases]
    network = "the network that made the prediction, which had not seen that patient"
    if not any(section.part is not None for phase in phases for section in phase.slices):
        return (
            f"Each phase was withheld in turn from {network}. The number beside its name is its part in the "
            f"prediction: {colours}. This network takes whole volumes, so the slices shown are only the largest or "
            f"middle ones. {_counting(phases)}"
        )
    withheld = "phase and each slice" if any(phase.part is not None for phase in phases) else "slice"
    return (
        f"Each {withheld} was withheld in turn from {network}. Shown is each scan's slice that moved the prediction "
        "most (if none did much, the largest or middle one), above a bar for each slice that the network was given: "
        f"{colours}. {_counting(phases)} A number is the fall in the predicted score when that phase is withheld. "
        "Occlusion underestimates the contribution of slices that their neighbours can replace."
    )


def attribution_text(part: float) -> str:
    """An attribution as a signed number. A continuous outcome may be in any unit, so a small one keeps two digits."""
    return f"{part:.2f}" if abs(part) >= 0.1 else f"{part:z.2g}"


def _counting(phases: list[PhaseAttribution]) -> str:
    ends = {(section.plane, section.counted_from) for phase in phases for section in phase.slices}
    ways = [
        f"{plane} ones {_ENDS[end]}" if plane else "as stored, if it has no geometry" for plane, end in sorted(ends)
    ]
    return f"Slices are numbered from 1 through the whole scan ({'; '.join(ways)}), which a viewer may reverse."


def _shown(phase: PhaseAttribution) -> SliceAttribution:
    return phase.slices[phase.shown]


def _told(kind: str, name: str, part: float, score: str, noticeable: float) -> str:
    if abs(part) <= noticeable:
        return f"No single {kind} moves {score} much."
    moves = "raises" if part > 0 else "lowers"
    return f"Of the {kind}s, {name} matters most: it {moves} {score} by {attribution_text(abs(part))}."


def _slice_name(section: SliceAttribution, phase: str) -> str:
    details = [phase, section.plane, f"counted {_ENDS[section.counted_from]}"]
    return f"slice {section.number} of {section.count} ({', '.join(filter(None, details))})"
