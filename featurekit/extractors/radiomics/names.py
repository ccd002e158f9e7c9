"""The names of the radiomics columns: IBSI's tags, their families, and their readable titles."""

import functools
import itertools
import re

from featurekit.extractors.radiomics import histogram, morphology, statistics, texture

MODES = ("3D", "2D")


@functools.cache
def tags(mode: str, *, with_shape: bool = True) -> tuple[str, ...]:
    """Return the IBSI tags of all features in column order, for the mode "2D" or "3D". Those of shape come first.

    Both modes have the same features in the same order. Only the texture tags differ.
    """
    return (*(morphology.TITLES if with_shape else ()), *statistics.TITLES, *histogram.TITLES, *texture.tags(mode))


def family_sizes(*, with_shape: bool = True) -> list[int]:
    """Return the number of features in each family, in the order of `tags`. A tag begins with its family."""
    families = itertools.groupby(tags(MODES[0], with_shape=with_shape), key=lambda tag: tag.partition("_")[0])
    return [len(list(members)) for _, members in families]


def title(column: str) -> str:
    """Return the readable name of a radiomics column, with its phase and filter. Any other column keeps its name."""
    titles = _titles()
    if column in titles:
        return titles[column]
    for tag, readable in titles.items():
        if column.endswith(f"_{tag}"):
            return f"{readable} ({prefix_in_words(column.removesuffix(f'_{tag}'))})"
    return column


def prefix_in_words(prefix: str) -> str:
    """The beginning of a column's name, with its phase, ring and filter set apart."""
    prefix = re.sub(r"(?:^|_)(ring|log)_([\d.]+)(mm|px)(?=_|$)", r", \1 \2 \3", prefix).replace(", log ", ", LoG ")
    prefix = re.sub(r"(?:^|_)wavelet_([LH]+)$", r", wavelet \1", prefix)
    return prefix.replace("_minus_", " minus ").removeprefix(", ")


@functools.cache
def _titles() -> dict[str, str]:
    titles = {**morphology.TITLES, **statistics.TITLES, **histogram.TITLES}
    for mode in MODES:
        for tag in texture.tags(mode):
            without_aggregation = max((stem for stem in texture.TITLES if tag.startswith(f"{stem}_")), key=len)
            titles[tag] = texture.TITLES[without_aggregation]
    return titles
