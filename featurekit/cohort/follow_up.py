"""Reading each patient's follow-up time and event from their rows. Problems count only in a survival study."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from featurekit.cohort.cells import is_missing
from featurekit.cohort.columns import Column, header_key
from featurekit.cohort.dates import read_dates
from featurekit.cohort.events import read_events
from featurekit.cohort.lesions import Cohort, FollowUp
from featurekit.errors import InputError, Problem, counted
from featurekit.settings import TIME_UNITS

#: `censored_at` holds the censored patients' time or end, where that stands in a column of its own.
FOLLOW_UP_COLUMNS = ("time", "event", "start", "end", "censored_at")
_LONGEST = 1e15
_FEWEST_LOST, _LOST_SHARE = 10, 0.2  # blank times in one outcome group: their count, and their excess share
_MAY_MEAN_NO_EVENT = ("none", "-")


def event_coding(mapping: str) -> tuple[str, str]:
    """Split a --column value such as 'CNSR is 0' into the header and the event's code, which is '' if not given."""
    coded = re.fullmatch(r"(.+) is (\d|yes|no)", mapping, re.IGNORECASE)
    return (coded[1], coded[2]) if coded else (mapping, "")


def follow_up_headers(roles: Mapping[str, Column], mapped: Mapping[str, str]) -> dict[str, str]:
    """The headers of the event, and of the time or else of its two dates, as far as the sheet has them."""
    headers = {name: roles[header_key(name)].header for name in FOLLOW_UP_COLUMNS if header_key(name) in roles}
    has_dates = "start" in headers and "end" in headers
    if mapped.get("start") or mapped.get("end"):
        if mapped.get("time"):
            raise InputError("--column names a time and also dates. Give time, or start and end.")
        if not has_dates:
            raise InputError("A time from dates needs both, as in --column start=scan_date --column end=last_seen.")
        unused = ["time"]
    else:
        unused = [] if has_dates and "time" not in headers else ["start", "end"]
    return {name: header for name, header in headers.items() if name not in unused}


def is_complete(headers: Mapping[str, str]) -> bool:
    """Whether the follow-up headers include an event, and a time or an end date."""
    return "event" in headers and ("time" in headers or "end" in headers)


def with_follow_up(cohort: Cohort, mapped: Mapping[str, str]) -> Cohort:
    """The cohort with each patient's follow-up on all their lesions, and with its `follow_up_problems`."""
    if not is_complete(cohort.headers.follow_up):
        return cohort
    follow_ups, problems = read_follow_ups(cohort.roles, mapped, cohort.roles["patientid"].cells)
    lesions = tuple(replace(lesion, follow_up=follow_ups.get(lesion.patient_id)) for lesion in cohort.lesions)
    return replace(cohort, lesions=lesions, follow_up_problems=tuple(problems))


def read_follow_ups(
    roles: Mapping[str, Column], mapped: Mapping[str, str], patients: Sequence[str]
) -> tuple[dict[str, FollowUp], list[Problem]]:
    """Return the follow-up of each patient who has any, and the problems found. `patients` has the ID of each row."""
    headers = follow_up_headers(roles, mapped)
    patient_of_row = {row: patient for row, patient in zip(roles["event"].rows, patients) if patient}
    problems: list[Problem] = []
    values: dict[str, dict[str, float]] = {}
    with_data, is_readable = set(), True
    for name, header in headers.items():
        column = roles[header_key(name)]
        filled = [at for at, cell in enumerate(column.cells) if patients[at] and _is_filled(name, cell)]
        column = column.take(filled)
        cells = dict(zip(column.rows, column.cells))
        if name == "event":
            by_row, faults = read_events(header, cells, event_coding(mapped.get("event", ""))[1])
        else:
            by_row, faults = _read_times(column) if "time" in headers else read_dates(header, cells)
        values[name], conflicts = _by_patient(header, cells, by_row, patient_of_row)
        problems += faults + conflicts
        with_data |= {patient_of_row[row] for row in cells}
        is_readable &= not faults
    events, ends = values["event"], values["time" if "time" in headers else "end"]
    if "censored_at" in values:
        of_censored = {patient: end for patient, end in values["censored_at"].items() if not events.get(patient)}
        # One who died of another cause may have only the first column. If most have, the two were named the wrong way.
        if 2 * len(of_censored) < list(events.values()).count(0):
            ends = {patient: end for patient, end in ends.items() if events.get(patient)}
        ends |= of_censored
    first_rows = {patient: row for row, patient in reversed(patient_of_row.items())}
    times = ends if "time" in headers else _days_between(values["start"], ends, headers, first_rows, problems)
    follow_ups = {
        patient: FollowUp(times.get(patient, math.nan), events.get(patient, math.nan)) for patient in with_data
    }
    if is_readable:
        problems += _informative_missingness(follow_ups, headers, first_rows)
    return follow_ups, problems


