"""Computing a lesion's embedding from its crops, and attributing a linear model's score to their pixels."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from featurekit.errors import InputError
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.imaging.crops import Crops
from featurekit.storage import Arrays

#: A forward pass from (views, 3, size, size) uint8 crops to float32 outputs: each stage's feature map as (views,
#: channels, rows, columns), and last the (views, length) vectors. Several threads may call it at once. The outputs
#: are valid only until the same thread calls it again.
Runner = Callable[[np.ndarray], Sequence[np.ndarray]]
PIXELS_ON_CPU = 3 * 160**2  # per batch, so that a layer's maps stay in one core's cache
PIXELS_ON_GPU = 64 * 224**2


@dataclass(frozen=True)
class Embedder:
    """A callable that embeds crops with a network prepared for one recipe. Any number of threads may call it.

    A forward pass holds views of one lesion only, so no embedding depends on what else is being embedded.
    """

    recipe: Recipe
    runner: Runner
    pixels_at_once: int = PIXELS_ON_CPU

    def __call__(self, crops: Crops) -> Arrays:
        """Embed crops, one row per view: `vectors` is the last pooling layer, `stages` the mask-pooled stages.

        With a ring, `ring_stages` has a row for each view that shows some of it.
        """
        rows = defaultdict(list)
        for views, maps, vectors in self._forward_batches(crops):
            rows["vectors"].append(vectors.copy())
            rows["stages"].append(_pooled(maps, _masks(crops, views)))
            if crops.rings is not None and (shown := crops.rings[views].any(axis=(1, 2))).any():
                rows["ring_stages"].append(_pooled(maps, crops.rings[views])[shown])
        arrays = {name: np.vstack(parts) for name, parts in rows.items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError(f"{self.recipe.backbone} gives values that are not numbers. Check its --weights.")
        return arrays

    def evidence(self, crops: Crops, slopes: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return each pixel's contribution to a linear score of the pooled stages, as (views, size, size).

        The contributions sum to `slopes @ (mean stages - centres)`.
        """
        size, starts = crops.pixels.shape[-1], np.cumsum(self.recipe.stages)[:-1]
        parts = []
        for views, maps, _ in self._forward_batches(crops):
            shares = _shares(maps, _masks(crops, views))
            total = np.zeros((len(shares[0]), size, size))
            for stage, share, slope, centre in zip(maps, shares, np.split(slopes, starts), np.split(centres, starts)):
                cells = (np.einsum("nchw,c->nhw", stage, slope.astype(np.float32)) - slope @ centre) * share
                total += _upsampling_matrix(cells.shape[1], size).T @ cells @ _upsampling_matrix(cells.shape[2], size)
            parts.append(total)
        return np.concatenate(parts) / len(crops.pixels)

    def _forward_batches(self, crops: Crops) -> Iterator[tuple[slice, list[np.ndarray], np.ndarray]]:
        """Yield a few of the views at a time, with their stages' feature maps and their last-layer vectors."""
        batch = max(self.pixels_at_once // crops.pixels.shape[-1] ** 2, 1)
        for start in range(0, len(crops.pixels), batch):
            views = slice(start, start + batch)
            *maps, vectors = self.runner(crops.pixels[views])
            yield views, maps, vectors


def _masks(crops: Crops, views: slice) -> np.ndarray:
    return np.ones_like(crops.pixels[views, 0]) if crops.masks is None else crops.masks[views]


def _pooled(maps: Sequence[np.ndarray], masks: np.ndarray) -> np.ndarray:
    """Return the channels of all stages, each averaged under its view's mask, as (views, channels)."""
    return np.hstack([_pool(stage, share) for stage, share in zip(maps, _shares(maps, masks))])


def _shares(maps: Sequence[np.ndarray], masks: np.ndarray) -> list[np.ndarray]:
    """Return each stage's pooling weights."""
    sums = np.zeros(np.add(masks.shape, (0, 1, 1)), np.int32)
    np.cumsum(masks.cumsum(axis=2, dtype=np.int32), axis=1, out=sums[:, 1:, 1:])
    return [_pooling_weights(sums, *stage.shape[2:]) for stage in maps]


def _pooling_weights(sums: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return a feature map's pooling weights, (views, rows, columns), from the masks' summed-area tables.

    They sum to one for each view. A mask too thin to show gives all cells the same weight.
    """
    top, bottom = _cell_edges(rows, sums.shape[1] - 1)
    left, right = _cell_edges(columns, sums.shape[2] - 1)
    bands = sums[:, bottom] - sums[:, top]
    cells = (bands[:, :, right] - bands[:, :, left]) / np.outer(bottom - top, right - left) + 1e-9
    return (cells / cells.sum(axis=(1, 2), keepdims=True)).astype(np.float32)


def _cell_edges(cells: int, pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's first pixel and the one after its last. As in adaptive pooling, cells may overlap."""
    edges = np.arange(cells + 1) * pixels
    return edges[:-1] // cells, -(-edges[1:] // cells)


def _pool(stage: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return each channel's weighted mean. It avoids a matrix product, for which BLAS would start threads."""
    return np.vecdot(stage.reshape(*stage.shape[:2], -1), share.reshape(len(share), 1, -1))


def _upsampling_matrix(cells: int, pixels: int) -> np.ndarray:
    """Return a (cells, pixels) matrix that spreads each cell over the nearby pixels, with rows that sum to one."""
    places = (np.arange(pixels) + 0.5) * cells / pixels - 0.5
    cover = np.maximum(1 - np.abs(places.clip(0, cells - 1) - np.arange(cells)[:, None]), 0)
    return cover / cover.sum(axis=1, keepdims=True)
