"""One reader a format, each giving a Volume. A reader is imported when a file of its kind turns up."""

from importlib import import_module
from pathlib import Path

from featurekit.errors import InputError
from featurekit.imaging.files import decoding, require
from featurekit.imaging.volume import Volume

#: File ending -> the module of this package whose `read(path)` opens it. Everything else is taken for DICOM.
READERS = {
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".png": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
    ".tif": "picture",
    ".tiff": "picture",
    ".bmp": "picture",
}


def reader_of(path: Path) -> str | None:
    """The name of the reader for a file, or None for DICOM, which may have any name."""
    reader = next((reader for ending, reader in READERS.items() if path.name.lower().endswith(ending)), None)
    if reader is None or not path.is_file():
        return None
    with path.open("rb") as stream:
        return None if stream.read(132)[128:] == b"DICM" else reader


def open_image(path: Path, series: str = "") -> Volume:
    """Open an image file or a DICOM folder. `series` picks by UID, description or number."""
    require(path)
    with decoding(path):
        reader = reader_of(path)
        if reader is None:
            from featurekit.imaging.dicom.stack import read

            return read(path, series)
        if series:
            raise InputError(f"{path} is not DICOM, so it has no series {series!r}. Leave `series` blank.")
        return import_module(f"{__name__}.{reader}").read(path)
