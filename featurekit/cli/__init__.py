"""The command line: parse, call, print."""

import dataclasses
import gc
import json
import logging
import sys
import warnings
from typing import Any

import click

import featurekit
from featurekit.cli.help import GroupedCommand
from featurekit.cli.options import given, with_options_of
from featurekit.errors import InputError
from featurekit.parallel import GC_THRESHOLD
from featurekit.progress import show_progress
from featurekit.remedies import filter_remedies

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130


class _Commands(click.Group):
    command_class = GroupedCommand

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("featurekit"), logging.StreamHandler()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            with show_progress(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="pydicom|openpyxl|PIL|nibabel|sklearn")  # of their own inputs
                return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(_BAD_INPUT)
        except MemoryError:
            message = "Error: The memory ran out. Finished work is kept. Close other programs, or use --workers 1."
            click.echo(filter_remedies(message, str(ctx.invoked_subcommand)), err=True)
            ctx.exit(_FAILED)
        except KeyboardInterrupt:
            click.echo("Interrupted. Finished work is kept; the same command goes on from there.", err=True)
            ctx.exit(_INTERRUPTED)
        finally:
            log.removeHandler(handler)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(featurekit.__version__)
def commands() -> None:
    """From CT or MR scans, outlines and outcomes to a model and its evidence.

    The outcome is a class, a quantity (--task regression) or the time to an event (--task survival).

    Try `featurekit demo`. With your own patients: scan, then check, then run. `featurekit run --help` explains a
    command's options.
    """


def main() -> None:
    """Run the command line, which the script `featurekit` calls."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(GC_THRESHOLD)
    sys.setswitchinterval(2e-4)  # so that a thread which receives crops is not starved by one that imports torch
    try:
        # On Windows click would turn --roi "tumour*" into the names of files that happen to match.
        commands(prog_name="featurekit", windows_expand_args=False)
    finally:
        # Freezing spares a last garbage collection. Libraries that torch loads need that, or they report leaks.
        if "torch" not in sys.modules:
            gc.freeze()


def _show(results: "featurekit.Results") -> None:
    click.echo(f"{results}\n\nReport: {results.report}")


@with_options_of(featurekit.demo, but=["study", "options"])
@commands.command()
@click.argument("study", type=click.Choice(["bladder", "liver"]), default="bladder")
def demo(**options: Any) -> None:
    """Try a whole study on synthetic patients.

    bladder (the default) shows `run`, and liver shows `train-hlstm` on multiphase CT.
    """
    _show(featurekit.demo(**given(options)))


@with_options_of(featurekit.scan)
@commands.command()
def scan(**options: Any) -> None:
    """List your images, masks and outcomes in a manifest.

    The manifest is the sheet that the other commands read. For example:

    \b
      featurekit scan export --labels outcomes.xlsx
    """
    click.echo(featurekit.scan(**given(options)))


@with_options_of(featurekit.inspect)
@commands.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for other programs to read.")
def inspect(as_json: bool, **options: Any) -> None:
    """Show how one image and its mask are read."""
    facts = dataclasses.asdict(featurekit.inspect(**given(options)))
    lines = [f"{name:15} {value}" for name, value in facts.items() if value not in (None, (), "")]
    click.echo(json.dumps(facts) if as_json else "\n".join(lines))


@with_options_of(featurekit.check)
@commands.command()
def check(**options: Any) -> None:
    """List a manifest's problems, and show each lesion."""
    checked = featurekit.check(**given(options))
    click.echo(checked)
    sys.exit(0 if checked.ok else _BAD_INPUT)


@with_options_of(featurekit.run)
@commands.command()
def run(**options: Any) -> None:
    """Do the whole study, from a manifest to the report.

    It is check, extract and select-and-classify in one. No option is needed where manifest.csv has a class for each
    lesion. For example:

    \b
      featurekit run --covariate age
      featurekit run --task survival
      featurekit run --table features.csv --label-column grade
    """
    _show(featurekit.run(**given(options)))


@with_options_of(featurekit.extract)
@commands.command()
def extract(**options: Any) -> None:
    """Compute each lesion's features, and fit no model."""
    click.echo(featurekit.extract(**given(options)))


@with_options_of(featurekit.select_and_classify)
@commands.command("select-and-classify")
def select_and_classify(**options: Any) -> None:
    """Fit and test models on extracted features or a table."""
    _show(featurekit.select_and_classify(**given(options)))


@with_options_of(featurekit.fine_tune)
@commands.command("fine-tune")
def fine_tune(**options: Any) -> None:
    """As run, but also train the network on your images.

    It is trained anew on each fold's training patients, which takes far longer than run.
    """
    _show(featurekit.fine_tune(**given(options)))


@with_options_of(featurekit.train_hlstm)
@commands.command("train-hlstm")
def train_hlstm(**options: Any) -> None:
    """Train a network on every slice of every phase.

    This is the H-LSTM, a hierarchical long short-term memory network. On a laptop it takes hours, unless you say
    --freeze all.
    """
    _show(featurekit.train_hlstm(**given(options)))


@with_options_of(featurekit.predict)
@commands.command()
def predict(**options: Any) -> None:
    """Apply a saved model to new patients, or validate it.

    Where their sheet has outcomes, this is a validation, with a report of its own. For example:

    \b
      featurekit predict featurekit-out/labels --manifest other/manifest.csv --out validation
    """
    prediction = featurekit.predict(**given(options))
    click.echo(prediction)
    if prediction.validation:
        click.echo(f"Report: {prediction.validation.report}")


@with_options_of(featurekit.compare)
@commands.command()
def compare(**options: Any) -> None:
    """Compare two finished studies of the same patients.

    It gives the difference between their primary models, FIRST minus SECOND, with its 95% confidence interval: CT with
    MR against CT alone, for example.
    """
    click.echo(featurekit.compare(**given(options)))


@with_options_of(featurekit.manuscript)
@commands.command()
def manuscript(study: str, validations: tuple[str, ...], **options: Any) -> None:
    """Write one manuscript for a study and its validations.

    Every study has one of its own. This adds the cohorts in which `predict` validated its model, or gives
    things other names without running it again. For example:

    \b
      featurekit manuscript featurekit-out/survival hospital-b hospital-c --time-unit days
    """
    click.echo(f"Manuscript: {featurekit.manuscript(study, *validations, **given(options))}")
