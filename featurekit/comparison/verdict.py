"""Two studies side by side: one table and a few sentences, for the terminal, the page and the CSV file."""

from featurekit.analyses.marks import REGION_NAMES
from featurekit.analyses.wording import above_chance, model_name, paired_test_sentences, too_few
from featurekit.cohort.lesions import SYNTHETIC
from featurekit.comparison.pairing import ComparedStudy, Pair, Pairing, Side
from featurekit.errors import counted, listed
from featurekit.evaluation.intervals import Estimate
from featurekit.models.specs import ModelSpec
from featurekit.report.formatting import CI, joined, known, number, p_value
from featurekit.report.page import short_page
from featurekit.report.parts import Block, Cell, PValue, Row, Table, Text
from featurekit.report.terminal import table_text


def comparison_table(pairing: Pairing) -> Table:
    """The table of both scores and their difference, on each set of patients."""
    title, several_sites = pairing.outcome.metric.title, any(pair.sites > 1 for pair in pairing.pairs)
    header = ["Model", f"{title}{' within sites' if several_sites else ''} (95% CI)", "p"]
    notes = []
    if several_sites:
        header.append("Across sites, site included")
    rows = []
    for pair in pairing.pairs:
        if len(pairing.pairs) > 1:
            rows.append(Row([f"{_scheme(pair).capitalize()}, {counted(pair.patients, 'patient')}"]))
        refitted = "cross-validation" in (pair.first.scheme, pair.second.scheme)
        inflation = pairing.outcome.metric.paired_inflation if refitted else 1
        if how_tested := paired_test_sentences([pair.difference], inflation=inflation):
            notes.append(f"{_scheme(pair).capitalize()}: {how_tested}" if len(pairing.pairs) > 1 else how_tested)
        for letter, study, side in _sides(pairing, pair):
            across = side.score if side.within_score else None
            cells: list[Cell] = [f"{letter}: {study.name}", _compared_score(side), None, across]
            rows.append(Row(cells[: len(header)]))
        p = PValue(pair.difference.p) if known(pair.difference) else None
        cells = ["Difference, A minus B", pair.difference, p, None]
        rows.append(Row(cells[: len(header)], strong=True))
    caption = f"{title} of {pairing.first.name} (A) and of {pairing.second.name} (B) on the same patients"
    return Table("comparison", caption, header, rows, joined(*notes, CI))


def _models(pairing: Pairing) -> list[str]:
    """What A and B are."""
    lines = []
    for letter, study in _studies(pairing):
        phases = f" (images: {listed(study.phases)})" if study.phases else ""
        model = model_name(ModelSpec(study.extractor, study.classifier, fine_tuned=study.fine_tuned), pairing.outcome)
        marks = f", with each lesion marked by {REGION_NAMES[study.mark_kind]}" if study.mark_kind else ""
        lines.append(f"{letter} is {study.name}: {model}{phases}{marks}.")
    return lines


def _answer(pairing: Pairing) -> list[str]:
    """A paragraph for each set of patients, the one that leads first."""
    return [_answer_for(pairing, pair) for pair in pairing.pairs]


def _cautions(pairing: Pairing) -> list[str]:
    lines = [
        f"The difference in the {_scheme(pair)} rests on {too_few(pairing.outcome, pair.scarce)}. That is too few for "
        "it, its interval or its p-value to mean much."
        for pair in pairing.pairs
        if pair.scarce and known(pair.difference)
    ]
    for finding in dict.fromkeys([*pairing.first.findings, *pairing.second.findings]):
        letters = [letter for letter, study in _studies(pairing) if finding in study.findings]
        lines.append(f"Of {' and '.join(letters)}: {finding}")
    # The earlier of the two is itself one of the later one's earlier studies.
    if max(pairing.first.earlier_studies, pairing.second.earlier_studies) > 1:
        lines.append(
            "More than these two studies were made of this cohort. The p-value holds for one comparison that was "
            "chosen beforehand, and not for the largest of several."
        )
    return lines


def _notes(pairing: Pairing) -> list[str]:
    lines = []
    if pairing.first.synthetic or pairing.second.synthetic:
        lines.append(SYNTHETIC.text)
    for letter, study in _studies(pairing):
        lines += [
            f"The {scheme} of {letter} is left out, since the other model was not scored on the same patients."
            for scheme in study.unpaired
        ]
    for pair in pairing.pairs:
        lines += _notes_on(pairing, pair)
    return list(dict.fromkeys(lines))


