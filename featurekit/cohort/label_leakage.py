"""Detection of label leakage: features or covariates that reveal the outcome to the model.

The evidence is mainly a column's values. A header can add to the suspicion, and is enough if it names nothing but an
outcome. No column is dropped automatically: the user is asked.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurekit.cohort.covariates import Covariate
from featurekit.cohort.headers import mentions_outcome, names_outcome, names_time
from featurekit.errors import InputError, counted
from featurekit.evaluation.intervals import safe_divide
from featurekit.evaluation.ranks import mann_whitney, mean_ranks

_COLUMNS_AT_ONCE = 256  # ranking takes several copies
_STRONGEST = 5  # columns that the report lists
_LISTED = 20
_MOST_CODES = 10  # a column of numbers with more distinct values is continuous
_FALSE_ALARM_RATE = 0.005  # the accepted probability of flagging a table of pure noise
# A strong measurement separates a few patients perfectly by luck. 20 vs 20 patients have about this many orderings.
_MIN_ARRANGEMENTS = 1e11
_STRONG_AUC = 0.95
_MOST_STRONG = 5  # with more strong columns than this the task is easy, and no column decides it alone
_WIDTHS_APART_IF_EASY = 5  # even then, no measurement leaves a gap of this many times a class's range
_FEWEST_SHARED, _SHARED_SHARE = 8, 0.15  # number and share of patients with equal times in two endpoints
_SAME_RATIO = 0.01  # tolerance on the log ratio of two times, to allow for rounding
_LEAST_SPREAD = 1.5  # longest over shortest; among times that hardly differ, any steady measurement has one ratio
_RELATED_Z = 2.33  # two-sided p of 0.02
_STRONGEST_CLINICAL = 0.45  # rank correlation with the outcome, beyond which a covariate's header counts against it


@dataclass(frozen=True)
class LeakageTarget:
    """The outcome of each lesion, and the thresholds at which an input column counts as a copy of it.

    `groups` holds the classes or event indicators, and `amounts` a continuous outcome or the follow-up time. A
    categorical column is a near copy if it separates the `groups` with an AUC of `copy_auc`. So is any column whose
    rank correlation with the `amounts` exceeds `copy_correlation`.
    """

    patients: Sequence[str]
    groups: np.ndarray
    amounts: np.ndarray | None = None
    is_survival: bool = False
    copy_auc: float = 0.93
    copy_correlation: float = 0.99

    @classmethod
    def of_survival(cls, patients: Sequence[str], times: np.ndarray, events: np.ndarray) -> "LeakageTarget":
        """Build the outcome of a survival study, which has lower thresholds.

        Censoring adds noise to both times and events, so nothing known at the scan can track them as closely as a
        label.
        """
        return cls(patients, events, times, is_survival=True, copy_auc=0.85, copy_correlation=0.95)


def find_leaks(
    values: np.ndarray, headers: Sequence[str], answers: LeakageTarget, covariates: Sequence[Covariate]
) -> dict[str, str]:
    """Return the headers of the columns that may leak the outcome, each with the reason.

    `values` has the shape (lesions, headers). Its first columns are the `covariates`, with categories as integer codes.
    """
    # Further lesions of a patient are no further evidence.
    rows = list({pair: row for row, pair in enumerate(zip(answers.patients, answers.groups))}.values())
    values, groups = values[rows], answers.groups[rows]
    categories = [at for at, covariate in enumerate(covariates) if covariate.levels]
    targets = [groups == side for side in one_vs_rest_classes(groups)]
    leaking = _class_leaks(values, groups, categories, answers.copy_auc)
    leaks = dict.fromkeys(leaking, f"alone gives the {'event' if answers.is_survival else 'label'} away")
    if answers.amounts is not None:
        amounts = answers.amounts[rows]
        targets.append(amounts)
        copies = _rank_copies(values, amounts, answers.copy_correlation)
        leaks |= dict.fromkeys(copies, f"ranks the patients as their {'time' if answers.is_survival else 'label'} does")
        if answers.is_survival:
            leaks = dict.fromkeys(_other_endpoints(values, amounts), "ends when many patients' time does") | leaks
    for at, header in enumerate(headers):
        # Covariates are chosen by the user, and most durations are not follow-up, so both need a strong correlation.
        is_mentioned = mentions_outcome(header)
        threshold = 0 if is_mentioned and at >= len(covariates) else _STRONGEST_CLINICAL
        is_hinted = is_mentioned or (answers.is_survival and names_time(header))
        if names_outcome(header) or (is_hinted and _is_related(values[:, at], targets, threshold)):
            leaks.setdefault(at, "looks like an outcome")
    return {headers[at]: leaks[at] for at in sorted(leaks)}


def raise_on_suspect_columns(source: str, suspects: Mapping[str, str], covariates: Collection[str]) -> None:
    """Raise one InputError that lists all suspect columns, if any, and says how to drop or keep them.

    `suspects` maps each header to what is wrong with the column.
    """
    if not suspects:
        return
    headers = list(suspects)[:_LISTED]
    lines = [f"{source} has {counted(len(suspects), 'column')} that could hand the model the answer:"]
    lines += [f"  {header} {suspects[header]}." for header in headers]
    if len(suspects) > _LISTED:
        lines.append(f"  ... and {len(suspects) - _LISTED} more. In either option below, * stands for any text.")
    if features := [f'--ignore "{header}"' for header in headers if header not in covariates]:
        lines.append(f"To leave out, say {' '.join(features)}")
    if named := [f'--covariate "{header}"' for header in headers if header in covariates]:
        lines.append(f"To do without, leave out {' '.join(named)}")
    lines.append(f'To keep a column that is known at the time of the scan, say --feature "{headers[0]}"')
    raise InputError("\n".join(lines))


def column_aucs(values: np.ndarray, in_class: np.ndarray) -> np.ndarray:
    """The AUC of each column of (rows, columns) over its filled cells; 0.5 where a side has none."""
    aucs = np.full(values.shape[1], 0.5)
    for start in range(0, values.shape[1], _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        ordered, pairs = mann_whitney(in_class[:, None], values[:, part])
        aucs[part] = safe_divide(ordered, pairs, 0.5)
    return aucs


def one_vs_rest_classes(y: np.ndarray) -> list[int]:
    """Return the classes to compare one-vs-rest: all of them if there are more than two, otherwise only the second."""
    classes = np.unique(y).tolist()
    return classes if len(classes) > 2 else classes[1:]


def strongest_columns(values: np.ndarray, names: Sequence[str], y: np.ndarray) -> list[dict[str, Any]]:
    """Return the five columns with the best one-vs-rest AUC, each with the class in which it is highest.

    `values` has the shape (lesions, names).
    """
    classes = np.unique(y)
    if len(classes) < 2:
        return []
    aucs = np.array([column_aucs(values, y == side) for side in one_vs_rest_classes(y)])
    if len(classes) == 2:
        aucs = np.vstack([1 - aucs, aucs])
    strength = np.maximum(aucs, 1 - aucs).max(axis=0)
    return [
        {"column": names[at], "auc": float(strength[at]), "higher_in": int(classes[aucs[:, at].argmax()])}
        for at in np.argsort(-strength, kind="stable")[:_STRONGEST]
    ]


def _class_leaks(values: np.ndarray, y: np.ndarray, categories: Collection[int], copy_auc: float) -> set[int]:
    """Return the indices of the columns that alone reveal a class, by their values or by where they are blank."""
    codes = _category_codes(values, categories)
    columns: set[int] = set()
    for side in one_vs_rest_classes(y):
        in_class = y == side
        alpha = _FALSE_ALARM_RATE / len(one_vs_rest_classes(y))
        columns.update(at for at, column in codes.items() if _is_copy(column, in_class, copy_auc, alpha / len(codes)))
        columns.update(_separating_columns(values, in_class, alpha / values.shape[1]))
    return columns


def _rank_correlations(values: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's absolute Spearman correlation with `target`, its maximum given ties, and the sample size.

    Only a column's filled cells count.
    """
    filled = ~np.isnan(values)
    counts = filled.sum(axis=0)
    of_columns = _centred_ranks(values, filled)
    of_target = _centred_ranks(target[:, None], filled[:, :1] if filled.all() else filled)  # once, if nothing is blank
    lengths = np.sqrt(np.maximum(np.nansum(of_columns**2, axis=0) * np.nansum(of_target**2, axis=0), 1e-9))
    products = np.nansum(of_columns * of_target, axis=0)
    in_order = np.sort(of_columns * np.sign(products), axis=0) * np.sort(of_target, axis=0)
    return np.abs(products) / lengths, np.nansum(in_order, axis=0) / lengths, counts


