"""report.html: one file that opens offline."""

from pathlib import Path

from featurekit.report import text
from featurekit.report.figures import write_figures
from featurekit.report.templating import load, render
from featurekit.storage import write


def begin_report(folder: Path, part: text.Summary) -> None:
    """Do what a part of the results already allows, which leaves `write_report` little."""
    write_figures(folder / "figures", part)
    for template in ("base.html", "report.html", "methods.html"):
        load(template)


def write_report(folder: Path, summary: text.Summary) -> None:
    """From the content of results.json, and the pictures that it names."""
    write_figures(folder / "figures", summary)
    page = render(
        "report.html",
        **summary,
        answer=text.answer(summary),
        figures={path.stem: path.read_bytes() for path in folder.glob("figures/*.svg")},
        pictures={one["picture"]: (folder / one["picture"]).read_bytes() for one in summary.get("examples", [])},
        METRICS=text.METRICS,
        GRID_METRICS=text.GRID_METRICS,
        COMPARED=text.COMPARED,
    )
    write(folder / "report.html", page)
