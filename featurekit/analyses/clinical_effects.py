"""The clinical variables, and the coefficients of the combined model (tables/effects.csv and its forest plot)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from featurekit.analyses.characteristics import cohorts_table
from featurekit.analyses.display_names import column_name, level_name
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Findings, Methods, Record, Supplement
from featurekit.analyses.wording import clinical_variables_sentence, is_significant
from featurekit.cohort.covariates import Covariate
from featurekit.errors import counted
from featurekit.evaluation.intervals import FEWEST_FOR_AN_ERROR, UNKNOWN, Estimate
from featurekit.extractors.features import COVARIATES
from featurekit.report.forest import ForestRow, forest_figures
from featurekit.report.formatting import (
    CI,
    fitted_interval,
    in_words,
    joined,
    known,
    mid_sentence,
    p_value,
    with_details,
)
from featurekit.report.parts import Block, Cell, Folded, Paragraph, Priority, PValue, Row, Section, Table, Text
from featurekit.report.references import cite
from featurekit.storage import from_jsonable
from featurekit.study.fitted import FittedStudy

_KINDS = ("Multivariable", "Univariable")
_LARGEST_EXPONENT = 700  # beyond it `math.exp` overflows
_NO_ESTIMATE = (
    "A term with n/a did not vary among patients of the same site, so its effect cannot be told from that of the site."
)


class CodedCovariate(msgspec.Struct):
    """A clinical variable as the training lesions had it. Without `levels` it holds numbers.

    The first level is the reference. A blank cell gets the training mean, or the training shares of the levels. A
    validation counts its own `blanks`.
    """

    name: str
    levels: list[str]
    blanks: int


class Effect(msgspec.Struct):
    """One term of the regression on the clinical variables and the image score, each adjusted for the others.

    `slope` is on the regression's own scale: log odds, log hazard, or the quantity. It is for one `level` against the
    covariate's reference, or else for a rise by `unit`, which for the image score is its standard deviation.
    """

    covariate: str | None  # None for the image score
    level: str | None
    unit: float
    group: int | None  # of more than two classes, the one that is set against the first
    slope: Estimate
    p: float
    #: The same from a regression on this variable alone. The results of earlier releases have neither.
    univariable_slope: Estimate | None = None
    univariable_p: float | None = None


class HazardTest(msgspec.Struct):
    """A test of proportional hazards, for one variable of the combined model or for all of them."""

    variable: str | None  # a covariate, "" for the image score, or None for all
    statistic: float
    degrees: int
    p: float


class Effects(msgspec.Struct):
    """The terms of the combined model. Unless `of_saved_model`, they had a fit of their own, one class at a time."""

    terms: list[Effect]
    adjusted_for_site: bool
    of_saved_model: bool = False
    hazard_tests: list[HazardTest] = []


class ClinicalEffects(Analysis, omit_defaults=True):
    """The clinical variables that a study had, and their effects beside that of the image score."""

    covariates: list[CodedCovariate] = []
    effects: Effects | None = None

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        covariates, fitted = study.saved.description.covariates, study.fitted
        if not any(COVARIATES in (model.features, model.comparator) for model in study.main.predictions):
            return cls()
        coded = [
            CodedCovariate(
                one.name, list(one.levels), int(np.isnan(one.coded(study.cohort)[study.training_rows]).sum())
            )
            for one in covariates
        ]
        if not fitted:
            return cls(coded)
        combined = next(model for model in fitted.design.models if model.is_combined)
        return cls(coded, _named_effects(covariates, fitted.final(combined).facts["effects"]))

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        if not self.covariates:
            return []
        gap = (
            "The definitions and units of the clinical variables, and whether each was known at the time of prediction."
        )
        text = joined(*self._on_clinical_model(record), *self._on_combined_model(record))
        names = [column_name(record, covariate.name) for covariate in self.covariates]
        summary = (
            f"{clinical_variables_sentence(names)} A "
            f"{record.outcome.terms.regression_name} was fitted to {self._these_variables()} alone, and together with "
            f"the {record.score_name} as the combined model."
        )
        return [Paragraph(Methods.MODEL, summary, [gap]), Paragraph(Supplement.COMPARATORS, text)]

    def _on_clinical_model(self, record: Record[Any]) -> list[str]:
        presenter, classes = presenter_of(record), record.outcome.shown_classes
        lesion = "validation lesion" if record.is_validation else "training lesion"
        described = [_description(record, covariate, lesion) for covariate in self.covariates]
        sentences = [clinical_variables_sentence(described)]
        if record.is_validation or record.test or any(covariate.blanks for covariate in self.covariates):
            sentences.append(
                "No patient was excluded for a missing value: a number was given the training mean, and a category the "
                "training proportions of the categories."
            )
        regression, fitted = record.outcome.terms.regression_name, "fitted inside each fold"
        if record.is_validation:
            fitted = "fitted to the training patients and saved with the model"
        elif len(classes) > 2:
            regression += f" (multinomial, against {classes[0]})"
        sentences.append(f"The clinical model was a {regression} on {self._these_variables()}, {fitted}.")
        if record.several_sites and not record.is_validation:
            sentences.append(f"It compared patients within sites only: it was {presenter.site_terms}.")
        prior = f"had a wide normal prior {presenter.prior}"
        return [*sentences, f"Its slopes, for a category or for one SD of a number, {prior}."]

    def _on_combined_model(self, record: Record[Any]) -> list[str]:
        primary, score = record.primary, record.score_name
        made = "the ridge regression's score, made for each training patient without that patient"
        if primary.uses_lasso:
            made = (
                f"the {primary.penalty_name}'s standardised score, made for each training patient by the inner fold "
                "without them"
            )
        sentences = [
            f"The combined model{', which is the primary one,' if primary.is_combined else ''} was the same regression "
            f"on {self._these_variables()} and the {score}: {made}. Its slope could not fall below 0."
        ]
        if primary.fine_tuned:
            sentences.append(
                "Its slopes were fitted to the quarter of the training patients on whom the backbone had not been "
                "fine-tuned."
            )
        if primary.is_combined:
            sentences.append(f"The combined model was compared with the clinical model, and with the {score} alone.")
        if self.effects:
            is_clustered = record.counts.lesions > record.counts.patients and not record.outcome.censored
            clustered = ", whose errors were clustered by patient where that made them larger" if is_clustered else ""
            sentences.append(
                "The effects in the table and the forest plot are the coefficients of the final combined model, with "
                f"Wald's intervals and tests{clustered}. There the slope of the {score} is for one SD, and its "
                "standard error was widened by √2, because the score was learned from the same outcomes."
            )
            if any(effect.univariable_slope for effect in self.effects.terms):
                sentences.append("Each variable was also fitted alone in the same way, but none was selected by that.")
            if self.effects.hazard_tests:
                sentences.append(
                    "Proportional hazards were tested by the score test on the Kaplan-Meier scale of time "
                    f"({cite('grambsch')})."
                )
        return sentences

    def _these_variables(self) -> str:
        return "these variables" if len(self.covariates) > 1 else "this variable"

    def sections(self, record: Record[Any]) -> list[Section]:
        if not (self.effects and self.effects.terms):
            return []
        effects, score, regression = self.effects, record.score_name, record.outcome.terms.regression_name
        effect_name, are_ratios = presenter_of(record).effect_name, not record.outcome.continuous
        terms = sorted(effects.terms, key=lambda effect: effect.group or 0)
        names = [self._term_name(effect, record, effects.of_saved_model) for effect in terms]
        sizes = [_ratio(effect.slope) if are_ratios else effect.slope for effect in terms]
        adjusted = f"adjusted for the other terms{' and for site' if effects.adjusted_for_site else ''}"

        is_held = any(
            slope and slope.estimate == 0
            for effect in terms
            if effect.covariate is None
            for slope in (effect.slope, effect.univariable_slope)
        )
        has_univariable = any(effect.univariable_slope for effect in terms)
        header = ["Term", f"{effect_name} (95% CI)", "p (Wald test)"]
        if has_univariable:
            header[1:] = (f"{kind} {title}" for kind in _KINDS for title in (mid_sentence(header[1]), "p"))

        def cells(slope: Estimate | None, p: float | None) -> list[Cell]:
            if not (slope and known(slope) and p is not None):
                return [UNKNOWN, PValue(math.nan)]
            return [_ratio(slope) if are_ratios else slope, PValue(p)]

        table = Table(
            "effects",
            f"{'Multivariable and univariable' if has_univariable else 'Multivariable'} {regression} on the clinical "
            f"variables and the {score}, in the training patients.",
            header,
            [
                Row(
                    [
                        name,
                        *cells(one.slope, one.p),
                        *(cells(one.univariable_slope, one.univariable_p) if has_univariable else []),
                    ]
                )
                for name, one in zip(names, terms)
            ],
            joined(
                "The multivariable results are the coefficients of the combined model."
                if effects.of_saved_model
                else "",
                f"There each term is {adjusted}." if effects.of_saved_model else f"Each term is {adjusted}.",
                "The univariable results are adjusted for site alone."
                if has_univariable and effects.adjusted_for_site
                else "",
                f"Intervals and p-values are Wald's, under a wide prior, and were widened for the {score}.",
                _on_rare_categories(record),
                "" if all(map(known, sizes)) else _NO_ESTIMATE,
                f"A slope of the {score} that fell below no effect is held there." if is_held else "",
                f"{CI} SD = standard deviation.",
            ),
            digits=None,
            priority=Priority.WANTED,
        )
        rows = [
            ForestRow(name, size, fitted_interval(size), one.covariate is None)
            for name, size, one in zip(names, sizes, terms)
        ]
        figures = forest_figures(
            "forest",
            f"Forest plot of the clinical variables and the {score}, each {adjusted}, with 95% confidence intervals. "
            "The dotted line is no effect. Whatever lies beyond the axis is cut off.",
            rows,
            effect_name,
            1 if are_ratios else 0,
            ratios=are_ratios,
        )
        estimated = [term for term in zip(names, sizes, terms) if known(term[1])]
        of_score = [_in_sentence(*term) for term in estimated if term[2].covariate is None]
        significant = [_in_sentence(*term) for term in estimated if term[2].covariate and is_significant(term[2].p)]
        text = joined(
            f"In the combined model, each term was {adjusted}.",
            f"The {mid_sentence(effect_name)} was {in_words(of_score)}." if of_score else "",
            f"Of the clinical terms, only the following were significant: {in_words(significant)}."
            if significant
            else "No clinical term was significant.",
            _on_rare_categories(record),
        )
        results = [Paragraph(Findings.MODEL, text, shows=[table, *figures])]
        sections = [Section(f"Clinical variables and the {score}", [table, Folded("Forest plot", figures)], results)]
        return sections + ([_hazard_section(record, effects.hazard_tests)] if effects.hazard_tests else [])

    def _term_name(self, effect: Effect, record: Record[Any], against_first_class: bool) -> str:
        if effect.covariate is None:
            name = f"{record.score_name.capitalize()}, per SD"
        elif effect.level is None:
            name = f"{column_name(record, effect.covariate)}, per {effect.unit:g} unit{'' if effect.unit == 1 else 's'}"
        else:
            reference = next(one.levels[0] for one in self.covariates if one.name == effect.covariate)
            levels = (level_name(record, effect.covariate, level) for level in (effect.level, reference))
            name = f"{column_name(record, effect.covariate)}: {' vs '.join(levels)}"
        if effect.group is None:
            return name
        classes = record.outcome.shown_classes
        return f"{classes[effect.group]} vs {classes[0] if against_first_class else 'the rest'}: {name}"


def _named_effects(covariates: Sequence[Covariate], effects: Mapping[str, Any]) -> Effects:
    """What the combined model found, with names in the place of its columns' numbers."""
    names: dict[int | None, tuple[str | None, str | None]] = {None: (None, None)}
    for covariate in covariates:
        for level in covariate.levels or [None]:
            names[len(names) - 1] = covariate.name, level
    terms = [term | dict(zip(("covariate", "level"), names[term["column"]])) for term in effects["terms"]]
    tests = [
        test | {"variable": (names[test["column"]][0] or "") if "column" in test else None}
        for test in effects["hazard_tests"]
    ]
    return from_jsonable(Effects, {**effects, "terms": terms, "hazard_tests": tests})


