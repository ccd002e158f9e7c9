"""The pictures of example lesions: their crops alone, above heat maps, or above a bar for each slice's attribution."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from featurekit.analyses.examples.occlusions import Attribution, PhaseAttribution, attribution_text
from featurekit.cohort.reading import ScanSummary, draw_contour
from featurekit.imaging.crops import Crops
from featurekit.imaging.windows import for_viewing

_SIDE, _GAP = 160, 3
_LINE, _LETTERS, _BARS, _WIDEST_BAR = 22, 16, 44, 20  # pixels
_LEAST_FULL_BAR = 3  # noticeable parts, so that parts which are all tiny look it
_INK, _FAINT, _MARKED = (30, 30, 30), (150, 150, 150), (228, 228, 228)

#: The colour of what raises the explained score, and of what lowers it. None draws nothing, or grey.
Colours = tuple[str, str | None]


def thumbnails(scans: Sequence[ScanSummary]) -> bytes:
    """A PNG file of one scan's crops side by side, or of the largest slice of each of several phases."""
    tiles = []
    for scan in scans:
        views = np.asarray(Image.open(io.BytesIO(scan.thumbnail)))
        scan_tiles = np.split(views, views.shape[1] // len(views), axis=1)
        if scan.facts.is_marked:
            scan_tiles.pop()  # a mark's whole slice, which may show a face or burnt-in text
        tiles += scan_tiles if len(scans) == 1 else [scan_tiles[scan.largest]]
    return _png([tiles])


def crops_with_heat_maps(views: Sequence[tuple[np.ndarray, np.ndarray | None, np.ndarray]], colours: Colours) -> bytes:
    """A PNG file of crops above heat maps of each pixel's contribution to the score, on one colour scale.

    Each view has its pixels in grey, its mask and its evidence.
    """
    peak = max(np.abs(evidence).max() for _, _, evidence in views) or 1
    raising, lowering = (np.array(ImageColor.getrgb(colour or colours[0])) for colour in colours)
    plain, coloured = [], []
    for pixels, mask, evidence in views:
        grey = _grey(pixels)
        strength = _resized((evidence / peak).astype(np.float32))[..., None]
        strength = strength if colours[1] else strength.clip(min=0)
        plain.append(draw_contour(grey, None if mask is None else _resized(mask)))
        coloured.append(grey + 0.8 * np.abs(strength) * (np.where(strength > 0, raising, lowering) - grey))
    return _png([plain, coloured])


def crops_with_attribution_bars(
    attribution: Attribution, crops: Sequence[Crops], windows: Mapping[str, str], colours: Colours
) -> bytes:
    """A PNG file of each phase's most influential slice, above a bar for how much each slice moved the score."""
    peak = max(abs(section.part or 0) for phase in attribution.phases for section in phase.slices)
    titles, tiles, numbers = [], [], []
    for phase, phase_crops in zip(attribution.phases, crops):
        grey = _grey(for_viewing(phase_crops.pixels, windows[phase.phase])[phase.shown])
        mask = None if phase_crops.masks is None else _resized(phase_crops.masks[phase.shown])
        shown = phase.slices[phase.shown]
        titles.append(_label(phase.phase, phase.part, _colour(phase.part or 0, colours)))
        tiles.append(draw_contour(grey, mask))
        numbers.append(_label(f"{shown.plane or 'slice'} {shown.number} of {shown.count}"))
    rows = [titles, tiles, numbers] if len(attribution.phases) > 1 else [tiles, numbers]
    if peak:
        full_bar = max(peak, _LEAST_FULL_BAR * attribution.noticeable)
        rows.append([_bars(phase, full_bar, colours) for phase in attribution.phases])
    return _png(rows)


def _label(text: str, part: float | None = None, colour: tuple[int, ...] = _INK) -> np.ndarray:
    """A line as wide as a tile, with a part at its right end. Text that does not fit is cut short."""
    image = Image.new("RGB", (_SIDE, _LINE), "white")
    draw, font, room = ImageDraw.Draw(image), _font_for(text), float(_SIDE)
    if part is not None:
        size = f"{'+' if part > 0 else ''}{attribution_text(part)}"
        draw.text((_SIDE - 6 * _GAP, _LINE / 2), size, colour, font, anchor="rm")
        room -= draw.textlength(size, font) + 8 * _GAP
    while len(text) > len("...") and draw.textlength(text, font) > room:
        text = text.removesuffix("...")[:-1] + "..."
    draw.text((0, _LINE / 2), text, _INK, font, anchor="lm")
    return np.asarray(image)


def _font_for(text: str) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """A font that has the text's letters. Pillow's own has few beyond English, and users name phases in theirs."""
    if text.isascii():
        return ImageFont.load_default(_LETTERS)
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties, findfont

    from featurekit.report.fonts import add_fonts

    label = (figure := Figure()).text(0, 0, text)
    add_fonts(figure)
    families = [family for family in label.get_fontfamily() if family != "sans-serif"]
    return ImageFont.truetype(str(findfont(FontProperties(family=families[-1:] or ["DejaVu Sans"]))), _LETTERS)


def _bars(phase: PhaseAttribution, full_bar: float, colours: Colours) -> np.ndarray:
    """A bar for each slice's part, that of the pictured slice on grey, above the first and last slices' numbers."""
    image = Image.new("RGB", (_SIDE, _BARS + _LINE), "white")
    draw, zero = ImageDraw.Draw(image), _BARS // 2
    width = (_SIDE - 4 * _GAP) / len(phase.slices)
    margin = (width - min(0.8 * width, _WIDEST_BAR)) / 2
    left = _GAP + phase.shown * width
    draw.rectangle((left, 0, left + width, _BARS), _MARKED)
    draw.line((_GAP, zero, _SIDE - 3 * _GAP, zero), _FAINT)
    # The longest bars come last, so that none is hidden where there are more slices than pixels.
    for place, section in sorted(enumerate(phase.slices), key=lambda bar: abs(bar[1].part or 0)):
        part, left = section.part or 0, _GAP + place * width
        top, bottom = sorted((zero, zero - round(zero * part / full_bar)))
        draw.rectangle((left + margin, top, left + width - margin, bottom), _colour(part, colours))
    if len({(section.plane, section.count) for section in phase.slices}) == 1 and len(phase.slices) > 1:
        font, line = ImageFont.load_default(_LETTERS - 2), _BARS + _LINE / 2
        draw.text((_GAP, line), str(phase.slices[0].number), _INK, font, anchor="lm")
        draw.text((_SIDE - 3 * _GAP, line), str(phase.slices[-1].number), _INK, font, anchor="rm")
    return np.asarray(image)


def _colour(part: float, colours: Colours) -> tuple[int, ...]:
    colour = colours[0] if part > 0 else colours[1]
    return ImageColor.getrgb(colour) if part and colour else _FAINT


def _grey(pixels: np.ndarray) -> np.ndarray:
    return np.repeat(_resized(pixels.astype(np.float32))[..., None], 3, axis=2)


def _resized(array: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(array).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def _png(rows: Sequence[Sequence[np.ndarray]]) -> bytes:
    padded = [[np.pad(tile, ((0, _GAP), (0, _GAP), (0, 0)), constant_values=255) for tile in row] for row in rows]
    whole = np.vstack([np.hstack(row) for row in padded])[:-_GAP, :-_GAP]
    Image.fromarray(whole.clip(0, 255).astype(np.uint8)).save(stream := io.BytesIO(), "PNG", compress_level=3)
    return stream.getvalue()
