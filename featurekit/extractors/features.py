"""The feature matrix, whose named columns are grouped in weighted blocks, and the names of standard feature sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

TABLE, SUV_MAX, UPTAKE = "table", "suv_max", "pet"
SIZE, SITE, PHASES, SLICES, COVARIATES = "size", "site", "phases", "slices", "covariates"
SCANNER, THICKNESS = "scanner", "thickness"
#: The weight of a ring's block, as a share of that of the lesion's own.
RING_WEIGHT = 0.25


@dataclass(frozen=True)
class Block:
    """A group of consecutive feature columns that the default model scales and weights together.

    The model standardises the columns, and then scales each block so that its total variance is `weight`. A wide block
    therefore does not outweigh a narrow one. `Extractor.blocks_` gives the blocks of extracted features.

    Parameters
    ----------
    width : int
        The number of columns in the block.
    weight : float, default=1.0
        The block's weight in the model, relative to the other blocks.
    alike : bool, default=False
        Whether the columns share one unit, as the channels of a backbone's stage do. If so, a fraction of their mean
        standard deviation is added to each column's own before standardising, so that nearly constant columns are not
        amplified.
    """

    width: int
    weight: float = 1.0
    alike: bool = False


@dataclass(frozen=True)
class Features:
    """A feature matrix with named columns, grouped in blocks.

    `values` is (lesions, names), with NaN where a value is missing. With `zero_is_missing`, a zero counts as missing
    too, in feature selection and harmonisation.
    """

    values: np.ndarray
    names: tuple[str, ...]
    blocks: tuple[Block, ...]
    zero_is_missing: bool = False

    @classmethod
    def single_block(cls, values: np.ndarray, names: Sequence[str] = (), weight: float = 1.0) -> "Features":
        """Build a matrix whose columns form one block. Without `names`, they are called f0, f1 and so on."""
        names = names or [f"f{column}" for column in range(values.shape[1])]
        return cls(values, tuple(names), (Block(values.shape[1], weight),))

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        """Concatenate matrices column-wise, in the dtype of the first."""
        if len(parts) == 1:
            return parts[0]
        values = np.hstack([part.values for part in parts], dtype=parts[0].values.dtype)
        names = tuple(name for part in parts for name in part.names)
        return cls(values, names, tuple(block for part in parts for block in part.blocks))

    def __getitem__(self, rows: np.ndarray) -> "Features":
        return replace(self, values=self.values[rows])


def last_layer_name(extractor: str) -> str:
    """Return the name of a backbone's last-layer features, which the five feature selection steps take.

    An extractor's main features go by its own name.
    """
    return f"{extractor}/last-layer"
