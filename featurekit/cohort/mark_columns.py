"""A manifest's columns of marks: a centre with a diameter or a box's sides, or a box's corners."""

import math
from collections.abc import Mapping

from featurekit.cohort.columns import Column, header_key
from featurekit.cohort.headers import header_words
from featurekit.errors import InputError, Problem, listed
from featurekit.imaging.marks.coordinates import FIRST_VOXEL, TypedMark
from featurekit.settings import MarkSettings

_POINT = ("point_x", "point_y", "point_z")
_SIDES = ("box_width", "box_height", "box_depth")
_DIAMETERS = ("diameter", "diameter_mm")
_LOWEST, _HIGHEST = ("x_min", "y_min", "z_min"), ("x_max", "y_max", "z_max")
MARK_COLUMNS = (*_POINT, *_DIAMETERS, *_SIDES, *_LOWEST, *_HIGHEST)
#: A sheet has marks if it has one of these. A diameter alone is a clinical variable.
LOCATING_COLUMNS = (*_POINT[:2], _LOWEST[0])
_WHICH_COORDINATES = (
    "Say what they count: --coordinates voxel for the column, row and slice from 0, voxel-from-1 for those from 1, lps "
    "for millimetres as in DICOM, or ras for millimetres as 3D Slicer shows them. To study whole images, say --column "
)


def read_marks(
    roles: Mapping[str, Column], settings: MarkSettings, problems: list[Problem]
) -> dict[int, TypedMark | None]:
    """The mark of each row that has one and no mask, by the row's number. A faulty one is None, and adds a problem."""
    columns = {name: roles[header_key(name)] for name in MARK_COLUMNS if header_key(name) in roles}
    if not (locating := [name for name in LOCATING_COLUMNS if name in columns]):
        return {}
    rows = roles["patientid"].rows
    masks = roles["mask"].cells if "mask" in roles else [""] * len(rows)
    unreadable = {problem.row: problem for column in columns.values() for problem in column.parse_problems}
    numbers = {
        row: {name: float(column.numbers[at]) for name, column in columns.items() if not math.isnan(column.numbers[at])}
        for at, row in enumerate(rows)
    }
    marked = [
        row for row, mask in zip(rows, masks) if not mask and (numbers[row].keys() - _DIAMETERS or row in unreadable)
    ]
    if not marked and any(masks) and any(numbers[row].keys() & locating for row in rows):
        problems.append(
            Problem(
                "Every row has a mask, so its mark is not used. To use the marks, say --column mask=.", warning=True
            )
        )
    if not marked:
        return {}
    if not settings.coordinates:
        ignoring = " --column ".join(f"{name}=" for name in locating)
        raise InputError(f"{roles['patientid'].source} has the coordinates of marks. {_WHICH_COORDINATES}{ignoring}.")
    _refuse_millimetres_as_voxels(columns, settings)
    marks: dict[int, TypedMark | None] = dict.fromkeys(marked)
    for row in marked:
        if row in unreadable:
            problems.append(unreadable[row])
            continue
        try:
            marks[row] = _mark(numbers[row], settings)
        except InputError as error:
            problems.append(Problem(str(error), row))
    return marks


def _mark(numbers: Mapping[str, float], settings: MarkSettings) -> TypedMark:
    """The mark that one row's filled cells give."""
    sides, lowest, highest = (_along_axes(numbers, names) for names in (_SIDES, _LOWEST, _HIGHEST))
    diameters = {name: numbers[name] for name in _DIAMETERS if name in numbers}
    if len(lowest) != len(highest):
        raise InputError(
            f"a box's corners need the same axes of {listed(_LOWEST)} and {listed(_HIGHEST)}. Fill them in."
        )
    sizes = [*diameters, *(name for name in (_SIDES[0], _LOWEST[0]) if name in numbers)]
    if len(sizes) > 1:
        raise InputError(
            f"{' and '.join(sizes)} each give the mark's size. Blank all but one, or ignore a column, as in --column "
            f"{sizes[0]}=."
        )
    if lowest:
        # In voxels, the corners are the box's first and last voxel. A box in one slice has that slice under point_z.
        own_width = 1 if settings.coordinates in FIRST_VOXEL else 0
        sides = tuple(abs(high - low) + own_width for low, high in zip(lowest, highest))
        point = tuple((low + high) / 2 for low, high in zip(lowest, highest))
        point += (numbers["point_z"],) if len(point) == 2 and "point_z" in numbers else ()
    elif not (point := _along_axes(numbers, _POINT)):
        raise InputError(f"the mark has no position. Fill in {listed(_POINT)}.")
    if not all(size > 0 for size in (*sides, *diameters.values())):
        raise InputError("the mark has a size of 0 or less. Correct it; a box in one slice needs no depth.")
    return TypedMark(point, settings.coordinates, settings.slice_order, sides, **diameters)


def _along_axes(numbers: Mapping[str, float], names: tuple[str, ...]) -> tuple[float, ...]:
    """The values of three columns for x, y and z: none, those of x and y, or all."""
    given = [name for name in names if name in numbers]
    if given and (lacking := [name for name in names[:2] if name not in given]):
        raise InputError(f"the mark has {listed(given)}, but no {' and no '.join(lacking)}. Fill that in.")
    return tuple(numbers[name] for name in given)


def names_millimetres(header: str) -> bool:
    """Whether a header says that its column is in millimetres."""
    return "mm" in header_words(header).split()


def _refuse_millimetres_as_voxels(columns: Mapping[str, Column], settings: MarkSettings) -> None:
    """Stop if a column that --column has mapped is in millimetres by its header, and would be read as voxels."""
    for name, column in columns.items():
        if name != "diameter_mm" and names_millimetres(column.header) and settings.coordinates in FIRST_VOXEL:
            remedy = f'say --column "diameter_mm={column.header}"' if name == "diameter" else "convert it to voxels"
            raise InputError(
                f"{column.source}: with --coordinates {settings.coordinates}, {column.header} would be read as voxels. "
                f"If it is in millimetres, {remedy}; if not, rename it."
            )
