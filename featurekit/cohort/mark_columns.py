"""A sheet's columns of marks: a centre with a diameter or a box's sides, or a box's corners.

A header may add its unit, as `diameter_mm` and `Box width (px)` do.
"""

import math
import statistics
from collections.abc import Mapping, Sequence

from featurekit.cohort.columns import Column, header_key
from featurekit.cohort.headers import header_words
from featurekit.cohort.sheets import Sheet
from featurekit.errors import InputError, Problem, listed
from featurekit.imaging.marks.coordinates import FIRST_VOXEL, TypedMark
from featurekit.settings import RegionSettings

_POINT = ("point_x", "point_y", "point_z")
_SIDES = ("box_width", "box_height", "box_depth")
_LOWEST, _HIGHEST = ("x_min", "y_min", "z_min"), ("x_max", "y_max", "z_max")
_SIZES = ("diameter", *_SIDES)
MARK_COLUMNS = (*_POINT, *_SIZES, *_LOWEST, *_HIGHEST)
#: A sheet has marks if it has one of these. A diameter alone is a clinical variable.
LOCATING_COLUMNS = (*_POINT[:2], _LOWEST[0])
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0}
_SMALLEST_USUAL_MM = 5
_VOXELS = ("px", "pixel", "pixels", "voxel", "voxels")
_WHICH_COORDINATES = (
    "Say what they count: --coordinates voxel for the column, row and slice from 0, voxel-from-1 for those from 1, lps "
    "for millimetres as in DICOM, or ras for millimetres as 3D Slicer shows them."
)


def unit_of(header: str) -> str:
    """The unit of length that a header states, if any."""
    return next((word for word in header_words(header).split() if word in (*_MM_PER_UNIT, *_VOXELS)), "")


def mark_column_named(header: str) -> str:
    """The column of marks that a header names, with or without a unit, or '' if it names none."""
    key = "".join(word for word in header_words(header).split() if word != unit_of(header))
    return next((name for name in MARK_COLUMNS if header_key(name) == key), "")


def has_positions(headers: Sequence[str], mapped: Mapping[str, str]) -> bool:
    """Whether a sheet with these headers gives the positions of marks. `mapped` has the --column options."""
    return any(_headers_for(name, headers, mapped) for name in LOCATING_COLUMNS)


def mark_columns(sheet: Sheet, mapped: Mapping[str, str]) -> dict[str, Column]:
    """A sheet's columns of marks by their standard names, or none if it gives no positions."""
    columns = {}
    for name in MARK_COLUMNS if has_positions(sheet.header, mapped) else ():
        headers = _headers_for(name, sheet.header, mapped)
        if len(headers) > 1 or (mapped.get(name) and not headers):
            raise InputError(
                f"{sheet.name} has {listed(headers or sheet.header)}. Say which is {name} with --column {name}=HEADER."
            )
        if column := headers and sheet.column(headers[0]):
            columns[name] = column
    return columns


def read_marks(
    sheet: Sheet, mapped: Mapping[str, str], masks: Sequence[str], settings: RegionSettings, problems: list[Problem]
) -> dict[int, TypedMark | None]:
    """The mark of each row that has one and no cell in `masks`, by row number. A faulty one is None, with a problem."""
    if all(masks):
        if has_positions(sheet.header, mapped):
            message = "Every row has a mask, so its mark is not used. To use the marks, say --column mask=."
            problems.append(Problem(message, warning=True))
        return {}
    columns = mark_columns(sheet, mapped)
    unreadable = {problem.row: problem for column in columns.values() for problem in column.parse_problems}
    marked = {
        row: numbers
        for row, mask, numbers in zip(sheet.columns[0].rows, masks, filled_numbers(columns, len(masks)))
        if not mask and (numbers.keys() - {"diameter"} or row in unreadable)
    }
    if not marked:
        return {}
    if not settings.coordinates:
        ignoring = " ".join(f"--column {name}=" for name in LOCATING_COLUMNS if name in columns)
        raise InputError(
            f"{sheet.name} has the coordinates of marks. {_WHICH_COORDINATES} To ignore them, say {ignoring}."
        )
    units = _units_of_sizes(columns, settings.coordinates)
    marks: dict[int, TypedMark | None] = dict.fromkeys(marked)
    for row, numbers in marked.items():
        if row in unreadable:
            problems.append(unreadable[row])
            continue
        try:
            marks[row] = _mark(numbers, units, settings)
        except InputError as error:
            problems.append(Problem(str(error), row))
    _refuse_centimetres([mark for mark in marks.values() if mark], columns)
    return marks


