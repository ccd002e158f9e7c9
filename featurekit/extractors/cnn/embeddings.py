"""Assembling a backbone's feature matrices from the embeddings of a cohort's scans."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.extractors.cnn.recipe import Recipe
from featurekit.extractors.features import RING_WEIGHT, Block, Features, last_layer_name
from featurekit.extractors.simple_features import lesion_sizes, names_by_phase
from featurekit.storage import Arrays

_SIZE_WEIGHT = 0.5  # the size block's weight, relative to one stage


def embedding_features(
    name: str,
    recipe: Recipe,
    cohort: Cohort,
    arrays_of_scan: Callable[[Scan], Arrays],
    summaries: Mapping[Scan, ScanSummary],
) -> dict[str, Features]:
    """Return a backbone's two feature matrices: the pooled stages with the lesion's size, and the last layer.

    Embeddings are averaged over a scan's views. Phases are concatenated and share their block weight, and a missing
    phase is NaN. The stages of any ring follow those of the lesion.
    """
    lesions, phases, width = len(cohort.lesions), len(cohort.phases), sum(recipe.stages)
    length = arrays_of_scan(cohort.scans[0])["vectors"].shape[1]
    ring = summaries[cohort.scans[0]].facts.ring_label
    # By the cached array: how its columns' names begin, and its weight.
    regions = {"stages": ("", 1.0)} | ({"ring_stages": (f"{ring}_", RING_WEIGHT)} if ring else {})
    sizes, pooled_width = lesion_sizes(cohort, summaries), len(regions) * phases * width
    stages = np.full((lesions, pooled_width + (len(sizes.names) if sizes else 0)), np.nan, np.float32)
    vectors = np.full((lesions, phases, length), np.nan, np.float32)
    for row, lesion in enumerate(cohort.lesions):
        for scan in lesion.scans:
            arrays, phase = arrays_of_scan(scan), cohort.phases.index(scan.phase)
            vectors[row, phase] = arrays["vectors"].mean(axis=0)
            for place, region in enumerate(regions):
                if region in arrays:
                    start = (place * phases + phase) * width
                    stages[row, start : start + width] = arrays[region].mean(axis=0)

    channels = [f"stage{stage}_{channel}" for stage, count in enumerate(recipe.stages, 1) for channel in range(count)]
    stage_names: tuple[str, ...] = ()
    blocks: tuple[Block, ...] = ()
    for prefix, weight in regions.values():
        stage_names += names_by_phase(cohort.phases, [prefix + channel for channel in channels])
        blocks += tuple(Block(count, weight / phases, alike=True) for count in recipe.stages * phases)
    if sizes:
        stages[:, pooled_width:] = sizes.values
        stage_names += sizes.names
        blocks += (Block(len(sizes.names), _SIZE_WEIGHT, alike=True),)
    vector_names = names_by_phase(cohort.phases, [f"f{column}" for column in range(length)])
    last = Features(vectors.reshape(lesions, -1), vector_names, (Block(phases * length),), zero_is_missing=True)
    return {name: Features(stages, stage_names, blocks), last_layer_name(name): last}


def with_channel_spelled_out(name: str) -> str:
    """Return a feature's name for export, as 'arterial_stage2_channel17' for 'arterial_stage2_17'.

    The short names remain, since they are part of the public API of `Extractor`.
    """
    return re.sub(r"(stage\d+)_(\d+)$", r"\1_channel\2", name)
