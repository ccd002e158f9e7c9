"""Finding the images and outlines in an export, from file names and headers."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from featurekit import parallel
from featurekit.cohort.export.channels import name_channels
from featurekit.cohort.export.items import ExportImage, ExportItem, ExportMask
from featurekit.cohort.export.names import stages_among, without_extension
from featurekit.cohort.export.notes import Notes
from featurekit.cohort.export.roles import FileRoleRules, Parts, find_folder
from featurekit.errors import InputError, listed
from featurekit.imaging.dicom.headers import Header, read_header
from featurekit.imaging.dicom.series import Series, group_into_series, without_localizers
from featurekit.imaging.files import list_files, reporting_decode_errors, require_exists
from featurekit.imaging.images import count_volumes, is_data_file, reader_of
from featurekit.imaging.limits import MAX_FILES_IN_EXPORT
from featurekit.imaging.masks import DICOM_READERS, IMAGEJ_ENDINGS, MARKUPS_ENDINGS, open_mask
from featurekit.progress import track

_FILES_PER_JOB = 500
_WORTH_PROCESSES = 4000  # files
_UNREADABLE = "Files that could not be read"
_ELSEWHERE = "Files outside the folders of images and masks, left out"


@dataclass(frozen=True)
class Remark:
    """An entry for `Notes`, in a form that a worker process can return."""

    kind: str
    text: str


def take_inventory(
    root: Path, roles: FileRoleRules, workers: int, notes: Notes
) -> tuple[list[ExportImage], list[ExportMask]]:
    """Find all images and masks under `root`, and note the files that are unreadable or left out."""
    require_exists(root)
    if not root.is_dir():
        raise InputError(f"{root} is a file. Name the folder that holds the export, and unpack it if it is an archive.")
    paths = list_files(root, MAX_FILES_IN_EXPORT)
    _require_folders(root, paths, roles)
    workers = workers if len(paths) >= _WORTH_PROCESSES else 1
    with parallel.on_processes(
        partial(_identify_or_report, root, roles), paths, workers, batch=_FILES_PER_JOB
    ) as results:
        findings = [finding for result in track(results, "Reading headers", len(paths)) for finding in result]
    for remark in (finding for finding in findings if isinstance(finding, Remark)):
        notes.add(remark.kind, remark.text)
    pictures = name_channels([finding for finding in findings if isinstance(finding, ExportImage)], notes)
    pictures += _series(root, roles, (finding for finding in findings if isinstance(finding, Header)), notes)
    outlines = [finding for finding in findings if isinstance(finding, ExportMask)]
    if stages := stages_among(folder for picture in pictures for folder in picture.parts[:-1]):
        pictures = [replace(picture, stages=stages) for picture in pictures]
        outlines = [replace(outline, stages=stages) for outline in outlines]
    return sorted(pictures, key=lambda picture: picture.path), outlines


def _require_folders(root: Path, paths: Sequence[Path], roles: FileRoleRules) -> None:
    for option, folders in (("--image-folder", roles.image_folders), ("--mask-folder", roles.mask_folders)):
        for folder in folders:
            if not any(find_folder(path.relative_to(root).parts, [folder]) for path in paths):
                present = sorted({name for path in paths for name in path.relative_to(root).parts[:-1]})
                raise InputError(
                    f"{option}: {root} has no files in a folder {'/'.join(folder)}. Its folders are {listed(present)}."
                )


def _series(root: Path, roles: FileRoleRules, headers: Iterable[Header], notes: Notes) -> list[ExportImage]:
    """Group DICOM headers into one image per series, without localizers, screenshots and series in other folders."""
    # Anonymisers may leave nothing in the headers to tell two patients' series apart, but their folders do.
    filed: dict[tuple[object, ...], list[Header]] = defaultdict(list)
    for header in headers:
        filed[header.patient_id, header.study_uid, None if header.series_uid else header.path.parent].append(header)
    pictures = []
    for study in map(group_into_series, filed.values()):
        proper = {id(series) for series in without_localizers(study) if not series.header.localizer}
        for series in study:
            picture, wanted = _picture(root, roles, series)
            if id(series) not in proper:
                notes.add("Localizers and screenshots, left out", picture)
            elif not wanted:
                notes.add(_ELSEWHERE, picture)
            else:
                pictures.append(picture)
    return pictures


def _picture(root: Path, roles: FileRoleRules, series: Series) -> tuple[ExportImage, bool]:
    """Return a DICOM series as an `ExportImage`, and whether its location lets it count as an image."""
    files = {frame.path for frame in series.frames}
    path = Path(os.path.commonpath(files))
    # The series' folder may itself be the one that the user named, so a file's name is put behind it.
    role = roles.of(_parts(root, path) if path in files else (*path.relative_to(root).parts, ""), "image")
    return ExportImage(
        path, tuple(filter(None, role.parts)), series.header, role.folder, series=series
    ), role.kind == "image"


def _parts(root: Path, path: Path) -> Parts:
    *folders, name = path.relative_to(root).parts
    return (*folders, without_extension(name))


def _identify_or_report(root: Path, roles: FileRoleRules, path: Path) -> Sequence[Header | ExportItem | Remark]:
    """Identify a file, or return a remark on why it cannot be read."""
    try:
        with reporting_decode_errors(path):
            return _identify(root, roles, path)
    except InputError as error:
        return [Remark(_UNREADABLE, str(error))]


def _identify(root: Path, roles: FileRoleRules, path: Path) -> Sequence[Header | ExportItem | Remark]:
    """Classify a file as a DICOM image's header, an image, a mask or something to leave out."""
    header = None
    has_structures = path.name.lower().endswith((*IMAGEJ_ENDINGS, *MARKUPS_ENDINGS, ".seg.nrrd"))
    if is_data_file(path):
        return []
    if not (has_structures or reader_of(path)):
        header = read_header(path)
        if header is None or header.modality not in DICOM_READERS:
            return [header] if header else []
        has_structures = True
    role = roles.of(_parts(root, path), "mask" if has_structures else "")
    if role.kind == "neither":
        return [Remark(_ELSEWHERE, str(path))]
    if role.kind == "image":
        return _volumes(ExportImage(path, role.parts, None, role.folder))
    outline = ExportMask(path, role.parts, header, role.folder)
    return [_with_structures(outline) if has_structures else outline]


def _volumes(picture: ExportImage) -> Sequence[ExportImage | Remark]:
    """Split a 4D image file into one `ExportImage` per volume."""
    try:
        with reporting_decode_errors(picture.path):
            count = count_volumes(picture.path)
    except InputError as error:
        # It keeps its row, so that `check` stops at it and no patient is dropped unseen.
        return [picture, Remark(_UNREADABLE, str(error))]
    return [picture] if count == 1 else [replace(picture, volume=number) for number in range(1, count + 1)]


def _with_structures(outline: ExportMask) -> ExportMask:
    """Return the outline with the structure names and DICOM references that its file holds."""
    file = open_mask(outline.path)
    if len(file.structures) == 1 and outline.path.name.lower().endswith(MARKUPS_ENDINGS):
        # Its file's name says more than a label that Slicer made up, such as F_1-1.
        return replace(outline, structures=(("", file.structures[0].name),))
    names = [structure.name for structure in file.structures]
    structures = []
    for structure in file.structures:
        unique = structure.name and names.count(structure.name) == 1
        structures.append((structure.name or structure.value, structure.name if unique else structure.value))
    return replace(
        outline,
        structures=tuple(structures),
        series_uids=file.series_uids,
        instance_uids=file.instance_uids,
        frames_of_reference=file.frames_of_reference,
    )
