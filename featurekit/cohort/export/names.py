"""Recognising words in file and folder names that mean a mask, image, modality, site, split, visit or lesion."""

import re
from collections.abc import Iterable
from functools import lru_cache

from featurekit.cohort import phases
from featurekit.cohort.sites import names_site
from featurekit.imaging.images import READERS
from featurekit.imaging.masks import IMAGEJ_ENDINGS, MARKUPS_ENDINGS

WORD = re.compile(r"(?:mask|seg|label|roi)(?=\d)|[^\s_.,-]+", re.IGNORECASE)
_ENDING = re.compile(
    rf"(?i)(?:{'|'.join(map(re.escape, (*READERS, *IMAGEJ_ENDINGS, *MARKUPS_ENDINGS, '.dcm', '.img')))})$"
)
# nnU-Net adds Tr and Ts to the names of its folders.
_MASK = re.compile(
    r"(?:mask|d?seg|segmentation|label|labelmap|roi|roiset|voi|outline|contour|annotation|gt|groundtruth|rtstruct)"
    r"s?(?:t[rs])?"
)
_IMAGE = re.compile(r"(?:image|imaging|img|scan|volume)s?(?:t[rs])?")
_STORAGE = re.compile(r"dicoms?|dcm|niftis?|nii|nrrd|data|raw|rawdata|derivatives|anat")
_TECHNIQUE = re.compile(r"ax|axial|tra|cor|coronal|sag|sagittal|fs|tse|fse|phase|contrast|non|late|weighted")
_VISIT = re.compile(r"(?:pre|post|baseline|follow|up|followup|visit|ses|session|timepoint|tp)\d*")
_MODALITIES = {"ct": "CT", "cect": "CT", "pet": "PT", "mr": "MR", "mri": "MR"}
# T1 and T2 alone are also stages and time points.
_SURELY_MR = re.compile(r"t[12](?:wi?|ce?|gd|n|f|fs)|flair|dwi|adc|stir")
_SPLIT = re.compile(r"(?:train|test|val|valid|validation)(?:ing)?(?: ?set)?")
_BATCH = re.compile(r"(?:batch|part|fold|export|dataset|task|disc|disk|cd|dvd) ?\d.*|(?:19|20)\d\d(?: ?\d\d){0,2}")
_CLASS = re.compile(r"(?:class|grade|group|stage|type|cohort) ?\w{1,3}")
_SITE_CODE = re.compile(r"[\s_-]*\d{1,2}$|[\s_-]+[A-Za-z]$|(?<=[a-z])[A-Z]$")
_STAGE = re.compile(r"t(?:a|is|[0-4][ab]?)", re.IGNORECASE)
_LESION = re.compile(r"(?:[lr]|lesion|tumou?r|nodule)(?=\d|$)")


def without_extension(name: str) -> str:
    """Return a file name without its image or mask extension, such as .nii.gz."""
    return _ENDING.sub("", name)


def has_extension(name: str) -> bool:
    """Whether a name ends in the extension of an image or mask format."""
    return bool(_ENDING.search(name))


def words_of(*texts: str) -> list[str]:
    """Split names into lower-case words: 'P1_mask2' is p1, mask and 2."""
    return WORD.findall(" ".join(texts).casefold())


def says_mask(text: str) -> bool:
    """Whether any word of a name means a mask, as seg and label do."""
    return any(map(_MASK.fullmatch, words_of(text)))


def says_only_images(text: str) -> bool:
    """Whether every word of a name means an image, as scans and imagesTr do."""
    return all(map(_IMAGE.fullmatch, words_of(text)))


def is_role(word: str) -> bool:
    """Whether a word only says that a file is an image or a mask, or how it is stored."""
    return bool(_MASK.fullmatch(word) or _IMAGE.fullmatch(word) or _STORAGE.fullmatch(word))


@lru_cache(maxsize=4096)
def is_technique(word: str) -> bool:
    """Whether a word says how an image was acquired. C1 is as often a centre as a contrast phase."""
    if word in _MODALITIES or _TECHNIQUE.fullmatch(word):
        return True
    return bool(phases.from_description(word)) and not re.fullmatch(r"c\d", word)


@lru_cache(maxsize=4096)
def strip_generic_words(text: str) -> str:
    """Strip the generic words from both ends of a name, leaving what could be an ID: 'CT_case_1_mask' is 'case_1'."""
    spans = [match.span() for match in WORD.finditer(text) if not _is_common(match[0].casefold())]
    return text[spans[0][0] : spans[-1][1]] if spans else ""


def _is_common(word: str) -> bool:
    return is_role(word) or is_technique(word) or bool(_VISIT.fullmatch(word))


def distinctive_words(*texts: str) -> tuple[str, ...]:
    """Return the words of names without generic ones (see `is_role`) or leading zeros: '042_Mask_02' is 42 and 2."""
    words = (word for word in words_of(*texts) if not is_role(word))
    return tuple(word.lstrip("0") or "0" if word.isdigit() else word for word in words)


def modality_of(words: Iterable[str]) -> str:
    """DICOM's name of the modality that some words name, if they name just one."""
    named = {_MODALITIES.get(word, "MR" if _SURELY_MR.fullmatch(word) else "") for word in words} - {""}
    return named.pop() if len(named) == 1 else ""


@lru_cache(maxsize=4096)
def is_site(name: str) -> bool:
    """Whether a name is a site's, as 'Center1', 'hospital_B' and 'Site' are. 'Center1_042' is a patient's."""
    return names_site(_SITE_CODE.sub("", name)) == "yes"


def site_code(name: str) -> str:
    """Return the code at the end of a site's name, such as '1' for Center1, or '' for any other name."""
    code = _SITE_CODE.search(name)
    return code[0] if code and is_site(name) else ""


def stages_among(folders: Iterable[str]) -> frozenset[str]:
    """The folders that name tumour stages. T1 and T2 do so only beside one that cannot be a sequence, such as Ta."""
    stages = frozenset(folder for folder in folders if _STAGE.fullmatch(folder))
    return stages if any(not stage[1:].isdigit() for stage in stages) else frozenset()


def is_split_or_batch(name: str) -> bool:
    """Whether a name is that of a data split or a batch, such as 'train', 'batch 2' or '2021'."""
    text = " ".join(words_of(name))
    return bool(_SPLIT.fullmatch(text) or _BATCH.fullmatch(text))


def is_group(name: str) -> bool:
    """Whether the name alone shows a folder of many patients."""
    return is_site(name) or is_split_or_batch(name) or bool(_CLASS.fullmatch(" ".join(words_of(name))))


def is_visit(name: str) -> bool:
    """Whether a name is that of a numbered visit, such as 'ses-1'."""
    words = words_of(name)
    return len(words) == 2 and bool(_VISIT.fullmatch(words[0])) and words[1].isdigit() and len(words[1]) < 3


def is_lesion(name: str) -> bool:
    """Whether a name starts like that of a lesion, such as 'lesion 2' or 'L1'."""
    return bool(_LESION.match(" ".join(words_of(name)[:1])))


def lesion_key(name: str) -> tuple[str, ...]:
    """Normalise a lesion's name for comparison: 'Lesion 02' and '2' are equal, as are GTV-1 and gtv1."""
    pieces = [piece for word in words_of(name) for piece in re.findall(r"\d+|\D+", word)]
    pieces = [piece.lstrip("0") or "0" if piece.isdigit() else piece for piece in pieces]
    numbered = len(pieces) == 2 and pieces[1].isdigit() and (_LESION.match(pieces[0]) or is_role(pieces[0]))
    return tuple(pieces[1:] if numbered else pieces)
