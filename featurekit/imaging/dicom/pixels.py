"""DICOM pixels. pydicom interprets them, and imagecodecs decompresses every JPEG family for it.

The module is a pydicom decoding plugin: `is_available`, `DECODER_DEPENDENCIES` and `decode_frame` are that interface.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

from featurekit.errors import InputError
from featurekit.imaging.dicom.headers import Frame, read_dataset
from featurekit.imaging.files import decoding
from featurekit.imaging.volume import Box, grey

_JPEG_FAMILIES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_END_OF_IMAGE = b"\xff\xd9"
DECODER_DEPENDENCIES = dict.fromkeys(_JPEG_FAMILIES, ("imagecodecs",))


class SliceReader:
    """Reads boxes from a stack, decoding each slice when it is first needed."""

    def __init__(self, frames: Sequence[Frame], shape: tuple[int, int]) -> None:
        self._frames, self._shape = frames, shape
        self._decoded: dict[int, np.ndarray] = {}
        self._open: tuple[Path, pydicom.Dataset] | None = None

    def __call__(self, box: Box) -> np.ndarray:
        planes = []
        for index in range(len(self._frames))[box[0]]:
            frame = self._frames[index]
            if index not in self._decoded:
                self._decoded[index] = self._decode(frame)
            planes.append(self._decoded[index][box[1:]] * np.float32(frame.slope) + np.float32(frame.intercept))
        return np.stack(planes)

    def _decode(self, frame: Frame) -> np.ndarray:
        with decoding(frame.path):
            if self._open is None or self._open[0] != frame.path:
                self._open = frame.path, read_dataset(frame.path)
            dataset = self._open[1]
            pixels = stored_pixels(dataset, frame.index, frame.path)
            if dataset.PhotometricInterpretation == "PALETTE COLOR":
                pixels = apply_color_lut(pixels, dataset)
            elif dataset.get("ModalityLUTSequence"):
                pixels = apply_modality_lut(pixels, dataset)
            return (grey(pixels) if pixels.ndim == 3 else pixels).reshape(self._shape)


def stored_pixels(dataset: pydicom.Dataset, index: int, path: Path) -> np.ndarray:
    """One frame as (rows, columns), or as RGB in a last axis."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = _decoder(syntax)
    except NotImplementedError:
        raise InputError(f"{path} is compressed as {syntax.name}, which is not read. Export it uncompressed.") from None
    return decoder.as_array(dataset, index=index)[0]


@cache
def _decoder(syntax: uid.UID) -> Decoder:
    if syntax not in _JPEG_FAMILIES:
        return get_decoder(syntax)
    decoder = Decoder(syntax)  # our own, so that other users of pydicom in this process are not affected
    decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    return decoder


def is_available(syntax: str) -> bool:
    return syntax in _JPEG_FAMILIES


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    if _END_OF_IMAGE not in source[-16:] and runner.transfer_syntax not in uid.JPEG2000TransferSyntaxes:
        raise ValueError("the compressed frame is incomplete")  # libjpeg would fill the rest with grey
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        pixels = imagecodecs.jpeg2k_decode(source, numthreads=1)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(source)
    elif runner.samples_per_pixel == 3:
        # The same space in and out leaves the components as stored, for pydicom to convert as the header says.
        space = "RGB" if runner.photometric_interpretation == "RGB" else "YCbCr"
        pixels = imagecodecs.jpeg8_decode(source, colorspace=space, outcolorspace=space)
    else:
        pixels = imagecodecs.jpeg8_decode(source)
    runner.set_option("planar_configuration", int(pixels.ndim == 3 and pixels.shape[-1] != runner.samples_per_pixel))
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()
