"""Pairs of images and structures as a manifest's rows, with phases and labels."""

import fnmatch
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from featurekit.cohort import phases
from featurekit.cohort.export.diagnoses import Diagnoses
from featurekit.cohort.export.inventory import Notes, words_of
from featurekit.cohort.export.pairing import Pair, phase_named
from featurekit.errors import InputError, counted, listed


@dataclass(frozen=True)
class Proposed:
    pair: Pair
    lesion: str
    phase: str
    cells: dict[str, str]


def propose(
    pairs: Sequence[Pair], diagnoses: Diagnoses | None, wanted: Sequence[str], mapped: Mapping[str, str], notes: Notes
) -> list[Proposed]:
    """`wanted` are patterns of structures that take the patient's diagnosis; `mapped` ones have their own label."""
    names = Counter(pair.name for pair in pairs)
    for pattern in (*wanted, *mapped):
        if not any(_matching(name, [pattern]) for name in names):
            raise InputError(
                f"No structure is called {pattern!r}. There are: {listed(sorted(filter(None, names)), 40)}."
            )
    lesions: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for pair in pairs:
        own = _matching(pair.name, mapped)
        if mapped[own] if own else (not wanted or _matching(pair.name, wanted)):
            lesions[pair.patient, " ".join(filter(None, (_apart(pair), pair.name.casefold()))) or "1"].append(pair)
    several = 2 * sum(len({pair.picture for pair in own}) > 1 for own in lesions.values()) >= len(lesions)
    rows, unclear = [], defaultdict(set)
    for (patient, lesion), group in sorted(lesions.items(), key=lambda item: (item[0][0], phases.natural(item[0][1]))):
        name, cells = group[0].name, {}
        if diagnoses and (listed_by_name := diagnoses.of_lesion(patient, name) or diagnoses.of_lesion(patient, lesion)):
            cells = listed_by_name.cells
        elif diagnoses:
            cells = diagnoses.of_patient(patient)
            if not (wanted or _matching(name, mapped)) and cells.get("label"):
                unclear[patient].add(name.casefold())
        if own := _matching(name, mapped):
            cells = cells | {"label": mapped[own]}
        rows += [Proposed(pair, lesion, phase, cells) for phase, pair in _by_phase(group, several, notes).items()]
    _refuse_unclear(unclear, notes)
    return rows


def _refuse_unclear(structures: Mapping[str, set[str]], notes: Notes) -> None:
    names = sorted({name for own in structures.values() for name in own if name})
    if torn := [patient for patient, own in structures.items() if len(own) > 1]:
        raise InputError(
            f"The sheet gives one diagnosis, but there are several structures for {counted(len(torn), 'patient')} "
            f"({listed(torn, 3)}): {listed(names, 40)}. Give those with a label of their own as "
            "--roi-label wall=normal, or name those that the diagnosis holds for with --roi; * is a wildcard."
        )
    if len(names) > 1:
        notes.add("Structures that took their patient's diagnosis", listed(names, 40))


def _matching(name: str, patterns: Iterable[str]) -> str:
    """The first pattern that fits a name."""
    folded = name.casefold()
    return next(
        (one for one in patterns if one.casefold() == folded or fnmatch.fnmatchcase(folded, one.casefold())), ""
    )


def _rest(pair: Pair) -> str:
    """What an image's path says beyond its patient."""
    words = list(pair.picture.words)
    for word in words_of(pair.patient) * 2:  # the ID may stand in a folder's name and again in the file's
        if word in words and (words.index(word) < len(words) - 1 or len(words) == 1):
            words.remove(word)
    return " ".join(words)


def _apart(pair: Pair) -> str:
    """A patient's image files show separate lesions, unless they are named as phases or share a mask."""
    return "" if pair.picture.series or pair.shared or phase_named(pair.picture) else _rest(pair)


def _by_phase(group: Sequence[Pair], several: bool, notes: Notes) -> dict[str, Pair]:
    """One image for each phase, or one in all where the cohort has no phases; of rivals, that with the most slices."""
    pictures = sorted(
        {pair.picture for pair in group}, key=lambda one: (one.header.time if one.header else "", str(one))
    )
    named = {picture: phase_named(picture) for picture in pictures}
    contrast_series = len(pictures) == len(phases.LIVER) and all(
        one.header and one.header.modality == "CT" for one in pictures
    )
    by_time = dict(zip(pictures, phases.LIVER)) if contrast_series else {}
    if any(name not in ("", by_time.get(picture)) for picture, name in named.items()):
        by_time = {}
    found: dict[str, Pair] = {}
    for pair in sorted(
        group, key=lambda pair: (-len(pair.picture.series.frames) if pair.picture.series else 0, pair.shared)
    ):
        picture, phase = pair.picture, named[pair.picture] if several else ""
        if several and not phase:
            phase = by_time.get(picture) or (f"phase{pictures.index(picture) + 1}" if picture.series else _rest(pair))
            notes.add("Phases guessed from times or names", f"{picture}: {phase}")
        if (first := found.setdefault(phase, pair)) is not pair:
            what = pair.outline.path if pair.outline and first.picture is picture else picture
            notes.add("Left out for another image or mask of the same lesion and phase", what)
    return {phase: found[phase] for phase in phases.in_order(found)}
