"""The command `predict`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit.classifiers.fitted import Fitted
from featurekit.cohort import checks
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.manifest import read_manifest
from featurekit.cohort.reading import Seen
from featurekit.cohort.table import read_table
from featurekit.cohort.tasks import apply_task
from featurekit.embedding.extraction import embed, store_crops
from featurekit.errors import InputError, Problem, counted, listed
from featurekit.evaluation.permutation import held_out_p_value
from featurekit.evaluation.samples import Predictions
from featurekit.settings import MANIFEST, Settings
from featurekit.storage import write_csv
from featurekit.study import examples, summary
from featurekit.study.classify import with_table
from featurekit.study.inputs import Source
from featurekit.study.model import WEIGHTS, Images, SavedModel, find_model
from featurekit.study.output import Output, opened
from featurekit.study.plan import Scored
from featurekit.study.results import Results, finish, read_predictions
from featurekit.study.subjects import Subjects, marks_of, recognised
from featurekit.study.tables import row_marks

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, repr=False)
class Prediction:
    """`validation` is None unless lesions of every class have labels and are new to the model."""

    path: Path
    notes: tuple[str, ...]
    validation: Results | None

    @property
    def predictions(self) -> "pandas.DataFrame":
        return read_predictions(self.path)

    def __repr__(self) -> str:
        lines = [repr(self.validation)] if self.validation else [f"Note: {note}" for note in self.notes]
        return "\n".join([*lines, f"Predictions: {self.path}"])


@dataclass(frozen=True)
class _Applied:
    """One entry a lesion of `cohort`."""

    cohort: Cohort
    probabilities: np.ndarray
    unlike: np.ndarray
    marks: list[set[str]]
    seen: Mapping[Scan, Seen]


def predict(model: str | os.PathLike[str], manifest: Any = MANIFEST, **options: Any) -> Prediction:
    """Apply a saved model to a manifest or a `table`. Where these have labels, it is an external validation."""
    folder = find_model(Path(model))
    saved = SavedModel.load(folder)
    inherited = {
        name: value
        for name, value in saved.about["settings"].items()
        if name in ("modality", "id_column", "label_column")
    }
    settings, table = with_table("predict", manifest, options, **inherited)
    if Path(settings.out, "model", "model.json").exists():
        raise InputError(f"{settings.out} holds a study, whose results these would replace. Name another --out.")
    if (table is None) != (saved.images is not None):
        needs = "images, so give it a --manifest" if saved.images else "a feature table, so give it one with --table"
        raise InputError(f"The model in {folder} was trained on {needs}.")
    if saved.images:
        if weights := settings.weights or next(folder.glob(WEIGHTS), None):
            settings = replace(settings, weights=str(Path(weights).absolute()))
        applied = _on_images(saved, saved.images, manifest, settings)
    else:
        read = read_table(table, settings, saved.columns)
        values = read.rows_of(read.cohort.sound())
        probabilities = Fitted(saved.classifier, saved.part("model")).probabilities(values)
        applied = _Applied(read.cohort, probabilities, saved.unlike(values), row_marks(values), {})
    with opened(settings.out) as output:
        return _write(output, saved, applied, settings)


def _on_images(saved: SavedModel, images: Images, manifest: Any, settings: Settings) -> _Applied:
    cohort = read_manifest(manifest, settings).sound()
    if cohort.masked != images.masked:
        remedy = "Add a mask column" if images.masked else "Ignore them with --column mask="
        raise InputError(
            f"The model was trained {'with' if images.masked else 'without'} masks, unlike this manifest. {remedy}."
        )
    if unknown := set(cohort.phases) - set(images.windows):
        raise InputError(
            f"The model knows the phases {listed(name or '(unnamed)' for name in images.windows)}, but not "
            f"{listed(name or '(unnamed)' for name in sorted(unknown))}. Rename or remove those rows."
        )
    cohort = replace(cohort, phases=images.phases)
    apply_task(cohort, saved.task).sound()
    if saved.recipe:
        request = replace(saved.recipe.request(settings.weights), name=saved.extractor)
        extraction = embed(cohort.scans, [request], settings, saved.recipe)
        shelf, seen, failures = extraction.backbones[0].shelf, extraction.seen, extraction.failures
    else:
        shelf, seen, failures = store_crops(cohort.scans, images.crop, images.size, settings)
    for scan, one in seen.items():
        if one.facts.window != images.windows[scan.phase]:
            message = (
                f"{scan.image} would be scaled by {one.facts.window}, and the model's images were by "
                f"{images.windows[scan.phase]}. State its modality; a model holds for one modality only."
            )
            failures.append(Problem(message, scan.row))
    cohort = checks.settle(cohort, failures, settings.skip_bad)
    if saved.network:
        from featurekit.training.sequences import apply_saved

        probabilities, values = apply_saved(saved.network, saved.part("model"), cohort, shelf, settings)
    else:
        assert saved.recipe is not None
        source = Source.of_embeddings(saved.extractor, saved.recipe, cohort, shelf.__getitem__, seen)
        fitted, values = Fitted(saved.classifier, saved.part("model")), source.blocks.values
        probabilities = fitted.probabilities(source.features_for(saved.classifier).values)
    across = checks.across_images(cohort, seen)
    cohort = cohort.with_problems(replace(problem, warning=True) for problem in across)
    return _Applied(cohort, probabilities, saved.unlike(values), marks_of(cohort, seen), seen)


def _write(output: Output, saved: SavedModel, applied: _Applied, settings: Settings) -> Prediction:
    cohort, task = applied.cohort, saved.task
    predicted = Fitted(saved.classifier, saved.part("model")).decide(applied.probabilities)
    trained_on = recognised(cohort, applied.marks, saved.trained_on)
    used = apply_task(cohort, task).sound()
    labels = {lesion.key: task.classes[task.class_of(lesion.label) or 0] for lesion in used.lesions}
    header = ["patient_id", "lesion_id", "label", "predicted", *(f"p_{name}" for name in task.classes)]
    columns = zip(cohort.lesions, predicted, applied.probabilities.tolist(), applied.unlike, trained_on)
    rows = [
        [*lesion.key, labels.get(lesion.key, ""), task.classes[call], *p, *flags] for lesion, call, p, *flags in columns
    ]
    write_csv(output.staged / "predictions.csv", [*header, "unlike_training", "seen_in_training"], rows)

    notes = [str(problem) for problem in cohort.problems if problem.warning]
    notes += [f"Left out, since {one.reason}: {listed(one.names)}." for one in cohort.excluded]
    if count := applied.unlike.sum():
        notes.append(f"{counted(count, 'lesion')} unlike the training lesions: see the column unlike_training.")
    if count := trained_on.sum():
        notes.append(
            f"{counted(count, 'lesion')} of patients that the model was trained on: see the column seen_in_training. "
            "They are not external, and are not scored."
        )
    old = [lesion for lesion, seen in zip(cohort.lesions, trained_on) if seen and lesion.key in labels]
    subjects = Subjects(used.without(old, "the model was trained on this patient, who is thus not external"), task)
    path = output.folder / "predictions.csv"
    if not (subjects.cohort.lesions and subjects.samples.complete):
        notes += ["There is no external validation: it needs new patients of every class."] if labels else []
        output.publish()
        return Prediction(path, tuple(notes), None)
    position = {lesion.key: at for at, lesion in enumerate(cohort.lesions)}
    at = [position[lesion.key] for lesion in subjects.cohort.lesions]
    scored = Scored(
        np.arange(len(at)), Predictions.held_out(subjects.samples, applied.probabilities[at], predicted[at])
    )
    found = summary.opening("predict", subjects, settings) | summary.sites(subjects, scored, {}, settings.seed)
    found["headline"] = {"extractor": saved.extractor, "classifier": saved.classifier, "threshold": saved.threshold}
    found["headline"] |= summary.described(scored.predictions, settings.seed)
    found["headline"]["permutation_p"] = held_out_p_value(scored.predictions, settings.permutations, settings.seed)
    found |= {"notes": list(dict.fromkeys([*found["notes"], *notes])), "model": saved.about, "images": saved.images}
    if applied.seen:
        paint = examples.thumbnails(subjects, applied.seen)
        found["examples"] = examples.write_examples(output.staged, subjects, scored, paint)
    return Prediction(path, tuple(notes), finish(output, found))
