"""The formula of each linear model: whole in tables/coefficients*.csv, and printed if it is short (formula*.csv)."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np

from featurekit.analyses.display_names import term_name
from featurekit.analyses.performance import presenter_of
from featurekit.analyses.record import Analysis, Findings, Record, Supplement
from featurekit.analyses.wording import model_name, term_title
from featurekit.errors import Note, counted
from featurekit.extractors.radiomics.names import title as radiomics_title
from featurekit.models.combat import ComBat
from featurekit.models.harmonised import restore_combats
from featurekit.models.learner import Model
from featurekit.models.specs import ModelSpec, Role, learner_kind
from featurekit.report.formatting import capitalised, joined
from featurekit.report.parts import Cell, Chapter, Paragraph, Priority, Row, Section, Table, Text
from featurekit.storage import safe_name
from featurekit.study.fitted import FittedStudy
from featurekit.study.formulas import IMAGE_SCORE, IMAGE_SCORE_FILE, PRIMARY_FILE, NamedFormula, write_coefficients

_MOST_IN_A_TABLE, _MOST_IN_A_SENTENCE = 60, 12  # terms
_FEWEST_DIGITS = 4


class Term(msgspec.Struct, omit_defaults=True):
    """One term of a printed formula. `folds` counts the folds' models that kept it, if the model selects."""

    column: str
    title: str
    equation: int
    coefficient: float
    fill: float | None
    low: float | None
    high: float | None
    folds: int | None = None


