"""How the images were acquired: scanners and their settings (tables/acquisition.csv).

An image counts once, however many lesions it shows.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, Self

import msgspec

from featurekit.analyses.comparators import comparisons_on
from featurekit.analyses.record import Analysis, Record, Supplement
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.scanners import ImageAcquisition, acquired_images
from featurekit.errors import counted
from featurekit.extractors.features import THICKNESS
from featurekit.report.formatting import capitalised, joined, mid_sentence, number
from featurekit.report.parts import Chapter, Folded, Paragraph, Row, Section, Table, Text
from featurekit.study.fitted import FittedStudy

_MOST_LISTED = 20  # values of one parameter
_DIGITS = 2
#: Each parameter's name, and the unit of its values.
_COUNTED = {
    "manufacturer": ("Manufacturer", ""),
    "model": ("Scanner model", ""),
    "field_strength": ("Field strength", " T"),
    "kvp": ("Tube voltage", " kVp"),
    "kernel": ("Reconstruction kernel", ""),
}
_LENGTHS = {"slice_thickness": "Slice thickness", "slice_spacing": "Slice spacing", "pixel_size": "Pixel size"}
_TITLES = {name: title for name, (title, _) in _COUNTED.items()} | _LENGTHS


class ValueCounts(msgspec.Struct, kw_only=True):
    """The number of images with each value of a parameter, such as the scanner's model."""

    images: dict[str, int]  # the commonest values first, or for numbers the lowest
    distinct: int  # values, listed or not
    other: int = 0  # images whose values are too many and too rare to list
    unknown: int = 0
    from_manifest: int = 0  # images whose files did not say


class Lengths(msgspec.Struct, kw_only=True):
    """The range of a length in millimetres over the `known` images. It is None if there are none."""

    known: int
    unknown: int
    median: float | None = None
    lowest: float | None = None
    highest: float | None = None
    from_manifest: int = 0


class Parameters(msgspec.Struct, kw_only=True):
    """The acquisition of some images. A parameter is None where it applies to none, as a field strength to CT."""

    images: int
    not_dicom: int  # their spacing and pixel size are as stored, perhaps after resampling
    manufacturer: ValueCounts
    model: ValueCounts
    field_strength: ValueCounts | None  # tesla
    kvp: ValueCounts | None
    kernel: ValueCounts | None
    slice_thickness: Lengths
    slice_spacing: Lengths
    pixel_size: Lengths


