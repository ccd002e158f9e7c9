"""Whether new lesions are what a saved model was trained on, in their columns, images and completeness."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from featurekit.cohort.columns import header_key
from featurekit.cohort.follow_up import FOLLOW_UP_COLUMNS, event_coding
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.mark_columns import LOCATING_COLUMNS, has_positions
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.sheets import Sheet, read_sheet
from featurekit.errors import InputError, Problem, counted, describe_rows, listed
from featurekit.imaging.marks.mark import KINDS, can_reduce
from featurekit.settings import OUTLINE
from featurekit.study.saved_model import Images

_FILL = "To have the training mean stand in, add --fill-missing."
_FOR_MARKS = "Give it outlines; or train a model for marks, as with `featurekit run --reduce-to click`."
#: A time is stated as a column or as two dates, and one way replaces the other.
_OTHER_WAY = {"time": ("start", "end", "censored_at"), "start": ("time",), "end": ("time", "censored_at")}


def trained_columns(
    trained: Mapping[str, str], stated: Mapping[str, str], source: Any, *, takes_marks: bool = False
) -> tuple[dict[str, str], list[str]]:
    """The training study's --column mappings that hold for a new sheet, and notes on those that do not."""
    mapped = {name: header for name, header in trained.items() if name not in stated and header != name}
    for name in stated.keys() & _OTHER_WAY.keys():
        mapped = {other: header for other, header in mapped.items() if other not in _OTHER_WAY[name]}
    if not (mapped or stated.get("label")):
        return mapped, []
    id_headers = [stated.get("patient_id") or mapped.get("patient_id", "patient_id"), "patient_id"]
    sheet = read_sheet(source, [id_headers], "Name the column of patient IDs with --id-column.")
    headers = set(map(header_key, sheet.header))
    if stated.get("label") and header_key(stated["label"]) not in headers:
        raise InputError(
            f"{sheet.name} has no column {stated['label']!r} to use as label. It has {listed(sheet.header)}. Name "
            "one of them with --column label=HEADER."
        )
    holding = {
        name: header for name, header in mapped.items() if not header or header_key(event_coding(header)[0]) in headers
    }
    if holding.get("mask") == "" and takes_marks and not has_positions(sheet.header, holding | dict(stated)):
        del holding["mask"]  # training ignored its masks for its marks, and this sheet has only masks
    notes = []
    header, code = event_coding(holding.get("event", ""))
    if code and header_key(header) == "event":
        raise InputError(
            f"In training, {header} was {code} where the event happened, which is not what that header usually means. "
            f'Say how {sheet.name} is coded: --column "event={header} is {code}" or --column "event={header} is 1".'
        )
    if code:
        notes.append(f"As in training, the event is taken to have happened where {header} is {code}.")
    if absent := [name for name in FOLLOW_UP_COLUMNS if name in mapped and name not in holding]:
        notes = _without_follow_up(sheet, {name: mapped[name] for name in absent}, {**holding, **stated})
        holding = {name: header for name, header in holding.items() if name not in FOLLOW_UP_COLUMNS}
    if "label" in holding or "label" not in mapped:
        return holding, notes
    if "label" in headers:
        raise InputError(
            f"The model learned the column {mapped['label']!r}, which {sheet.name} lacks. If its column label holds "
            "the same outcome, say --column label=label; to predict without a validation, say --column label=."
        )
    return holding, [*notes, f"There is no validation, since there is no column {mapped['label']!r} as in training."]


def _without_follow_up(sheet: Sheet, absent: Mapping[str, str], holding: Mapping[str, str]) -> list[str]:
    """A note that survival cannot be validated, since the sheet lacks the columns that training used.

    Under another header a time may be in another unit, and an event of another kind, so there it stops and asks.
    """
    headers = set(map(header_key, sheet.header))
    has_event, has_time = ("event" in headers or holding.get("event")), ("time" in headers or holding.get("time"))
    has_dates = all(name in headers or holding.get(name) for name in ("start", "end"))
    lacked = listed(map(repr, absent.values()))
    if holding.get("event") == "" or holding.get("time") == "":
        return []
    if not (has_event and (has_time or has_dates)):
        return [f"There is no validation of survival, since there is no column {lacked} as in training."]
    names = dict.fromkeys("time" if has_time and name != "event" else name for name in absent)
    if "time" in names and not has_time:
        names = dict.fromkeys([*(name for name in names if name != "time"), "start", "end"])
    options = " ".join(f"--column {name}={name}" for name in names)
    unit = "days" if absent.keys() & {"start", "end"} else "the same unit"
    raise InputError(
        f"The model learned from {lacked}, which {sheet.name} lacks. If it holds the same outcome under the usual "
        f"headers, with times in {unit}, say {options}; to predict without a validation, say --column event=."
    )


