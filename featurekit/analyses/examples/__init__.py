"""The surest hits and the worst misses, as pictures with what the model saw in them (figures/hit-1.png and so on)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from featurekit.analyses.characteristics import time_unit
from featurekit.analyses.examples import pictures
from featurekit.analyses.examples.figure import examples_figure
from featurekit.analyses.examples.occlusions import Attribution, attribute, attribution_legend, attribution_sentence
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.performance.presenter import Presenter
from featurekit.analyses.record import Analysis, Findings, Record, Supplement
from featurekit.analyses.wording import takes_size
from featurekit.cohort.lesions import Cohort, Lesion
from featurekit.cohort.reading import shown_views, with_thumbnail
from featurekit.errors import listed
from featurekit.evaluation.samples import Predictions
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.imaging.windows import for_viewing
from featurekit.models.formula import formula_of
from featurekit.models.harmonised import combats_of
from featurekit.models.specs import IMAGES
from featurekit.outcomes.base import ExampleCase, Outcome
from featurekit.report.formatting import capitalised, in_words, joined, lesion_name, number
from featurekit.report.parts import Block, Paragraph, Picture, Section, SideBySide, Text
from featurekit.settings import CLICK
from featurekit.storage import write
from featurekit.study.design import PhaseNetwork
from featurekit.study.fitted import FittedModels, FittedStudy

if TYPE_CHECKING:
    from featurekit.training.occlusion import Occlusion

_EACH, _EACH_IN_A_PAPER = 4, 2
#: Those of the classes in their order, which stand out on grey and from the yellow outline.
_COLOURS = {"blue": "#1482ff", "red": "#eb3214", "green": "#00b45a", "magenta": "#e619e6", "orange": "#ff9600"}
#: For a lesion that is shown: its PNG file, and the attribution of its prediction if that is known.
_Painter = Callable[[Lesion, ExampleCase], tuple[bytes, Attribution | None]]


class Example(msgspec.Struct):
    """One lesion that the report shows, with its outcome and its prediction."""

    kind: str  # "hit" or "miss"
    patient_id: str
    lesion_id: str
    label: str
    predicted: str
    probability: float | None
    picture: str
    drivers: Attribution | None = None
    threshold: float | None = None  # of two classes: what `probability` had to pass in the model that predicted it


class Examples(Analysis, omit_defaults=True):
    """The lesions that the report shows, from the first repeat. `evidence` says whether they have heat maps."""

    examples: list[Example] = []
    evidence: bool | None = None
    class_colours: bool = False  # whether a colour stands for a class, and not for or against each prediction

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        if not study.summaries:
            return cls()
        predictions, design = study.main.primary, study.fitted.design if study.fitted else None
        cases = choose_examples(study.outcome, study.cohort, predictions, study.unpooled)
        paint: _Painter = partial(_thumbnails, study)
        if study.fitted and design and design.network:
            paint = partial(
                _attribution, study, design.network, _occlusions(study.fitted, design.network, predictions, cases)
            )
        elif study.fitted and design and design.source.explainer:
            paint = partial(_heat_maps, study, study.fitted, design.source.explainer)
        examples: list[Example] = []
        for case in cases:
            lesion = study.cohort.lesions[predictions.rows[case.lesion]]
            picture = f"figures/{case.kind}-{1 + sum(example.kind == case.kind for example in examples)}.png"
            png, attribution = paint(lesion, case)
            write(study.folder / picture, png)
            threshold = study.outcome.threshold(study.primary_by_fold[predictions.folds[0, case.lesion]].steps)
            if threshold is not None and case.direction[0] > 0:  # the negative class was predicted
                threshold = 1 - threshold
            example = Example(
                case.kind,
                lesion.patient_id,
                lesion.lesion_id,
                case.label,
                case.predicted,
                case.probability,
                picture,
            )
            example.drivers, example.threshold = attribution, threshold
            examples.append(example)
        return cls(examples, design.source.explainer is not None if design else None, _has_class_colours(study.outcome))

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        withheld = (
            "each phase was blanked" if record.primary.kind.takes_volumes else "each phase and each slice was withheld"
        )
        text = (
            f"For the examples shown, {withheld} in turn (occlusion), and the change in the output of a network that "
            "had not been trained on that patient was recorded."
        )
        if any(example.drivers for example in self.examples):
            return [Paragraph(Supplement.STATISTICS, text)]
        heat_maps = (
            "A heat map was the sum of the network's feature maps, each centred on its training mean and multiplied by "
            "its coefficient, as in class activation mapping."
        )
        return [Paragraph(Supplement.STATISTICS, heat_maps)] if self.evidence and self.examples else []

    def sections(self, record: Record[Any]) -> list[Section]:
        if not self.examples:
            return []
        presenter, phases = presenter_of(record), record.counts.phases
        legend = joined(
            "These are from the cross-validation on the training patients." if record.test else "",
            self._on_predictions(presenter, record),
            self._on_evidence(presenter, record),
            f"Phases stand side by side, as far as present: {listed(phases)}." if len(phases) > 1 else "",
        )
        blocks: list[Block] = [Text(legend, "quiet")]
        for kind, title in (("hit", "Hits"), ("miss", "Misses")):
            shown = [Picture(one.picture, example_caption(record, one)) for one in self.examples if one.kind == kind]
            blocks += [Text(title, "subheading"), SideBySide(shown) if shown else Text("None.")]
        return [Section("Surest hits and worst misses", blocks, self._for_paper(presenter, record))]

    def _for_paper(self, presenter: Presenter, record: Record[Any]) -> list[Paragraph]:
        """A figure of the first hits and misses, without their patients' IDs."""
        has_colours = self.evidence or any(example.drivers for example in self.examples)
        if has_colours and _has_class_colours(record.outcome) and not self.class_colours:
            return []  # an earlier release drew them, and red is another class in each
        shown = [
            example
            for kind in ("hit", "miss")
            for example in [one for one in self.examples if one.kind == kind][:_EACH_IN_A_PAPER]
        ]
        caption = joined(
            f"Example lesions {record.main_evaluation.place}. They are not typical ones, but",
            f"{presenter.example_rule}.",
            f"The {_outlined(record)} is outlined in yellow." if record.counts.masked else "",
            "The peritumoral region is outlined in blue."
            if record.images and record.images.ring and not has_colours
            else "",
            f"From left to right are {in_words(record.counts.phases)}, as far as present."
            if record.counts.phases[1:]
            else "Each is shown in up to three of the views that were analysed."
            if record.primary.backbone
            else "",
            self._on_evidence(presenter, record) if has_colours else "",
        )
        figure = examples_figure(
            caption, {one.picture: capitalised(_outcome_and_prediction(record, one)) for one in shown}
        )
        return [
            Paragraph(
                Findings.FURTHER, "Examples of correct and incorrect predictions are illustrated.", shows=[figure]
            )
        ]

    def _on_predictions(self, presenter: Presenter, record: Record[Any]) -> str:
        """What a reader must know to read the captions."""
        if record.outcome.censored:
            return "A risk is high if it is above the median risk of the training patients."
        if len(record.outcome.shown_classes) > 2:
            return joined(
                presenter.decision_rule(record.headline), "A predicted class may thus have a probability below 0.5."
            )
        thresholds = {(example.predicted, example.threshold) for example in self.examples}
        if len(thresholds) > len({predicted for predicted, _ in thresholds}):
            return "Each lesion was classified by its own fold's model, so the threshold differs from lesion to lesion."
        return ""

    def _on_evidence(self, presenter: Presenter, record: Record[Any]) -> str:
        """How to read the heat maps or the bars below the crops."""
        colours = colour_key(record.outcome.shown_classes) if self.class_colours else presenter.evidence_colours
        if attributions := [example.drivers for example in self.examples if example.drivers]:
            return attribution_legend(attributions, colours)
        if self.evidence:
            model = "the fold's model" + (" without the clinical variables" if record.primary.is_combined else "")
            unmapped = ["size"] * takes_size(record) + ["radiomics"] * record.primary.has_radiomics
            unmapped += ["the peritumoral region"] * record.takes_ring
            return joined(
                f"Below each crop is a heat map from {model}, which had not seen that patient: {colours}. Each "
                "lesion's map is scaled to its own maximum.",
                f"What {in_words(unmapped)} contributed is not shown." if unmapped else "",
            )
        if (
            record.primary.backbone
            and record.command == "select-and-classify"
            and not record.primary.has_fixed_decision_rule
        ):
            return "Add --evidence to see where the model found its evidence."
        return ""


