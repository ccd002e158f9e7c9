"""The table of scanners and their settings, and the sentences that sum it up."""

from collections.abc import Sequence
from typing import Any

from featurekit.errors import counted
from featurekit.report.parts import Row, Table
from featurekit.report.wording import number
from featurekit.results.acquisition import Counts, Lengths, Parameters
from featurekit.results.record import Record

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


def acquisition_tables(record: Record[Any]) -> list[Table]:
    """One table, with a column for each phase; none for a table of features."""
    if (acquisition := record.acquisition) is None:
        return []
    overall = acquisition.overall
    columns = acquisition.phases or {"All images": overall}
    groups = list(columns.values())
    rows = [Row(["Images", *(group.images for group in groups)], strong=True)]
    for name in _COUNTED:
        if getattr(overall, name):
            rows += _count_rows(name, getattr(overall, name), [getattr(group, name) for group in groups])
    for name, title in _LENGTHS.items():
        rows += _length_rows(title, [getattr(group, name) for group in groups])
    caption = f"Image acquisition{', by phase' if acquisition.phases else ''}."
    return [Table("acquisition", caption, ["Parameter", *columns], rows, _note(record, overall), _DIGITS)]


def acquisition_sentences(record: Record[Any]) -> list[str]:
    if record.acquisition is None:
        return []
    overall = record.acquisition.overall
    sentences = [_on_scanners(overall), _on_slices(overall)]
    return [sentence for sentence in sentences if sentence]


def _count_rows(name: str, overall: Counts, columns: Sequence[Counts | None]) -> list[Row]:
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


def _images_with(value: str, counts: Counts | None) -> int | None:
    """Empty where the parameter does not apply, or where the value may be among the others."""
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


def _note(record: Record[Any], overall: Parameters) -> str:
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
    sentences.append(_on_stand_in(record, overall))
    if overall.kvp and overall.kvp.distinct:
        sentences.append("kVp, peak kilovoltage.")
    return " ".join(filter(None, sentences))


def _on_scanners(overall: Parameters) -> str:
    model, maker, images = overall.model, overall.manufacturer, counted(overall.images, "image")
    if not model.distinct and not maker.distinct:
        return f"The files of the {images} do not name the scanner."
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
        return "The files do not state the slice thickness."
    as_stored = " as stored, which may be after resampling," if overall.not_dicom else ""
    return f"The files do not state the slice thickness; the slice spacing{as_stored} {_extent(spacing)}."


def _extent(lengths: Lengths) -> str:
    lowest, median, highest = (number(value, _DIGITS) for value in (lengths.lowest, lengths.median, lengths.highest))
    extent = f"was {median} mm" if lowest == highest else f"ranged from {lowest} to {highest} mm (median {median} mm)"
    return f"{extent}, and was unknown for {counted(lengths.unknown, 'image')}" if lengths.unknown else extent


def _on_stand_in(record: Record[Any], overall: Parameters) -> str:
    is_compared = any(comparison.name == "thickness" for comparison in record.comparisons)
    if not (is_compared and overall.slice_thickness.unknown and overall.slice_spacing.known):
        return ""
    return "In the comparison with slice thickness alone, the slice spacing stands in where the thickness is unknown."
