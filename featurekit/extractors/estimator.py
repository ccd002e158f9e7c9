"""A scikit-learn transformer that extracts a backbone's embeddings, radiomics features or both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from featurekit import parallel
from featurekit.cohort import checks
from featurekit.cohort.lesions import Cohort, Lesion, Scan
from featurekit.cohort.manifest import read_cohort
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.region_kinds import region_kind
from featurekit.configuration import RADIOMICS_OPTIONS, configure, refuse_options
from featurekit.errors import InputError
from featurekit.extractors import base
from featurekit.extractors.cnn.extractor import CnnExtractor
from featurekit.extractors.extraction import extract_scans
from featurekit.extractors.features import Features, last_layer_name
from featurekit.extractors.known_patients import of_known_patients, pixel_digests, raise_if_tuned_on
from featurekit.extractors.radiomics.measuring import NO_MASK
from featurekit.extractors.radiomics.protocol import named_phases
from featurekit.extractors.registry import create_extractors, extractor_names, with_joint_features
from featurekit.imaging.marks.drawing import outline_or_click
from featurekit.imaging.regions import studied_region
from featurekit.imaging.volume import UNPLACED, Mask, Volume, as_slices
from featurekit.settings import (
    RADIOMICS,
    BackboneSettings,
    CohortSettings,
    CropSettings,
    RuntimeSettings,
    Settings,
)
from featurekit.storage import Arrays

#: All feature matrices by name, and the kind of region that they were taken from.
_Extracted = tuple[dict[str, Features], str]


class Extractor(TransformerMixin, BaseEstimator):
    """Extract features from lesions with a frozen pretrained backbone, radiomics or both.

    This is a scikit-learn transformer. `fit` learns nothing from the data, so nothing can leak between folds.

    The input `X` is either a DataFrame with a manifest's columns and one row per lesion, all of the same phase, or a
    list of arrays or of (image, mask) pairs. Each array is (rows, columns) or (slices, rows, columns), with slices
    from head to foot. Give masks for all lesions or for none; radiomics needs them. A mask of one voxel is a
    click. A radiomics feature that is undefined for a lesion is NaN.

    Parameters
    ----------
    model : str, default="resnet50"
        A pretrained backbone (such as "resnet50", "xception" or any name in timm), "radiomics", or both, as in
        "resnet50+radiomics".
    features : {"stages", "vector"}, default="stages"
        Which of the backbone's outputs to return. "stages" is the default model's input: the feature maps of each
        stage, averaged over the mask, and the lesion's size if there are masks. "vector" is the last pooling layer,
        which the five steps of `make_selector` take. Radiomics features are the same under either.
    crop : {"box", "masked", "whole"}, default="box"
        What the backbone sees: a square around the lesion, only what is inside its outline, or the whole slice.
    slices : {"planes", "largest", "all"}, default="planes"
        Which views are embedded and averaged: the lesion's largest section in each of three planes, its largest slice
        alone, or all its slices.
    window : str, default="auto"
        The grey-level window: "auto", "lung", "soft-tissue", "liver", "brain", "bone", a level and width as in
        "L40W400", a range as in "-160..240", or "percentile" for each image's own range.
    size : int, default=128
        The side in pixels to which each crop is resized. 0 is the size that the backbone was trained at.
    modality : str, default=""
        "CT", "MR" or "PT" (PET), for arrays and wherever neither the DataFrame nor the file gives the modality.
    spacing : sequence of float, default=(1, 1, 1)
        The voxel size of arrays in millimetres, as (slices, rows, columns) or (rows, columns). It is ignored for a
        DataFrame.
    weights : str or Path, default=""
        A .safetensors or .pth file with the backbone's weights, or a folder with such a file named after the backbone.
        By default the published weights are used, and downloaded once.
    precision : {"auto", "float32", "bfloat16", "int8"}, default="auto"
        The backbone's arithmetic. "auto" takes the fastest that was measured to keep the default model's score.
    resample : float or None, default=None
        For radiomics, the voxel size in millimetres to resample to; 0 keeps the image's grid. By default it depends on
        the modality.
    bin_width : float or None, default=None
        For radiomics, a fixed bin width for the grey levels. By default 25 HU for CT and 0.25 SUV for PET.
    bins : int or None, default=None
        For radiomics, a fixed number of bins in each lesion, in place of `bin_width`. By default 32 for MR.
    intensity_range : str, default=""
        For radiomics, measure only the voxels within this range, as in "-1000..400". By default it depends on the
        modality.
    coordinates : {"voxel", "voxel-from-1", "lps", "ras"} or None, default=None
        What a DataFrame's columns of marks count: voxels from 0 or from 1, or millimetres.
    slice_order : {"instance", "imagej", "position"} or None, default=None
        For coordinates in voxels on DICOM, how the slices were counted. It is needed where the orders differ.
    reduce_to : {"box", "rectangle", "diameter", "click"} or None, default=None
        Reduce every outline or mark to this kind of mark. A rectangle is a box in one slice.
    field_of_view : str, float or None, default=None
        The side of the square that is seen around a click, in millimetres or as a share of the image such as "30%".
    allow_air : bool, default=False
        Accept marks that seem to lie in air, in aerated lung or outside the body.
    ring : float or None, default=None
        Also take the features of a shell of this many millimetres around each lesion.
    ring_range : str or None, default=None
        On CT, the Hounsfield units that count in the ring. By default "-950..400", without air and bone.
    interpolation : {"linear", "cubic"} or None, default=None
        For radiomics, how intensities are resampled. By default linearly.
    outlier_cut : float or None, default=None
        For radiomics, leave out the voxels that are more than so many standard deviations from the lesion's mean.
    filter : str, list of str or None, default=None
        For radiomics, also measure filtered images: "wavelet", or a Laplacian of Gaussian as in "log=3".
    wavelet : str or None, default=None
        The wavelet's family, by its name in PyWavelets. By default "coif1".
    wavelet_level : int or None, default=None
        The level of the wavelet transform whose bands are measured. By default 1.
    rotation_invariant : bool, default=False
        Average each band of the wavelet over all right-angle rotations.
    device : str, default="auto"
        Where the backbone runs: "auto", "cpu", "mps", "cuda" or "cuda:N".
    out : str or Path, default="featurekit-out"
        The folder in which the features of a DataFrame's lesions are cached. Those of arrays are not cached.
    workers : int, default=0
        The number of processor cores to use; 0 is all.

    Attributes
    ----------
    blocks_ : tuple of Block
        The grouping of the columns that `features="stages"` gives, for the `blocks` parameter of `DefaultClassifier`,
        `DefaultRegressor` and `DefaultSurvival`. It does not describe a backbone's output under `features="vector"`.
    feature_names_out_ : tuple of str
        The name of each output column.
    n_features_out_ : int
        The number of output columns.
    region_ : str
        "outline", the kind of mark, or "" for whole images.
    """

    def __init__(
        self,
        model: str = BackboneSettings.model[0],
        *,
        features: str = "stages",
        crop: str = CropSettings.crop,
        slices: str = CropSettings.slices,
        window: str = CropSettings.window,
        size: int = BackboneSettings.size,
        modality: str = CohortSettings.modality,
        spacing: Sequence[float] = (1, 1, 1),
        weights: str | Path = BackboneSettings.weights,
        precision: str = BackboneSettings.precision,
        resample: float | None = None,
        bin_width: float | None = None,
        bins: int | None = None,
        intensity_range: str = "",
        coordinates: str | None = None,
        slice_order: str | None = None,
        reduce_to: str | None = None,
        field_of_view: str | float | None = None,
        allow_air: bool = False,
        ring: float | None = None,
        ring_range: str | None = None,
        interpolation: str | None = None,
        outlier_cut: float | None = None,
        filter: str | Sequence[str] | None = None,
        wavelet: str | None = None,
        wavelet_level: int | None = None,
        rotation_invariant: bool = False,
        device: str = RuntimeSettings.device,
        out: str | Path = RuntimeSettings.out,
        workers: int = RuntimeSettings.workers,
    ) -> None:
        self.model = model
        self.features = features
        self.crop = crop
        self.slices = slices
        self.window = window
        self.size = size
        self.modality = modality
        self.spacing = spacing
        self.weights = weights
        self.precision = precision
        self.resample = resample
        self.bin_width = bin_width
        self.bins = bins
        self.intensity_range = intensity_range
        self.coordinates = coordinates
        self.slice_order = slice_order
        self.reduce_to = reduce_to
        self.field_of_view = field_of_view
        self.allow_air = allow_air
        self.ring = ring
        self.ring_range = ring_range
        self.interpolation = interpolation
        self.outlier_cut = outlier_cut
        self.filter = filter
        self.wavelet = wavelet
        self.wavelet_level = wavelet_level
        self.rotation_invariant = rotation_invariant
        self.device = device
        self.out = out
        self.workers = workers

    def fit(self, X: Any, y: Any = None) -> Self:
        """Determine the names and blocks of the output columns, by extracting the first lesion's features.

        Parameters
        ----------
        X : DataFrame, list of ndarray or list of (ndarray, ndarray)
            The lesions, as rows of a manifest, images or (image, mask) pairs.
        y : array-like, default=None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.

        Returns
        -------
        Extractor
            This estimator, fitted.
        """
        self.fit_transform(X[:1])
        return self

    def fit_transform(self, X: Any, y: Any = None, **unused: Any) -> np.ndarray:
        """Extract the features of all lesions, and record the names and blocks of the columns.

        Parameters
        ----------
        X : DataFrame, list of ndarray or list of (ndarray, ndarray)
            The lesions, as rows of a manifest, images or (image, mask) pairs.
        y : array-like, default=None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.
        **unused : dict
            Ignored. Any fit parameters are accepted, for compatibility with scikit-learn's pipelines.

        Returns
        -------
        ndarray of shape (n_lesions, n_features_out_)
            The features, with one row per lesion in the order of `X`.
        """
        features, self.region_ = self._extract(X)
        self.blocks_ = features[self.model].blocks
        chosen = self._select_output(features)
        self.feature_names_out_ = chosen.names
        self.n_features_out_ = len(chosen.names)
        return chosen.values

    def transform(self, X: Any) -> np.ndarray:
        """Extract the features of lesions.

        Parameters
        ----------
        X : DataFrame, list of ndarray or list of (ndarray, ndarray)
            The lesions, as rows of a manifest, images or (image, mask) pairs.

        Returns
        -------
        ndarray of shape (n_lesions, n_features_out_)
            The features, with one row per lesion in the order of `X`.

        Raises
        ------
        InputError
            If a lesion cannot be read or measured, or if the lesions differ from those of `fit` in having masks, or in
            their kind of mark.
        """
        check_is_fitted(self)
        features, region = self._extract(X)
        if region != self.region_:
            raise InputError(
                "These lesions differ from those of `fit` in having masks, or in their kind of mark. Give masks for "
                "all or for none, or set reduce_to."
            )
        chosen = self._select_output(features)
        if len(chosen.names) != self.n_features_out_:
            raise InputError(
                "Either these lesions or those of `fit` were all filtered in 2D, which gives other wavelet bands. "
                "Give single or thick slices an Extractor of their own, or use featurekit.run."
            )
        return chosen.values

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            Ignored. It is accepted for compatibility with scikit-learn.

        Returns
        -------
        ndarray of shape (n_features_out_,)
            The names, as str objects.
        """
        check_is_fitted(self)
        return np.array(self.feature_names_out_, object)

    def _select_output(self, features: dict[str, Features]) -> Features:
        """Return the feature matrix that the `features` parameter selects."""
        if self.features == "stages":
            return features[self.model]
        return Features.joined(
            [features.get(last_layer_name(name), features[name]) for name in extractor_names(self.model)]
        )

    def _extract(self, X: Any) -> _Extracted:
        """Validate the parameters and extract the features of `X`."""
        if self.features not in ("stages", "vector"):
            raise InputError(f"features is 'stages' or 'vector', not {self.features!r}.")
        options = {name: value for name, value in self.get_params().items() if name not in ("features", "spacing")}
        settings = configure("extract", None, options)
        if RADIOMICS not in extractor_names(self.model):
            refuse_options(settings, RADIOMICS_OPTIONS, "is for radiomics, which the model does not name")
        if named_phases(settings.radiomics):
            raise InputError("An Extractor takes lesions of one phase, so give each setting one value for all.")
        extractors = create_extractors(
            [self.model], settings.backbone, settings.crop, settings.radiomics, settings.runtime.device
        )
        if hasattr(X, "columns"):
            features, region = _extract_from_manifest(replace(settings, manifest=X), extractors)
        else:
            refuse_options(settings, ["coordinates", "slice_order"], "is for the columns of a DataFrame")
            features = {}
            for extractor in extractors:
                its_features, region = _extract_from_arrays(X, extractor, self.spacing, settings)
                features |= its_features
        return with_joint_features(features, [self.model]), region