def _is_filled(name: str, cell: str) -> bool:
    return not is_missing(cell) or (name == "event" and cell.casefold() in _MAY_MEAN_NO_EVENT)


def _read_times(column: Column) -> tuple[dict[int, float], list[Problem]]:
    """The time in each row of a column without blanks, and what cannot be read."""
    if column.kind == "date":
        message = f"{column.header} holds dates. Name two such columns with --column start=HEADER --column end=HEADER."
        return {}, [Problem(message, column.rows[0])]
    times, problems = {}, {fault.row: fault for fault in column.parse_problems}
    for row, cell, time in zip(column.rows, column.cells, column.numbers.tolist()):
        if 0 <= time < _LONGEST:
            times[row] = time
        elif row not in problems:
            cause = "and a time cannot be negative" if time < 0 else "which is no time"
            problems[row] = Problem(f"{column.header} is {cell!r}, {cause}. Correct it, or leave it blank.", row)
    return times, list(problems.values())


def _by_patient(
    header: str, cells: Mapping[int, str], by_row: Mapping[int, float], patient_of_row: Mapping[int, str]
) -> tuple[dict[str, float], list[Problem]]:
    """Reduce values by row to values by patient, and report rows that disagree. One filled row is enough."""
    first_rows: dict[str, int] = {}
    problems = []
    for row in sorted(by_row):
        first = first_rows.setdefault(patient_of_row[row], row)
        if by_row[first] != by_row[row]:
            message = (
                f"patient {patient_of_row[row]} has two outcomes: {header} is {cells[row]} here and {cells[first]} in "
                f"row {first}. Survival is the patient's, so give all their rows the same, or fill in only one."
            )
            problems.append(Problem(message, row))
    return {patient: by_row[row] for patient, row in first_rows.items()}, problems


def _days_between(
    starts: Mapping[str, float],
    ends: Mapping[str, float],
    headers: Mapping[str, str],
    first_rows: Mapping[str, int],
    problems: list[Problem],
) -> dict[str, float]:
    """Return each patient's days from start to end. A negative interval is added to `problems` instead."""
    times = {patient: end - starts[patient] for patient, end in ends.items() if patient in starts}
    for patient in [patient for patient, time in times.items() if time < 0]:
        end = " or ".join(headers[name] for name in ("end", "censored_at") if name in headers)
        message = f"{end} is {counted(int(-times.pop(patient)), 'day')} before {headers['start']}. Correct one."
        problems.append(Problem(message, first_rows[patient]))
    return times


def _informative_missingness(
    follow_ups: Mapping[str, FollowUp], headers: Mapping[str, str], first_rows: Mapping[str, int]
) -> list[Problem]:
    """Report missing times or events that depend on the outcome, and would bias survival estimates.

    This happens where the dead and the living have their times in two columns.
    """
    kinds = defaultdict(set)
    for patient, follow_up in follow_ups.items():
        event = None if math.isnan(follow_up.event) else int(follow_up.event)
        kinds[event, not math.isnan(follow_up.time)].add(patient)
    role = "time" if "time" in headers else "end"
    for event, whose in enumerate(("censored patients", "patients with the event")):
        untimed = kinds[event, False]
        share, other_share = (
            len(kinds[side, False]) / max(len(kinds[side, False] | kinds[side, True]), 1) for side in (event, 1 - event)
        )
        is_most = len(untimed) > 1 and share > 0.5 > other_share and kinds[1 - event, True]
        if is_most or (len(untimed) >= _FEWEST_LOST and share - other_share > _LOST_SHARE):
            header = headers[role] if event else headers.get("censored_at", headers[role])
            of_events, of_censored = ("HEADER", header) if event else (headers[role], "HEADER")
            message = (
                f"{header} is blank for {share:.0%} of the {whose}, and to leave them out would bias survival. Fill it "
                "in. Or, if another column has it for them, say "
                f'--column "{role}={of_events}" --column "censored_at={of_censored}".'
            )
            return [Problem(message, min(first_rows[patient] for patient in untimed))]
    unmarked = kinds[None, True]
    if unmarked and kinds[1, True] and not (kinds[0, True] or kinds[0, False]):
        message = (
            f"{headers['event']} is blank for {counted(len(unmarked), 'patient')}, and nobody is censored. Write 0 "
            "where there was no event, and blank the time too where nothing is known."
        )
        return [Problem(message, min(first_rows[patient] for patient in unmarked))]
    return []


def stated_time_unit(headers: Mapping[str, str]) -> str:
    """The unit of follow-up, which is known between two dates, and where the header ends in it, as os_months."""
    if "start" in headers:
        return "days"
    stated = re.search(rf"({'|'.join(TIME_UNITS)})\W*$", headers.get("time", "").casefold())
    return stated[1] if stated else ""
