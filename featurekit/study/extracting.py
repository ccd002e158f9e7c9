"""Extracting a cohort's features into the cache, and exporting them."""

import io
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit import configuration
from featurekit.cohort import checks
from featurekit.cohort.lesions import Cohort, scan_noun
from featurekit.cohort.manifest import read_cohort
from featurekit.cohort.region_kinds import region_problems
from featurekit.cohort.table import TUNED_COLUMN
from featurekit.errors import InputError, counted, listed
from featurekit.extractors.cache import Cache
from featurekit.extractors.cnn.embeddings import with_channel_spelled_out
from featurekit.extractors.extraction import DeferredScans, Extraction, extract_scans
from featurekit.extractors.features import Features, last_layer_name
from featurekit.extractors.known_patients import of_known_patients, pixel_digests
from featurekit.extractors.radiomics.extractor import RadiomicsExtractor
from featurekit.extractors.radiomics.measuring import NO_MASK
from featurekit.extractors.radiomics.protocol import delta_pairs, require_phases
from featurekit.extractors.registry import create_extractors, distinct_extractor_names
from featurekit.extractors.simple_features import uptake_measures, with_uptake_changes
from featurekit.imaging.rings import ring_of_cohort
from featurekit.models.specs import parse_headline
from featurekit.outcomes.survival import sheet
from featurekit.settings import DEFAULT_CLASSIFIER, HEADLINE_INPUTS, LAST_LAYER, RADIOMICS, Settings
from featurekit.storage import write, write_csv
from featurekit.study.export_methods import export_methods

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)
#: How the manifest was read, which `select-and-classify` must repeat.
_RECORDED_OPTIONS = ("columns", "modality", "phase_order", "skip_bad")
_OF_A_BACKBONE = ("crop", "slices", "max_slices", "size", "precision", "weights", "keep_weights", "evidence")
#: The windows by which a user says that a CT's unusual values are as they should be.
_REMEDIAL_WINDOWS = ("auto", "percentile", "bone")


