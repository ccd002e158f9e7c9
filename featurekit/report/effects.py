"""The regression on clinical columns and the image score, as odds ratios, hazard ratios or differences."""

import math
from dataclasses import dataclass
from typing import Any

from featurekit.evaluation.intervals import Estimate
from featurekit.report.outcomes import Presenter
from featurekit.report.wording import interval, score_name
from featurekit.results.record import Effect, Record

_FEWEST_DIGITS, _MOST_DIGITS = 2, 8
_LARGEST_EXPONENT = 700  # beyond it `math.exp` overflows


@dataclass(frozen=True)
class EffectRow:
    """`size` is a ratio or a difference, as the presenter has it. `group` is blank unless there are several."""

    term: str
    group: str
    size: Estimate
    p: float
    of_images: bool

    @property
    def name(self) -> str:
        return f"{self.group}: {self.term}" if self.group else self.term

    @property
    def size_text(self) -> str:
        return effect_text(self.size)


def effect_text(size: Estimate) -> str:
    """With enough digits to show the interval, which for a day of age or a cubic millimetre is very narrow."""
    width = size.high - size.low
    needed = 1 - math.floor(math.log10(width)) if 0 < width < math.inf else 0
    return interval(size, min(max(needed, _FEWEST_DIGITS), _MOST_DIGITS))


def effect_rows(presenter: Presenter, record: Record[Any]) -> list[EffectRow]:
    if not record.effects:
        return []
    rows = []
    for effect in sorted(record.effects.terms, key=lambda effect: effect.group or 0):
        names = presenter.group_names(record)
        reference = names[0] if record.effects.of_saved_model else "the rest"
        group = "" if effect.group is None else f"{names[effect.group]} vs {reference}"
        size = _ratio(effect.slope) if presenter.effects_are_ratios else effect.slope
        rows.append(EffectRow(_term(effect, record), group, size, effect.p, of_images=effect.covariate is None))
    return rows


def adjustment(record: Record[Any]) -> str:
    for_site = record.effects and record.effects.adjusted_for_site
    return f"adjusted for the other terms{' and for site' if for_site else ''}"


def _term(effect: Effect, record: Record[Any]) -> str:
    if effect.covariate is None:
        return f"{score_name(record).capitalize()}, per SD"
    if effect.level is None:
        return f"{effect.covariate}, per {effect.unit:g}"
    levels = {covariate.name: covariate.levels for covariate in record.covariates}
    return f"{effect.covariate}: {effect.level} vs {levels[effect.covariate][0]}"


def _ratio(slope: Estimate) -> Estimate:
    return Estimate(*(math.exp(min(end, _LARGEST_EXPONENT)) for end in (slope.estimate, slope.low, slope.high)))
