"""What the commands' signatures share: their types, and the text that describes each option."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Union, cast

from featurekit.configuration import OPTIONS, Option, flag_of
from featurekit.errors import InputError
from featurekit.remedies import FLAGS, filter_remedies
from featurekit.settings import COMMAND_DEFAULTS

if TYPE_CHECKING:
    import pandas

Command = TypeVar("Command", bound=Callable[..., Any])
FilePath: TypeAlias = str | os.PathLike[str]
Sheet: TypeAlias = Union[FilePath, "pandas.DataFrame"]
Names: TypeAlias = str | Sequence[str]
Times: TypeAlias = float | Sequence[float]
#: One value for all phases, or a mapping from phases to values, or PHASE=VALUE once or in a list.
ByPhase: TypeAlias = float | Mapping[str, float | str] | Names
#: A mapping, or NAME=VALUE once or in a list.
Pairs: TypeAlias = Mapping[str, str] | Names
#: Names of featurekit's models, mappings from a name to a scikit-learn estimator, or a list of both.
Classifiers: TypeAlias = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]
ClassLabels: TypeAlias = Mapping[str, str | float | Sequence[str | float]] | Sequence[str | int]

#: For each command's function, its parameters in order, with the defaults that apply to it.
PARAMETERS: dict[Callable[..., Any], dict[str, Option]] = {}
_MANIFEST = Option(
    "The sheet (CSV or Excel) that lists each image with its mask and outcome, as scan writes it. A study.toml "
    "beside it can hold any option.",
    "FILE",
)
_POSITIONAL = inspect.Parameter.empty  # the default of an argument that is given without a flag


def command(**particular: Option) -> Callable[[Command], Command]:
    """Register a function as a command, whose errors then name only the remedies that its options allow.

    Only a parameter that is no setting, or that means something narrower here, needs describing in `particular`.
    """

    def register(body: Command) -> Command:
        title = body.__name__.replace("_", "-")

        @functools.wraps(body)
        def function(*arguments: Any, **options: Any) -> Any:
            try:
                return body(*arguments, **options)
            except InputError as error:
                error.args = (filter_remedies(str(error), title),)
                raise

        function.__signature__ = inspect.signature(body)  # type: ignore[attr-defined]
        described = {**OPTIONS, "manifest": _MANIFEST, **particular}
        defaults = COMMAND_DEFAULTS.get(title, {})
        PARAMETERS[function] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            option = described[name]
            default = defaults.get(name, option.default) if parameter.default is None else parameter.default
            PARAMETERS[function][name] = replace(option, default=default)
        FLAGS[title] = {
            flag_of(name, one) for name, one in PARAMETERS[function].items() if one.default is not _POSITIONAL
        }
        return cast(Command, function)

    return register


def reworded(name: str, text: str) -> Option:
    """A setting with other help, for a command in which it means something narrower."""
    return replace(OPTIONS[name], help=text)


def options_of(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A command's keyword-only arguments, from its `locals()`."""
    return {name: arguments[name] for name in inspect.getfullargspec(function).kwonlyargs}
