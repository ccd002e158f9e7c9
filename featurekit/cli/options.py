"""Command-line options, made from the signatures of the Python API."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import click

from featurekit.cli.help import Argument
from featurekit.commands.options import PARAMETERS
from featurekit.configuration import Option, flag_of


def with_options_of(
    function: Callable[..., Any], *, but: Collection[str] = ()
) -> Callable[[click.Command], click.Command]:
    """Return a decorator that gives a click command the parameters of `function`, in front of its own."""

    def add(command: click.Command) -> click.Command:
        parameters = PARAMETERS[function].items()
        command.params[:0] = [_parameter(name, option) for name, option in parameters if name not in but]
        return command

    return add


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return only the options that the user gave, so that the function applies its own defaults to the rest."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def _parameter(name: str, option: Option) -> click.Parameter:
    default, flag = option.default, flag_of(name, option)
    if default is inspect.Parameter.empty:
        return Argument(name, option.help, repeats=option.any_number)
    if isinstance(default, bool):
        text = f"{option.help}  [default: on]" if default else option.help
        return click.Option([f"{flag}/--no-{flag.removeprefix('--')}", name], default=None, help=text)
    repeats = isinstance(default, tuple | Mapping) or option.by_phase
    text = f"{option.help} Repeatable." if repeats else option.help
    is_off = isinstance(default, float) and default == 0  # 0 turns such an option off, so no default is shown
    if default not in (None, "", (), {}) and not is_off:
        text += f"  [default: {', '.join(default) if repeats else default}]"
    if isinstance(default, int | float):
        return click.Option([flag, name], type=type(default), metavar=option.metavar or "N", help=text)
    kind = click.Choice(option.choices) if option.choices else str if option.by_phase else option.item
    return click.Option([flag, name], type=kind, multiple=repeats, metavar=option.metavar, help=text)