def filled_numbers(columns: Mapping[str, Column], row_count: int) -> list[dict[str, float]]:
    """For each row, the numbers that it has in these columns, by their names."""
    return [
        {name: float(column.numbers[at]) for name, column in columns.items() if not math.isnan(column.numbers[at])}
        for at in range(row_count)
    ]


def _headers_for(name: str, headers: Sequence[str], mapped: Mapping[str, str]) -> list[str]:
    if name in mapped:
        return [header for header in headers if header and header_key(header) == header_key(mapped[name])]
    return [header for header in headers if mark_column_named(header) == name]


def _units_of_sizes(columns: Mapping[str, Column], coordinates: str) -> dict[str, float]:
    """The millimetres in a unit of each size whose header states one. A header that contradicts `coordinates` stops."""
    units = {name: unit_of(column.header) for name, column in columns.items()}
    expected = _VOXELS if coordinates in FIRST_VOXEL else ("mm",)
    for name, unit in units.items():
        if unit and unit not in expected and not (name in _SIZES and unit in _MM_PER_UNIT):
            raise InputError(
                f"{columns[name].source}: {columns[name].header} is in {unit} by its header, which does not fit "
                f"--coordinates {coordinates}. Choose other coordinates, or convert that column and rename it."
            )
    return {name: _MM_PER_UNIT[unit] for name, unit in units.items() if name in _SIZES and unit in _MM_PER_UNIT}


def _refuse_centimetres(marks: Sequence[TypedMark], columns: Mapping[str, Column]) -> None:
    """Stop if sizes without a stated unit are so small as millimetres that they may be centimetres, as in reports."""
    sizes = [max(mark.size) for mark in marks if mark.size and not any(mark.size_in_voxels)]
    unstated = [column for name, column in columns.items() if name in _SIZES and not unit_of(column.header)]
    if sizes and unstated and (median := statistics.median(sizes)) < _SMALLEST_USUAL_MM:
        raise InputError(
            f"{unstated[0].source}: the marks' median size would be {median:g} mm. Add the unit, mm or cm, to "
            f"{listed(column.header for column in unstated)}, as in {unstated[0].header}_cm."
        )


def _mark(numbers: Mapping[str, float], units: Mapping[str, float], settings: RegionSettings) -> TypedMark:
    """The mark that one row's filled cells give."""
    numbers = {name: value * units.get(name, 1) for name, value in numbers.items()}
    sides, lowest, highest = (_along_axes(numbers, names) for names in (_SIDES, _LOWEST, _HIGHEST))
    if len(lowest) != len(highest):
        raise InputError(f"a box needs both corners on each axis. Fill in {listed((*_LOWEST, *_HIGHEST))}.")
    if len(sizes := [name for name in ("diameter", _SIDES[0], _LOWEST[0]) if name in numbers]) > 1:
        raise InputError(
            f"{' and '.join(sizes)} each give the mark's size. Blank all but one, or ignore a column, as in --column "
            f"{sizes[0]}=."
        )
    in_voxels = settings.coordinates in FIRST_VOXEL
    if lowest:
        # In voxels, the corners are the box's first and last voxel. A box in one slice has that slice under point_z.
        sides = tuple(abs(high - low) + in_voxels for low, high in zip(lowest, highest))
        point = tuple((low + high) / 2 for low, high in zip(lowest, highest))
        point += (numbers["point_z"],) if len(point) == 2 and "point_z" in numbers else ()
    elif not (point := _along_axes(numbers, _POINT)):
        raise InputError(f"the mark has no position. Fill in {listed(_POINT)}.")
    size = (numbers["diameter"],) if "diameter" in numbers else sides
    if not all(length > 0 for length in size):
        raise InputError("the mark has a size of 0 or less. Correct it; a box in one slice needs no depth.")
    names = ["diameter"] if "diameter" in numbers else _SIDES[: len(size)]
    size_in_voxels = tuple(in_voxels and (bool(lowest) or name not in units) for name in names)
    return TypedMark(point, size, size_in_voxels, settings.coordinates, settings.slice_order)


def _along_axes(numbers: Mapping[str, float], names: tuple[str, ...]) -> tuple[float, ...]:
    """The values of three columns for x, y and z: none, those of x and y, or all."""
    given = [name for name in names if name in numbers]
    if given and (lacking := [name for name in names[:2] if name not in given]):
        raise InputError(f"the mark has {listed(given)}, but no {' and no '.join(lacking)}. Fill that in.")
    return tuple(numbers[name] for name in given)