def example_caption(record: Record[Any], example: Example) -> str:
    """The lesion's name, its outcome, what was predicted, and what moved the prediction if that is known."""
    moved = attribution_sentence(example.drivers, presenter_of(record).explained_score) if example.drivers else ""
    name = f"{example.patient_id}, {lesion_name(example.lesion_id)}"
    return joined(f"{name}: {_outcome_and_prediction(record, example)}{_on_probability(record, example)}.", moved)


def _outcome_and_prediction(record: Record[Any], example: Example) -> str:
    if record.outcome.censored:
        return f"{joined(example.label, time_unit(record))}; predicted: {example.predicted}"
    if record.outcome.continuous:
        return f"observed {example.label}, predicted {example.predicted}"
    shown = dict(zip((group.name for group in record.counts.groups), record.outcome.shown_classes))
    return f"{shown[example.label]}, classified as {shown[example.predicted]}"


def _on_probability(record: Record[Any], example: Example) -> str:
    """The probability of the predicted class, with its threshold, which need not be a half."""
    if example.threshold is None:  # between two classes, a probability would mislead without it
        return f" with probability {number(example.probability, 2)}" if record.outcome.shown_classes[2:] else ""
    digits = 2 if number(example.probability, 2) != number(example.threshold, 2) else 4
    return (
        f": its probability of {number(example.probability, digits)} passed the threshold of "
        f"{number(example.threshold, digits)} for that class"
    )


