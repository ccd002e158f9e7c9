"""Filling in the templates. Every value is escaped, so a user's text stays text."""

import base64
from typing import Any

import jinja2

from featurekit.errors import counted, listed
from featurekit.report import text


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


_environment = jinja2.Environment(loader=jinja2.PackageLoader("featurekit.report"), autoescape=True, lstrip_blocks=True)
_environment.filters |= {one.__name__: one for one in (text.number, text.interval, text.p_value, counted, listed)}
_environment.filters |= {
    "data_url": _data_url,
    "lesion_name": lambda name: f"lesion {name}" if name.isdigit() else name,
}
load = _environment.get_template


def render(template: str, **values: Any) -> str:
    return load(template).render(values)