def overview(pairing: Pairing) -> str:
    """The comparison of two studies as text for the terminal."""
    remarks = [f"Caution: {line}" for line in _cautions(pairing)] + [f"Note: {line}" for line in _notes(pairing)]
    parts = [_models(pairing), [table_text(comparison_table(pairing))], _answer(pairing), remarks]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def page(pairing: Pairing) -> str:
    """The content of comparison.html."""
    blocks: list[Block] = [
        *(Text(line, "quiet") for line in _models(pairing)),
        Text("\n".join(_answer(pairing)), "answer"),
        *(Text(line, "caution") for line in _cautions(pairing)),
        comparison_table(pairing),
        *(Text(line, "note") for line in _notes(pairing)),
    ]
    return short_page(f"{pairing.first.name} against {pairing.second.name}", blocks)


def _answer_for(pairing: Pairing, pair: Pair) -> str:
    terms, title, difference = pairing.outcome.terms, pairing.outcome.metric.title, pair.difference
    setting = f"On the {_scheme(pair)} of" if _scheme(pair).endswith("test set") else f"In {_scheme(pair)} on"
    cohort = f"{setting} {counted(pair.lesions, 'lesion')} of {counted(pair.patients, 'patient')}"
    if not known(pair.first.score):
        return f"The test set {terms.why_unscored}, so it has no {title}."
    if not known(difference):
        return (
            f"{cohort}, the two cannot be compared: too few {terms.comparable_patients} share a site, and across "
            "sites a model also scores by recognising the site."
        )
    first, second = (number(_compared_score(side).estimate) for side in (pair.first, pair.second))
    return (
        f"{cohort}, the {title}{' within sites' if pair.sites > 1 else ''} is {first} for A ({pairing.first.name}) "
        f"and {second} for B ({pairing.second.name}). The difference, A minus B, is {number(difference.estimate)} "
        f"(95% CI {number(difference.low)} to {number(difference.high)}; {p_value(difference.p)}). "
        f"{_verdict(pairing, pair)}"
    )


def _verdict(pairing: Pairing, pair: Pair) -> str:
    """Which model did better, if either, going by the digits that are printed."""
    if round(pair.difference.low, 3) > 0:
        higher, lower, side = "A", "B", pair.first
    elif round(pair.difference.high, 3) < 0:
        higher, lower, side = "B", "A", pair.second
    else:
        return "Neither is shown to be better, which does not show that they are equally good."
    if above_chance(_compared_score(side), pairing.outcome.metric):
        return f"{higher} does better than {lower}."
    return f"{higher} scores above {lower}, but is not itself shown to be better than chance."


def _notes_on(pairing: Pairing, pair: Pair) -> list[str]:
    lines, title = [], pairing.outcome.metric.title
    for letter, _, side in _sides(pairing, pair):
        if side.borrowed_sites:
            lines.append(
                f"{letter} was run without sites, so its own report has only the {title} across them. Its {title} "
                "within sites is computed here, with the sites of the other study."
            )
    if pair.first.scheme == pair.second.scheme == "cross-validation" and not pair.same_folds:
        first, second = _folds(pair.first), _folds(pair.second)
        folds = f"each has {first}, drawn in its own way" if first == second else f"A: {first}; B: {second}"
        lines.append(
            f"The folds differ ({folds}). The pairing is by patient, and each model keeps its own folds. "
            "For a closer comparison, give both the same folds, repeats and seed."
        )
    if pair.first.scheme != pair.second.scheme:
        lines.append(f"A was scored in its {pair.first.scheme}, and B in its {pair.second.scheme}.")
    if known(pair.difference) and "cross-validation" not in (pair.first.scheme, pair.second.scheme):
        lines.append(
            f"The {_scheme(pair)} compares these two trained models. It does not allow for how much each would change "
            "if it were trained on other patients."
        )
    if pair.repeated_patients:
        lines.append(
            f"A study found the rows of {counted(pair.repeated_patients, 'patient')} under other IDs too. They are "
            "counted once."
        )
    if pair.same_predictions:
        lines.append("The two made the very same predictions. Check that these are the folders you meant.")
    return lines


def _scheme(pair: Pair) -> str:
    """The kind of evaluation. One study's test set that is the other's validation is called a test set."""
    schemes = list(dict.fromkeys([pair.first.scheme, pair.second.scheme]))
    return "test set" if schemes[1:] and "cross-validation" not in schemes else " and ".join(schemes)


def _folds(side: Side) -> str:
    return f"{counted(side.repeats, 'repeat')} of {side.folds} folds"


def _compared_score(side: Side) -> Estimate:
    return side.within_score or side.score


def _studies(pairing: Pairing) -> list[tuple[str, ComparedStudy]]:
    return [("A", pairing.first), ("B", pairing.second)]


def _sides(pairing: Pairing, pair: Pair) -> list[tuple[str, ComparedStudy, Side]]:
    return [("A", pairing.first, pair.first), ("B", pairing.second, pair.second)]
