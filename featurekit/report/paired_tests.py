"""How the differences between models were tested, in the words of Methods and of the tables' notes."""

from collections.abc import Callable, Iterable

from featurekit.evaluation.intervals import Difference
from featurekit.report import references

#: By `Difference.method`: the source of the standard error, and the work that describes it.
_SOURCES = {
    "delong": ("DeLong's method", "delong"),
    "obuchowski": ("DeLong's method in Obuchowski's form for several lesions per patient", "obuchowski"),
    "jackknife": (
        "the infinitesimal jackknife over patients, as in the function concordance of R's survival package",
        "",
    ),
    "bootstrap": ("a paired bootstrap over patients", ""),
}
_SPECIAL_CASES = {
    "least": "Where a difference had a standard error of 0, or rested on fewer than five patients on one side, that "
    "error was taken to be at least 1 over the number of those patients.",
    "site": "The difference from the site alone has the interval of the score within sites, and the test that this "
    "interval inverts.",
}


def paired_test_sentences(
    differences: Iterable[Difference], *, inflation: float = 1, cite: Callable[[str], str] = references.in_text
) -> str:
    """The Methods sentences that name the tests behind these differences. Earlier releases recorded none.

    `inflation` is the factor on the standard errors of a cross-validation.
    """
    methods = {difference.method for difference in differences}
    sources = [f"{name} ({cite(work)})" if work else name for key, (name, work) in _SOURCES.items() if key in methods]
    sentences = []
    if sources:
        widened = f", multiplied by {inflation:.3g} because the folds share training patients" if inflation > 1 else ""
        sentences.append(
            "Differences are paired by patient, with normal intervals and two-sided p-values from the standard error "
            f"by {' or '.join(sources)}{widened}."
        )
    return " ".join(sentences + [sentence for key, sentence in _SPECIAL_CASES.items() if key in methods])
