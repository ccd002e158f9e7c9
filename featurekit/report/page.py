"""The HTML pages: each is one file that opens offline. Every value is escaped, so a user's text stays text."""

import base64
import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from featurekit.cohort.lesions import Lesion, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.errors import Problem
from featurekit.report.formatting import is_short_number, lesion_name
from featurekit.report.parts import Block, Folded, Report, SideBySide, Text
from featurekit.storage import write

_LESIONS_A_PAGE = 1000


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _has_content(block: Block) -> bool:
    """Whether a block would show anything."""
    if isinstance(block, Folded | SideBySide):
        return any(map(_has_content, block.blocks))
    return bool(block.text if isinstance(block, Text) else block)


_environment = jinja2.Environment(loader=jinja2.PackageLoader("featurekit.report"), autoescape=True, lstrip_blocks=True)
_environment.filters |= {"data_url": _data_url, "lesion_name": lesion_name, "kind": lambda block: type(block).__name__}
_environment.tests |= {"short_number": is_short_number, "shown": _has_content}


def write_report(folder: Path, report: Report) -> None:
    """Write report.html, which takes in the figures and pictures that are in the folder."""
    page = _render("report.html", report=report, read=lambda path: (folder / path).read_bytes())
    write(folder / "report.html", page)


def short_page(title: str, blocks: Sequence[Block]) -> str:
    """A page of text and tables under one title."""
    return _render("short.html", title=title, blocks=blocks)


def write_gallery(
    path: Path,
    lesions: Sequence[Lesion],
    seen: Mapping[Scan, ScanSummary],
    counts: Mapping[str, Mapping[str, int]],
    problems: Sequence[Problem],
) -> None:
    """Write check.html: a cohort's problems, counts and crops. A large one goes on in check-2.html and so on."""
    starts = range(0, max(len(lesions), 1), _LESIONS_A_PAGE)
    names = [path.name] + [f"{path.stem}-{number}.html" for number in range(2, len(starts) + 1)]
    faulty = {problem.row for problem in problems}
    has_marks = any(summary.facts.is_marked for summary in seen.values())
    for name, start in zip(names, starts):
        values = {
            "counts": counts,
            "problems": problems if start == 0 else (),
            "faulty": faulty,
            "seen": seen,
            "has_marks": has_marks,
            "has_rings": any(summary.facts.ring for summary in seen.values()),
        }
        page = _render("check.html", lesions=lesions[start : start + _LESIONS_A_PAGE], pages=names, here=name, **values)
        write(path.with_name(name), page, durable=False)
    for stale in path.parent.glob(f"{path.stem}-*.html"):
        if stale.name not in names and stale.stem.rpartition("-")[2].isdigit():
            stale.unlink(missing_ok=True)


def notebook_frame(page: str, title: str, height: int) -> str:
    """A page in a frame that is `height` lines tall and runs no script, for a notebook."""
    style = f"width:100%;height:{height}em;border:0"
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="{style}" title="{title}"></iframe>'


def _render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(values)
