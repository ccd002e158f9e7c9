"""The images and outlines of an export, as far as names and headers show them."""

from dataclasses import dataclass
from pathlib import Path

from featurekit.imaging.dicom.headers import Header
from featurekit.imaging.dicom.series import Series


@dataclass(frozen=True, eq=False)
class ExportItem:
    """An image or a mask that was found in an export.

    `parts` are the folders below the export and the file name without its extension. Only DICOM has a `header`. A
    folder that the user named as one of images or masks is not among the parts, but is the `folder`. `stages` are the
    export's folders that are known to be classes, though they may be called T1 and T2.
    """

    path: Path
    parts: tuple[str, ...]
    header: Header | None
    folder: str = ""
    stages: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class ExportImage(ExportItem):
    """An image in an export: a DICOM series, an image file, or one volume of a 4D file.

    `volume` counts from 1 in a 4D file. `channel` names that volume, or a file among nnU-Net's channels.
    """

    series: Series | None = None
    volume: int = 0
    channel: str = ""

    @property
    def selector(self) -> str:
        """The value for the manifest's `series` column that selects this image."""
        return next(iter(self.series.names), "") if self.series else str(self.volume or "")

    def is_selected_by(self, series: str) -> bool:
        """Whether a cell of a sheet's `series` column names this image."""
        return series.casefold() in (map(str.casefold, self.series.names) if self.series else [self.selector])

    @property
    def acquisition(self) -> object:
        """A key that is equal for images that were acquired together.

        These are all volumes of a file, or the stacks of a series other than CT that lie at the same positions.
        """
        if self.series and self.series.distinction and self.series.header.modality != "CT":
            header = self.series.header
            positions = frozenset(frame.position for frame in self.series.frames)
            return header.patient_id, header.series_uid or header.path.parent, header.series_number, positions
        return self.path if self.volume else self

    def __str__(self) -> str:
        details = [self.channel] if self.volume else []
        if self.series:
            details = [self.series.header.description or self.series.header.series_number, self.series.distinction]
        return f"{self.path} ({', '.join(filter(None, details))})" if details else str(self.path)


@dataclass(frozen=True, eq=False)
class ExportMask(ExportItem):
    """A mask file in an export, such as a label map, a DICOM SEG or an RTSTRUCT.

    `structures` has a name and a `roi` for each structure. Those of a label map are not known without its voxels.
    """

    structures: tuple[tuple[str, str], ...] = ()
    series_uids: frozenset[str] = frozenset()
    instance_uids: frozenset[str] = frozenset()
    frames_of_reference: frozenset[str] = frozenset()
