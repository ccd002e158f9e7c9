"""What is computed from a fitted study, and what is said of it. Each analysis is one file or folder here."""

from typing import Any

import msgspec

from featurekit.analyses.acquisition import Acquisition
from featurekit.analyses.by_site import Sites
from featurekit.analyses.characteristics import CohortDescription
from featurekit.analyses.checklists import Checklists
from featurekit.analyses.clinical_effects import ClinicalEffects
from featurekit.analyses.coefficients import Coefficients
from featurekit.analyses.comparators import Comparisons
from featurekit.analyses.contributions import Contributions
from featurekit.analyses.examples import Examples
from featurekit.analyses.feature_map import FeatureMap
from featurekit.analyses.feature_selection import FeatureSelection
from featurekit.analyses.harmonisation import Harmonisation
from featurekit.analyses.lasso_penalty import LassoPenalty
from featurekit.analyses.learning_curves import LearningCurves
from featurekit.analyses.marks import Marks
from featurekit.analyses.methods import StudyMethods
from featurekit.analyses.missing_phases import MissingPhases
from featurekit.analyses.model_grid import ModelGrid
from featurekit.analyses.models_by_cohort import ModelsByCohort
from featurekit.analyses.nomogram import Nomogram
from featurekit.analyses.own_estimators import OwnEstimators
from featurekit.analyses.performance import Performance
from featurekit.analyses.peritumoral_region import PeritumoralRegion
from featurekit.analyses.pipeline_figure import PipelineFigure
from featurekit.analyses.radiomics_weights import RadiomicsWeights
from featurekit.analyses.record import Analysis, Record
from featurekit.analyses.robustness import Robustness
from featurekit.analyses.sample_size import SampleSize
from featurekit.analyses.secondary_models import SecondaryModels
from featurekit.analyses.strongest_columns import StrongestColumns
from featurekit.analyses.subgroups import Subgroups
from featurekit.outcomes import KINDS
from featurekit.outcomes.base import score_keys
from featurekit.settings import Settings
from featurekit.storage import from_jsonable, to_jsonable, with_keys_renamed
from featurekit.study.fitted import FittedStudy
from featurekit.study.migrations.old_json import migrate_results
from featurekit.study.subjects import Subjects

#: In the order of the report.
ANALYSES: tuple[type[Analysis], ...] = (
    CohortDescription,
    StudyMethods,
    Marks,
    PeritumoralRegion,
    Acquisition,
    SampleSize,
    Performance,
    Comparisons,
    SecondaryModels,
    ModelsByCohort,
    OwnEstimators,
    LassoPenalty,
    Coefficients,
    Contributions,
    ClinicalEffects,
    Nomogram,
    Sites,
    Subgroups,
    Harmonisation,
    Robustness,
    MissingPhases,
    Examples,
    LearningCurves,
    RadiomicsWeights,
    ModelGrid,
    StrongestColumns,
    FeatureSelection,
    FeatureMap,
    PipelineFigure,
    Checklists,
)


def check_early(subjects: Subjects, settings: Settings) -> None:
    """Let each analysis refuse options that the sheet already shows to be impossible, before any network runs."""
    for analysis in ANALYSES:
        analysis.check(subjects, settings)


def analyse(study: FittedStudy) -> Record[Any]:
    """Compute every analysis that applies to a fitted study, and return them as its record."""
    record = Record.of(study)
    record.analyses = [result for analysis in ANALYSES if (result := analysis.compute(study))]
    return record


def summary_of(record: Record[Any]) -> dict[str, Any]:
    """Convert a record to the content of results.json."""
    summary = to_jsonable(msgspec.structs.replace(record, analyses=[]))
    summary["notes"] = [note.text for note in record.notes]
    for analysis in record.analyses:
        summary |= {analysis.key: to_jsonable(analysis)} if analysis.key else to_jsonable(analysis)
    return dict(with_keys_renamed(summary, score_keys(record.outcome.metric.key)))


def record_from(summary: dict[str, Any]) -> Record[Any]:
    """Convert the content of a results.json of any released format to a record."""
    summary = migrate_results(summary)
    kind = KINDS[summary["task"]["kind"]]
    keys = score_keys(kind.metric.key)
    record: Record[Any] = from_jsonable(Record[kind.scores_type], summary, keys)  # type: ignore[name-defined]
    for analysis in ANALYSES:
        if (stored := summary.get(analysis.key) if analysis.key else summary) is not None:
            record.analyses.append(from_jsonable(analysis, stored, keys))
    return record