@dataclass(frozen=True, repr=False)
class Embeddings:
    """A cohort's features, which stay in the cache until they are asked for.

    Parameters
    ----------
    cohort : Cohort
        The lesions that could be read.
    extraction : Extraction
        Where their features are. It may also hold those of a comparator.
    models : tuple of str
        What --model named.
    headline : str, default "default"
        What --headline named.
    """

    cohort: Cohort
    extraction: Extraction
    models: tuple[str, ...]
    headline: str = DEFAULT_CLASSIFIER

    def features(self) -> dict[str, Features]:
        """Read the features from the cache.

        Returns
        -------
        dict of Features
            Matrices with a row for each lesion. A backbone's stages go by its name, and its last layer by
            "NAME/last-layer".
        """
        return self.extraction.features(self.cohort, self.models)

    def export(self, path: str | Path, inputs: str = LAST_LAYER) -> None:
        """Write the features to a file, with a row for each lesion. Radiomics goes by IBSI's tags.

        The text of `methods` is written beside it, as in features-methods.txt for features.csv.

        Parameters
        ----------
        path : path
            A .csv or .npz file.
        inputs : {"last-layer", "headline"}, default "last-layer"
            Each backbone's last layer, or the image features that the primary model takes, before any scaling.
        """
        path, text = Path(path), self._text_columns()
        values, names = self._matrix(inputs)
        write(path.with_name(f"{path.stem}-methods.txt"), self.methods(inputs).encode())
        if path.suffix.lower() == ".npz":
            arrays: dict[str, Any] = {name: np.array(cells) for name, cells in text.items()}
            np.savez(stream := io.BytesIO(), features=values, columns=np.array(names), **arrays)
            write(path, stream.getvalue())
        else:
            # With all the digits of a double, since a formula may multiply a feature's last ones by thousands.
            numbers = ([None if math.isnan(value) else value for value in row.tolist()] for row in values)
            write_csv(path, [*text, *names], ([*cells, *row] for cells, row in zip(zip(*text.values()), numbers)))

    def methods(self, inputs: str = LAST_LAYER) -> str:
        """Return the text for a paper's Methods that says how the exported features were made.

        Parameters
        ----------
        inputs : {"last-layer", "headline"}, default "last-layer"
            Which features are exported.

        Returns
        -------
        str
            A paragraph for each kind of feature.
        """
        is_headline = inputs == HEADLINE_INPUTS
        primary = parse_headline(self.headline, self.models) if is_headline else None
        names = distinct_extractor_names([primary.features] if primary else self.models)
        pools_stages = primary is not None and not primary.selects_features
        return export_methods(self.cohort, self.extraction, names, stages=pools_stages, uptake=not is_headline)

    def to_frame(self, inputs: str = LAST_LAYER) -> "pandas.DataFrame":
        """Return what `export` writes as a DataFrame, which `run` takes as its `table`.

        Parameters
        ----------
        inputs : {"last-layer", "headline"}, default "last-layer"
            Each backbone's last layer, or the image features that the primary model takes, before any scaling.

        Returns
        -------
        pandas.DataFrame
            A row for each lesion, with its IDs, outcome and site, and then its features.
        """
        import pandas

        values, names = self._matrix(inputs)
        first = pandas.DataFrame(self._text_columns())
        for name in first.columns.intersection(["time", "event"]):
            first[name] = pandas.to_numeric(first[name], errors="coerce")
        return first.join(pandas.DataFrame(values.astype(float), columns=names))

    def _matrix(self, inputs: str) -> tuple[np.ndarray, list[str]]:
        if inputs not in (LAST_LAYER, HEADLINE_INPUTS):
            raise InputError(f"An export's inputs cannot be {inputs!r}. Choose {LAST_LAYER} or {HEADLINE_INPUTS}.")
        return self._last_layers() if inputs == LAST_LAYER else self._headline_inputs()

    def _last_layers(self) -> tuple[np.ndarray, list[str]]:
        features = self.features()
        exported = {
            name: features.get(last_layer_name(name), features[name]) for name in distinct_extractor_names(self.models)
        }
        backbones = exported.keys() - {RADIOMICS}
        names = [
            f"{extractor}_{name}" if len(backbones) > 1 and extractor in backbones else name
            for extractor, matrix in exported.items()
            for name in matrix.names
        ]
        matrices = [matrix.values for matrix in exported.values()]
        if uptake := uptake_measures(self.cohort, self.extraction.summaries):
            if isinstance(radiomics := self.extraction.extractors.get(RADIOMICS), RadiomicsExtractor):
                uptake = with_uptake_changes(uptake, delta_pairs(radiomics.settings))
            matrices, names = [*matrices, uptake.values], [*names, *uptake.names]
        return np.hstack(matrices), names

    def _headline_inputs(self) -> tuple[np.ndarray, list[str]]:
        primary, features = parse_headline(self.headline, self.models), self.features()
        matrix = features[primary.features]
        if primary.selects_features:
            matrix = features.get(last_layer_name(primary.features), matrix)
        return matrix.values, [with_channel_spelled_out(name) for name in matrix.names]

    def _text_columns(self) -> dict[str, list[str]]:
        """The export's columns of IDs, outcome, site and split, without those that are blank throughout."""
        columns = {
            name: [getattr(lesion, name) for lesion in self.cohort.lesions]
            for name in ("patient_id", "lesion_id", "label", "site", "split")
        }
        followed = sheet.select_lesions(self.cohort).lesions
        follow_up = dict(zip((lesion.key for lesion in followed), zip(*sheet.times_and_events(followed))))
        for at, name in enumerate(("time", "event")):
            cells = (follow_up.get(lesion.key) for lesion in self.cohort.lesions)
            columns[name] = [f"{float(cell[at]):.15g}" if cell else "" for cell in cells]
        if tuned_on := [digest for extractor in self.extraction.extractors.values() for digest in extractor.tuned_on]:
            flags = of_known_patients(self.cohort, pixel_digests(self.cohort, self.extraction.summaries), tuned_on)
            columns[TUNED_COLUMN] = ["yes" if tuned else "no" for tuned in flags]
        return {name: cells for name, cells in columns.items() if any(cells)}

    def __repr__(self) -> str:
        extraction, lesions = self.extraction, counted(len(self.cohort.lesions), "lesion")
        lines = [f"Note: {problem}" for problem in self.cohort.problems if problem.warning]
        lines += [f"Left out, since {left.reason}: {listed(left.names)}" for left in self.cohort.excluded]
        facts = extraction.summaries[self.cohort.scans[0]].facts
        lines += [
            f"{name}: {lesions} {extractor.description(facts)}" for name, extractor in extraction.extractors.items()
        ]
        computed = counted(extraction.computed, scan_noun(self.cohort.phases))
        return "\n".join([*lines, f"Features of {computed} computed now; any others were kept from before."])


def extract_features(settings: Settings) -> Embeddings:
    """Compute the features of every lesion of the manifest, as the command `extract` does."""
    cohort = read_cohort(settings).raise_on_errors()
    extraction = extract_cohort(cohort, settings)
    cohort = exclude_unreadable_and_export(cohort, extraction, settings)
    cohort.with_problems(region_problems(cohort, extraction.summaries)).raise_on_errors()
    across = checks.cross_image_problems(cohort, extraction.summaries)
    # Nothing is fitted here, so what would stop a study is only pointed out.
    warnings = [replace(problem, warning=True) for problem in across] + extraction.notes(cohort)
    return Embeddings(cohort.with_problems(warnings), extraction, settings.backbone.model, settings.grid.headline)


