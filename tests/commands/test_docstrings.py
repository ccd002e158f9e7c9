"""The public functions and estimators have numpydoc docstrings in their source, where an editor finds them.

A command's parameters repeat the help of its options. After changing one, `python tests/commands/test_docstrings.py`
rewrites them.
"""

import inspect
import re
import textwrap
from pathlib import Path

import pytest
from numpydoc.validate import validate

import featurekit
import featurekit.selection
from featurekit.commands.options import PARAMETERS

TYPES_IN_WORDS = {
    "FilePath": "path",
    "Sheet": "path or DataFrame",
    "Names": "str or list of str",
    "Classifiers": "str, mapping from names to estimators, or a list of them",
    "str | float": "str or float",
    "Times": "float or list of float",
    "ByPhase": "one value, or a mapping from phases to values",
    "Pairs": "mapping, or NAME=VALUE once or in a list",
    "ClassLabels": "mapping, or list of NAME=LABEL,LABEL",
    "Sheet | Sequence[Sheet]": "path or DataFrame, or a list of them",
    "FilePath | Sequence[FilePath]": "path or list of paths",
    "Mapping[str, Any]": "mapping",
    "str | int": "str or int",
}
PUBLIC = [getattr(featurekit, name) for name in featurekit.__all__ if name not in ("InputError", "__version__")]
PUBLIC += [getattr(featurekit.selection, name) for name in featurekit.selection.__all__]
COMMANDS = [function for function in PUBLIC if function in PARAMETERS]
#: A long summary, See Also and Examples are optional, and a docstring begins on the line of its quotes.
OPTIONAL = {"ES01", "SA01", "EX01", "GL01"}


def parameters_section(function):
    lines = ["Parameters", "----------"]
    for name, option in PARAMETERS[function].items():
        annotation = str(inspect.signature(function).parameters[name].annotation).removesuffix(" | None")
        has_default = option.default not in (inspect.Parameter.empty, None, "", (), {})
        default = f", default {option.default!r}" if has_default else ""
        text = f"{option.help} Choose from {', '.join(option.choices)}." if option.choices else option.help
        lines.append(f"{'*' * option.any_number}{name} : {TYPES_IN_WORDS.get(annotation, annotation)}{default}")
        lines += textwrap.wrap(text, 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(lines)


def documented_names():
    for thing in dict.fromkeys(PUBLIC):
        yield f"{thing.__module__}.{thing.__qualname__}"
        for name, member in vars(thing).items() if inspect.isclass(thing) else ():
            if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, classmethod)):
                yield f"{thing.__module__}.{thing.__qualname__}.{name}"


@pytest.mark.parametrize("name", list(documented_names()))
def test_a_public_name_has_a_numpydoc_docstring(name):
    assert [fault for fault in validate(name)["errors"] if fault[0] not in OPTIONAL] == []


@pytest.mark.parametrize("function", COMMANDS, ids=lambda function: function.__name__)
def test_a_commands_docstring_has_the_help_of_its_options(function):
    assert f"{parameters_section(function)}\n\nReturns" in inspect.getdoc(function)


if __name__ == "__main__":
    for function in COMMANDS:
        path = Path(inspect.getfile(inspect.unwrap(function)))
        before, after = re.split(r"(?s)    Parameters\n.*?(?=\n\n    Returns)", path.read_text(encoding="utf-8"))
        path.write_text(before + textwrap.indent(parameters_section(function), "    ") + after, encoding="utf-8")