class Acquisition(Analysis):
    """The acquisition of all images, and of each phase's if there are several."""

    key = "acquisition"
    of_each_cohort = True
    overall: Parameters
    phases: dict[str, Parameters] = {}

    @classmethod
    def compute(cls, study: FittedStudy) -> Self | None:
        return cls.of_images(study.cohort, study.summaries) if study.summaries else None

    @classmethod
    def of_images(cls, cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> Self:
        """The acquisition of a cohort whose images have been read."""
        images, _ = acquired_images(cohort, summaries)
        by_phase = {phase: [image for image in images if image.phase == phase] for phase in cohort.phases}
        phases = {phase: _parameters(of_phase) for phase, of_phase in by_phase.items() if of_phase}
        return cls(_parameters(images), phases if len(phases) > 1 else {})

    def methods(self, record: Record[Any]) -> list[Paragraph]:
        text, table, cohort = self.sentences(), self.table(), record.main_evaluation
        if record.number:
            text = f"{capitalised(cohort.place)}, {mid_sentence(text)}"
            table = replace(table, name=cohort.prefix + table.name, caption=f"Image acquisition {cohort.place}.")
        # Without a scanner, nearly every row of the table would say "unknown".
        names_scanner = self.overall.model.distinct or self.overall.manufacturer.distinct
        return [Paragraph(Supplement.IMAGING, text, shows=[table] if names_scanner else [])]

    def sections(self, record: Record[Any]) -> list[Section]:
        compared = THICKNESS in [comparison.name for comparison in comparisons_on(record.main_evaluation)]
        table = Folded("Scanners and acquisition", [self.table(thickness_is_compared=compared)])
        return [Section("", [Text(self.sentences()), table], chapter=Chapter.COHORT)]

    def sentences(self) -> str:
        """The scanners and the slices, in words."""
        return joined(_on_scanners(self.overall), _on_slices(self.overall))

    def table(self, *, thickness_is_compared: bool = False) -> Table:
        """The table, with a column for each phase."""
        columns = self.phases or {"All images": self.overall}
        groups = list(columns.values())
        rows = [Row(["Images", *(group.images for group in groups)], strong=True)]
        for name in _COUNTED:
            if overall := getattr(self.overall, name):
                rows += _count_rows(name, overall, [getattr(group, name) for group in groups])
        for name, title in _LENGTHS.items():
            rows += _length_rows(title, [getattr(group, name) for group in groups])
        caption = f"Image acquisition{', by phase' if self.phases else ''}."
        note = _note(self.overall, thickness_is_compared)
        return Table("acquisition", caption, ["Parameter", *columns], rows, note, _DIGITS)


def _parameters(images: Sequence[ImageAcquisition]) -> Parameters:
    return Parameters(
        images=len(images),
        not_dicom=sum(not image.is_dicom for image in images),
        manufacturer=_counts(images, "manufacturer"),
        model=_counts(images, "model"),
        field_strength=_counts_for("MR", images, "field_strength"),
        kvp=_counts_for("CT", images, "kvp"),
        kernel=_counts_for("CT", images, "kernel"),
        slice_thickness=_lengths(images, "slice_thickness"),
        slice_spacing=_lengths(images, "slice_spacing"),
        pixel_size=_lengths(images, "pixel_size"),
    )


def _counts_for(modality: str, images: Sequence[ImageAcquisition], name: str) -> ValueCounts | None:
    """The counts of a parameter that only one modality has. An image of unknown modality may be of that one."""
    possible = [image for image in images if image.modality in (modality, "")]
    if not any(image.modality or name in image.values for image in possible):
        return None
    return _counts(possible, name)


def _counts(images: Sequence[ImageAcquisition], name: str) -> ValueCounts:
    counts = Counter(image.values[name] for image in images if name in image.values)
    listed = sorted(counts, key=lambda value: (-counts[value], value))[:_MOST_LISTED]
    if not any(isinstance(value, str) for value in listed):
        listed.sort()
    return ValueCounts(
        images={value if isinstance(value, str) else f"{value:g}": counts[value] for value in listed},
        distinct=len(counts),
        other=counts.total() - sum(counts[value] for value in listed),
        unknown=len(images) - counts.total(),
        from_manifest=sum(name in image.from_manifest for image in images),
    )


def _lengths(images: Sequence[ImageAcquisition], name: str) -> Lengths:
    lengths = [float(image.values[name]) for image in images if name in image.values]
    if not lengths:
        return Lengths(known=0, unknown=len(images))
    return Lengths(
        known=len(lengths),
        unknown=len(images) - len(lengths),
        median=median(lengths),
        lowest=min(lengths),
        highest=max(lengths),
        from_manifest=sum(name in image.from_manifest for image in images),
    )


def _count_rows(name: str, overall: ValueCounts, columns: Sequence[ValueCounts | None]) -> list[Row]:
    title, unit = _COUNTED[name]
    unknown = [counts.unknown if counts else None for counts in columns]
    if not overall.distinct:
        return [Row([f"{title} unknown (images)", *unknown])]
    rows = [Row([title])]
    values = dict.fromkeys(value for counts in (overall, *columns) if counts for value in counts.images)
    for value in values:
        rows.append(Row([f"{value}{unit}", *(_images_with(value, counts) for counts in columns)], indented=True))
    others = [counts.other if counts else None for counts in columns]
    for label, cells in (("Other", others), ("Unknown", unknown)):
        if any(cells):
            rows.append(Row([label, *cells], indented=True))
    return rows


def _images_with(value: str, counts: ValueCounts | None) -> int | None:
    """The images with a value. It is None where the parameter does not apply, or the value may be among the others."""
    if counts is None:
        return None
    return counts.images.get(value, None if counts.other else 0)


def _length_rows(title: str, columns: Sequence[Lengths]) -> list[Row]:
    unknown = [lengths.unknown for lengths in columns]
    if not any(lengths.known for lengths in columns):
        return [Row([f"{title} unknown (images)", *unknown])]
    medians = [lengths.median for lengths in columns]
    if all(lengths.lowest == lengths.highest for lengths in columns):
        rows = [Row([f"{title} (mm)", *medians])]
    else:
        rows = [
            Row([f"{title} (mm)"]),
            Row(["Median", *medians], indented=True),
            Row(["Minimum", *(lengths.lowest for lengths in columns)], indented=True),
            Row(["Maximum", *(lengths.highest for lengths in columns)], indented=True),
        ]
    if any(unknown):
        rows.append(Row(["Unknown (images)", *unknown], indented=True))
    return rows


def _note(overall: Parameters, thickness_is_compared: bool) -> str:
    sentences = ["Counts are of images, and not of lesions."]
    if overall.not_dicom:
        sentences.append(
            f"A patient's files that are not DICOM count as one image where they were acquired alike. Such files "
            f"({counted(overall.not_dicom, 'image')}) state no scanner or slice thickness, and "
            "their slice spacing and pixel size are as stored, which may be after resampling."
        )
    stated = [
        f"{title.lower()} ({counted(parameter.from_manifest, 'image')})"
        for name, title in _TITLES.items()
        if (parameter := getattr(overall, name)) and parameter.from_manifest
    ]
    if stated:
        sentences.append(f"Taken from the cohort's spreadsheet, where the files did not say: {', '.join(stated)}.")
    if thickness_is_compared and overall.slice_thickness.unknown and overall.slice_spacing.known:
        sentences.append(
            "In the comparison with slice thickness alone, the slice spacing stands in where the thickness is unknown."
        )
    if overall.kvp and overall.kvp.distinct:
        sentences.append("kVp, peak kilovoltage.")
    return joined(*sentences)


def _on_scanners(overall: Parameters) -> str:
    model, maker, images = overall.model, overall.manufacturer, counted(overall.images, "image")
    if not model.distinct and not maker.distinct:
        return f"The files of the {images} did not name the scanner."
    known = {"scanner model": model, "manufacturer": maker}
    sources = [counted(counts.distinct, noun) for noun, counts in known.items() if counts.distinct]
    gaps = [f"the {noun} was unknown for {counts.unknown:,}" for noun, counts in known.items() if counts.unknown]
    if not gaps:
        return f"The {images} came from {' of '.join(sources)}."
    return f"The {images} came from at least {' and '.join(sources)}; {', and '.join(gaps)}."


def _on_slices(overall: Parameters) -> str:
    thickness, spacing = overall.slice_thickness, overall.slice_spacing
    if thickness.known:
        return f"Slice thickness {_extent(thickness)}."
    if not spacing.known:
        return "The files did not state the slice thickness."
    as_stored = " as stored, possibly after resampling," if overall.not_dicom else ""
    return f"The files did not state the slice thickness; the slice spacing{as_stored} {_extent(spacing)}."


def _extent(lengths: Lengths) -> str:
    lowest, median, highest = (number(value, _DIGITS) for value in (lengths.lowest, lengths.median, lengths.highest))
    extent = f"was {median} mm" if lowest == highest else f"ranged from {lowest} to {highest} mm (median {median} mm)"
    return f"{extent}, and was unknown for {counted(lengths.unknown, 'image')}" if lengths.unknown else extent