def refuse_other_layout(images: Images, cohort: Cohort) -> None:
    """Stop if the manifest has masks where training had none, or the reverse, or has unknown phases."""
    has_marks = any(scan.mark for scan in cohort.scans)
    if cohort.masked != images.masked:
        regions = "marks" if images.mark_kind or has_marks else "masks"
        remedy = "Ignore them with " + " ".join(
            f"--column {name}=" for name in (LOCATING_COLUMNS if has_marks else ["mask"])
        )
        if images.masked:
            remedy = "Add a mask column, or the columns of marks" if images.mark_kind else "Add a mask column"
        raise InputError(
            f"The model was trained {'with' if images.masked else 'without'} {regions}, unlike this manifest. {remedy}."
        )
    if has_marks and not images.mark_kind:
        raise InputError(f"The model was trained on outlines, and this manifest has marks. {_FOR_MARKS}")
    if simpler := [scan for scan in cohort.scans if scan.mark and not can_reduce(scan.mark.kind, images.mark_kind)]:
        raise InputError(
            f"Each of the model's lesions had {KINDS[images.mark_kind]}, and the marks of "
            f"{describe_rows([scan.row for scan in simpler])} say less. Give them that, or an outline; or train a "
            "model for such marks, as with `featurekit run --reduce-to click`."
        )
    if unknown := set(cohort.phases) - set(images.windows):
        raise InputError(
            f"The model knows the phases {listed(name or '(unnamed)' for name in images.windows)}, but not "
            f"{listed(name or '(unnamed)' for name in sorted(unknown))}. Rename or remove those rows."
        )


def incompatible_scans(images: Images, summaries: Mapping[Scan, ScanSummary]) -> list[Problem]:
    """A problem for each new scan whose modality, scaling, region or unit of length differs from that in training."""
    problems = []
    for scan, summary in summaries.items():
        facts, modality, window = summary.facts, images.modality_of(scan.phase), images.windows[scan.phase]
        if modality and facts.modality and modality != facts.modality:
            cause = f"is {facts.modality}, and the model's images were {modality}. A model holds for one modality only."
        elif facts.window != window:
            cause = (
                f"would be scaled by {facts.window}, and the model's images were by {window}. State its modality; a "
                "model holds for one modality only."
            )
        elif images.masked and facts.region != (trained := images.mark_kind or OUTLINE):
            cause = f"has {KINDS[facts.region]}, and the model's lesions each had {KINDS[trained]}. "
            cause += "Give the model the kind of image that it was trained on." if images.mark_kind else _FOR_MARKS
        elif images.masked and images.unit and facts.unit != images.unit:
            cause = (
                f"is measured in {facts.unit}, and the model's images were in {images.unit}, so the lesion's size "
                "would mean something else. Give the model the kind of file that it was trained on."
            )
        else:
            continue
        problems.append(Problem(f"{scan.image} {cause}", scan.row))
    return problems


def absent_phases(images: Images, cohort: Cohort) -> list[list[str]]:
    """For each lesion, the model's phases that it lacks."""
    return [
        [phase for phase in images.windows if all(scan.phase != phase for scan in lesion.scans)]
        for lesion in cohort.lesions
    ]


def refuse_absent_phases(images: Images, cohort: Cohort) -> None:
    """Stop if a phase is absent for every lesion, or for any where no training lesion lacked it."""
    absent = absent_phases(images, cohort)
    for phase in images.windows:
        lacking = [lesion for lesion, phases in zip(cohort.lesions, absent) if phase in phases]
        everywhere = len(lacking) == len(cohort.lesions)
        if everywhere or (lacking and phase in images.complete_phases):
            whose = "every lesion" if everywhere else f"{counted(len(lacking), 'lesion')} (row {lacking[0].row} first)"
            raise InputError(f"The model uses the phase {phase}, which is absent for {whose}. Add it. {_FILL}")


def refuse_blank_features(names: tuple[str, ...], values: np.ndarray, cohort: Cohort) -> None:
    """Stop if a whole column, or most of a row, is blank. Single blanks are filled in as in training."""
    blank = np.isnan(values)
    if columns := [name for name, empty in zip(names, blank.all(axis=0)) if empty]:
        raise InputError(
            f"The model uses {counted(len(columns), 'column')} that the table leaves blank in every row: "
            f"{listed(columns, 5)}. Fill them in. {_FILL}"
        )
    if rows := sorted(lesion.row for lesion, share in zip(cohort.lesions, blank.mean(axis=1)) if share > 0.5):
        raise InputError(f"Most of the model's features are blank in row {listed(rows, 5)}. Fill them in. {_FILL}")
