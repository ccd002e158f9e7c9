"""A study's results in words, for the terminal and the top of the report."""

from collections.abc import Sequence
from typing import Any

from featurekit.errors import counted, listed

Summary = dict[str, Any]
METRICS = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "auprc": "AUPRC",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
}
GRID_METRICS = list(METRICS)[:6]
COMPARED = {
    "size": "Lesion size alone",
    "covariates": "Clinical columns alone",
    "combined": "Clinical columns and features",
    "site": "Site alone",
    "phases": "Set of phases alone",
    "slices": "Number of slices alone",
    "frozen": "Backbone left frozen",
}


def number(value: float | None, digits: int = 3) -> str:
    return "n/a" if value is None else f"{round(value, digits) + 0:.{digits}f}"


def interval(value: dict[str, float | None] | None, digits: int = 3) -> str:
    if value is None or value["estimate"] is None:
        return "n/a"
    return f"{number(value['estimate'], digits)} ({number(value['low'], digits)} to {number(value['high'], digits)})"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def answer(summary: Summary) -> list[str]:
    """Three sentences: how good, whether that is chance, and whether something simpler does as well."""
    headline, task = summary["headline"], summary["task"]
    auc, classes = headline["auc"], task["classes"]
    told = f"{classes[1]} from {classes[0]}" if task["positive"] else f"{listed(classes[:-1])} and {classes[-1]} apart"
    told = f"the {len(classes)} classes apart" if len(classes) > 6 else told
    setting = "In cross-validation on" if headline["folds"] > 1 else "On a test set of"
    setting = "In external validation on" if summary["command"] == "predict" else setting
    first = (
        f"{setting} {counted(headline['lesions'], 'lesion')} of {counted(headline['patients'], 'patient')}, the model "
        f"tells {told} with {'an' if task['positive'] else 'a macro'} AUC of {number(auc['estimate'], 2)} "
        f"(95% interval {number(auc['low'], 2)} to {number(auc['high'], 2)})."
    )
    if (p := headline["permutation_p"]) is not None:
        verdict = "That is better than chance" if p < 0.05 and auc["estimate"] > 0.5 else "That could be chance"
        second = f"{verdict} (permutation {p_value(p)}{', within sites' if 'sites' in summary else ''})."
    elif auc["low"] > 0.5:
        second = "The interval lies above the 0.5 of chance; no permutation test was run."
    else:
        second = "The interval does not lie above 0.5, so that could be chance."
    return [first, second, _against_simpler(summary)]


def _against_simpler(summary: Summary) -> str:
    rivals = [row for row in summary.get("comparisons", []) if row["name"] not in ("combined", "frozen")]
    if not rivals:
        metrics = summary["headline"]["metrics"]
        rates = [f"{metrics[name]['estimate']:.0%}" for name in ("sensitivity", "specificity")]
        return "Its calls have a sensitivity of {} and a specificity of {}.".format(*rates)
    best = max(rivals, key=lambda row: row["auc"]["estimate"])
    gain, name = best["gain"], COMPARED[best["name"]].lower()
    verdict = "beats" if gain["low"] > 0 else "does worse than" if gain["high"] < 0 else "is not shown to beat"
    return f"It {verdict} {name}, at {number(best['auc']['estimate'], 2)}: the difference is {interval(gain, 2)}."


def overview(summary: Summary) -> str:
    headline, task = summary["headline"], summary["task"]
    classes = listed(f"{row['class']} {row['lesions']}" for row in summary["counts"]["by_class"])
    positive = f"positive class: {task['positive']}" if task["positive"] else "scores are means over classes"
    parts = [[f"{task['name']}: {classes}; {positive}"]]
    parts[0] += [f"Left out: {one['count']}, {one['reason']}" for one in summary["counts"]["excluded"]]
    if grid := summary.get("grid"):
        rows = [[row["extractor"], row["classifier"], *(number(row[name]) for name in GRID_METRICS)] for row in grid]
        parts.append(_aligned([["Extractor", "Classifier", *map(METRICS.__getitem__, GRID_METRICS)], *rows]))
    if winner := summary.get("winner"):
        best = f"{winner['extractor']}:{winner['classifier']}"
        parts[-1].append(
            f"The paper's best, {best}, corrected for being picked: F1 {number(winner['corrected_f1']['estimate'])}"
        )
    scores = [(f"Headline, {headline['extractor']}:{headline['classifier']}", headline["auc"])]
    scores += [("  within sites", summary["sites"]["within_auc"])] if "sites" in summary else []
    scores += [("  on the fixed test set", summary["test"]["auc"])] if "test" in summary else []
    scores += [(f"  from {' + '.join(row['phases'])}", row["metrics"]["auc"]) for row in summary.get("phase_sets", [])]
    scores += [(COMPARED[row["name"]], row["auc"]) for row in summary.get("comparisons", [])]
    parts.append(_aligned([["", "AUC (95% interval)"], *([name, interval(auc)] for name, auc in scores)]))
    parts.append(answer(summary))
    parts.append(
        [f"Caution: {one}" for one in summary.get("findings", [])] + [f"Note: {one}" for one in summary["notes"]]
    )
    return "\n\n".join("\n".join(part) for part in parts if part)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]
