"""The command `manuscript`: one paper for a study and its validations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from featurekit.commands.options import FilePath, Pairs, command, options_of, reworded
from featurekit.configuration import OPTIONS, Option, as_list, configure

_OUT = "featurekit-manuscript"


@command(
    study=Option("The folder of the finished study that developed the model."),
    validations=Option(
        "The folders in which `predict` validated that model, in the order that the manuscript gives them.",
        any_number=True,
    ),
    out=replace(OPTIONS["out"], help="Folder for manuscript.docx, its tables and its figures.", default=_OUT),
    excluded_before=reworded(
        "excluded_before",
        "For the flow diagram: patients whom you excluded before the study that developed the model, as in 'previous "
        "surgery=12', or none=0. For a validation, give it to `predict`.",
    ),
)
def manuscript(
    study: FilePath,
    *validations: FilePath | Sequence[FilePath],
    out: FilePath | None = None,
    outcome_name: str | None = None,
    time_unit: str | None = None,
    display_name: Pairs | None = None,
    excluded_before: Pairs | None = None,
) -> Path:
    """Write one manuscript for a study and any number of validations of its model.

    It is drawn from their stored results. Nothing is fitted, and none of their folders is changed.

    Parameters
    ----------
    study : path
        The folder of the finished study that developed the model.
    *validations : path or list of paths
        The folders in which `predict` validated that model, in the order that the manuscript gives them.
    out : path, default 'featurekit-manuscript'
        Folder for manuscript.docx, its tables and its figures.
    outcome_name : str
        What the report calls the outcome, such as 'lung metastasis'. By default its column's header.
    time_unit : str
        For survival: the unit of your times. By default it is days for dates, or what the header ends in. Choose from
        days, weeks, months, years.
    display_name : mapping, or NAME=VALUE once or in a list
        What the manuscript calls a column, as in 't_stage=T stage'; one of its categories, as in t_stage:3=T3; or the
        images, as in 'images=T2-weighted MRI'.
    excluded_before : mapping, or NAME=VALUE once or in a list
        For the flow diagram: patients whom you excluded before the study that developed the model, as in 'previous
        surgery=12', or none=0. For a validation, give it to `predict`.

    Returns
    -------
    Path
        The path of manuscript.docx.
    """
    settings = configure("manuscript", None, options_of(manuscript, locals()))
    from featurekit.joint_paper import write_joint_paper

    return write_joint_paper(
        Path(study), [Path(one) for given in validations for one in as_list(given)], Path(out or _OUT), settings
    )
