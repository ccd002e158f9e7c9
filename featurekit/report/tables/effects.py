"""The regression on the clinical columns and the image score."""

import math
from typing import Any

from featurekit.evaluation.intervals import Estimate
from featurekit.report.effects import adjustment, effect_rows, effect_text
from featurekit.report.outcomes import Presenter
from featurekit.report.parts import Cell, PValue, Row, Table
from featurekit.report.wording import CI, inputs_name, joined, known, score_name
from featurekit.results.record import Record

_NO_ESTIMATE = (
    "A term with n/a did not vary among patients of the same site, so its effect cannot be told from that of the site."
)


class _EffectsTable(Table):
    """Its rows are in different units, so each has the digits that it needs."""

    def text_of(self, cell: Cell) -> str:
        return effect_text(cell) if isinstance(cell, Estimate) else super().text_of(cell)


def effects_table(presenter: Presenter, record: Record[Any]) -> Table | None:
    rows = [
        Row([row.name, row.size, PValue(row.p if known(row.size) else math.nan)])
        for row in effect_rows(presenter, record)
    ]
    if not (record.effects and rows):
        return None
    held = any(term.covariate is None and term.slope.estimate == 0 for term in record.effects.terms)
    return _EffectsTable(
        "effects",
        f"Multivariable {presenter.regression_name} on the clinical columns and the {score_name(record)}, in the "
        "training patients.",
        ["Term", f"{presenter.effect_name()} (95% CI)", "p (Wald test)"],
        rows,
        joined(
            "These are the coefficients of the combined model." if record.effects.of_saved_model else "",
            f"Each term is {adjustment(record)}.",
            _NO_ESTIMATE if any(not known(term.slope) for term in record.effects.terms) else "",
            f"A slope of the {score_name(record)} that fell below no effect is held there." if held else "",
            f"Whether the {inputs_name(record)} improve the predictions is judged by the comparison with simpler "
            f"models, and not by this table. {CI} SD = standard deviation.",
        ),
    )
