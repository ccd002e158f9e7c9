"""MetaImage: a text header, then raw or zlib-compressed voxels in the same file or another."""

import math
import zlib
from pathlib import Path

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.files import HEADER_BYTES, detached_data
from featurekit.imaging.limits import check_shape
from featurekit.imaging.volume import Volume, as_slices, axes_to_affine, grey

_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


def read(path: Path) -> Volume:
    header, end = _header(path)

    def numbers(default: np.ndarray, *synonyms: str) -> np.ndarray:
        given = next((header[key] for key in synonyms if key in header), None)
        return default if given is None else np.array(given.split(), float).reshape(default.shape)

    sizes = [int(size) for size in header["DimSize"].split()]
    channels = int(header.get("ElementNumberOfChannels", 1))
    check_shape([*sizes, channels], path)
    array = _voxels(path, header, end, (*sizes[::-1], channels))
    if channels > 1 and not (channels in (3, 4) and array.dtype == np.uint8):
        raise InputError(f"{path} has {channels} channels. Save each as a file of its own, and list them as phases.")
    directions = numbers(np.eye(len(sizes)), "TransformMatrix", "Orientation", "Rotation")
    steps = directions * numbers(np.ones(len(sizes)), "ElementSpacing", "ElementSize")[:, None]
    origin = numbers(np.zeros(len(sizes)), "Offset", "Position", "Origin")
    return Volume.from_array(
        path,
        as_slices(array[..., 0] if channels == 1 else grey(array), path),
        axes_to_affine(steps[:3, :3], origin[:3]),
        modality={"MET_MOD_CT": "CT", "MET_MOD_MR": "MR"}.get(header.get("Modality", ""), ""),
        display_values=array.dtype == np.uint8,
    )


def _header(path: Path) -> tuple[dict[str, str], int]:
    """The header's fields, and the offset at which it ends."""
    header: dict[str, str] = {}
    with path.open("rb") as stream:
        while "ElementDataFile" not in header:
            key, equals, value = stream.readline(HEADER_BYTES).decode("latin-1").partition("=")
            if not key or (key.strip() and not equals):
                raise ValueError("the MetaImage header ends before ElementDataFile")
            header[key.strip()] = value.strip()
        return header, stream.tell()


def _voxels(path: Path, header: dict[str, str], end: int, shape: tuple[int, ...]) -> np.ndarray:
    def flag(key: str, default: str = "false") -> bool:
        return header.get(key, default).lower() in ("true", "1")

    if not flag("BinaryData", "true"):
        raise InputError(f"{path} stores its voxels as text. Save it as binary MetaImage.")
    big_endian = flag("BinaryDataByteOrderMSB") or flag("ElementByteOrderMSB")
    dtype = np.dtype("<>"[big_endian] + _TYPES[header["ElementType"]])
    needed = math.prod(shape) * dtype.itemsize
    source = detached_data(path)
    skipped = int(header.get("HeaderSize", 0))
    with (source or path).open("rb") as stream:
        if skipped == -1:
            stream.seek(-needed, 2)
        else:
            stream.seek(skipped or (0 if source else end))
        data = stream.read()
    if flag("CompressedData"):
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # zlib or gzip framing
        data = inflater.decompress(data, needed + 1)
        if not inflater.eof:
            raise ValueError("the compressed voxels do not end where the header says")
    if not needed <= len(data) <= needed + 2:  # a line break may follow
        raise ValueError(f"{len(data):,} bytes of voxels where the header declares {needed:,}")
    return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)
