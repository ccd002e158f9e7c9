"""Errors that users can fix themselves. The command line prints them without a traceback and exits with status 2."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

_MAX_LISTED_PROBLEMS = 20


class InputError(ValueError):
    """Something is wrong with a file or a setting. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Problem:
    """An error or warning about a cohort. `row` is the spreadsheet's row number; a warning does not stop a study."""

    message: str
    row: int | None = None
    warning: bool = False
    for_paper: bool = False  # whether a manuscript should repeat this warning
    patient: str = ""  # the ID in that row, which a warning names
    misplaced: bool = False  # whether it is a mark that lies where no lesion can

    def __str__(self) -> str:
        if self.row is None:
            return self.message
        if self.warning and self.patient:
            return f"Patient {self.patient} (row {self.row}): {self.message}"
        return f"row {self.row}: {self.message}"


@dataclass(frozen=True)
class Note:
    """A remark on a study: on its input or its method, that it is synthetic, or a caution about its result.

    `text` is for the user. `paper` is what a manuscript says of it, and is blank if it does not belong in one.
    """

    text: str
    kind: Literal["input", "method", "synthetic", "caution"] = "input"
    paper: str = ""
    patients: tuple[str, ...] = ()  # the IDs of those whom it concerns, if it is about particular ones

    @classmethod
    def on_method(cls, finding: str, advice: str = "") -> "Note":
        """A note whose `finding` belongs in a paper, while any `advice` is for the user alone."""
        return cls(f"{finding} {advice}".strip(), "method", finding)


class CohortError(InputError):
    """An input error that lists several problems with a cohort, found in one pass."""

    def __init__(self, problems: Sequence[Problem], advice: str = "") -> None:
        self.problems = tuple(sorted(problems, key=lambda problem: problem.row or 0))
        lines = [f"  {problem}" for problem in self.problems[:_MAX_LISTED_PROBLEMS]]
        if len(problems) > _MAX_LISTED_PROBLEMS:
            lines.append(f"  ... and {len(problems) - _MAX_LISTED_PROBLEMS} more, which `featurekit check` lists.")
        super().__init__("\n".join([f"{counted(len(problems), 'problem')}:", *lines, advice]).strip())


def counted(number: int, noun: str) -> str:
    """Format a number with its noun in the singular or plural: '1 lesion', '2 lesions'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[object], most: int = 12) -> str:
    """Join items with commas for a message. After the first `most`, the rest are only counted."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def describe_rows(rows: Sequence[int]) -> str:
    """Name some rows of a sheet for a message: 'row 4', or '3 rows (4, 7, 9)'."""
    return f"row {rows[0]}" if len(rows) == 1 else f"{len(rows):,} rows ({listed(sorted(rows), 5)})"