def choose_examples(
    outcome: Outcome, cohort: Cohort, predictions: Predictions, unpooled: np.ndarray
) -> list[ExampleCase]:
    """Choose the hits and misses to show. Where a patient's prediction came from one lesion, that one is shown."""
    outputs = predictions.outputs[0]
    cases = outcome.example_cases(predictions.samples.targets, outputs, _EACH)
    patient_ids = np.array([cohort.lesions[row].patient_id for row in predictions.rows])
    kept_its_score = (outcome.ranking_scores(unpooled) == outcome.ranking_scores(outputs)).all(axis=1)

    def decisive(lesion: int) -> int:
        sources = np.flatnonzero(kept_its_score & (patient_ids == patient_ids[lesion]))
        return lesion if kept_its_score[lesion] or not sources.size else int(sources[0])

    return [replace(case, lesion=decisive(case.lesion)) for case in cases]


def _has_class_colours(outcome: Outcome) -> bool:
    return 0 < len(outcome.shown_classes) <= len(_COLOURS)


def _colours(outcome: Outcome, case: ExampleCase) -> pictures.Colours:
    """The colours of evidence for and against a prediction. A class has the same one in every picture."""
    if not _has_class_colours(outcome):
        return _COLOURS["red"], _COLOURS["blue"]
    predicted, colours = int(case.direction.argmax()), list(_COLOURS.values())
    return colours[predicted], colours[1 - predicted] if len(case.direction) == 2 else None


def colour_key(classes: Sequence[str]) -> str:
    """What each colour stands for, for a caption."""
    return in_words(f"{colour} favours {name}" for colour, name in zip(_COLOURS, classes))


def _outlined(record: Record[Any]) -> str:
    """What the yellow contour in a picture is."""
    if record.mark_kind == CLICK:
        return "marked point"
    return "region that the mark gave" if record.mark_kind else "segmentation"


def _thumbnails(study: FittedStudy, lesion: Lesion, case: ExampleCase) -> tuple[bytes, None]:
    images = study.saved.description.images
    assert images is not None
    summaries = [with_thumbnail(scan, study.summaries[scan], images.crop) for scan in lesion.scans]
    return pictures.thumbnails(summaries), None


def _heat_maps(
    study: FittedStudy, fitted: FittedModels, backbone: CnnExtractor, lesion: Lesion, case: ExampleCase
) -> tuple[bytes, None]:
    """What spoke for the prediction in the eyes of that fold's model of the images, which never saw the patient."""
    predictions, phases, width = study.main.primary, study.cohort.phases, sum(backbone.recipe.stages)
    of_images = study.primary.as_comparator(IMAGES) if study.primary.is_combined else study.primary
    model = fitted.by_fold(of_images)[predictions.folds[0, case.lesion]]
    row, formula = predictions.rows[case.lesion], formula_of(model.steps)
    assert formula is not None
    for combat in combats_of(model).values():
        formula = formula.before_combat(combat, study.samples.sites[row])
    slopes, means = formula.line_through(study.features[of_images.features].values[row], case.direction)
    tiles = []
    for scan in lesion.scans:
        columns = slice(phases.index(scan.phase) * width, (phases.index(scan.phase) + 1) * width)
        crops, maps = backbone.evidence(scan, slopes[columns], means[columns])
        grey = for_viewing(crops.pixels, study.summaries[scan].facts.window)
        for view in shown_views(crops) if len(lesion.scans) == 1 else [crops.largest]:
            tiles.append((grey[view], None if crops.masks is None else crops.masks[view], maps[view]))
    return pictures.crops_with_heat_maps(tiles, _colours(study.outcome, case)), None


def _occlusions(
    fitted: FittedModels, network: PhaseNetwork, predictions: Predictions, cases: Sequence[ExampleCase]
) -> dict[int, "Occlusion"]:
    """Each shown lesion's outputs with parts withheld, from the network of its fold, which never saw the patient."""
    occlusions: dict[int, Occlusion] = {}
    for split in fitted.design.first_folds:
        if shown := [case.lesion for case in cases if predictions.folds[0, case.lesion] == split.fold]:
            training, rows = fitted.design.dataset.of_rows(split.train), predictions.rows[shown].tolist()
            occlusions.update(zip(shown, network.learner.occlusions(training, fitted.output.work, rows)))
    return occlusions


def _attribution(
    study: FittedStudy,
    network: PhaseNetwork,
    occlusions: Mapping[int, "Occlusion"],
    lesion: Lesion,
    case: ExampleCase,
) -> tuple[bytes, Attribution | None]:
    occlusion, predictions = occlusions[case.lesion], study.main.primary
    if not occlusion.without_phase and not occlusion.without_slice:
        return _thumbnails(study, lesion, case)
    steps, outputs = study.primary_by_fold[predictions.folds[0, case.lesion]].steps, predictions.outputs[0]
    attribution, crops = attribute(
        study.outcome, study.cohort, lesion, network.cropping, occlusion, steps, case.direction, outputs
    )
    windows = {scan.phase: study.summaries[scan].facts.window for scan in lesion.scans}
    return pictures.crops_with_attribution_bars(attribution, crops, windows, _colours(study.outcome, case)), attribution
