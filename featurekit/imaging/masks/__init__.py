"""Reading a mask of any supported format onto an image's own grid."""

from dataclasses import replace
from functools import reduce
from importlib import import_module
from operator import or_
from pathlib import Path

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.files import list_files, reporting_decode_errors, require_exists
from featurekit.imaging.images import reader_of
from featurekit.imaging.marks.drawing import diameter_between
from featurekit.imaging.masks.nifti_forms import draw_with_either_affine
from featurekit.imaging.masks.structures import MaskFile, absent_labels, select_structures
from featurekit.imaging.orientation import reorient
from featurekit.imaging.volume import Mask, Volume
from featurekit.settings import CLICK

IMAGEJ_ENDINGS = (".roi", ".zip")
MARKUPS_ENDINGS = (".mrk.json", ".fcsv")
#: DICOM modality -> the module of this package whose `read(path)` opens it.
DICOM_READERS = {"SEG": "dicom_seg", "RTSTRUCT": "rtstruct"}


def open_mask(path: Path) -> MaskFile:
    """Open a mask file, or a folder that holds only one, and list its structures."""
    require_exists(path)
    if path.is_dir() and len(inside := list_files(path)) == 1:
        path = inside[0]
    with reporting_decode_errors(path):
        return import_module(f"{__name__}.{_reader(path)}").read(path)


def read_mask(path: Path, image: Volume, roi: str = "") -> Mask:
    """Read the structure `roi` of a mask file onto the grid of `image`. Several joined by '+' give their union."""
    if path == image.path:
        raise InputError(f"{path} is given as image and as mask: the same file. Name the mask in its place.")
    file = open_mask(path)
    other_frame = file.frames_of_reference and image.frame_of_reference not in {*file.frames_of_reference, ""}
    if other_frame and file.instance_uids.isdisjoint(image.instance_uids):
        raise InputError(
            f"{path} belongs to a different frame of reference than {image.path}: it was drawn on another scan. "
            "Pair it with that scan."
        )
    absent = absent_labels(file, roi)
    if absent:
        roi = "+".join(part.strip() for part in roi.split("+") if part.strip() not in absent)
    masks = []
    for structure in select_structures(file.structures, roi, path):
        if structure.empty:
            raise InputError(f"{path}: channel {structure} is empty. Set `roi` to another, or leave this lesion out.")
        with reporting_decode_errors(path):
            # A label map's own grid decides between a NIfTI image's qform and sform; other masks try both.
            mask = structure.draw(image) if file.has_label_values else draw_with_either_affine(image, structure.draw)
        if mask is None:
            raise InputError(
                f"{path}: structure {structure} is empty on {image.path}. It lies outside that image in patient space, "
                "or overlaps no voxel's centre. Check that the two belong together and kept their geometry."
            )
        masks.append(mask)
    union = _joined(masks, image, path)
    notes = tuple(f"the mask has no label {label}, so the other labels of `roi` are used" for label in absent)
    return replace(union, notes=union.notes + notes)


def _joined(masks: list[Mask], image: Volume, path: Path) -> Mask:
    """The union of outlines, or the diameter between two points."""
    marks = [mask.mark for mask in masks if mask.mark]
    if len(masks) == 1 or len(marks) < len(masks):  # a label of one voxel may be part of an outline
        return reduce(or_, masks)
    if [mask.kind for mask in masks] != [CLICK, CLICK]:
        raise InputError(f"{path}: + joins outlines, or two points as the ends of a diameter. Set `roi` to one mark.")
    return diameter_between(image, reorient(image, None)[0].index_to_patient(np.array([mark.centre for mark in marks])))


def _reader(path: Path) -> str:
    """Return the name of the module in this package that reads a mask file."""
    reader = reader_of(path)
    if reader is not None:
        return {"nrrd": "slicer", "picture": "picture"}.get(reader, "labelmap")
    if path.suffix.lower() in IMAGEJ_ENDINGS:
        return "imagej"
    if path.name.lower().endswith((*MARKUPS_ENDINGS, ".json")):
        return "markups"
    from featurekit.imaging.dicom.headers import read_header

    header = read_header(path) if path.is_file() else None
    return DICOM_READERS.get(header.modality if header else "", "labelmap")
