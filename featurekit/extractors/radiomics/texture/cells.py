"""Sparse texture matrices held as one list of non-zero cells, so that a formula runs once for all of them."""

import numpy as np

# Counting in a full table beats sorting until the table has about this many entries for each key, or is small anyway.
_TABLE_ENTRIES_PER_KEY, _SMALL_TABLE = 8, 2**14


def tally(keys: np.ndarray, span: int, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys (all below `span`) in order, and the count or the total positive weight of each.

    Memory follows the number of keys, however wide their span.
    """
    if span <= max(_TABLE_ENTRIES_PER_KEY * len(keys), _SMALL_TABLE):
        table = np.bincount(keys, weights)
        distinct = np.flatnonzero(table != 0)
        return distinct, table[distinct]
    if weights is None:
        return np.unique(keys, return_counts=True)
    distinct, ranks = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(ranks, weights)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide element-wise, giving NaN and no warning where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


class Cells:
    """The non-zero cells of several count matrices, with statistics that are computed for all matrices at once.

    `matrices` says, in ascending order, which matrix each cell is in. A matrix without any cell is left out. An
    argument called `values` has one value for each cell.
    """

    def __init__(self, matrices: np.ndarray, counts: np.ndarray) -> None:
        self.matrices = matrices
        self.counts = counts
        self._starts = np.flatnonzero(np.concatenate(([True], matrices[1:] != matrices[:-1])))
        self._lengths = np.concatenate((self._starts[1:], [len(matrices)])) - self._starts
        self.totals = self.sum(counts)
        self.probabilities = counts / self.totals.repeat(self._lengths)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Return each matrix's sum of `values`."""
        return np.add.reduceat(values, self._starts)

    def maximum(self, values: np.ndarray) -> np.ndarray:
        """Return each matrix's maximum of `values`."""
        return np.maximum.reduceat(values, self._starts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return each matrix's mean of `values`, weighted by the cells' probabilities."""
        return self.sum(values * self.probabilities)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Return each cell's value minus the mean of its matrix."""
        return values - self.mean(values).repeat(self._lengths)

    def variance(self, values: np.ndarray) -> np.ndarray:
        """Return each matrix's variance of `values`, weighted by the cells' probabilities."""
        return self.mean(self.centred(values) ** 2)

    def energy(self) -> np.ndarray:
        """Return each matrix's sum of squared probabilities."""
        return self.mean(self.probabilities)

    def entropy(self) -> np.ndarray:
        """Return each matrix's entropy in bits."""
        return self.mean(np.log2(1 / self.probabilities))

    def marginal(self, *integers: np.ndarray) -> tuple["Cells", np.ndarray]:
        """Return each matrix's marginal, in which cells that share an integer are merged, and each new cell's integer.

        Several arrays are pooled.
        """
        span = max(int(values.max()) for values in integers) + 1
        keys = np.concatenate([self.matrices * span + values for values in integers])
        weights = np.concatenate([self.counts] * len(integers))
        keys, counts = tally(keys, (int(self.matrices[-1]) + 1) * span, weights)
        matrices, merged = np.divmod(keys, span)
        return Cells(matrices, counts), merged.astype(float)
