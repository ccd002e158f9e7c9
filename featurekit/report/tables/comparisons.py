"""The headline model beside simpler ones."""

from typing import Any

from featurekit.evaluation.intervals import UNKNOWN
from featurekit.report.evaluations import Evaluation
from featurekit.report.gains import Gain, gains, gains_by_site
from featurekit.report.outcomes import Presenter
from featurekit.report.paired_tests import paired_test_sentences
from featurekit.report.parts import Cell, PValue, Row, Table
from featurekit.report.wording import CI, inputs_name, is_combined, joined
from featurekit.results.record import Record


def comparisons_table(presenter: Presenter, record: Record[Any], evaluation: Evaluation) -> Table | None:
    compared = gains(record, evaluation)
    if not compared:
        return None
    title = presenter.metric.title + (" within sites" if evaluation.scores.within_score else "")
    inflation = presenter.metric.paired_inflation if evaluation.scores.folds > 1 else 1
    how_tested = paired_test_sentences((gain.difference for gain in compared), inflation=inflation)
    return Table(
        f"{evaluation.figure_prefix}comparisons",
        f"Comparison with simpler models {evaluation.place}.",
        _header(title),
        [Row(_cells(gain)) for gain in compared],
        joined(credit_for_gains(record, compared), how_tested, CI),
    )


def site_comparisons_table(presenter: Presenter, record: Record[Any]) -> Table | None:
    rows = [Row([site, *_cells(gain)]) for site, gain in gains_by_site(record)]
    if not rows:
        return None
    header = ["Site", *_header(presenter.metric.title)]
    note = joined(paired_test_sentences((gain.difference for _, gain in gains_by_site(record))), CI)
    return Table("site-comparisons", "Comparison with simpler models at each site.", header, rows, note)


def credit_for_gains(record: Record[Any], compared: list[Gain]) -> str:
    """A combined model's gain would be read as that of the images."""
    names = {gain.name for gain in compared}
    if not is_combined(record) or "size" not in names:
        return ""
    return joined(
        "A gain over lesion size may come from the clinical columns.",
        f"It does not show that the {inputs_name(record)} beat size.",
        "The same holds for a gain over any other measure of the images." if names & {"radiomics", "suv_max"} else "",
    )


def _header(title: str) -> list[str]:
    return ["Model", title, "Comparator", f"Its {title}", "Difference (95% CI)", "p", "Reading"]


def _cells(gain: Gain) -> list[Cell]:
    test: list[Cell] = [gain.difference, PValue(gain.difference.p)] if gain.known else [UNKNOWN, "n/a"]
    return [gain.model, gain.model_score.estimate, gain.rival, gain.rival_score.estimate, *test, gain.reading.value]
