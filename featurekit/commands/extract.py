"""The command `extract`: compute each lesion's features into the cache, and export them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from featurekit.commands.options import ByPhase, FilePath, Names, Pairs, Sheet, command, options_of, reworded
from featurekit.configuration import configure
from featurekit.settings import MANIFEST

if TYPE_CHECKING:
    from featurekit.study.extracting import Embeddings


@command(
    out=reworded("out", "Folder in which the features are kept for select-and-classify."),
)
def extract(
    manifest: Sheet = MANIFEST,
    *,
    out: FilePath | None = None,
    workers: int | None = None,
    columns: Pairs | None = None,
    modality: str | None = None,
    phase_order: Names | None = None,
    skip_bad: bool | None = None,
    coordinates: str | None = None,
    slice_order: str | None = None,
    reduce_to: str | None = None,
    field_of_view: str | float | None = None,
    allow_air: bool | None = None,
    ring: float | None = None,
    ring_range: str | None = None,
    crop: str | None = None,
    slices: str | None = None,
    max_slices: int | None = None,
    window: str | None = None,
    size: int | None = None,
    model: Names | None = None,
    precision: str | None = None,
    weights: FilePath | None = None,
    resample: ByPhase | None = None,
    bin_width: ByPhase | None = None,
    bins: ByPhase | None = None,
    intensity_range: ByPhase | None = None,
    interpolation: str | None = None,
    outlier_cut: float | None = None,
    filter: Names | None = None,
    wavelet: str | None = None,
    wavelet_level: int | None = None,
    rotation_invariant: bool | None = None,
    delta: Names | None = None,
    device: str | None = None,
    export: FilePath | None = None,
    export_inputs: str | None = None,
    scheduler: str | None = None,
) -> Embeddings:
    """Compute each lesion's features into the cache, and fit no model.

    An option that is None comes from the study.toml beside the manifest or table, or has the default stated below.

    Parameters
    ----------
    manifest : path or DataFrame, default 'manifest.csv'
        The sheet (CSV or Excel) that lists each image with its mask and outcome, as scan writes it. A study.toml beside
        it can hold any option.
    out : path, default 'featurekit-out'
        Folder in which the features are kept for select-and-classify.
    workers : int, default 0
        Processor cores to use; 0 is all.
    columns : mapping, or NAME=VALUE once or in a list
        Say which of your headers is label, time, event, site or the like, as in label=diagnosis. With nothing after =,
        that column is ignored. Dates named as start and end give a time in days. 'event=CNSR is 0' says which code is
        the event, and censored_at names a column with the censored patients' times.
    modality : str
        CT, MR or PT (PET), where neither the sheet nor the file says.
    phase_order : str or list of str
        The contrast phases or sequences, in their order of acquisition.
    skip_bad : bool, default False
        Leave out lesions whose files cannot be read, and list them in the report.
    coordinates : str
        What the sheet's coordinates and sizes count: voxels (column, row and slice) from 0 or from 1, or millimetres as
        in DICOM (lps) or as 3D Slicer shows them (ras). Choose from voxel, voxel-from-1, lps, ras.
    slice_order : str
        For coordinates in voxels on DICOM: whether a slice is given by its instance number, as in a PACS, by its place
        in ImageJ's stack, or by its position, as in 3D Slicer. It is needed where these differ. Choose from instance,
        imagej, position.
    reduce_to : str
        Reduce every outline or mark to this kind of mark. A rectangle is a box in one slice. Choose from box,
        rectangle, diameter, click.
    field_of_view : str or float
        The side of the square that is seen around a click. By default 50 mm, or for pictures without a pixel size 30%
        of the longer side.
    allow_air : bool, default False
        Accept marks that seem to lie in air, in aerated lung or outside the body.
    ring : float, default 0.0
        Also take the features of a shell of this width around each lesion: the peritumoral region.
    ring_range : str
        On CT, the Hounsfield units that count in the ring. By default -950..400, without air and bone.
    crop : str, default 'box'
        A square around the lesion (box), only what is inside its outline (masked), or the whole slice. Choose from box,
        masked, whole.
    slices : str, default 'planes'
        The lesion's largest section in each of three planes, its largest slice alone, or all slices. Choose from
        planes, largest, all.
    max_slices : int, default 0
        Take at most this many slices of a lesion, evenly spaced; 0 is no limit.
    window : str, default 'auto'
        The grey-level window: auto, lung, soft-tissue, liver, brain, bone, a level and width as L40W400, a range as
        -160..240, or percentile for each image's own range.
    size : int, default 128
        Side in pixels to which each crop is resized; 0 is the size that the network was trained at.
    model : str or list of str, default ('resnet50',)
        What turns an image into features: a pretrained network (resnet50, xception, any name in the timm library),
        radiomics, or both, as resnet50+radiomics.
    precision : str, default 'auto'
        The network's arithmetic. auto takes the fastest that was measured to keep the default model's score. Choose
        from auto, float32, bfloat16, int8.
    weights : path
        A .safetensors or .pth file with the network's weights, in place of the published ones. For several networks, a
        folder with a file named after each.
    resample : one value, or a mapping from phases to values
        Resample to voxels of this size in mm; 0 keeps the scan's own. By default it depends on the modality.
    bin_width : one value, or a mapping from phases to values
        Fixed bin width for grey levels, for all images or as in adc=25 for one phase. By default 25 HU for CT, and 0.25
        SUV for PET.
    bins : one value, or a mapping from phases to values
        Fixed number of bins in each lesion, in place of a width. By default 32 for MR.
    intensity_range : one value, or a mapping from phases to values
        Measure only the voxels within this range, such as -1000..400.
    interpolation : str, default 'linear'
        How intensities are resampled: linearly, or by cubic spline. Choose from linear, cubic.
    outlier_cut : float, default 0.0
        Leave out a lesion's voxels that are more than so many standard deviations from its mean, such as 3.
    filter : str or list of str
        Also measure a filtered image: each band of a wavelet, or a Laplacian of Gaussian of SIGMA mm.
    wavelet : str, default 'coif1'
        The wavelet's family, by its name in PyWavelets, such as db3 or haar.
    wavelet_level : int, default 1
        The level of the wavelet transform whose bands are measured.
    rotation_invariant : bool, default False
        Average each band of the wavelet over all right-angle rotations.
    delta : str or list of str
        Also take each radiomics feature's change from one phase or time point to another, as in pre,post.
    device : str, default 'auto'
        Where the network runs: auto, cpu, mps (Apple's GPU), cuda or cuda:N (NVIDIA's).
    export : path
        Also write the features, one row for each lesion, to this .csv or .npz file.
    export_inputs : str, default 'last-layer'
        What --export holds of a network: its last layer, or the image features that the primary model takes, which by
        default are every stage's channels and the lesion's size. Choose from last-layer, headline.
    scheduler : str
        Spread the work over the Dask cluster at this address.

    Returns
    -------
    Embeddings
        The features, which stay in the cache until they are asked for.
    """
    settings = configure("extract", manifest, options_of(extract, locals()))
    from featurekit.study.extracting import extract_features

    return extract_features(settings)
