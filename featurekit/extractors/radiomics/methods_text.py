"""Sentences for a paper's Methods section on how the radiomics features were computed."""

from collections import Counter
from collections.abc import Mapping, Sequence

from featurekit.errors import counted
from featurekit.extractors.radiomics import names
from featurekit.extractors.radiomics import protocol as protocols
from featurekit.extractors.radiomics.filters import LOG_CUT
from featurekit.extractors.radiomics.measuring import MeasurementRecord
from featurekit.extractors.radiomics.protocol import Protocol, delta_pairs
from featurekit.extractors.radiomics.responses import RESPONSE_BINS, log_sigmas
from featurekit.imaging.crops import Facts
from featurekit.settings import WAVELET, RadiomicsSettings


def sentences(
    accounts_by_phase: Mapping[str, Sequence[MeasurementRecord]], settings: RadiomicsSettings, facts: Facts
) -> list[str]:
    """Return the Methods sentences on preprocessing and features. Phases with the same protocol share theirs.

    `facts` are those of any of the lesions.
    """
    with_shape = not facts.is_marked
    count, morphology = len(names.tags("3D", with_shape=with_shape)), "morphology, " if with_shape else ""
    text = [
        f"We computed {count} radiomics features of each {_noun(accounts_by_phase)} as the Image "
        f"Biomarker Standardisation Initiative (IBSI) defines them: {morphology}intensity statistics, the intensity "
        "histogram, and the co-occurrence, run length, size zone, grey tone difference and dependence matrices"
        f"{'' if settings.filter else ', without image filters'}."
    ]
    counts = {
        phase: Counter(account.protocol for account in accounts if not account.cause)
        for phase, accounts in accounts_by_phase.items()
    }
    used = sorted({protocol for phase_counts in counts.values() for protocol in phase_counts}, key=repr)
    before = ""
    for protocol in used:
        phases = [phase for phase, phase_counts in counts.items() if protocol in phase_counts]
        if len(used) == 1:
            subject = f"Each {_noun(accounts_by_phase)} was"
        else:
            count = sum(counts[phase][protocol] for phase in phases)
            subject = counted(count, _noun(accounts_by_phase)) + (f" ({', '.join(phases)})" if len(counts) > 1 else "")
            subject = f"A group of {subject} was"
        intensities = _describe_intensities(protocol)
        text += [
            f"{subject} {_describe_resampling(protocol)}.",
            "Intensities were treated in the same way." if intensities == before else intensities,
            _describe_texture(protocol, with_shape),
        ]
        before = intensities
    if settings.filter and used:
        text += _describe_filters(settings, used, facts.unit)
    if facts.ring:
        text.append(
            "All of these features were also computed in the peritumoral region, to which any range and cut of "
            "outliers above applied too."
        )
    for first, second in delta_pairs(settings):
        text.append(
            f"The change in each feature from {first} to {second} was its value in {second} less that in {first}."
        )
    return text + unmeasured_notes(accounts_by_phase)


def unmeasured_notes(accounts_by_phase: Mapping[str, Sequence[MeasurementRecord]]) -> list[str]:
    """Return a sentence for each reason why lesions could not be measured, with their number."""
    causes = Counter(account.cause for accounts in accounts_by_phase.values() for account in accounts if account.cause)
    noun = _noun(accounts_by_phase)
    return [
        f"Radiomics could not measure {counted(count, noun)} ({cause}), whose features were treated as missing."
        for cause, count in sorted(causes.items())
    ]


def _noun(accounts_by_phase: Mapping[str, Sequence[MeasurementRecord]]) -> str:
    """Return "lesion", or "region" if there are several phases, since a lesion is then measured once in each."""
    return "lesion" if len(accounts_by_phase) == 1 else "region"


def _describe_resampling(protocol: Protocol) -> str:
    if not protocol.voxel:
        return "measured on the original grid"
    grid = f"isotropic voxels of {protocol.voxel:g} mm"
    if protocol.mode == "2D":
        grid = f"pixels of {protocol.voxel:g} mm within each slice"
    text = f"resampled linearly to {grid} on a centre-aligned grid, with the mask thresholded at 0.5"
    if protocol.cubic:
        text = (
            f"resampled by cubic spline to {grid} on a centre-aligned grid, with the mask interpolated linearly and "
            "thresholded at 0.5"
        )
    if protocol.rounded:
        text += " and integer intensities rounded to integers again"
    return text


def _describe_intensities(protocol: Protocol) -> str:
    unit = f" {protocol.unit}" if protocol.unit else ""
    steps = []
    if protocol.standardised:
        steps.append(
            f"standardised to a mean of {protocols.STANDARD_MEAN:g} and a standard deviation of "
            f"{protocols.STANDARD_DEVIATION:g} over the lesion's bounding box and the non-zero voxels within "
            f"{protocols.SURROUNDINGS:g} mm of it"
        )
    if protocol.lowest is not None:
        upper = "and above" if protocol.highest is None else f"to {protocol.highest:g}{unit}"
        steps.append(f"resegmented to {protocol.lowest:g}{unit} {upper}")
    if protocol.outlier_cut:
        steps.append(f"cleared of outliers more than {protocol.outlier_cut:g} standard deviations from their mean")
    if protocol.bin_width is None:
        steps.append(f"discretised into a fixed number of {protocol.bins} bins")
    else:
        origin = "the lesion's minimum" if protocol.lowest is None else f"{protocol.lowest:g}{unit}"
        steps.append(f"discretised with a fixed bin size of {protocol.bin_width:g}{unit} from {origin}")
    return f"Intensities were {', and '.join(steps)}."


def _describe_filters(settings: RadiomicsSettings, used: Sequence[Protocol], unit: str) -> list[str]:
    kinds = []
    if WAVELET in settings.filter:
        averaged = ", averaged over right-angle rotations" if settings.rotation_invariant else ""
        kinds.append(
            f"each band of the undecimated {settings.wavelet} wavelet at level {settings.wavelet_level}{averaged}"
        )
    if sigmas := [f"{sigma:g}" for sigma in log_sigmas(settings)]:
        lengths = f"{', '.join(sigmas)} {'pixels' if unit == 'pixels' else 'mm'}"
        kinds.append(f"the Laplacian of Gaussian (sigma {lengths}; cut at {LOG_CUT} sigmas)")
    dimensions = " or ".join(sorted({f"{protocol.filter_dimensions}D" for protocol in used}))
    bins = " or ".join(map(str, sorted({protocol.bins or RESPONSE_BINS for protocol in used})))
    count = len(names.tags("3D", with_shape=False))
    return [
        f"The {count} features of intensity and texture were also computed in filtered images: {'; and '.join(kinds)}.",
        f"The filters were applied in {dimensions} as IBSI defines them, after any resampling and with mirrored edges.",
        f"Each response was measured in the same voxels as the unfiltered image, and discretised into {bins} bins.",
    ]


def _describe_texture(protocol: Protocol, with_shape: bool) -> str:
    if protocol.section and not with_shape:
        return "The region lay in one slice, so texture was computed in 2D."
    if protocol.section:
        return (
            "The outline lay in one slice, so texture and shape were computed in 2D, with its area and perimeter in "
            "the place of volume and surface. Its volume was that area times the slice spacing."
        )
    if protocol.mode == "2D":
        return "Texture was computed in 2D between adjacent pixels, and averaged over slices and directions."
    return "Texture was computed in 3D between adjacent voxels, and directional features were averaged over directions."