def _hazard_section(record: Record[Any], tests: Sequence[HazardTest]) -> Section:
    """The tests of proportional hazards, of which the last is that of all variables."""
    (*single, overall), score_name = tests, record.score_name
    single = [msgspec.structs.replace(test, variable=column_name(record, test.variable or "")) for test in single]
    names = [*(test.variable or score_name.capitalize() for test in single), "All variables"]
    table = Table(
        "proportional-hazards",
        "Tests of proportional hazards in the combined model.",
        ["Variable", "Chi-squared", "Degrees of freedom", "p"],
        [Row([name, test.statistic, test.degrees, PValue(test.p)]) for name, test in zip(names, tests)],
        "A small p-value says that a hazard ratio changes with time, so that the one given is an average.",
        digits=2,
    )
    changing = [
        f"{test.variable or f'the {score_name}'} ({p_value(test.p)})" for test in single if is_significant(test.p)
    ]
    text = joined(
        f"The global test of proportional hazards gave {p_value(overall.p)}.",
        f"There was evidence of a change over time in the hazard ratio of {in_words(changing)}." if changing else "",
    )
    blocks: list[Block] = [Text(text), Folded("Tests of proportional hazards", [table])]
    return Section("", blocks, [Paragraph(Findings.MODEL, text, shows=[table])])


