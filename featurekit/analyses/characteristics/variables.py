"""The variables of Table 1 as each lesion has them: age and sex, the covariates, size and uptake."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from featurekit.cohort.cells import category, is_missing
from featurekit.cohort.columns import Column, header_key
from featurekit.cohort.covariates import Covariate
from featurekit.cohort.lesions import Cohort, Scan
from featurekit.cohort.reading import ScanSummary
from featurekit.cohort.region_kinds import region_kind
from featurekit.errors import InputError
from featurekit.extractors.simple_features import uptake_measures
from featurekit.imaging.crops import Facts
from featurekit.imaging.units import PIXELS, unit_symbol
from featurekit.imaging.uptake import MEASURES
from featurekit.settings import CLICK, DIAMETER, OUTLINE

VariableRole = Literal["age", "sex", "covariate", "volume", "area", "diameter", "side", "uptake", "site", "outcome"]
SIZE_ROLES = ("volume", "area", "diameter", "side")
# These match a header's `header_key`.
_AGE = re.compile(r"(patient)?age(atdiagnosis|atscan|atsurgery)?[(\[]?(in)?(y|yrs?|years?)?[)\]]?")
_SEX = re.compile(r"(patient)?(sex|gender)")
_OLDEST = 120  # years
#: Nothing else is ever shown from a column that is no covariate. What a code stands for is not ours to guess.
_SEXES = {"0": "0", "1": "1", "2": "2"}
_SEXES |= dict.fromkeys(("f", "female", "woman", "女"), "Female")
_SEXES |= dict.fromkeys(("m", "male", "man", "男"), "Male")
_SEXES |= dict.fromkeys(("o", "other"), "Other")
_MOST_UNSEEN_LEVELS = 5
_OTHER_UNSEEN = "Other values"
_CUBIC_MILLIMETRES_A_MILLILITRE = 1000


@dataclass(frozen=True)
class Variable:
    """One row of Table 1. `values` has each lesion's number, or the place of its level; NaN is a blank."""

    name: str
    role: VariableRole
    values: np.ndarray
    levels: Sequence[str] = ()
    unseen_levels: Sequence[str] = ()
    unit: str = ""
    of_lesion: bool = False  # whether lesions are counted even where all of a patient's agree


def clinical_variables(cohort: Cohort, covariates: Sequence[Covariate]) -> tuple[list[Variable], list[str]]:
    """Age, sex and the covariates, and the headers of columns of age or sex that hold something else."""
    variables = [_covariate(covariate, cohort) for covariate in covariates if covariate.is_in(cohort)]
    taken = {header_key(name) for name in (cohort.headers.label, *cohort.headers.follow_up.values())}
    taken |= {header_key(variable.name) for variable in variables}
    unreadable = []
    for header in cohort.headers.every:
        role = _role(header)
        if role == "covariate" or header_key(header) in taken:
            continue
        try:
            column = cohort.column(header, of_patient=True)
        except InputError:  # such a column was never asked for, so it stops nothing
            unreadable.append(header)
            continue
        # Where the user has said that such a column holds the IDs, it is no age.
        if not column or all(map(is_missing, column.cells)) or header == cohort.roles["patientid"].header:
            continue
        variable = _age(column) if role == "age" else _sex(column)
        if variable is None:
            unreadable.append(header)
        else:
            variables.append(variable)
    return sorted(variables, key=lambda variable: ("age", "sex", "covariate").index(variable.role)), unreadable


