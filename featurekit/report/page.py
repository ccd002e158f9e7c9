"""report.html: one file that opens offline."""

from pathlib import Path

from featurekit.report import text
from featurekit.report.figures import write_figures
from featurekit.report.templating import render
from featurekit.storage import write


def write_report(folder: Path, summary: text.Summary) -> None:
    """From the content of results.json, and the pictures that it names."""
    page = render(
        "report.html",
        **summary,
        answer=text.answer(summary),
        figures=write_figures(folder / "figures", summary),
        pictures={one["picture"]: (folder / one["picture"]).read_bytes() for one in summary.get("examples", [])},
        METRICS=text.METRICS,
        GRID_METRICS=text.GRID_METRICS,
        COMPARED=text.COMPARED,
    )
    write(folder / "report.html", page)