def _on_rare_categories(record: Record[Any]) -> str:
    """A sentence on the categories that so few training patients had that their estimates mean nothing."""
    table = cohorts_table(record)
    rare = [
        f"{column_name(record, row.name)} = {level_name(record, row.name, level)}"
        for row in (table.characteristics if table else ())
        if row.name in [covariate.name for covariate in record.get(ClinicalEffects).covariates]
        for level, share in zip(row.levels, row.summaries[0].levels)
        if 0 < share.count < FEWEST_FOR_AN_ERROR
    ]
    return f"Fewer than five patients had {in_words(rare, 'or')}, so those estimates are unreliable." if rare else ""


def _ratio(slope: Estimate) -> Estimate:
    return Estimate(*(math.exp(min(end, _LARGEST_EXPONENT)) for end in (slope.estimate, slope.low, slope.high)))


def _in_sentence(name: str, size: Estimate, effect: Effect) -> str:
    """One effect for the sentence of Results. The user's own names keep their capitals."""
    name = f"the {mid_sentence(name)}" if effect.covariate is None and effect.group is None else name
    return f"{with_details(fitted_interval(size).replace('(', '(95% CI '), p_value(effect.p))} for {name}"


def _description(record: Record[Any], covariate: CodedCovariate, lesion: str) -> str:
    """A variable with its coding and its blanks, for Methods."""
    coding = "a number, entered linearly"
    if covariate.levels:
        reference, *others = (level_name(record, covariate.name, level) for level in covariate.levels)
        coding = f"categories: {', '.join(others)}, {'each ' if others[1:] else ''}against {reference}"
    blanks = counted(covariate.blanks, lesion) if covariate.blanks else f"no {lesion}"
    return f"{column_name(record, covariate.name)} ({coding}; missing for {blanks})"
