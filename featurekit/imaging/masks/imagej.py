"""Reading ImageJ's .roi files and RoiSet.zip. Coordinates are pixels of the image as stored, from its corner.

Points and straight lines are marks, whose coordinates count from the centre of the first pixel.
"""

import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from featurekit.errors import InputError
from featurekit.imaging.limits import MAX_ARCHIVE_BYTES, MAX_ARCHIVE_MEMBERS
from featurekit.imaging.marks.drawing import click_at, diameter_between
from featurekit.imaging.masks.polygons import Outlines, rasterise_slices
from featurekit.imaging.masks.structures import MaskFile, Structure
from featurekit.imaging.volume import Mask, Volume

_AREAS = (ROI_TYPE.POLYGON, ROI_TYPE.RECT, ROI_TYPE.OVAL, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
# The ROI Manager's own names: slice-row-column or row-column, and a counter for repeats.
_AUTOMATIC_NAME = re.compile(r"(?:(\d{4,})-)?\d{4,}-\d{4,}(?:-\d{1,3})?")
_ARC_POINTS = 90
# A composite ROI is a path of java.awt.geom.PathIterator: each segment's type, then this many points.
_MOVE, _LINE, _QUADRATIC, _CUBIC, _CLOSE = range(5)
_SEGMENT_POINTS = {_MOVE: 1, _LINE: 1, _QUADRATIC: 2, _CUBIC: 3, _CLOSE: 0}
# (row, column). The nudges give a centre that lies exactly on an edge to the same side as ImageJ does.
_PIXEL_CENTRE = np.array([0.5 - 1e-7, 0.5 - 1e-4])


def read(path: Path) -> MaskFile:
    """Open an ImageJ .roi file or a zip of them, and group its ROIs into structures.

    ROIs of one name make one structure, and so do unnamed ones that each have a slice to themselves. A file
    without outlines has a structure for each point and line.
    """
    rois = _rois(path)
    if not any(roi.roitype in _AREAS for roi in rois):
        marks = [(roi.name, draw) for roi in rois for draw in _marks(roi, path)]
        return MaskFile([Structure(name, str(n), draw) for n, (name, draw) in enumerate(marks, 1)])
    rois = [roi for roi in rois if roi.roitype in _AREAS]
    unnamed = [roi for roi in rois if _AUTOMATIC_NAME.fullmatch(roi.name)]
    on_separate_slices = len({_position(roi) for roi in unnamed}) == len(unnamed) > 1
    groups: dict[str, list[ImagejRoi]] = defaultdict(list)
    for roi in rois:
        groups["unnamed" if on_separate_slices and _AUTOMATIC_NAME.fullmatch(roi.name) else roi.name].append(roi)
    return MaskFile(
        [Structure(name, str(n), partial(_draw, group, path)) for n, (name, group) in enumerate(groups.items(), 1)]
    )


def _rois(path: Path) -> list[ImagejRoi]:
    too_large = InputError(
        f"{path} is above the limit of {MAX_ARCHIVE_MEMBERS:,} ROIs or {MAX_ARCHIVE_BYTES >> 20} MB unpacked. "
        "Save one lesion's ROIs alone."
    )
    if path.stat().st_size > MAX_ARCHIVE_BYTES:
        raise too_large
    if path.suffix.lower() == ".roi":
        return [_parse(path.read_bytes(), path.stem)]
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > MAX_ARCHIVE_MEMBERS or sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
            raise too_large
        names = [name for name in archive.namelist() if name.lower().endswith(".roi") and "__MACOSX" not in name]
        return [_parse(archive.read(name), Path(name).stem) for name in names]


def _parse(data: bytes, name: str) -> ImagejRoi:
    # The second header, which holds the stack position and follows the coordinates, has 64 bytes.
    second_header = int.from_bytes(data[60:64], "big")
    if len(data) < second_header + 64:
        raise ValueError(f"ROI {name} is cut short")
    roi = ImagejRoi.frombytes(data)
    roi.name = roi.name or name
    return roi


def _position(roi: ImagejRoi) -> int:
    """The slice, counted from 1, or 0 if the ROI does not say."""
    match = _AUTOMATIC_NAME.fullmatch(roi.name)
    return roi.z_position or roi.position or int((match and match[1]) or 0)


def _draw(rois: list[ImagejRoi], path: Path, image: Volume) -> Mask | None:
    """Rasterise ROIs onto the image's grid, or return None if they cover no voxel."""
    slices: dict[int, list[Outlines]] = defaultdict(list)
    for roi in rois:
        outlines = [np.asarray(points, float)[:, ::-1] - _PIXEL_CENTRE for points in _outlines(roi, path)]
        slices[_slice(roi, _position(roi), path, image)].append(outlines)
    if image.shape[0] == 1 and len({_position(roi) for roi in rois}) > 1:
        raise InputError(f"{path} outlines several slices, but {image.path} is one. Name the whole stack as the image.")
    return rasterise_slices(slices, image.shape)


def _marks(roi: ImagejRoi, path: Path) -> list[Callable[[Volume], Mask]]:
    """How to draw each point of an ROI, or its line."""
    points = np.asarray(roi.coordinates(), float)[:, ::-1]

    def draw(position: int, ends: np.ndarray, image: Volume) -> Mask:
        if roi.subtype == ROI_SUBTYPE.ARROW:
            raise InputError(f"{path} is an arrow, which only points at the lesion. Put a point or a line on it.")
        if roi.roitype not in (ROI_TYPE.POINT, ROI_TYPE.LINE):
            raise InputError(
                f"{path} is a {roi.roitype.name.lower()} ROI, which encloses no area. Draw an outline, a straight line "
                "or a point."
            )
        in_patient = image.index_to_patient(np.insert(ends, 0, _slice(roi, position, path, image), axis=1))
        return click_at(image, in_patient[0]) if len(ends) == 1 else diameter_between(image, in_patient)

    if roi.roitype != ROI_TYPE.POINT:
        return [partial(draw, _position(roi), points)]
    # The multi-point tool keeps a slice for each point.
    positions = [0] * len(points) if roi.counter_positions is None else roi.counter_positions.tolist()
    return [partial(draw, position or _position(roi), point[None]) for position, point in zip(positions, points)]


def _slice(roi: ImagejRoi, position: int, path: Path, image: Volume) -> int:
    """Return the index of the image slice that ImageJ shows at a position of its stack, counted from 1."""
    if image.shape[0] == 1:
        return 0
    if not 1 <= position <= image.shape[0]:
        cause = f"is on slice {position}" if position else "does not say which slice it is on"
        raise InputError(
            f"{path}: ROI {roi.name} {cause}, and {image.path} has {image.shape[0]}. Name the slice's own file as the "
            "image, or draw on this stack and save through the ROI Manager."
        )
    if image.stack_order is None:
        raise InputError(
            f"{image.path} repeats its instance numbers, so slice {position} of {path} cannot be found. Save the stack "
            "from ImageJ as TIFF, and name that as the image."
        )
    return image.stack_order[position - 1]


def _outlines(roi: ImagejRoi, path: Path) -> Outlines:
    """Return an ROI's polygons as (x, y) points.

    Ovals and rectangles are built here: roifile gives an oval too few points, and a rectangle no rounded corners.
    """
    if roi.options & ROI_OPTIONS.SPLINE_FIT:
        raise InputError(
            f"{path}: ROI {roi.name} is a fitted spline, of which only the handles are stored. In ImageJ apply "
            "Edit > Selection > Interpolate, and save it again."
        )
    if roi.multi_coordinates is not None:
        return _flatten(roi.multi_coordinates)
    if roi.roitype not in (ROI_TYPE.OVAL, ROI_TYPE.RECT):
        return list(roi.coordinates(multi=True))
    corner = np.array([roi.left, roi.top], float)
    size = np.array([roi.right, roi.bottom]) - corner
    if roi.subpixelrect:
        corner, size = np.array([roi.xd, roi.yd]), np.array([roi.widthd, roi.heightd])
    radii = size / 2 if roi.roitype == ROI_TYPE.OVAL else np.minimum(roi.rounded_rect_arc_size, size) / 2
    arcs = []
    for quarter, side in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
        angles = np.linspace(quarter, quarter + 1, _ARC_POINTS) * np.pi / 2
        centre = corner + size / 2 + (size / 2 - radii) * side
        arcs.append(centre + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    return [np.concatenate(arcs)]


def _flatten(segments: np.ndarray) -> Outlines:
    """A composite ROI's path as polygons. roifile reads only straight segments."""
    outlines: list[list[np.ndarray]] = []
    position = 0
    while position < len(segments):
        kind = int(segments[position])
        end = position + 1 + 2 * _SEGMENT_POINTS[kind]
        points = segments[position + 1 : end].astype(float).reshape(_SEGMENT_POINTS[kind], 2)
        position = end
        if kind == _MOVE:
            outlines.append([points])
        elif kind == _CLOSE:
            outlines[-1].append(outlines[-1][0])
        elif kind == _LINE:
            outlines[-1].append(points)
        else:
            outlines[-1].append(_bezier(np.vstack([outlines[-1][-1][-1], points])))
    return [np.concatenate(pieces) for pieces in outlines]


def _bezier(controls: np.ndarray) -> np.ndarray:
    degree = len(controls) - 1
    along = np.linspace(0, 1, _ARC_POINTS)[:, None]
    order = np.arange(degree + 1)
    weights = np.array([math.comb(degree, k) for k in order]) * along**order * (1 - along) ** (degree - order)
    return weights @ controls
