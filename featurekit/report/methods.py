"""The Methods of a manuscript. Their words are in templates/methods, a file a paragraph and a file an outcome."""

from dataclasses import dataclass, field
from typing import Any

import jinja2
import msgspec

from featurekit.errors import counted
from featurekit.report import references
from featurekit.report.outcomes import Presenter
from featurekit.report.paired_tests import paired_test_sentences
from featurekit.report.parts import Paragraph
from featurekit.report.study_facts import StudyFacts
from featurekit.report.tables.acquisition import acquisition_sentences
from featurekit.report.wording import score_name
from featurekit.results.record import Record

_HEADINGS = {
    "patients": "Patients",
    "imaging": "Imaging",
    "preprocessing": "Segmentation and preprocessing",
    "features": "Features",
    "model": "Model",
    "comparators": "Comparators",
    "validation": "Validation",
    "statistics": "Statistical analysis",
}
_TABLES_SHOWN = {"imaging": ("acquisition",), "statistics": ("metrics-checklist",)}


def _in_words(items: list[str]) -> str:
    """'a, b and c'."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


# The text is plain: whatever lays it out escapes it.
_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("featurekit.report", "templates/methods"), undefined=jinja2.StrictUndefined
)
_environment.filters |= {"counted": counted, "in_words": _in_words}


@dataclass
class _Margin:
    """What a template notes beside its text."""

    gaps: list[str] = field(default_factory=list)
    cited: list[str] = field(default_factory=list)

    def gap(self, missing: str) -> str:
        self.gaps.append(missing)
        return ""

    def cite(self, key: str) -> str:
        self.cited.append(key)
        return references.in_text(key)

    def cite_backbone(self, backbone: str) -> str:
        """The name with its citation, or with a gap for one."""
        if key := references.backbone_reference(backbone):
            return f"{backbone} ({self.cite(key)})"
        self.gap(f"A reference for {backbone}.")
        return backbone


def load_methods_templates() -> None:
    for name in _HEADINGS:
        _environment.get_template(f"{name}.txt")


def methods_paragraphs(presenter: Presenter, record: Record[Any]) -> list[Paragraph]:
    """Those that this study has something to say in."""
    values = msgspec.structs.asdict(record) | vars(StudyFacts.of(record))
    values |= {
        "metric": presenter.metric,
        "score_name": score_name(record),
        "acquisition_sentences": acquisition_sentences(record),
        "differences": [comparison.gain for comparison in (*record.comparisons, *record.test_comparisons)],
        "paired_test_sentences": paired_test_sentences,
        "outcome_template": f"{type(record.outcome).__struct_config__.tag}.txt",
    }
    paragraphs = [_paragraph(name, heading, values) for name, heading in _HEADINGS.items()]
    return [paragraph for paragraph in paragraphs if paragraph.text]


def _paragraph(name: str, heading: str, values: dict[str, Any]) -> Paragraph:
    margin = _Margin()
    notation = {"gap": margin.gap, "cite": margin.cite, "cite_backbone": margin.cite_backbone}
    outcome_part = _environment.get_template(values["outcome_template"]).make_module(values | notation)
    written = _environment.get_template(f"{name}.txt").render(values | notation, outcome_part=outcome_part)
    lines = [line.strip() for line in written.splitlines()]
    text = " ".join(line for line in lines if line)
    gaps = tuple(dict.fromkeys(margin.gaps))
    cited = tuple(dict.fromkeys(margin.cited))
    return Paragraph(heading, text, gaps, cited, _TABLES_SHOWN.get(name, ()))
