"""Reading 3D Slicer's markups, .mrk.json and .fcsv. Each point, line and box is a structure."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.limits import MAX_MARKUPS_BYTES
from featurekit.imaging.marks.coordinates import TO_LPS, require_geometry
from featurekit.imaging.marks.drawing import box_around, click_at, diameter_between
from featurekit.imaging.masks.structures import MaskFile, Structure
from featurekit.imaging.orientation import patient_axes, reorient
from featurekit.imaging.volume import Mask, Volume

_Markup = tuple[str, Callable[[Volume], Mask]]  # its name, and how it is drawn
_MM_PER_UNIT = {"mm": 1.0, "um": 0.001}
_FCSV_SYSTEMS = {"0": "ras", "RAS": "ras", "1": "lps", "LPS": "lps"}  # numbers before Slicer 4.11
_FCSV_LABEL, _FCSV_STATUS, _FCSV_DEFINED = 11, 14, "2"  # Slicer 5 adds the status, which the header does not list


def read(path: Path) -> MaskFile:
    """Open a markups file. Points that were never placed are left out."""
    if path.stat().st_size > MAX_MARKUPS_BYTES:
        raise InputError(f"{path} is above the limit of {MAX_MARKUPS_BYTES >> 20} MB. Save one patient's marks alone.")

    def draw(markup: Callable[[Volume], Mask], image: Volume) -> Mask:
        require_geometry(image, "Save the image from 3D Slicer as NRRD, and name that file.")
        return markup(image)

    markups = _of_fcsv(path) if path.suffix.lower() == ".fcsv" else _of_json(path)
    return MaskFile([Structure(name, str(n), partial(draw, markup)) for n, (name, markup) in enumerate(markups, 1)])


def _of_json(path: Path) -> Iterator[_Markup]:
    for markup in json.loads(path.read_bytes())["markups"]:
        unit = markup.get("coordinateUnits", "mm")
        scale = _MM_PER_UNIT[unit if isinstance(unit, str) else unit[0]]
        to_lps = TO_LPS[markup.get("coordinateSystem", "LPS").lower()]
        placed = [
            point
            for point in markup.get("controlPoints", [])
            if "position" in point and point.get("positionStatus", "defined") == "defined"
        ]
        points = [np.array(point["position"], float) * to_lps * scale for point in placed]
        labels = [str(point.get("label", "")) for point in placed]
        # Slicer saves no name, but labels the points of a line L as L-1 and L-2.
        name = markup.get("name") or re.sub(r"-\d+$", "", "".join(labels[:1]))
        if markup["type"] == "Fiducial":
            yield from ((label, partial(click_at, point=point)) for label, point in zip(labels, points))
        elif markup["type"] == "Line":
            if len(points) == 2:
                yield name, partial(diameter_between, ends=np.array(points))
        elif markup["type"] == "ROI":
            if any(markup["size"]):
                yield name, partial(_box, markup, to_lps, scale)
        else:
            yield name, partial(_refuse, path, markup["type"])


def _box(markup: dict[str, Any], to_lps: np.ndarray, scale: float, image: Volume) -> Mask:
    """Draw an ROI as a box along the image's axes. Of a rotated one, it is the box around the ellipsoid."""
    size = np.array(markup["size"], float) * scale
    axes = to_lps[:, None] * np.reshape(markup.get("orientation", np.eye(3)), (3, 3))  # one a column
    if np.allclose(np.abs(axes), np.eye(3), atol=1e-3):
        sides = size[patient_axes(image)]
    else:
        upright, _ = reorient(image, None)
        # The rows of `to_image` are at right angles even if the gantry was tilted.
        to_image = upright.steps @ np.linalg.inv(upright.affine[:3, :3])
        sides = np.linalg.norm(to_image @ axes * size, axis=1) * upright.spacing / np.diag(upright.steps)
    return box_around(image, np.array(markup["center"], float) * to_lps * scale, sides)


def _refuse(path: Path, kind: str, image: Volume) -> Mask:
    raise InputError(f"{path} holds a markup of the type {kind}. Mark the lesion with a point, a line or an ROI.")


def _of_fcsv(path: Path) -> Iterator[_Markup]:
    text = path.read_text("utf-8-sig", errors="replace")
    stated = re.search(r"^# CoordinateSystem = (\w+)", text, re.MULTILINE)
    if not (system := _FCSV_SYSTEMS.get(stated[1] if stated else "")):
        raise InputError(
            f"{path} does not say whether its coordinates are LPS or RAS. Open it in 3D Slicer, see that it lies on "
            "the lesion, and save it as .mrk.json."
        )
    rows = list(csv.reader(line for line in text.splitlines() if line.strip() and not line.startswith("#")))
    rows = [row for row in rows if row[_FCSV_STATUS : _FCSV_STATUS + 1] in ([], [_FCSV_DEFINED])]
    points = np.array([row[1:4] for row in rows], float).reshape(len(rows), 3) * TO_LPS[system]
    # The format has no types, but older versions of Slicer begin each point's ID with its markup's class.
    if len(rows) == 2 and rows[0][0].startswith("vtkMRMLMarkupsLineNode"):
        yield "", partial(diameter_between, ends=points)
    else:
        for row, point in zip(rows, points):
            yield "".join(row[_FCSV_LABEL : _FCSV_LABEL + 1]), partial(click_at, point=point)
