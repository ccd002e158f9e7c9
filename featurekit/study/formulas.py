"""A linear model's formula with its terms' names, and the files that hold it and each lesion's contributions to it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from featurekit.cohort.lesions import Cohort
from featurekit.extractors.cnn.embeddings import with_channel_spelled_out
from featurekit.models.clinical_model import ImageScore
from featurekit.models.formula import Formula, formula_of
from featurekit.models.specs import ModelSpec
from featurekit.steps import Step
from featurekit.storage import write_csv
from featurekit.study.saved_model import ModelDescription

INTERCEPT, IMAGE_SCORE = "(intercept)", "image_score"
#: The files in tables/ with the formulas of the primary model, and of a combined model's image score.
PRIMARY_FILE, IMAGE_SCORE_FILE = "coefficients.csv", "coefficients-image-score.csv"
_CHANNEL = re.compile(r"(?<=\d)_channel\d+$")
_OF_LAST_LAYER = re.compile(r"(?:^|(?<=_))f\d+$")


@dataclass(frozen=True)
class NamedFormula:
    """A formula with the `names` of all its model's inputs, as an export or the sheet has them.

    `groups` has for each input the name under which its contribution is shown: its own, its covariate's, or its
    network stage's.
    """

    formula: Formula
    names: Sequence[str]
    groups: Sequence[str]
    all_classes: Sequence[str]

    @classmethod
    def of(
        cls, spec: ModelSpec, steps: Sequence[Step], inputs: Sequence[str], description: ModelDescription
    ) -> "NamedFormula | None":
        """The formula of a model whose inputs have these names, or None if it is not linear in them."""
        if spec.is_network or not (formula := formula_of(steps)):
            return None
        covariates = {column: one.name for one in description.covariates for column in one.columns}
        names, groups = [], []
        for name in inputs:
            if spec.backbone and name not in covariates:
                names.append(with_channel_spelled_out(name))
                groups.append(_OF_LAST_LAYER.sub("last_layer", _CHANNEL.sub("", names[-1])))
            else:
                names.append(name)
                groups.append(covariates.get(name, name))
        return cls(formula, names, groups, getattr(description.outcome, "classes", ()))

    @property
    def classes(self) -> Sequence[str]:
        """The class of each equation, if there are several. Only an earlier release's image score has the first."""
        equations = len(self.formula.intercepts)
        return self.all_classes[-equations:] if equations > 1 else ()

    @property
    def terms(self) -> list[str]:
        return [self.names[column] for column in self.formula.columns]

    def stages(self, steps: Sequence[Step]) -> tuple["NamedFormula", "NamedFormula"]:
        """Of a combined model with these steps: the formula of the image score, and that which takes the score."""
        scoring = steps[0]
        assert isinstance(scoring, ImageScore)
        first, second = formula_of(scoring.steps), formula_of(steps[1:])
        assert first and second
        image_score, width = replace(self, formula=first), len(scoring.mean)
        scores = [f"{IMAGE_SCORE}:{name}" for name in image_score.classes] or [IMAGE_SCORE]
        names, groups = ([*scores, *of_inputs[width:]] for of_inputs in (self.names, self.groups))
        return image_score, NamedFormula(second, names, groups, self.all_classes)

    def contributions(self, inputs: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The groups that the formula has, and what each adds to each score, as (lesions, groups, equations)."""
        groups = [self.groups[column] for column in self.formula.columns]
        places = {name: place for place, name in enumerate(dict.fromkeys(groups))}
        group_of_term = np.array([places[name] for name in groups], int)
        sums = np.zeros((len(inputs), len(places), len(self.formula.intercepts)))
        for row, of_lesion in enumerate(sums):  # one at a time, since a network has thousands of terms
            np.add.at(of_lesion, group_of_term, self.formula.contributions(inputs[[row]])[0])
        return list(places), sums


def write_coefficients(path: Path, by_site: Mapping[str, NamedFormula], constants: Mapping[str, float]) -> None:
    """Write a formula with all its digits. A harmonised model has one for each site, and any other one under "".

    The `constants` that lead from the score to the predictions stand in the row of the intercept.
    """
    rows = []
    for site, named in by_site.items():
        for equation, name in enumerate(named.classes or [""]):
            which = {key: cell for key, cell in (("class", name), ("site", site)) if cell}
            rows += [row | which for row in _rows(named, equation, constants)]
    header = list(dict.fromkeys(["term", "coefficient", *(key for row in reversed(rows) for key in row)]))
    write_csv(path, header, ([row.get(key) for key in header] for row in rows))


def _rows(named: NamedFormula, equation: int, constants: Mapping[str, float]) -> Iterator[dict[str, object]]:
    formula = named.formula
    yield {"term": INTERCEPT, "coefficient": float(formula.intercepts[equation]), **constants}
    for place, term in enumerate(named.terms):
        if coefficient := float(formula.coefficients[place, equation]):
            limits = {name: float(getattr(formula, name)[place]) for name in ("fill", "low", "high")}
            row = {"term": term, "coefficient": coefficient}
            row |= {name: limit for name, limit in limits.items() if not math.isnan(limit)}
            yield row | ({"zero_is_blank": "yes"} if formula.zero_is_blank else {})


def write_contributions(folder: Path, named: NamedFormula, cohort: Cohort, inputs: np.ndarray) -> None:
    """Write contributions.csv: each lesion's score, the mean score in training, and what each feature adds to that."""
    groups, contributions = named.contributions(inputs)
    base_values, rows = named.formula.base_values, []
    for lesion, of_lesion in zip(cohort.lesions, contributions):
        for equation, added in enumerate(of_lesion.T):
            which = named.classes[equation : equation + 1]
            rows.append(
                [*lesion.key, *which, base_values[equation] + added.sum(), base_values[equation], *added.tolist()]
            )
    header = ["patient_id", "lesion_id", *(["class"] if named.classes else []), "(score)", "(base value)", *groups]
    write_csv(folder / "contributions.csv", header, rows)
