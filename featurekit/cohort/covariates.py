"""Clinical columns as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featurekit.cohort.cells import Numbers, is_missing, number
from featurekit.cohort.lesions import Lesion
from featurekit.cohort.sheets import key
from featurekit.errors import InputError

_MOST_LEVELS = 30


@dataclass(frozen=True)
class Covariate:
    """A column of numbers, or of categories, each of which then becomes a column of zeros and ones."""

    name: str
    levels: Sequence[str] = ()

    @classmethod
    def of(cls, name: str, lesions: Sequence[Lesion]) -> "Covariate":
        if key(name) in ("label", "patientid"):
            raise InputError(f"--covariate {name} would hand the model the answer. Name a clinical column.")
        cells = [cell for cell in _cells(name, lesions) if not is_missing(cell)]
        if sum(number(cell) is not None for cell in cells) > len(cells) / 2:
            return cls(name)
        levels = sorted({cell.casefold() for cell in cells})
        if not 2 <= len(levels) <= _MOST_LEVELS:
            raise InputError(
                f"The covariate {name} has {len(levels)} categories. It needs 2 to {_MOST_LEVELS}, or numbers."
            )
        return cls(name, levels)

    def values(self, lesions: Sequence[Lesion]) -> np.ndarray:
        """(lesions, columns), with NaN where the cell is blank."""
        cells = _cells(self.name, lesions)
        if self.levels:
            return np.array(
                [[np.nan if is_missing(c) else c.casefold() == level for level in self.levels] for c in cells]
            )
        numbers = Numbers()
        for lesion, cell in zip(lesions, cells):
            if numbers.read(cell, lesion.row) is None:
                raise InputError(f"row {lesion.row}: {self.name} is {cell!r}, among numbers. Write one plain number.")
        numbers.refuse_doubt(self.name)
        return np.array([[number(cell)] for cell in cells], float)


def _cells(name: str, lesions: Sequence[Lesion]) -> list[str]:
    if key(name) not in lesions[0].others:
        raise InputError(f"There is no column {name!r} to use as a covariate. Add it, or check its spelling.")
    return [lesion.others[key(name)] for lesion in lesions]
