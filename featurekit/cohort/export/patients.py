"""Whose each file is."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from featurekit.cohort.export.inventory import Item, Notes, telling_words

_DEEPEST = 4  # folders below the export in which a patient's ID is looked for
Namer = Callable[[Item], str | None]


def assign(items: Sequence[Item], known: Collection[str], notes: Notes) -> dict[Item, str]:
    """IDs come from one place for all DICOM files and from one for all others: where the most of the sheet's stand.

    One place for all keeps a series folder called 1 from passing for patient 1.
    """
    found: dict[Item, str] = {}
    for dicom in (True, False):
        own = [item for item in items if (item.header is not None) == dicom]
        places = {"their DICOM headers": _in_header} | {
            f"level {at + 1} of their paths": _in_path(at, known) for at in range(_DEEPEST)
        }
        names = {place: [namer(item) for item in own] for place, namer in places.items()}
        spellings = {place: _spellings(set(filter(None, read)), known) for place, read in names.items()}
        place = max(places, key=lambda place: len(set(spellings[place].values())))
        if not spellings[place]:
            found |= {item: _in_header(item) or _guess(item, notes) for item in own}
            continue
        if dicom and places[place] is not _in_header:
            notes.add("Guessed", f"the sheet's IDs fit the DICOM files by {place}, and not by their headers")
        for name, meant in spellings[place].items():
            if name != meant:
                notes.add("IDs matched but for case or leading zeros", f"{name} as {meant}")
        found |= {
            item: spellings[place].get(name or "") or name or _guess(item, notes)
            for item, name in zip(own, names[place])
        }
    return found


def _in_header(item: Item) -> str | None:
    return item.header.patient_id if item.header else None


def _in_path(depth: int, known: Collection[str]) -> Namer:
    loose = set(map(_loose, known))

    def name(item: Item) -> str | None:
        """The longest run of words that is a known ID and skips no number; or else the whole part."""
        parts = [part for part in item.parts if telling_words(part)]
        if depth >= len(parts):
            return None
        spans = [match.span() for match in re.finditer(r"[^\s_.-]+", parts[depth])]
        numbered = [span for span in spans if re.search(r"\d", parts[depth][slice(*span)])]
        starts = [start for start, _ in spans if not numbered or start <= numbered[0][0]]
        runs = (parts[depth][start:stop] for start in starts for _, stop in reversed(spans) if stop > start)
        return next((run for run in runs if _loose(run) in loose), parts[depth])

    return name


def _spellings(names: Collection[str], known: Collection[str]) -> dict[str, str]:
    """The sheet's ID for each name: itself, or the only one that differs as Excel and typists make IDs differ."""
    alike, rivals = defaultdict(list), Counter(map(_loose, names))
    for name in known:
        alike[_loose(name)].append(name)
    unique = {name: alike[_loose(name)][0] for name in names if len(alike[_loose(name)]) == 1 == rivals[_loose(name)]}
    return unique | {name: name for name in names if name in known}


def _loose(name: str) -> str:
    return name.casefold().lstrip("0")


def _guess(item: Item, notes: Notes) -> str:
    name = next((part for part in item.parts if telling_words(part)), item.path.stem)
    notes.add("Patient IDs taken from paths; all of one patient's rows must share theirs", name)
    return name
