"""How numbers, lists and sentences are written, on the page and in the terminal alike."""

import math
from collections.abc import Iterable

from featurekit.evaluation.intervals import Difference, Estimate

_FEWEST_DIGITS, _MOST_DIGITS = 2, 8
_LONGEST_NUMBER = 32  # characters
CI = "CI = confidence interval."


def known(score: Estimate | Difference) -> bool:
    """Whether a score has a value, and is not None or NaN."""
    return math.isfinite(score.estimate)


def number(value: float | None, digits: int = 3) -> str:
    """A number with so many decimals, or "n/a"."""
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:z.{digits}f}"


def interval(score: Estimate | Difference | None, digits: int = 3) -> str:
    """An estimate with its confidence interval, which follows in brackets. One too narrow for `digits` gets more."""
    if score is None or not known(score):
        return "n/a"
    if score.high - score.low < 2 * 10**-digits:
        digits = max(digits, _digits_for(score))
    low, high = number(score.low, digits), number(score.high, digits)
    bounds = f"{low} to {high}" if isinstance(score, Difference) else span(low, high)
    return f"{number(score.estimate, digits)} ({bounds})"


def span(low: str, high: str) -> str:
    """A range of two numbers, with a dash unless that could be taken for a minus sign."""
    return f"{low} to {high}" if "-" in low + high else f"{low}\N{EN DASH}{high}"


def fitted_interval(score: Estimate | Difference) -> str:
    """An estimate with its confidence interval, in enough digits for two figures of the interval's width."""
    return interval(score, _digits_for(score))


def _digits_for(score: Estimate | Difference) -> int:
    width = score.high - score.low
    needed = 1 - math.floor(math.log10(width)) if 0 < width < math.inf else 0
    return min(max(needed, _FEWEST_DIGITS), _MOST_DIGITS)


def with_ci(score: Estimate | Difference | None, digits: int = 3) -> str:
    """An estimate and its interval for a sentence, which has no header to say what the brackets hold."""
    return interval(score, digits).replace("(", "(95% CI ")


def with_details(statement: str, *details: str) -> str:
    """A statement that ends in a bracket, with more inside that bracket, such as a p-value."""
    return "; ".join([statement.removesuffix(")"), *filter(None, details)]) + ")"


def p_number(p: float) -> str:
    """A p-value for a table."""
    return "< 0.001" if p < 0.001 else number(p)


def p_value(p: float) -> str:
    """A p-value for a sentence, as "p = 0.012"."""
    return f"p {p_number(p)}" if p < 0.001 else f"p = {p_number(p)}"


def percent(share: Estimate | float | None) -> str:
    """A proportion as a whole percentage, with its interval if it has one."""
    if isinstance(share, Estimate):
        bounds = span(percent(share.low), percent(share.high))
        return f"{percent(share.estimate)} (95% CI {bounds})" if known(share) else "n/a"
    return "n/a" if share is None or not math.isfinite(share) else f"{share:.0%}"


def duration(time: float | None, unit: str = "") -> str:
    """A median time of follow-up or survival as text. None is a median that was not reached."""
    if time is None:
        return "not reached"
    return joined(f"{time:.6g}", unit.removesuffix("s") if time == 1 else unit)


def capitalised(text: str) -> str:
    """The text with a capital. Unlike `str.capitalize`, it leaves an abbreviation further on as it is."""
    return text[:1].upper() + text[1:]


def mid_sentence(name: str) -> str:
    """A name without its capital, unless it begins with an abbreviation such as SUVmax."""
    return name if name[:2].isupper() else name[:1].lower() + name[1:]


def joined(*sentences: str) -> str:
    """The sentences that are not blank, as one paragraph."""
    return " ".join(sentence for sentence in sentences if sentence)


def in_words(items: Iterable[str], conjunction: str = "and") -> str:
    """A list for a sentence, as "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def lesion_name(lesion_id: str) -> str:
    """A lesion's ID for a caption, where a bare number would say nothing."""
    return f"lesion {lesion_id}" if lesion_id.isdigit() else lesion_id


def is_short_number(cell: str) -> bool:
    """Whether a table's cell is a number, perhaps with its interval, which would be hard to read over two lines."""
    return len(cell) <= _LONGEST_NUMBER and cell.lstrip("-< ")[:1].isdigit()


def with_indefinite_article(name: str) -> str:
    """A model's name behind "a" or "an"."""
    return f"{'an' if name[:1].lower() in 'aeio' else 'a'} {name}"
