"""Which patients a saved model was trained on, and who therefore cannot validate it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featurekit.cohort.lesions import Cohort
from featurekit.cohort.manifest import id_key
from featurekit.errors import InputError, counted, listed
from featurekit.extractors.recognition import recognised
from featurekit.results.history import TRAINING_PATIENTS, patients_of
from featurekit.results.saved_model import SavedModel


def training_patients(
    saved: SavedModel, folder: Path, cohort: Cohort, digests: Sequence[set[str]], values: np.ndarray, recurring_ids: str
) -> np.ndarray:
    """(lesions,): whether a lesion's patient was trained on, by their pixels, their features or their ID."""
    by_content = recognised(cohort, digests, saved.description.trained_on) | saved.typical.recognises(values)
    patients = {lesion.patient_id for lesion, known in zip(cohort.lesions, by_content) if known}
    training_ids = {id_key(patient) for patient in _training_ids(saved, folder)}
    recurring = [
        lesion
        for lesion in cohort.lesions
        if lesion.patient_id not in patients and id_key(lesion.patient_id) in training_ids
    ]
    unclear = sorted({lesion.patient_id for lesion in recurring if saved.description.outcome.is_stated(lesion)})
    if recurring_ids == "same":
        if not training_ids:
            raise InputError(
                f"--recurring-ids same needs the training study's {_list_of_patients(saved)} beside {folder}, since a "
                "model holds no IDs. Put the model back in its study's folder, or remove those patients from the sheet."
            )
        patients |= {lesion.patient_id for lesion in recurring}
    elif recurring_ids == "ask" and unclear:
        raise InputError(
            f"The training study also has the IDs of {counted(len(unclear), 'patient')} ({listed(unclear, 5)}), with "
            "other images or values. If they are the same people, they cannot validate the model: say --recurring-ids "
            "same. If they are other people who were numbered alike, say --recurring-ids different."
        )
    return np.array([lesion.patient_id in patients for lesion in cohort.lesions])


def notes_on_ids(saved: SavedModel, folder: Path, recurring_ids: str) -> list[str]:
    """A validation says so if the IDs could not be compared, unless the user has vouched for the patients."""
    if recurring_ids == "different" or _training_ids(saved, folder):
        return []
    return [
        "The patients' IDs were not compared with those of training, so a training patient with a new scan or new "
        f"values would have been scored. A model holds no IDs, and its study's {_list_of_patients(saved)} is not "
        "beside it. Use the model in its study's folder, or say --recurring-ids different if all patients are new."
    ]


def _list_of_patients(saved: SavedModel) -> str:
    """Cross-validation lists every training patient. A network's single split has a file of its own for them."""
    return "predictions.csv" if saved.description.about.settings.get("folds") else TRAINING_PATIENTS


def _training_ids(saved: SavedModel, folder: Path) -> set[str]:
    folder = folder.resolve()
    return patients_of(folder.parent, _list_of_patients(saved)) if folder.name == "model" else set()
