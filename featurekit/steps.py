"""The steps that make up a fitted model. Each holds plain arrays, and transforms a matrix with one row per lesion."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from featurekit.storage import Arrays, arrays_under

_ROWS_AT_ONCE = 1000  # which bounds the memory of steps that compare with every training lesion


@dataclass(frozen=True)
class Step:
    """Base class of one fitted transformation.

    A subclass names the `kind` that it is stored as, and implements `apply`.
    """

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Step"]]] = {}

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind
        Step.kinds[kind] = cls

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Transform a (lesions, inputs) matrix into a (lesions, outputs) one."""
        raise NotImplementedError


@dataclass(frozen=True)
class Linear(Step, kind="linear"):
    """A step that computes `values @ slopes + offsets`."""

    slopes: np.ndarray  # (inputs, outputs)
    offsets: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values @ self.slopes + self.offsets


@dataclass(frozen=True)
class KeepColumns(Step, kind="keep-columns"):
    """A step that keeps only the selected columns."""

    columns: np.ndarray  # ascending
    reason: str = ""  # the selection step that chose them

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values if len(self.columns) == values.shape[1] else values[:, self.columns]


@dataclass(frozen=True)
class FillBlanks(Step, kind="fill-blanks"):
    """A step that imputes missing values with the training mean of their column."""

    means: np.ndarray
    zero_is_missing: bool

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.where(missing_cells(values, self.zero_is_missing), self.means, values)


def missing_cells(values: np.ndarray, zero_is_missing: bool) -> np.ndarray:
    """Return a mask of the values that are NaN, or also zero if `zero_is_missing`."""
    return np.isnan(values) | (values == 0) if zero_is_missing else np.isnan(values)


def apply_steps(steps: Sequence[Step], values: np.ndarray) -> np.ndarray:
    """Apply the steps in order to a (lesions, features) matrix, in batches of rows."""
    results = []
    for start in range(0, max(len(values), 1), _ROWS_AT_ONCE):
        rows = values[start : start + _ROWS_AT_ONCE]
        for step in steps:
            rows = step.apply(rows)
        results.append(rows)
    return np.vstack(results)


def store_steps(steps: Sequence[Step]) -> tuple[list[dict[str, Any]], Arrays]:
    """Serialise steps as each one's kind and non-array fields, and all their arrays under 'position/field'."""
    descriptions, arrays = [], {}
    for position, step in enumerate(steps):
        description = {"kind": step.kind}
        for spec in fields(step):
            value = getattr(step, spec.name)
            if isinstance(value, np.ndarray):
                arrays[f"{position}/{spec.name}"] = value
            elif spec.metadata.get("stored", True):
                description[spec.name] = value
        descriptions.append(description)
    return descriptions, arrays


def restore_steps(descriptions: Sequence[dict[str, Any]], arrays: Arrays) -> tuple[Step, ...]:
    """Rebuild the steps that `store_steps` serialised."""
    steps = []
    for position, description in enumerate(descriptions):
        plain_fields = {name: value for name, value in description.items() if name != "kind"}
        steps.append(Step.kinds[description["kind"]](**plain_fields, **arrays_under(str(position), arrays)))
    return tuple(steps)
