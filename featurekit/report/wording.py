"""How numbers and comparators are written, on the page and in the terminal alike."""

import math
from collections.abc import Sequence
from typing import Any

from featurekit.evaluation.intervals import Difference, Estimate
from featurekit.results.record import Record
from featurekit.settings import JOIN

_COMPARED = {
    "size": "Lesion size alone",
    "covariates": "Clinical columns alone",
    "combined": "Clinical columns and features",
    "site": "Site alone",
    "scanner": "Scanner alone",
    "thickness": "Slice thickness alone",
    "phases": "Set of phases alone",
    "slices": "Number of slices alone",
    "radiomics": "Radiomics alone",
    "suv_max": "SUVmax alone",
    "frozen": "Network left frozen",
}
_WITH_ARTICLE = {_COMPARED[name] for name in ("site", "scanner", "phases", "slices", "frozen")}
#: Each model's name in a sentence or table, and in a figure's legend.
_CLASSIFIERS = {
    "default": ("ridge regression", "Ridge"),
    "combined": ("combined model", "Combined"),
    "knn": ("k-nearest neighbours", "k-NN"),
    "nb": ("naive Bayes", "Naive Bayes"),
    "svm": ("support vector machine", "SVM"),
    "lda": ("linear discriminant analysis", "LDA"),
    "dt": ("decision tree", "Tree"),
    "hlstm": ("hierarchical LSTM", "H-LSTM"),
    "h-transformer": ("hierarchical Transformer", "H-Transformer"),
    "3d-resnet": ("3D ResNet", "3D ResNet"),
}
_BACKBONES = {"alexnet": "AlexNet", "googlenet": "GoogLeNet", "inception_v3": "Inception-v3", "xception": "Xception"}
_FAMILIES = {"resnet": "ResNet", "densenet": "DenseNet", "vgg": "VGG"}
PUBLISHED_CLASSIFIERS = "the classifiers of Sarkar et al., 2023"
CI = "CI = confidence interval."


def classifier_name(classifier: str, *, short: bool = False) -> str:
    full_name, short_name = _CLASSIFIERS.get(classifier, (classifier, classifier))
    return short_name if short else full_name


def extractor_name(extractor: str) -> str:
    """As papers write it. A name that is not known here stays as the user typed it."""
    return " + ".join(_backbone_name(part) for part in extractor.split(JOIN))


def _backbone_name(name: str) -> str:
    family = name.rstrip("0123456789")
    if family in _FAMILIES and family != name:
        return f"{_FAMILIES[family]}-{name.removeprefix(family)}"
    return _BACKBONES.get(name, name)


def model_name(extractor: str, classifier: str, regression_name: str = "regression") -> str:
    """Such as "ridge regression on ResNet-50 features". `regression_name` is that of a combined model."""
    if classifier == "3d-resnet":
        return classifier_name(classifier)
    features = "the table's" if extractor == "table" else extractor_name(extractor)
    if classifier == "combined":
        return f"{regression_name} on the clinical columns and a score from {features} features"
    return f"{classifier_name(classifier)} on {features} features"


def headline_name(record: Record[Any], regression_name: str) -> str:
    name = model_name(record.headline.extractor, record.headline.classifier, regression_name)
    return f"{name}, after fine-tuning" if record.command == "fine-tune" else name


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves an abbreviation further on as it is."""
    return text[:1].upper() + text[1:]


def joined(*sentences: str) -> str:
    """Blank ones are passed over."""
    return " ".join(sentence for sentence in sentences if sentence)


def is_combined(record: Record[Any]) -> bool:
    """Whether the headline takes clinical columns beside the images."""
    return bool(record.headline.classifier == "combined")


def inputs_name(record: Record[Any]) -> str:
    """A feature table need not have come from images."""
    return "images" if record.images else "features"


def score_name(record: Record[Any]) -> str:
    return "image score" if record.images else "features' score"


def compared_name(name: str, record: Record[Any]) -> str:
    return f"{inputs_name(record).capitalize()} alone" if name == "images" else _COMPARED[name]


def with_article(rival: str) -> str:
    """A comparator's name, in the middle of a sentence."""
    return f"the {mid_sentence(rival)}" if rival in _WITH_ARTICLE else mid_sentence(rival)


def mid_sentence(name: str) -> str:
    """Without its capital, unless it begins with an abbreviation such as SUVmax."""
    return name if name[:2].isupper() else name[:1].lower() + name[1:]


def known(score: Estimate | Difference) -> bool:
    return math.isfinite(score.estimate)


def number(value: float | None, digits: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:z.{digits}f}"


def interval(score: Estimate | Difference | None, digits: int = 3) -> str:
    if score is None or not known(score):
        return "n/a"
    return f"{number(score.estimate, digits)} ({number(score.low, digits)} to {number(score.high, digits)})"


def with_ci(score: Estimate | Difference | None, digits: int = 3) -> str:
    """For a sentence, which has no header to say what the brackets hold."""
    return interval(score, digits).replace("(", "(95% CI ")


def p_number(p: float) -> str:
    return "< 0.001" if p < 0.001 else number(p)


def p_value(p: float) -> str:
    return f"p {p_number(p)}" if p < 0.001 else f"p = {p_number(p)}"


def percent(share: Estimate | float | None) -> str:
    if isinstance(share, Estimate):
        return f"{percent(share.estimate)} ({percent(share.low)} to {percent(share.high)})" if known(share) else "n/a"
    return "n/a" if share is None or not math.isfinite(share) else f"{share:.0%}"


def duration(time: float | None) -> str:
    """A median is None where its curve never falls to a half."""
    return "not reached" if time is None else f"{time:.6g}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table for the terminal. A row of one cell runs across it."""
    widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1))] or [0]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]
