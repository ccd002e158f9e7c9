"""Pages and figures. A study's are drawn from its results alone."""

from pathlib import Path
from typing import Any


def draw(folder: Path, summary: dict[str, Any], *, whole: bool = True) -> None:
    """Write a study's report, or begin it. Only the process that runs this imports matplotlib."""
    from featurekit.report.page import begin_report, write_report

    (write_report if whole else begin_report)(folder, summary)
