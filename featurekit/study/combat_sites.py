"""The sites of a harmonised study: which ones allow ComBat, and how a saved model treats those of new patients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from featurekit.cohort.lesions import Cohort
from featurekit.errors import InputError, Note, counted, listed
from featurekit.evaluation.samples import Samples, integer_codes
from featurekit.extractors.features import Features
from featurekit.extractors.simple_features import site_names
from featurekit.models.combat import LEAST_PATIENTS, ComBat
from featurekit.models.harmonised import restore_combats, store_combats
from featurekit.storage import Arrays
from featurekit.study.design import Design
from featurekit.study.subjects import Subjects
from featurekit.validation.splits import Split

_LEAST_IN_A_FOLD = 3  # training patients of a site; folds are not stratified by site, so they may hold few
_NAME_THE_SITES = "Add a column called site, or name yours as in --column site=Hospital"


def require_sites(subjects: Subjects, splits: Sequence[Split]) -> None:
    """Refuse a study whose sites are missing or too small for ComBat in any of its `splits`."""
    samples, final = subjects.samples, subjects.final_split()
    _require_named(subjects.cohort, "--harmonise combat", ", or leave --harmonise out")
    names = dict(zip(samples.sites, site_names(subjects.cohort)))
    if not samples.several_sites:
        raise InputError(
            f"--harmonise combat needs two sites or more, and every patient is at {listed(names.values())}. "
            "Leave --harmonise out."
        )
    if small := _small_sites(samples, final, LEAST_PATIENTS):
        trained = set(samples.sites[final.train])
        sizes = [
            f"{names[site]} has {count} in {'training' if site in trained else 'the test set'}"
            for site, count in small.items()
        ]
        raise InputError(
            f"--harmonise combat needs {LEAST_PATIENTS} patients at each site, but {listed(sizes)}. Give sites that "
            "share a scanner and protocol one name, remove the small sites' rows, or leave --harmonise out."
        )
    for split in splits:
        if small := _small_sites(samples, split, _LEAST_IN_A_FOLD):
            raise InputError(
                f"One fold leaves fewer than {_LEAST_IN_A_FOLD} patients of {listed(names[site] for site in small)} "
                "to train on, which is too few for --harmonise combat. Raise --folds, or leave --harmonise out."
            )


def harmonisable_splits(subjects: Subjects, left_out_site_splits: Sequence[Split]) -> list[Split]:
    """The leave-one-site-out splits whose site has enough patients for ComBat to estimate its effect."""
    return [split for split in left_out_site_splits if not _small_sites(subjects.samples, split, _LEAST_IN_A_FOLD)]


def fit_final_combats(design: Design, inputs: Sequence[str]) -> tuple[tuple[str, ...], Arrays]:
    """The names of the training sites, and ComBat on all training patients for each of the features in `inputs`."""
    if not inputs:
        return (), {}
    training, names = design.dataset.of_rows(design.final.train), site_names(design.subjects.cohort)
    _, first_lesions, sites = np.unique(training.samples.sites, return_index=True, return_inverse=True)
    combats = {name: ComBat.fit(training.features([name]), sites) for name in inputs}
    return tuple(names[row] for row in training.rows[first_lesions]), store_combats(combats)


def require_new_sites(sites: Sequence[str], cohort: Cohort) -> None:
    """Refuse a cohort that a model trained at `sites` cannot harmonise. The sheet alone shows it."""
    _require_named(cohort, "This model was harmonised, so it", f". It was trained at {listed(sites)}")
    numbers, names = _site_numbers(sites, cohort)
    counts = patients_by_site(numbers, _patient_numbers(cohort))
    small = [site for site, count in counts.items() if site >= len(sites) and count < LEAST_PATIENTS]
    if small:
        sizes = [f"{names[site]} has {counts[site]}" for site in small]
        raise InputError(
            f"This model was harmonised at {listed(sites)}. A patient of another site is harmonised from that site's "
            f"other patients, which takes {LEAST_PATIENTS} patients there, but {listed(sizes)}. Add patients of that "
            "site, who need no outcome. If it is a site of training, write its name as above."
        )


def harmonise_new_lesions(
    sites: Sequence[str], arrays: Arrays, features: Mapping[str, Features], cohort: Cohort
) -> tuple[dict[str, Features], list[Note]]:
    """The features as a saved model's ComBat harmonises them, and notes on how each site was treated."""
    require_new_sites(sites, cohort)
    numbers, names = _site_numbers(sites, cohort)
    patients = _patient_numbers(cohort)
    changed = {
        name: replace(features[name], values=combat.apply(features[name].values, numbers, patients))
        for name, combat in restore_combats(arrays).items()
        if name in features
    }
    counts, notes = patients_by_site(numbers, patients), []
    if known := [names[site] for site in counts if site < len(sites)]:
        notes.append(
            Note.on_method(
                f"These sites were harmonised as in training, which had sites of the same names: {listed(known)}.",
                advice="If the scanner or protocol is another, give the site another name.",
            )
        )
    if new := [f"{names[site]} ({counted(count, 'patient')})" for site, count in counts.items() if site >= len(sites)]:
        notes.append(
            Note.on_method(
                f"At a new site, each patient was harmonised from the site's other patients: {listed(new)}. "
                "That assumed the site's mix of outcomes to be like that of training.",
                advice="A prediction there depends on who else is in the sheet.",
            )
        )
    return {**features, **changed}, notes


def patients_by_site(sites: np.ndarray, patients: np.ndarray) -> dict[int, int]:
    """The number of patients at each site, given each lesion's site and patient."""
    return {int(site): len(np.unique(patients[sites == site])) for site in np.unique(sites)}


def _require_named(cohort: Cohort, needer: str, last_resort: str) -> None:
    """Stop unless every lesion has a site. `needer` begins the message, and `last_resort` ends it."""
    rows = sorted(lesion.row for lesion in cohort.lesions if not lesion.site)
    if len(rows) == len(cohort.lesions):
        raise InputError(f"{needer} needs each patient's site, and no row has one. {_NAME_THE_SITES}{last_resort}.")
    if rows:
        raise InputError(
            f"{needer} needs each patient's site, which is blank in {'row' if len(rows) == 1 else 'rows'} "
            f"{listed(rows)}. Fill it in{last_resort}."
        )


def _small_sites(samples: Samples, split: Split, least_in_training: int) -> dict[int, int]:
    """The sites that have too few patients, with their numbers: in training, or for a new site in the test rows."""
    training = patients_by_site(samples.sites[split.train], samples.patients[split.train])
    test = patients_by_site(samples.sites[split.test], samples.patients[split.test])
    small = {site: count for site, count in training.items() if count < least_in_training}
    return small | {site: count for site, count in test.items() if site not in training and count < LEAST_PATIENTS}


def _site_numbers(trained: Sequence[str], cohort: Cohort) -> tuple[np.ndarray, list[str]]:
    """Each lesion's site, and the names by number. Those of training come first, and match in any case."""
    of_lesions = site_names(cohort)
    known = {name.casefold() for name in trained}
    names = [*trained, *sorted({name for name in of_lesions if name.casefold() not in known})]
    numbers = {name.casefold(): number for number, name in enumerate(names)}
    return np.array([numbers[name.casefold()] for name in of_lesions]), names


def _patient_numbers(cohort: Cohort) -> np.ndarray:
    return integer_codes([lesion.patient_id for lesion in cohort.lesions])
