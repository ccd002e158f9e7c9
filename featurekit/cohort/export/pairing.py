"""Which images an outline was drawn on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from featurekit.cohort import phases
from featurekit.cohort.export.inventory import Item, Notes, Outline, Picture, telling_words, words_of


@dataclass(frozen=True)
class Pair:
    """`name` is the structure's, or what a mask's file name says beyond its image's. `shared` masks serve phases."""

    patient: str
    picture: Picture
    outline: Outline | None = None
    name: str = ""
    roi: str = ""
    shared: bool = False


def pair_up(
    pictures: Sequence[Picture], outlines: Sequence[Outline], patients: Mapping[Item, str], share: bool, notes: Notes
) -> list[Pair]:
    index: dict[tuple[str, object], list[Picture]] = defaultdict(list)
    for picture in pictures:
        keys = [("patient", patients[picture]), ("words", picture.words)]
        keys += [("begins", picture.words[:length]) for length in range(1, len(picture.words))]
        if series := picture.series:
            keys += [
                ("series", series.header.series_uid),
                *(("instance", frame.instance_uid) for frame in series.frames),
            ]
        for key in dict.fromkeys(keys):
            index[key].append(picture)

    def look(kind: str, values: Iterable[object]) -> list[Picture]:
        return list(dict.fromkeys(picture for value in values for picture in index.get((kind, value), ())))

    pairs = []
    for outline in outlines:
        own = look("patient", [patients[outline]])
        if outline.header:
            found = look("instance", sorted(outline.instance_uids)) or look("series", sorted(outline.series_uids))
            alike = [p for p in own if p.header and p.header.frame_of_reference in outline.frames_of_reference]
        else:
            prefixes = ([outline.words[:length]] for length in range(len(outline.words), 0, -1))
            found = next(filter(None, (look("words", prefix) for prefix in prefixes)), []) or look(
                "begins", [outline.words]
            )
            found = found if len({patients[picture] for picture in found}) == 1 else []
            phase = phase_named(patients[outline], outline)
            alike = [p for p in found or own if phase and phase_named(patients[p], p) == phase] or found or own
            found = alike if found else []
        # One mask for several series is a registration that only the user can vouch for.
        if not (found and (len(found) == 1 or not found[0].series)):
            found = found or alike
            if not found or (len(found) > 1 and not share):
                cause = (
                    "Masks that fit several series; --masks shared uses them on all"
                    if found
                    else "Masks whose image was not found"
                )
                notes.add(cause, outline.path)
                continue
            notes.add("Masks paired by patient or frame of reference alone", f"{outline.path} with {found[0]}")
        patient = patients[found[0]]
        extra = " ".join(word for word in outline.words if word not in {*found[0].words, *words_of(patient)})
        structures = outline.structures or (("" if phases.from_description(extra) else extra, ""),)
        if share and (header := found[0].header):
            same_space = (
                p
                for p in look("patient", [patient])
                if p.header and p.header.frame_of_reference == header.frame_of_reference
            )
            found = list(dict.fromkeys([*found, *same_space]))
        pairs += [
            Pair(patient, picture, outline, name, roi, len(found) > 1) for picture in found for name, roi in structures
        ]
    return pairs


def beyond(patient: str, item: Item) -> str:
    """What a path says beyond its patient, whose ID may stand in a folder's name and again in the file's."""
    own = re.escape(" ".join(telling_words(patient)))
    parts = (" ".join(telling_words(part)) for part in item.parts)
    return " ".join(" ".join(re.sub(rf"(?<!\S){own}(?!\S)", "", part, count=1) for part in parts).split())


def phase_named(patient: str, item: Item) -> str:
    """The phase that a series' description or else its path names, if any."""
    described = phases.from_description(item.header.description) if item.header else ""
    return described or phases.from_description(beyond(patient, item))
