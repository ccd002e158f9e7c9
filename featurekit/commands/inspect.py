"""The command `inspect`: say what one image and its mask hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from featurekit.commands.options import FilePath, command
from featurekit.configuration import Option

if TYPE_CHECKING:
    from featurekit.imaging.inspection import Inspection


@command(
    image=Option("An image file, or a folder of DICOM files."),
    mask=Option("Its outline or mark: a label map, DICOM SEG or RTSTRUCT, or a file of 3D Slicer or ImageJ.", "FILE"),
    roi=Option("Which structure of the mask, by its name or number, if there are several.", "NAME"),
    series=Option("Which DICOM series, or which volume of a 4D file (the first is 1), if there are several.", "NAME"),
)
def inspect(image: FilePath, mask: FilePath | None = None, *, roi: str = "", series: str = "") -> Inspection:
    """Read an image, and a mask if given, as a study would.

    Voxels that are not numbers stay out of the means.

    Parameters
    ----------
    image : path
        An image file, or a folder of DICOM files.
    mask : path
        Its outline or mark: a label map, DICOM SEG or RTSTRUCT, or a file of 3D Slicer or ImageJ.
    roi : str
        Which structure of the mask, by its name or number, if there are several.
    series : str
        Which DICOM series, or which volume of a 4D file (the first is 1), if there are several.

    Returns
    -------
    Inspection
        What the files hold, as `featurekit inspect --json` prints it.
    """
    from featurekit.imaging import inspection

    return inspection.inspect(image, mask, roi=roi, series=series)
