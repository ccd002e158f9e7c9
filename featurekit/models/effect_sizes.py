"""The combined model's terms as papers report them: each alone and adjusted for the others, with their tests."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit.evaluation.intervals import REFIT_INFLATION, two_sided_p, wald_interval
from featurekit.evaluation.likelihood import Coefficients
from featurekit.evaluation.samples import Samples, group_means, integer_codes
from featurekit.outcomes import Outcome

if TYPE_CHECKING:
    from featurekit.models.clinical_model import ClinicalTerms


def effect_sizes(
    outcome: Outcome,
    adjusted: Coefficients,
    regress: Callable[[np.ndarray], Coefficients],
    terms: "ClinicalTerms",
    design: np.ndarray,
    samples: Samples,
) -> dict[str, Any]:
    """Return the model's `adjusted` coefficients beside the univariable ones, and any tests of proportional hazards.

    `design` is (1, equations, lesions, terms), with the image score first, and `regress` fits the model to such a
    design. In the result, `column` indexes the covariates' columns, and None is the image score.
    """
    columns = [None, *terms.columns.tolist()]
    variables = [np.zeros(1, int), *(1 + places for places in terms.variables if len(places))]
    alone = Coefficients(*np.zeros((2, *adjusted.slopes.shape)))
    for places in variables:
        with_score = np.union1d(0, places)  # which has to come first, and is all 0 for any other variable
        slopes, errors = regress(design[..., with_score] * np.isin(with_score, places))
        alone.slopes[..., places], alone.errors[..., places] = slopes[..., -len(places) :], errors[..., -len(places) :]

    sites, effects = integer_codes(samples.sites), []
    # The slope of a term that is constant within sites would be only the prior's.
    varies = ~np.isclose(design[0], group_means(design[0], sites)[:, sites]).all(axis=1)
    for equation in range(design.shape[1]):
        for place in (*range(1, len(columns)), *([0] if design[0, equation, :, 0].any() else [])):
            scale = terms.scales[columns[place]] if place else 1
            unit = float(10 ** np.round(-np.log10(scale)))  # the power of ten nearest the standard deviation
            effect: dict[str, Any] = {
                "column": columns[place],
                "unit": unit,
                "group": equation + 1 if design.shape[1] > 1 else None,
            }
            for prefix, (slopes, errors) in (("", adjusted), ("univariable_", alone)):
                slope = slopes[0, equation, place] if varies[equation, place] else np.nan
                # Each patient's image score was learned from the others' outcomes, which widens its error.
                error = errors[0, equation, place] * (1 if place else REFIT_INFLATION)
                effect[f"{prefix}slope"] = wald_interval(float(slope * scale * unit), float(error * scale * unit))
                effect[f"{prefix}p"] = two_sided_p(slope / error)
            effects.append(effect)

    is_in_model = varies[0] & (adjusted.slopes[0, 0] != 0)
    tested = [kept for places in variables if (kept := places[is_in_model[places]]).size]
    tests = outcome.hazard_tests(design[0, 0], tested, samples) if tested else []
    names = [*({"column": columns[places[0]]} for places in tested), {}]
    return {
        "terms": effects,
        "adjusted_for_site": samples.several_sites,
        "of_saved_model": True,
        "hazard_tests": [name | test._asdict() for name, test in zip(names, tests)],
    }
