"""What the terminal and the page say about a survival study."""

import re

import numpy as np
import pytest
from makers import make_table
from msgspec.structs import replace
from records import document_of, page_text, record_in

import featurekit
from featurekit.analyses.document import overview
from featurekit.evaluation.intervals import Estimate

QUICK = {"task": "survival", "folds": 4, "repeats": 1, "permutations": 49, "workers": 1}


def survival_table(patients=120, seed=0):
    random = np.random.default_rng(seed)
    table = make_table(patients, width=4, shift=0, seed=seed).drop(columns="label")
    times = random.exponential(30 * np.exp(-1.2 * (table["x0"] - 5)))
    censored_at = random.uniform(10, 100, patients)
    return table.assign(time=np.ceil(np.minimum(times, censored_at)), event=(times <= censored_at).astype(int))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """No event comes before the first horizon."""
    return featurekit.run(table=survival_table(), horizon=[0.5, 24], out=tmp_path_factory.mktemp("study"), **QUICK)


@pytest.fixture(scope="module")
def validation(study, tmp_path_factory):
    table = survival_table(seed=1)
    table.loc[0, ["time", "event"]] = np.nan
    return featurekit.predict(study.model, table=table, out=tmp_path_factory.mktemp("validation"), permutations=49)


def test_the_answer_gives_the_c_index_and_the_events_it_rests_on(study):
    events = survival_table()["event"].sum()
    for text in (str(study), page_text(study.folder)):
        assert f"(120 patients, {events} events), the C-index was {study.score.estimate:.2f}" in text
    assert "Uno's C" in text and "median follow-up" in text and "Hazard ratio per SD" in text


def test_nothing_speaks_of_classes_or_prints_a_missing_number(study, validation):
    for results in (study, validation.validation):
        for text in (str(results), page_text(results.folder).split("TRIPOD+AI checklist")[0]):
            assert not re.search(r"(?i)\b(labels?|class(es|ifiers?)?|Sarkar|nan|inf)\b", text)
            assert "None" not in text


def test_methods_tell_how_the_risk_was_made(study):
    methods = page_text(study.folder).split(" Methods ", 1)[1]
    for words in ("martingale residuals", "Cox model on those left-out scores", "median risk"):
        assert words in methods


def test_a_horizon_with_too_few_events_has_no_score_and_no_figure(study):
    assert re.search(r"until then 0 .* at risk 120 .* AUC \(95% CI\) n/a ", page_text(study.folder))
    figure = document_of(study.record).figures["calibration"]
    assert "at time 24." in figure.caption and len(figure.draw().figure.axes) == 2


def test_the_curves_stand_above_their_numbers_at_risk(study):
    scores = study.record.headline
    written = [text.get_text() for text in document_of(study.record).figures["kaplan-meier"].draw().texts]
    assert [int(text) for text in written if text.isdigit()] == [
        count for group in scores.risk_groups for count in group.at_risk
    ]


def test_only_patients_held_out_once_get_a_log_rank_test(study, validation):
    assert "Log-rank test: p" not in page_text(study.folder)
    assert "Log-rank test: p" in page_text(validation.validation.folder)


def test_chances_that_are_too_high_are_named(study):
    record = record_in(study.folder)
    assert "too high" not in overview(record)
    record.headline.horizons[1] = replace(record.headline.horizons[1], predicted=0.8, observed=Estimate(0.5, 0.4, 0.6))
    assert "at time 24 were too high: 80% on average, against an observed proportion of 50% (95% CI 40%" in overview(
        record
    )


def test_an_empty_risk_group_is_drawn(study, tmp_path):
    table = survival_table(200, seed=2).nlargest(25, "x0")
    results = featurekit.predict(study.model, table=table, out=tmp_path / "out", permutations=0).validation
    assert min(group.patients for group in results.record.headline.risk_groups) in (0, 25)
    assert (results.folder / "figures/kaplan-meier.pdf").exists()


def test_predictions_are_read_as_numbers(study, validation):
    for rows in (study.predictions, validation.predictions):
        assert all(rows[column].dtype.kind in "if" for column in ("time", "event", "risk", "high_risk", "survival_24"))
        assert set(rows["event"].dropna()) == {0, 1}
    assert validation.predictions["event"].isna().sum() == 1
