"""Pairs of images and structures as a manifest's rows, with phases and labels."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from featurekit.cohort import phases
from featurekit.cohort.export.diagnoses import Diagnoses
from featurekit.cohort.export.inventory import Notes, Picture
from featurekit.cohort.export.pairing import Pair, beyond, phase_named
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
    apart = _apart(pairs)
    for pair in pairs:
        own = _matching(pair.name, mapped)
        if mapped[own] if own else (not wanted or _matching(pair.name, wanted)):
            lesions[
                pair.patient, " ".join(filter(None, (apart.get(pair.picture), pair.name.casefold()))) or "1"
            ].append(pair)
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


def _apart(pairs: Sequence[Pair]) -> dict[Picture, str]:
    """A patient's image files show separate lesions, unless they share a mask or are named as different phases."""
    files = {pair.picture: pair.patient for pair in pairs if not (pair.picture.series or pair.shared)}
    named = {picture: (patient, phase_named(patient, picture)) for picture, patient in files.items()}
    repeating = {patient for (patient, phase), count in Counter(named.values()).items() if phase and count > 1}
    found = {}
    for picture, (patient, phase) in named.items():
        words = beyond(patient, picture).split()
        numbers = [word for word in words if re.fullmatch(r"(?:l|lesion|tumou?r)?\d+", word) and patient in repeating]
        found[picture] = " ".join(numbers if phase else words)
    return found


def _by_phase(group: Sequence[Pair], several: bool, notes: Notes) -> dict[str, Pair]:
    """One image for each phase, or one in all where the cohort has no phases; of rivals, that with the most slices."""
    pictures = sorted(
        {pair.picture for pair in group}, key=lambda one: (one.header.time if one.header else "", str(one))
    )
    named = {picture: phase_named(group[0].patient, picture) for picture in pictures}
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
            phase = by_time.get(picture) or (
                f"phase{pictures.index(picture) + 1}" if picture.series else beyond(pair.patient, picture)
            )
            notes.add("Phases guessed from times or names", f"{picture}: {phase}")
        if (first := found.setdefault(phase, pair)) is not pair:
            what = pair.outline.path if pair.outline and first.picture is picture else picture
            notes.add("Left out for another image or mask of the same lesion and phase", what)
    return {phase: found[phase] for phase in phases.in_order(found)}
