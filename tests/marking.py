"""Marks in each of the files that hold them, laid out as those programs' documentation describes."""

import json
from pathlib import Path

import numpy as np
from makers import read_rows, write_rows
from roifile import ROI_TYPE, ImagejRoi

TO_RAS = np.array([-1, -1, 1])


def save_markups(path, kind, points=(), system="LPS", **fields):
    """A .mrk.json file of one markup. `points` are in its own coordinate system."""
    controls = [{"label": f"F-{n}", "position": list(map(float, point))} for n, point in enumerate(points, 1)]
    markup = {"type": kind, "coordinateSystem": system, "controlPoints": controls} | fields
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({"@schema": "markups-schema-v1.0.3.json#", "markups": [markup]}, default=list))
    return Path(path)


def save_fcsv(path, points, system="LPS", node="vtkMRMLMarkupsFiducialNode", status=""):
    header = ["# Markups fiducial file version = 4.11", f"# CoordinateSystem = {system}"]
    header.append("# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID")
    rows = [f"{node}_{n},{x},{y},{z},0,0,0,1,1,1,0,F-{n},,{status}" for n, (x, y, z) in enumerate(points, 1)]
    Path(path).write_text("\r\n".join([*header, *rows, ""]))
    return Path(path)


def save_imagej(path, points, position, line=False):
    """A point ROI, or a straight line, at (x, y) points. Slices count from 1."""
    if line:
        (x1, y1), (x2, y2) = points
        roi = ImagejRoi(roitype=ROI_TYPE.LINE, x1=x1, y1=y1, x2=x2, y2=y2, position=position)
    else:
        roi = ImagejRoi.frompoints(np.array(points))
        roi.roitype = ROI_TYPE.POINT
        if len(points) == 1:
            roi.position = position
        else:
            roi.counters, roi.counter_positions = np.zeros(len(points), np.uint8), np.array(position, np.uint32)
    roi.tofile(path)
    return Path(path)


def with_marks(manifest, name="marks.csv", **sizes):
    """A manifest of `make_cohort` with a mark in voxels in the place of each mask."""
    rows = [row | {"point_x": 24, "point_y": 19, "point_z": 4} for row in read_rows(manifest)]
    for number, row in enumerate(rows):
        del row["mask"]
        row |= {column: size + number % 3 for column, size in sizes.items()}
    return write_rows(Path(manifest).with_name(name), rows)