def size_variables(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> list[Variable]:
    """Each lesion's volume and largest area, or its mark's length, as the mean over its phases.

    An outline in two dimensions has no volume.
    """
    if (region := region_kind(cohort, summaries)) in ("", CLICK):
        return []
    # Only a validation can mix units. Sizes in the rarer one then count as blank.
    unit = Counter(summaries[scan].facts.unit for scan in cohort.scans).most_common(1)[0][0]
    if region != OUTLINE:
        lengths = np.array([_mean_size([summaries[scan].facts for scan in one.scans], 0) for one in cohort.lesions])
        unit = unit_symbol(unit)
        if region == DIAMETER:
            return [Variable("Lesion diameter", "diameter", lengths, unit=unit, of_lesion=True)]
        return [Variable("Longer side of the box", "side", lengths, unit=unit, of_lesion=True)]
    # Among outlines in three dimensions, one on a single slice is of a small lesion, and to leave it out would raise
    # the median. Where single slices are the rule, the readers did not outline whole lesions.
    outlined_whole = np.mean([summaries[scan].facts.slices > 1 for scan in cohort.scans]) > 0.5
    volumes, areas = [], []
    for lesion in cohort.lesions:
        phases = [summaries[scan].facts for scan in lesion.scans]
        measured = [facts for facts in phases if facts.size and facts.unit == unit]
        in_stacks = [facts for facts in measured if facts.slices > 1 or facts.technique.slice_spacing]
        volumes.append(_mean_size(in_stacks, 0) if outlined_whole else math.nan)
        areas.append(_mean_size(measured, 1))
    if unit == PIXELS:
        volume = Variable("Lesion volume", "volume", np.array(volumes), unit="voxels")
    else:
        volume = Variable("Lesion volume", "volume", np.array(volumes) / _CUBIC_MILLIMETRES_A_MILLILITRE, unit="mL")
    area = Variable("Largest lesion area", "area", np.array(areas), unit=PIXELS if unit == PIXELS else "mm²")
    return [replace(variable, of_lesion=True) for variable in (volume, area) if not np.isnan(variable.values).all()]


def uptake_variables(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> list[Variable]:
    """Each lesion's SUVmax and other measures of uptake, in each PET phase."""
    measures, variables = uptake_measures(cohort, summaries), []
    for column, values in zip(measures.names, measures.values.T) if measures else ():
        name = next(name for name in MEASURES if column.endswith(name))
        (title, unit), phase = MEASURES[name], column.removesuffix(name).removesuffix("_")
        variables.append(Variable(f"{title}, {phase}" if phase else title, "uptake", values, unit=unit, of_lesion=True))
    return variables


def has_unit_spacing(cohort: Cohort, summaries: Mapping[Scan, ScanSummary]) -> bool:
    """Whether every file has pixels of exactly 1 mm, as after resampling, but also after the spacing was lost."""
    techniques = [summaries[scan].facts.technique for scan in cohort.scans if scan in summaries]
    return bool(techniques) and all(
        technique.pixel_size == (1, 1) and not technique.is_dicom for technique in techniques
    )


def _mean_size(phases: Sequence[Facts], measure: int) -> float:
    return sum(math.exp(facts.size[measure]) for facts in phases) / len(phases) if phases else math.nan


def _role(header: str) -> VariableRole:
    if _AGE.fullmatch(header_key(header)):
        return "age"
    return "sex" if _SEX.fullmatch(header_key(header)) else "covariate"


def _covariate(covariate: Covariate, cohort: Cohort) -> Variable:
    """A covariate as a variable. A level that training never had is a blank to the model, but Table 1 shows it."""
    name, column = covariate.name, covariate.column(cohort)
    if not covariate.levels:
        return Variable(name, _role(name), column.numbers)
    unseen = sorted({category(cell): cell for cell in covariate.unseen_categories(cohort)}.values(), key=category)
    places = column.level_indices([*covariate.levels, *unseen])
    if len(unseen) > _MOST_UNSEEN_LEVELS:  # free text, which may name someone
        unseen, places = [_OTHER_UNSEEN], np.minimum(places, len(covariate.levels))
    return Variable(name, _role(name), places, [*covariate.levels, *unseen], unseen)


def _age(column: Column) -> Variable | None:
    """The ages, or None unless every cell is blank or an age. To leave out just "90+" would lower the mean."""
    in_dicom = np.array([int(cell[:3]) if re.fullmatch(r"\d{3}Y", cell) else np.nan for cell in column.cells])
    ages = np.fmax(column.numbers, in_dicom)
    if len(column.parse_problems) > np.count_nonzero(~np.isnan(in_dicom)) or ((ages < 0) | (ages > _OLDEST)).any():
        return None
    return Variable(column.header, "age", ages)


def _sex(column: Column) -> Variable | None:
    sexes = ["" if is_missing(cell) else _SEXES.get(category(cell)) for cell in column.cells]
    if None in sexes:
        return None
    levels = sorted({sex for sex in sexes if sex})
    return Variable(column.header, "sex", np.array([levels.index(sex) if sex else np.nan for sex in sexes]), levels)
