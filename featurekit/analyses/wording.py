"""The words that several analyses share: the names of models, verdicts on chance, and how differences were tested."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from featurekit.analyses.record import Record
from featurekit.errors import counted
from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.extractors.features import TABLE, THICKNESS
from featurekit.extractors.radiomics.names import prefix_in_words, title
from featurekit.extractors.simple_features import SIZE_NAMES
from featurekit.models.specs import COMPARATORS, ModelSpec, Role
from featurekit.outcomes.base import Metric, Outcome
from featurekit.outcomes.small_sample import SmallSample
from featurekit.report.formatting import capitalised, in_words
from featurekit.report.references import cite
from featurekit.settings import BOX, DEFAULT_CLASSIFIER, JOIN, OUTLINE, RECTANGLE
from featurekit.study.formulas import IMAGE_SCORE

_BACKBONES = {"alexnet": "AlexNet", "googlenet": "GoogLeNet", "inception_v3": "Inception-v3", "xception": "Xception"}
_FAMILIES = {"resnet": "ResNet", "densenet": "DenseNet", "vgg": "VGG"}
_OF_A_NETWORK = re.compile(
    r"(?:(?P<phase>.+)_)?(?:stage(?P<stage>\d)(?:_channel)?|last_layer|f(?=\d))(?P<channel>\d+)?"
)
_SIZE_TITLES = {
    name: name.replace("log_", "Log of the ").replace("_", " ") for names in SIZE_NAMES.values() for name in names
}
PUBLISHED_CLASSIFIERS = "the classifiers of Sarkar et al., 2023"
_SIGNIFICANT = 0.05
#: By `Difference.method`: the source of the standard error, and the work that describes it.
_SOURCES = {
    "delong": ("DeLong's method", "delong"),
    "obuchowski": ("DeLong's method in Obuchowski's form for several lesions per patient", "obuchowski"),
    "jackknife": (
        "the infinitesimal jackknife over patients, as in the function concordance of R's survival package",
        "",
    ),
    "bootstrap": ("a paired bootstrap over patients", ""),
}
_SPECIAL_CASES = {
    "least": "Where a difference had a standard error of 0, or rested on fewer than five patients on one side, that "
    "error was taken to be at least 1 over the number of those patients.",
    "site": "Within sites the site alone is chance by definition, so the difference from it took its interval and its "
    "test from the model's own interval.",
}


def features_name(features: str) -> str:
    """A name of --model as papers write it. One that is not known here stays as the user typed it."""
    return " + ".join(_backbone_name(part) for part in features.split(JOIN))


def _backbone_name(name: str) -> str:
    untagged = name.removesuffix(".tv_in1k")  # the usual weights
    family = untagged.rstrip("0123456789")
    if family in _FAMILIES and family != untagged:
        return f"{_FAMILIES[family]}-{untagged.removeprefix(family)}"
    return _BACKBONES.get(name, name)


def model_name(model: ModelSpec, outcome: Outcome, *, with_size: bool = False) -> str:
    """A model in words, such as "ridge regression on ResNet-50 features"."""
    if model.is_network:
        return model.kind.title + (f" on {features_name(model.backbone)}" if model.backbone else "")
    features = "the table's" if model.features == TABLE else features_name(model.features)
    if model.is_combined:
        score = f"the {model.penalty_name} score" if model.uses_lasso else "a score"
        name = f"{outcome.terms.regression_name} on the clinical variables and {score} from {features} features"
    else:
        name = f"{model.kind.title} on {features} features"
    name += " and lesion size" if with_size else ""
    return f"{name}, after fine-tuning" if model.fine_tuned else name


def size_measures(record: Record[Any]) -> str:
    """The measures of lesion size that a study has, in words. Whole images and clicks have none."""
    if not (record.counts.masked and (names := SIZE_NAMES.get(record.mark_kind or OUTLINE))):
        return ""
    measures = in_words(name.removeprefix("log_").replace("_", " ") for name in names)
    owner = "the box's " if record.mark_kind in (BOX, RECTANGLE) else ""
    return f"the logarithm{'s' if names[1:] else ''} of {owner}{measures}"


def takes_size(record: Record[Any]) -> bool:
    """Whether the primary model has lesion size beside its network's features."""
    primary = record.primary
    return bool(primary.backbone and size_measures(record)) and not (primary.is_network or primary.selects_features)


def primary_name(record: Record[Any]) -> str:
    """The primary model in words."""
    return model_name(record.primary, record.outcome, with_size=takes_size(record))