class PrintedFormula(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The formula of a model, or of the image score that it takes. It has no `terms` if there are too many to print."""

    model: ModelSpec
    file: str  # in tables/, with every digit
    is_image_score: bool = False
    features: int  # that it could have used
    kept: int
    intercepts: list[float]
    terms: list[Term]
    constants: dict[str, float] = {}
    folds: int = 0
    harmonised: bool = False
    zero_is_blank: bool = False
    unit: float = 1.0  # the size of a score by which its rounding is judged

    @property
    def has_limits(self) -> bool:
        return any(term.low is not None for term in self.terms)


class Coefficients(Analysis, omit_defaults=True):
    """The formulas of the primary model and of any LASSO, as they were fitted to all training patients."""

    formulas: list[PrintedFormula] = []

    @classmethod
    def compute(cls, study: FittedStudy) -> Self:
        formulas: list[PrintedFormula] = []
        for spec, model in study.final_models.items():
            if not (named := study.formula_of(spec, model)):
                continue
            file = PRIMARY_FILE
            if spec.role is not Role.PRIMARY:
                file = f"coefficients-{safe_name(spec.name.replace(':', '-'))}.csv"
            constants = study.outcome.formula_constants(model.steps)
            _write(study, model, named, file, constants)
            is_printed = spec.role is Role.PRIMARY or (spec.uses_lasso and spec.role is Role.SECONDARY)
            if spec.is_combined:
                image_score, named = named.stages(model.steps)
                _write(study, model, image_score, IMAGE_SCORE_FILE, {})
                if is_printed:
                    formulas.append(_printed(study, spec, model, image_score, IMAGE_SCORE_FILE, {}))
            if is_printed:
                formulas.append(_printed(study, spec, model, named, file, constants))
        return cls(formulas)

    def cautions(self, record: Record[Any]) -> list[Note]:
        texts = [
            _on_no_feature(record, formula)
            for formula in self.formulas
            if formula.model.uses_lasso and formula.model.role is Role.PRIMARY and not formula.kept
        ]
        return [Note(text, "caution", paper=text) for text in texts[:1]]

    def sections(self, record: Record[Any]) -> list[Section]:
        return [_section(record, formula) for formula in self.formulas]


def _combat_of(study: FittedStudy, model: Model) -> ComBat | None:
    return restore_combats(study.saved.harmonisers).get(model.inputs[0])


def _write(study: FittedStudy, model: Model, named: NamedFormula, file: str, constants: dict[str, float]) -> None:
    by_site = {"": named}
    if combat := _combat_of(study, model):
        sites = enumerate(study.saved.description.harmonised_sites)
        by_site = {name: replace(named, formula=named.formula.before_combat(combat, site)) for site, name in sites}
    write_coefficients(study.folder / "tables" / file, by_site, constants)


def _printed(
    study: FittedStudy, spec: ModelSpec, model: Model, named: NamedFormula, file: str, constants: dict[str, float]
) -> PrintedFormula:
    is_image_score = file == IMAGE_SCORE_FILE
    takes_features = is_image_score or not spec.is_combined  # and not the image score and the clinical variables
    formula, kept_by_fold = named.formula, []
    # A fine-tuned network's channels differ between folds, so the folds' choices of them cannot be counted.
    if study.fitted and spec.uses_lasso and takes_features and not spec.fine_tuned:
        kept_by_fold = [one.facts["kept"] for one in study.fitted.in_every_fold(spec)]
    chosen = Counter(column for kept in kept_by_fold for column in kept)
    terms = []
    for equation, place in zip(*np.nonzero(formula.coefficients.T[:, : _MOST_IN_A_TABLE + 1])):
        column = int(formula.columns[place])
        limits = (float(part[place]) for part in (formula.fill, formula.low, formula.high))
        fill, low, high = (None if math.isnan(limit) else limit for limit in limits)
        name, coefficient = named.names[column], float(formula.coefficients[place, equation])
        folds = chosen[column] if kept_by_fold else None
        terms.append(Term(name, term_title(name, spec), int(equation), coefficient, fill, low, high, folds))
    return PrintedFormula(
        model=spec,
        file=file,
        is_image_score=is_image_score,
        constants=constants,
        features=len(study.features[model.inputs[0]].names) if takes_features else len(named.names),
        kept=len(formula.columns),
        intercepts=formula.intercepts.tolist(),
        terms=sorted(terms, key=lambda term: -(term.folds or 0)) if len(terms) <= _MOST_IN_A_TABLE else [],
        folds=len(kept_by_fold),
        harmonised=takes_features and _combat_of(study, model) is not None,
        zero_is_blank=formula.zero_is_blank,
        unit=(float(study.samples.targets.std()) or 1) if study.outcome.continuous else 1,
    )


def _on_no_feature(record: Record[Any], formula: PrintedFormula) -> str:
    kept_none = f"The {formula.model.penalty_name} kept no feature when it was fitted to all training patients"
    if formula.is_image_score:
        return f"{kept_none}, so the {record.inputs_name} added nothing to the clinical variables in the saved model."
    metric = record.outcome.metric
    return (
        f"{kept_none}. That model predicted the same for everyone, and so can do no better than chance "
        f"({metric.title} {metric.chance:g})."
    )


def _section(record: Record[Any], formula: PrintedFormula) -> Section:
    is_primary = formula.model.role is Role.PRIMARY
    subject = "primary model" if is_primary else f"secondary model, {model_name(formula.model, record.outcome)}"
    subject = record.score_name if formula.is_image_score else subject
    in_file = Text(f"The formula of the {subject} is in tables/{formula.file}, with every digit.", "quiet")
    if not formula.kept and formula.model.uses_lasso:
        text = _on_no_feature(record, formula)
        return Section(f"Formula of the {subject}", [Text(text)])
    if not formula.terms:
        return Section("", [in_file], chapter=Chapter.DETAILS)

    presenter = presenter_of(record)
    formula = msgspec.structs.replace(
        formula, terms=[msgspec.structs.replace(term, title=term_name(record, term.title)) for term in formula.terms]
    )
    classes, equations = record.outcome.shown_classes, len(formula.intercepts)
    names = [f"score for {name}" for name in classes[-equations:]] if equations > 1 else ["score"]
    link = "" if formula.is_image_score else presenter.score_link(formula.constants)
    table = _table(record, formula, subject, names, link)
    titles = [name.replace("score", record.score_name, 1) for name in names] if formula.is_image_score else names
    if sentences := list(_equations(formula, titles)):
        limited = " and outliers were limited" if formula.has_limits else ""
        sentences.append(f"Missing values were filled in{limited} first, as the table shows.")
    equations_text, kept = joined(*sentences, link if sentences else ""), ""
    results = [
        Paragraph(
            Supplement.MODEL, equations_text or f"The {subject} had {counted(formula.kept, 'term')}.", shows=[table]
        )
    ]
    if formula.folds:
        features = counted(formula.features, "feature")
        kept = f"The {formula.model.penalty_name} kept {formula.kept} of {features} for the {subject}."
        results.append(Paragraph(Findings.MODEL, kept, shows=[table]))
    return Section(f"Formula of the {subject}", [Text(joined(kept, equations_text)), table, in_file], results)


def _equations(formula: PrintedFormula, names: Sequence[str]) -> Iterator[str]:
    """Each equation as a sentence, if they are short enough to read."""
    if len(formula.terms) > _MOST_IN_A_SENTENCE:
        return
    for equation, (name, intercept) in enumerate(zip(names, formula.intercepts)):
        parts = [_rounded(intercept, _digits(intercept, formula.unit))]
        for term in formula.terms:
            if term.equation == equation:
                size = _rounded(abs(term.coefficient), _term_digits(term, formula.unit))
                sign = "+" if term.coefficient > 0 else "\N{MINUS SIGN}"
                parts.append(f"{sign} {size} \N{MULTIPLICATION SIGN} [{term.title}]")
        yield f"{capitalised(name)} = {' '.join(parts)}."


def _table(record: Record[Any], formula: PrintedFormula, subject: str, names: Sequence[str], link: str) -> Table:
    has_limits = formula.has_limits
    header = ["Term", "Coefficient", "Value if missing", *(["Lower limit", "Upper limit"] if has_limits else [])]
    header += [f"Folds that kept it, of {formula.folds}"] if formula.folds else []
    rows = []
    for equation, (name, intercept) in enumerate(zip(names, formula.intercepts)):
        rows += [Row([capitalised(name)])] if len(names) > 1 else []
        rows.append(
            Row(["Intercept", _rounded(intercept, _digits(intercept, formula.unit)), *[None] * len(header[2:])])
        )
        for term in (term for term in formula.terms if term.equation == equation):
            fill = None if term.column.startswith(IMAGE_SCORE) else term.fill
            numbers = [term.coefficient, fill, *([term.low, term.high] if has_limits else [])]
            digits = _term_digits(term, formula.unit)
            cells: list[Cell] = [None if value is None else _rounded(value, digits) for value in numbers]
            is_radiomics = formula.model.has_radiomics and term.title == radiomics_title(term.column) != term.column
            title = f"{term.title} ({term.column})" if is_radiomics else term.title
            rows.append(Row([title, *cells, *([term.folds] if formula.folds else [])]))
    note = joined(
        "The score is the intercept plus each term times its coefficient, in the features' own units.",
        "A value beyond a limit counts as that limit." if has_limits else "",
        "A value of 0 counts as missing." if formula.zero_is_blank else "",
        "A category's term is 1 for patients in that category, and 0 for others."
        if formula.model.is_combined and not formula.is_image_score and any("=" in one.column for one in formula.terms)
        else "",
        "The features are those after harmonisation by ComBat." if formula.harmonised else "",
        "The channels are those of the fine-tuned network, and not of the published one."
        if formula.model.fine_tuned and formula.has_limits
        else "",
        f"The coefficients are those of the {learner_kind(formula.model.kind.image_score).title}, divided by the SD "
        "of its score."
        if formula.is_image_score
        else "",
        link,
        "Correlated features can replace each other from fold to fold. The coefficients are shrunk, and have no "
        "confidence intervals."
        if formula.model.uses_lasso and (formula.is_image_score or not formula.model.is_combined)
        else "",
    )
    name = formula.file.replace("coefficients", "formula", 1).removesuffix(".csv")
    caption = f"Formula of the {subject}, as fitted to all training patients."
    is_signature = formula.model.role is Role.PRIMARY and formula.folds
    return Table(name, caption, header, rows, note, priority=Priority.IF_ROOM if is_signature else Priority.SUPPLEMENT)


def _term_digits(term: Term, unit: float) -> int:
    return _digits(term.coefficient * (term.fill or 0), unit)


def _digits(addend: float, unit: float) -> int:
    """The significant digits that keep a part of the score right to a thousandth of `unit`.

    A feature such as 0.998 ± 0.001 has a large coefficient, most of which the intercept takes away again.
    """
    return _FEWEST_DIGITS + max(math.ceil(math.log10(abs(addend) / unit or 1)), 0)


def _rounded(value: float, digits: int) -> str:
    is_plain = 1e-6 <= abs(value) < 1e9 or not value
    return np.format_float_positional(value, digits, fractional=False, trim="-") if is_plain else f"{value:.{digits}g}"
