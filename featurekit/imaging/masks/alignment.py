"""Aligning a mask's grid with an image's: in patient space, or voxel for voxel where a file has no geometry."""

from dataclasses import replace
from functools import partial

import numpy as np

from featurekit.errors import InputError
from featurekit.imaging.images import reader_of
from featurekit.imaging.marks.drawing import outline_or_click
from featurekit.imaging.masks.grids import GridMatch, compare_grids
from featurekit.imaging.masks.nifti_forms import place_by_best_affine
from featurekit.imaging.masks.resample import resample_mask
from featurekit.imaging.masks.structures import with_note
from featurekit.imaging.volume import UNPLACED, Mask, Volume

LOST_HEADER = "the mask has lost its geometry, and is laid on the image voxel for voxel"


def align_mask(image: Volume, grid: Volume, mask: Mask | None) -> Mask | None:
    """Map a mask from its own `grid` to the grid of `image`, in patient space whenever both files have geometry.

    Returns None if the mask is None or covers no voxel of the image.
    """
    if mask is None:
        return None
    if image.placed and grid.placed:
        return place_by_best_affine(image, grid, partial(_by_geometry, mask=mask))
    if has_exif_transform(image) or has_exif_transform(grid):
        return _by_exif(image, grid, mask)
    return _by_index(image, grid, mask)


def _by_geometry(image: Volume, grid: Volume, mask: Mask) -> Mask | None:
    """Align a mask in patient space. If a file has lost its geometry, align by index where that is safe, or refuse."""
    lost = _lost_header(image, grid)
    if lost is None:
        return resample_mask(image, grid.affine, mask)
    # Array libraries disagree on whether slices or columns come first; only a difference in length shows which it was.
    axes_are_known = image.shape == grid.shape and image.shape[0] != image.shape[2]
    if lost is grid and _is_identity(grid) and axes_are_known:
        return with_note(_by_index(image, replace(grid, placed=False), mask), LOST_HEADER)
    other = image if lost is grid else grid
    default = "the identity: 1 mm voxels at the origin" if _is_identity(lost) else "the default origin of 0"
    raise InputError(
        f"{lost.path} seems to have lost its geometry: its header has {default}, which does not match {other.path}. "
        "Save it again on the other file's grid, with that file's origin, spacing and direction."
    )


def _lost_header(image: Volume, grid: Volume) -> Volume | None:
    """Return whichever of the two seems to have lost its geometry, or None.

    Such a file has the default origin of 0, and the other file's grid does not confirm that position.
    """
    # No scanner puts its first voxel exactly at the origin.
    suspects = [volume for volume in (grid, image) if not volume.instance_uids and not volume.affine[:3, 3].any()]
    if not suspects or (agreement := compare_grids(image, grid)) >= GridMatch.EXTENT:
        return None
    identities = [volume for volume in suspects if _is_identity(volume)]
    if sorted(image.shape) == sorted(grid.shape):
        return (identities or suspects)[0]
    return identities[0] if identities and agreement == GridMatch.NONE else None


def _is_identity(volume: Volume) -> bool:
    """Whether the affine is the identity, in ITK's axes or in nibabel's, which differ in sign."""
    return np.allclose(np.abs(volume.affine[:3]), np.abs(UNPLACED[:3]))


def _by_index(image: Volume, grid: Volume, mask: Mask) -> Mask | None:
    """Align a mask voxel for voxel. On a multi-slice DICOM series its slices are taken in ImageJ's stack order."""
    lacking = image.path if grid.placed else grid.path
    if image.shape != grid.shape:
        raise InputError(
            f"{grid.path} has {grid.shape[::-1]} voxels and {image.path} has {image.shape[::-1]}. They cannot be "
            f"aligned, since {lacking.name} has no geometry. Save the mask at the image's size."
        )
    if image.shape[0] == 1 or not (image.instance_uids or grid.instance_uids):
        return outline_or_click(image, mask)
    if image.stack_order is None or (image.placed and not grid.path.name.lower().endswith((".tif", ".tiff"))):
        raise InputError(
            f"{lacking} has no geometry, so the order of the mask's slices against the DICOM series is unknown. "
            "Save the mask with its position in the patient."
        )
    voxels = np.zeros((image.shape[0], *mask.voxels.shape[1:]), bool)
    voxels[list(image.stack_order[mask.box[0]])] = mask.voxels
    in_order = Mask.trimmed(mask.start * [0, 1, 1], voxels, mask.notes)
    return in_order and outline_or_click(image, in_order)


def has_exif_transform(volume: Volume) -> bool:
    """Whether a volume is a picture that its EXIF orientation, held in its affine, rotates or mirrors."""
    as_stored = np.array_equal(np.sign(volume.affine[:3, :3]), UNPLACED[:3, :3])
    return not as_stored and reader_of(volume.path) == "picture"


def _by_exif(image: Volume, grid: Volume, mask: Mask) -> Mask | None:
    """Align a mask where either picture has an EXIF orientation. Refuses one that fits both as shown and as stored.

    Some drawing programs obey EXIF orientation and others, such as ImageJ, do not.
    """
    shown_image, shown_grid = _as_shown(image), _as_shown(grid)
    if compare_grids(shown_image, shown_grid) < GridMatch.EXTENT:
        return _by_index(image, grid, mask)
    as_shown = resample_mask(shown_image, shown_grid.affine, mask)
    if as_shown is None or has_exif_transform(grid) or image.shape != grid.shape:
        return as_shown and (outline_or_click(image, as_shown) if as_shown.mark else as_shown)
    if np.array_equal(as_shown.start, mask.start) and np.array_equal(as_shown.voxels, mask.voxels):
        return outline_or_click(image, mask)
    raise InputError(
        f"{image.path} is rotated or mirrored by its EXIF orientation, and {grid.path} fits it both as shown and as "
        "stored. Open the image in the program in which the mask was drawn, and save it from there as BMP or "
        "without EXIF data."
    )


def _as_shown(volume: Volume) -> Volume:
    """The volume with pixels of size 1, and the top left one of the picture as it is shown at the origin."""
    affine = UNPLACED.copy()
    if has_exif_transform(volume):
        affine[:3, :3] = np.sign(volume.affine[:3, :3])
        affine[:2, 3] = -np.minimum(affine[:2, :3], 0) @ (np.array(volume.shape) - 1)
    return replace(volume, affine=affine)
