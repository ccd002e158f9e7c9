"""The patients and lesions that `scan` left out, which it keeps beside the manifest for a paper's flow diagram."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from featurekit.cohort.lesions import Cohort, Exclusion
from featurekit.errors import InputError
from featurekit.storage import from_jsonable, read_json, write_json

UNLISTED_FORMAT = 1


@dataclass(frozen=True)
class Unlisted:
    """A patient without a row in the manifest, or else one lesion of a patient who has `rows` for others."""

    patient_id: str
    reason: str
    rows: int = 0


def write_unlisted(manifest: Path, entries: Sequence[Unlisted]) -> None:
    """Write the file beside a manifest, or remove an earlier one if nothing was left out."""
    if entries:
        write_json(_path(manifest), {"format": UNLISTED_FORMAT, "excluded": entries})
    else:
        _path(manifest).unlink(missing_ok=True)


def read_unlisted(manifest: Path, cohort: Cohort) -> tuple[Exclusion, ...]:
    """What was left out, by reason. An entry no longer counts once the user has added or removed its patient's rows."""
    if not (path := _path(manifest)).is_file():
        return ()
    try:
        entries = from_jsonable(list[Unlisted], read_json(path, UNLISTED_FORMAT).get("excluded"))
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it, or run `featurekit scan` again.") from error
    rows = Counter(lesion.patient_id for lesion in cohort.lesions for _ in lesion.rows)
    counts = Counter((entry.reason, not entry.rows) for entry in entries if entry.rows == rows[entry.patient_id])
    return tuple(
        Exclusion(reason, 0, patients=count) if is_patient else Exclusion(reason, count, patients=0)
        for (reason, is_patient), count in counts.items()
    )


def _path(manifest: Path) -> Path:
    return manifest.with_name(f"{manifest.stem}-excluded.json")