def _extract_from_manifest(settings: Settings, extractors: Sequence[base.BaseExtractor]) -> _Extracted:
    """Extract features from the rows of a manifest, in their order, through the cache."""
    cohort = read_cohort(settings).raise_on_errors()
    if len(cohort.lesions) != len(settings.manifest) or len(cohort.phases) > 1:
        raise InputError("Each row must be one lesion of the same phase. For several phases, use featurekit.run.")
    if extractors[-1].name == RADIOMICS and not cohort.masked:
        raise InputError(NO_MASK)
    cohort = replace(cohort, lesions=tuple(sorted(cohort.lesions, key=lambda lesion: lesion.row)))
    extraction = extract_scans(cohort.scans, extractors, settings.runtime)
    checks.exclude_unreadable(cohort, extraction.failures, skip_bad=False)
    digests = pixel_digests(cohort, extraction.summaries)
    for extractor in extractors:
        raise_if_tuned_on(cohort, of_known_patients(cohort, digests, extractor.tuned_on), extractor.name)
    return extraction.features(cohort), region_kind(cohort, extraction.summaries)


def _extract_from_arrays(
    items: Sequence[Any], extractor: base.BaseExtractor, spacing: Sequence[float], settings: Settings
) -> _Extracted:
    """Extract features from arrays in memory. They are not cached, since cache keys come from files."""
    if isinstance(extractor, CnnExtractor):
        from featurekit.extractors.cnn.inference import load_embedder

        embedder = load_embedder(extractor.request, extractor.device)
        extractor = CnnExtractor(extractor.request, extractor.device, embedder.recipe)
        compute_arrays: Callable[[Any], Arrays] = embedder
    else:
        compute_arrays = extractor.compute
    preprocessor = extractor.preprocessor()
    assert preprocessor is not None

    def compute(scan: Scan) -> tuple[Arrays, ScanSummary]:
        image, mask = _as_volume_and_mask(items[scan.row], spacing, scan.image)
        modality = settings.cohort.modality.upper()
        material, summary = preprocessor(
            image, mask and studied_region(image, mask, settings.regions, modality), modality
        )
        return compute_arrays(material), summary

    scans = [Scan(row, Path(f"X[{row}]")) for row in range(len(items))]
    records = dict(zip(scans, parallel.on_threads(compute, scans, parallel.worker_count(settings.runtime.workers))))
    arrays = {scan: record[0] for scan, record in records.items()}
    summaries = {scan: record[1] for scan, record in records.items()}
    if len({bool(summary.facts.region) for summary in summaries.values()}) != 1:
        raise InputError("X must hold at least one lesion, and masks for all or for none.")
    if failures := extractor.failures(scans, arrays.__getitem__):
        raise InputError(failures[0].message)
    cohort = Cohort(tuple(Lesion(str(scan.image), "1", scan.row, scans=(scan,)) for scan in scans))
    raise_if_tuned_on(
        cohort, of_known_patients(cohort, pixel_digests(cohort, summaries), extractor.tuned_on), extractor.name
    )
    return extractor.features(cohort, arrays.__getitem__, summaries), region_kind(cohort, summaries)


def _as_volume_and_mask(item: Any, spacing: Sequence[float], name: Path) -> tuple[Volume, Mask | None]:
    """Convert an array or an (image, mask) pair to a volume with the given voxel spacing, and its mask."""
    image, *mask = (
        as_slices(np.asarray(array), name) for array in (item if isinstance(item, tuple | list) else [item])
    )
    volume = Volume.from_array(name, image, UNPLACED * [*(1, *spacing)[-3:], 1], placed=False)
    if not mask:
        return volume, None
    if mask[0].shape != image.shape or len(np.unique(mask[0][mask[0] != 0])) != 1:
        raise InputError(f"The mask of {name} must have the image's shape {image.shape}, and one value beside zero.")
    drawn = Mask.trimmed(np.zeros(3, int), mask[0] != 0)
    return volume, drawn and outline_or_click(volume, drawn)
