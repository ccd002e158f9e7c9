"""NIfTI-1 and NIfTI-2."""

import gzip
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from featurekit.errors import InputError
from featurekit.imaging.limits import check_shape
from featurekit.imaging.volume import UNPLACED, Volume, as_slices, grey

_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by xyzt_units: metres and microns
_NIFTI2_HEADER_BYTES = 540


def read(path: Path) -> Volume:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if compressed else path.open("rb") as stream:
        header = _header(stream, path)
        check_shape(header.get_data_shape(), path)
        stored = nibabel.volumeutils.array_from_file(
            header.get_data_shape(), header.get_data_dtype(), stream, header.get_data_offset(), mmap=False
        )
        stream.read(1)  # gzip compares its checksum only on reaching the end
    if stored.dtype.kind == "c":
        raise InputError(f"{path} holds complex numbers. Save their magnitude.")
    colour = stored.dtype.names is not None
    array = grey(structured_to_unstructured(stored.T)) if colour else stored.T
    placed = bool(header["sform_code"] or header["qform_code"])
    if placed:
        affine = (_RAS_TO_LPS @ header.get_best_affine())[:, [2, 1, 0, 3]]
    else:
        affine = UNPLACED @ np.diag([*(abs(step) or 1 for step in header["pixdim"][3:0:-1]), 1])
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
    slope, intercept = header.get_slope_inter()
    facts = {"display_values": True} if colour else {}
    return Volume.from_array(path, as_slices(array, path), affine, slope or 1, intercept or 0, placed=placed, **facts)


def _header(stream: IO[bytes] | gzip.GzipFile, path: Path) -> Any:
    block = stream.read(_NIFTI2_HEADER_BYTES)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr])
            header.set_data_offset(header.get_data_offset() or kind.single_vox_offset)
            return header
    raise InputError(f"{path} is damaged or not NIfTI: it lacks the header. Export it again.")
