"""What a paper calls the user's columns, their categories and the images."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from featurekit.analyses.record import Record
from featurekit.cohort.cells import category
from featurekit.cohort.columns import header_key
from featurekit.errors import InputError, listed
from featurekit.report.formatting import in_words

IMAGES_NAME, SITE_NAME = "images", "site"
_MODALITIES = {"MR": "MRI", "PT": "PET", "US": "ultrasound"}


def column_name(record: Record[Any], header: str) -> str:
    """A column's display name, or else its header."""
    return next((text for name, text in _given(record) if header_key(name) == header_key(header)), header)


def level_name(record: Record[Any], header: str, level: str) -> str:
    """The display name of one category of a column, or else that category as the sheet has it."""
    return next((text for name, text in _given(record) if _names_level(name, header, level)), level)


def term_name(record: Record[Any], term: str) -> str:
    """The display name of a formula's term, which is a header, or a header and a category around an equals sign."""
    header, equals, level = term.partition("=")
    if equals and (shown := (column_name(record, header), level_name(record, header, level))) != (header, level):
        return " = ".join(shown)
    return column_name(record, term)


def images_name(record: Record[Any]) -> str:
    """The images in a few words, such as "MRI (T2 and DWI)". It is blank for a table of features."""
    if not (images := record.images):
        return ""
    if (given := column_name(record, IMAGES_NAME)) != IMAGES_NAME:
        return given
    modalities = dict.fromkeys(_MODALITIES.get(name, name) for name in map(images.modality_of, images.phases) if name)
    name = in_words(modalities) if modalities else "images"
    phases = [
        phase for phase in record.counts.phases if _MODALITIES.get(phase.upper(), phase.upper()) not in modalities
    ]
    return f"{name} ({in_words(phases)})" if phases else name


def refuse_unknown_names(names: Iterable[str], columns: Mapping[str, Collection[str]]) -> None:
    """Stop at a --display-name that would name nothing, given each column's categories."""
    for name in names:
        if any(header_key(name) == header_key(header) for header in columns):
            continue
        if not any(_names_level(name, header, level) for header, levels in columns.items() for level in levels):
            raise InputError(
                f"--display-name names {name!r}, which is none of {listed(columns)}. Name one of those, or one of "
                "its categories, as in --display-name t_stage:3=T3. The outcome has --outcome-name and --class."
            )


def _given(record: Record[Any]) -> list[tuple[str, str]]:
    """The names of --display-name, before any with which the model was trained."""
    layers = (settings.get("display_name", {}) for settings in (record.settings, record.model_settings))
    return [(name, text) for layer in layers for name, text in layer.items() if text]


def _names_level(name: str, header: str, level: str) -> bool:
    column, colon, named = name.partition(":")
    return bool(colon) and header_key(column) == header_key(header) and category(named.strip()) == category(level)
