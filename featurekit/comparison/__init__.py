"""Comparing two finished studies or validations, from their folders alone."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featurekit.comparison import verdict
from featurekit.comparison.pairing import Pairing, build_pairing
from featurekit.comparison.same_lesions import read_scored, require_same_outcome
from featurekit.errors import InputError, listed
from featurekit.evaluation.intervals import Difference
from featurekit.report.page import notebook_frame
from featurekit.report.spreadsheets import write_table
from featurekit.results import Results, find_study, require_own_folder
from featurekit.storage import to_jsonable, write, write_json
from featurekit.study.history import EARLIER, RESULTS
from featurekit.study.publishing import open_output

_PAGE = "comparison.html"


@dataclass(frozen=True, repr=False)
class Compared:
    """The comparison of two studies. It prints its answer, and shows its page in a notebook.

    Parameters
    ----------
    pairing : Pairing
        The content of comparison.json, with types.
    report : Path or None
        The path of comparison.html, if that was written.
    """

    pairing: Pairing
    report: Path | None

    @property
    def summary(self) -> dict[str, Any]:
        """The content of comparison.json."""
        return dict(to_jsonable(self.pairing))

    @property
    def difference(self) -> Difference:
        """A's leading metric less B's, on the patients that lead. It is NaN where they cannot be compared."""
        return self.pairing.pairs[0].difference

    def __repr__(self) -> str:
        overview = verdict.overview(self.pairing)
        return f"{overview}\n\nReport: {self.report}" if self.report else overview

    def _repr_html_(self) -> str:
        return notebook_frame(verdict.page(self.pairing), "Comparison", 32)


def compare_studies(
    first: str | os.PathLike[str], second: str | os.PathLike[str], out: str | None, seed: int
) -> Compared:
    """Pair the primary models of two folders, and write the comparison to `out` if that is given."""
    named = Path(first), Path(second)
    first, second = map(find_study, named)
    if first.samefile(second):
        earlier = listed(sorted(path.parent for path in first.glob(f"{EARLIER}*/{RESULTS}")), 5)
        hint = f" Earlier runs of it are in {earlier}." if earlier else ""
        raise InputError(f"Both folders are the same study, {first}. Name two different ones.{hint}")
    if out is not None:
        require_own_folder(Path(out), [first, second])
    first_record, second_record = Results.load(first).record, Results.load(second).record
    require_same_outcome(first, first_record.outcome, second, second_record.outcome)
    first_sets, second_sets = read_scored(first, first_record), read_scored(second, second_record)
    pairing = build_pairing(_names(*named), first_sets, second_sets, seed)
    return Compared(pairing, None if out is None else _publish(out, pairing))


def _names(first: Path, second: Path) -> tuple[str, str]:
    """The studies' names: the last part in which their paths differ. A whole path may name a person."""
    folders = (path.parent if path.name == RESULTS else path for path in (first, second))
    parts = zip(*(reversed(folder.resolve().parts) for folder in folders))
    return next((name, other) for name, other in parts if name != other)


def _publish(out: str, pairing: Pairing) -> Path:
    with open_output(out) as output:
        write_json(output.staged / "comparison.json", pairing)
        write_table(output.staged / "comparison.csv", verdict.comparison_table(pairing))
        write(output.staged / _PAGE, verdict.page(pairing))
        output.publish()
        return output.folder / _PAGE