def extract_cohort(
    cohort: Cohort,
    settings: Settings,
    *,
    studied: Cohort | None = None,
    comparator: bool = False,
    thumbnails: bool = False,
) -> Extraction:
    """Extract a cohort's features into the cache, and record there for `select-and-classify` what was extracted.

    With `comparator` and masks, radiomics is measured too. With `thumbnails`, every scan gets one.

    Where only a part of the cohort is `studied`, the rest is read but not embedded, unless all is to be exported.
    """
    export, models = settings.output.export, settings.backbone.model
    if export and Path(export).suffix.lower() not in (".csv", ".npz"):
        raise InputError(f"--export writes a .csv or an .npz file, and {export} is neither. Change its ending.")
    if export and settings.output.export_inputs == HEADLINE_INPUTS:
        parse_headline(settings.grid.headline, models)  # a slip is refused before the network runs
    _refuse_idle_options(cohort, settings, comparator)
    require_phases(settings.radiomics, cohort.phases)
    named = create_extractors(models, settings.backbone, settings.crop, settings.radiomics, settings.runtime.device)
    extractors = list(named)
    if comparator and cohort.masked and RADIOMICS not in distinct_extractor_names(models):
        extractors.append(RadiomicsExtractor(settings.radiomics, settings.crop, settings.backbone.size, required=False))
    needed = cohort if export or studied is None else studied
    deferred = DeferredScans(frozenset(cohort.scans).difference(needed.scans), settings.crop)
    extraction = extract_scans(cohort.scans, extractors, settings.runtime, deferred, thumbnails=thumbnails)
    ring = ring_of_cohort(summary.facts.ring for summary in extraction.summaries.values())
    if extraction.summaries and not (ring and ring.hounsfield):
        configuration.refuse_options(settings, ["ring_range"], "is for CT, and no image is known to be CT")
    options = {"model": models} | {name: getattr(settings.cohort, name) for name in _RECORDED_OPTIONS}
    options |= {name: value for name, value in vars(settings.regions).items() if value}
    # With these, select-and-classify measures the radiomics comparator as this command would.
    options |= {name: value for name, value in vars(settings.radiomics).items() if value is not None}
    Cache(settings.runtime.out).record({extractor.name: extractor.stored() for extractor in named}, options)
    return extraction


def _refuse_idle_options(cohort: Cohort, settings: Settings, comparator: bool) -> None:
    """Refuse the options of radiomics where none is computed, and those of a backbone where none runs."""
    named = distinct_extractor_names(settings.backbone.model)
    if not cohort.masked:
        if RADIOMICS in named:
            raise InputError(NO_MASK)
        why = "is for radiomics, which needs masks or marks, and this cohort has none"
        configuration.refuse_options(settings, [*configuration.RADIOMICS_OPTIONS, "radiomics"], why)
    if RADIOMICS not in named and not comparator:
        configuration.refuse_options(
            settings, configuration.RADIOMICS_OPTIONS, "is for radiomics, which --model does not name"
        )
    if RADIOMICS not in named and (settings.radiomics.filter or settings.radiomics.delta) and comparator:
        log.warning(
            "--filter and --delta reach only the comparator of radiomics. For the primary model to take them, write "
            "--model radiomics or --model %s+radiomics.",
            named[0],
        )
    if named == [RADIOMICS]:
        idle = list(_OF_A_BACKBONE)
        if settings.runtime.device not in ("auto", "cpu"):
            idle.append("device")
        configuration.refuse_options(settings, idle, "is for a network, and --model names only radiomics")
        if settings.crop.window.strip().lower() not in _REMEDIAL_WINDOWS:
            configuration.refuse_options(
                settings, ["window"], "is for a network, whereas radiomics takes --intensity-range"
            )


def exclude_unreadable_and_export(cohort: Cohort, extraction: Extraction, settings: Settings) -> Cohort:
    """Leave out or refuse unreadable lesions, write the --export file if asked, and return the cohort."""
    cohort = checks.exclude_unreadable(cohort, extraction.failures, settings.cohort.skip_bad)
    if settings.output.export:
        embeddings = Embeddings(cohort, extraction, settings.backbone.model, settings.grid.headline)
        embeddings.export(settings.output.export, settings.output.export_inputs)
    return cohort
