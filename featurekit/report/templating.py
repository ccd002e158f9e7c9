"""Filling in the templates. Every value is escaped, so a user's text stays text."""

import base64
from typing import Any

import jinja2

from featurekit.errors import counted, listed
from featurekit.report import text


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("featurekit.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_environment.filters |= {one.__name__: one for one in (text.number, text.interval, text.p_value, counted, listed)}
_environment.filters["data_url"] = _data_url


def render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(values)
