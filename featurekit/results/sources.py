"""Whether held-out patients are external to a model, as far as the sites' names tell."""

from collections.abc import Iterable


def source_of(sites: Iterable[str], training_sites: Iterable[str]) -> str:
    """What `Scores.source` holds. A blank site may be any, so with one on either side it is unknown."""
    tested, trained = ({site.casefold() for site in names} for names in (sites, training_sites))
    if not trained or "" in tested:
        return ""
    if tested <= trained:
        return "internal"
    if "" in trained:
        return ""
    return "mixed" if tested & trained else "external"


def held_out_name(source: str, *, is_validation: bool) -> str:
    """Such as "external validation" or "test set". Only what the sites show is claimed."""
    if is_validation:
        return f"{source} validation" if source in ("external", "internal") else "validation"
    return "external test set" if source == "external" else "test set"
