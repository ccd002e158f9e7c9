"""Limits on the size of input files. Each is checked from the headers, before memory is allocated."""

import math
from collections.abc import Sequence
from pathlib import Path

from featurekit.errors import InputError

MAX_VOXELS = 2_000_000_000  # a whole-body CT of 512 x 512 x 2,000 has a quarter of this
MAX_SLICE_PIXELS = 150_000_000
MAX_HEADER_LINE_BYTES = 2**24  # Slicer lists the UID of every slice of every time point on one line
MAX_FILES_IN_IMAGE = 50_000
MAX_FILES_IN_EXPORT = 5_000_000
MAX_MARKUPS_BYTES = 16 * 2**20
MAX_ARCHIVE_BYTES = 256 * 2**20
MAX_ARCHIVE_MEMBERS = 20_000


def check_shape(shape: Sequence[int], path: Path) -> None:
    """Refuse an image whose header declares no voxels or too many."""
    declared = " x ".join(str(length) for length in shape)
    if not shape or min(shape) < 1:
        raise InputError(f"{path} is damaged: its header declares {declared} voxels. Export it again.")
    lengths = sorted(int(length) for length in shape)
    if math.prod(lengths) > MAX_VOXELS or math.prod(lengths[-2:]) > MAX_SLICE_PIXELS:
        raise InputError(
            f"{path} declares {declared} voxels, above the limit of {MAX_VOXELS:,} a volume and "
            f"{MAX_SLICE_PIXELS:,} a slice. Crop it, or export it again if the header is damaged."
        )