def _centred_ranks(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The ranks of each column's `kept` cells about their mean, and NaN for the others."""
    return np.where(kept, mean_ranks(np.where(kept, values, np.inf)) - (kept.sum(axis=0) + 1) / 2, np.nan)


def _rank_copies(values: np.ndarray, amounts: np.ndarray, threshold: float) -> list[int]:
    """The columns that rank the patients as `amounts` do: those in another unit, rounded, or cut into classes."""
    from scipy.special import gammaln, stdtr

    columns = []
    for start in range(0, values.shape[1], _COLUMNS_AT_ONCE):
        correlations, highest, counts = _rank_correlations(values[:, start : start + _COLUMNS_AT_ONCE], amounts)
        degrees_of_freedom = np.maximum(counts - 2, 1)
        t = correlations * np.sqrt(degrees_of_freedom / np.maximum(1 - correlations**2, 1e-12))
        chance_of_one_order = np.exp(-gammaln(counts + 1))  # 1 / n!, below which no p-value can be
        p_values = 2 * np.maximum(stdtr(degrees_of_freedom, -t), chance_of_one_order)
        is_copy = (correlations > threshold * highest) & (p_values < _FALSE_ALARM_RATE / values.shape[1])
        columns += (start + np.flatnonzero(is_copy)).tolist()
    return columns


def _other_endpoints(values: np.ndarray, times: np.ndarray) -> list[int]:
    """The columns that, in some unit, equal the time for many patients, as an earlier or a later endpoint's does."""
    columns = []
    for at, column in enumerate(values.T):
        known = (column > 0) & (times > 0)
        if known.sum() < _FEWEST_SHARED:
            continue
        ratios = np.log(column[known] / times[known])
        ordered = np.sort(ratios)
        cluster_sizes = np.searchsorted(ordered, ordered + _SAME_RATIO) - np.arange(len(ordered))
        commonest = ordered[cluster_sizes.argmax()]
        shared = np.unique(times[known][(ratios >= commonest) & (ratios < commonest + _SAME_RATIO)])
        are_spread = len(shared) >= _FEWEST_SHARED and shared[-1] >= _LEAST_SPREAD * shared[0]
        if are_spread and cluster_sizes.max() >= _SHARED_SHARE * len(times):
            columns.append(at)
    return columns


def _is_related(column: np.ndarray, targets: Sequence[np.ndarray], threshold: float) -> bool:
    """Whether a column's values or blanks correlate with any target significantly, and above `threshold`."""
    values = np.column_stack([column, np.isnan(column)])
    results = (_rank_correlations(values, target.astype(float)) for target in targets)
    return any(((found > threshold) & (found**2 * (counts - 1) > _RELATED_Z**2)).any() for found, _, counts in results)


def _category_codes(values: np.ndarray, categories: Collection[int]) -> dict[int, np.ndarray]:
    """Return integer category codes by column index, with a blank as a category of its own.

    Columns with few distinct values are coded by value. Other columns with blanks are coded as blank or filled.
    """
    codes = {}
    for at, column in enumerate(values.T):
        levels, counts = np.unique(column, return_counts=True)
        # Codes repeat. A network's channel that is zero but for a few lesions also has few values.
        if at in categories or (1 < len(levels) <= _MOST_CODES and np.mean(counts > 1) > 0.5):
            codes[at] = np.searchsorted(levels, column)
        elif len(levels) > 1 and np.isnan(levels[-1]):
            codes[at] = np.isnan(column).astype(int)
    return codes


def _is_copy(codes: np.ndarray, in_class: np.ndarray, copy_auc: float, alpha: float) -> bool:
    """Whether categorical codes predict a class with an AUC of at least `copy_auc` and a G-test p below `alpha`."""
    inside = np.bincount(codes, in_class)
    outside = np.bincount(codes, ~in_class)
    share = inside / (inside + outside)
    wins = (1 + np.sign(share[:, None] - share)) / 2
    if inside @ wins @ outside < copy_auc * inside.sum() * outside.sum():
        return False
    from scipy.stats import chi2_contingency

    return bool(chi2_contingency([inside, outside], correction=False, lambda_="log-likelihood").pvalue < alpha)


def _separating_columns(values: np.ndarray, in_class: np.ndarray, alpha: float) -> list[int]:
    """Columns on which the class and the rest hardly overlap."""
    aucs = column_aucs(values, in_class)
    aucs = np.maximum(aucs, 1 - aucs)
    strong = np.flatnonzero(aucs >= _STRONG_AUC)
    is_easy = len(strong) > _MOST_STRONG
    widths_apart = _WIDTHS_APART_IF_EASY if is_easy else 1
    columns = []
    for at in strong:
        filled = ~np.isnan(values[:, at])
        inside, outside = values[filled & in_class, at], values[filled & ~in_class, at]
        arrangements = math.comb(len(inside) + len(outside), len(inside))
        gap = max(inside.min() - outside.max(), outside.min() - inside.max())
        far_apart = gap > widths_apart * max(np.ptp(inside), np.ptp(outside)) and arrangements > 2 / alpha
        # No overlap at all up to 30 patients a class, and up to 1% of pairs in large cohorts.
        overlap = 0.01 * max(0, 1 - 30 / min(len(inside), len(outside)))
        stands_alone = aucs[at] >= 1 - overlap and arrangements > _MIN_ARRANGEMENTS and not is_easy
        if far_apart or stands_alone:
            columns.append(int(at))
    return columns