def model_label(model: ModelSpec, primary: ModelSpec) -> str:
    """A model's short name for a table or a legend, such as "ResNet-50" or "Radiomics, SVM"."""
    goes_without_saying = model.features == TABLE or (model.is_network and model.backbone in ("", primary.backbone))
    features = "" if goes_without_saying else features_name(model.features)
    is_plain = features and model.learner == primary.learner == DEFAULT_CLASSIFIER
    learner = "" if is_plain else model.kind.short_title
    label = "Combined model" if model.is_combined else capitalised(", ".join(filter(None, [features, learner])))
    return f"{label} (primary)" if model.role is Role.PRIMARY else label


def primary_label(record: Record[Any]) -> str:
    """The primary model's short name."""
    return model_label(record.primary, record.primary)


def size_in_words(lesions: int, patients: int) -> str:
    """A cohort's size, which names the lesions only where a patient can have several."""
    return (
        counted(patients, "patient")
        if lesions == patients
        else f"{lesions:,} lesions of {counted(patients, 'patient')}"
    )


def term_title(name: str, model: ModelSpec) -> str:
    """The readable name of a formula's term, or of a group of them. The user's own columns keep their names."""
    if name.startswith(IMAGE_SCORE) and model.is_combined:
        score = "Features' score" if model.features == TABLE else "Image score"
        return name.replace(IMAGE_SCORE, score).replace(":", " for ")
    if model.features == TABLE:
        return name
    if model.backbone and (part := _OF_A_NETWORK.fullmatch(name)):
        layer = f"stage {part['stage']}" if part["stage"] else "last layer"
        channel = f", channel {part['channel']}" if part["channel"] else ""
        return f"Network {layer}{channel}" + (f" ({prefix_in_words(part['phase'])})" if part["phase"] else "")
    return _SIZE_TITLES.get(name) or title(name)


def comparator_name(name: str, record: Record[Any]) -> str:
    """A comparator in words, such as "Lesion size alone"."""
    acquisition = getattr(record, "acquisition", None)  # an analysis, which imports this module
    if name == THICKNESS and acquisition and not acquisition.overall.slice_thickness.known:
        return "Slice spacing alone"
    return COMPARATORS[name].title.format(Inputs=record.inputs_name.capitalize())


def group_names(record: Record[Any]) -> Sequence[str]:
    """The display names of the classes, or of the other groups by which an outcome is counted."""
    return record.outcome.shown_classes or [group.name for group in record.counts.groups]


def above_chance(score: Estimate, metric: Metric) -> bool:
    """Whether a score's interval lies above chance, going by the digits that are printed."""
    return round(score.low, 2) > metric.chance


def is_significant(p: float) -> bool:
    """Whether a p-value is below 0.05, going by the digits that are printed."""
    return round(p, 3) < _SIGNIFICANT


def too_few(outcome: Outcome, scarce: SmallSample) -> str:
    """A phrase for the small number that a score rests on, such as "only 12 events"."""
    if scarce.group is not None:
        name = outcome.shown_classes[scarce.group].removeprefix("class ")
        return f"only {counted(scarce.count, 'patient')} of the class {name}"
    return f"only {counted(scarce.count, 'event' if scarce.of == 'events' else 'patient')}"


def paired_test_sentences(differences: Iterable[Difference], *, inflation: float = 1) -> str:
    """The sentences that name the tests behind these differences.

    `inflation` is the factor on the standard errors of a cross-validation.
    """
    methods = {difference.method for difference in differences}
    sources = [f"{name} ({cite(work)})" if work else name for key, (name, work) in _SOURCES.items() if key in methods]
    sentences = []
    if sources:
        widened = f", multiplied by {inflation:.3g} because the folds shared training patients" if inflation > 1 else ""
        sentences.append(
            "Differences were paired by patient, with normal intervals and two-sided p-values from the standard error "
            f"by {' or '.join(sources)}{widened}."
        )
    return " ".join(sentences + [sentence for key, sentence in _SPECIAL_CASES.items() if key in methods])


def synthetic_remark(record: Record[Any]) -> str:
    """The sentence which says that some of a paper's patients are synthetic, if they are."""
    return next((note.paper for one in record.records for note in one.notes if note.kind == "synthetic"), "")


def clinical_variables_sentence(variables: Sequence[str]) -> str:
    """The sentence that lists the clinical variables. It is blank if there are none."""
    subject = "variables were" if len(variables) > 1 else "variable was"
    return f"The clinical {subject} {in_words(variables)}." if variables else ""
