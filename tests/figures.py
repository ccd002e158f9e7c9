"""Saving figures quickly in tests that do not look at them, and finding labels that leave a figure."""

import functools
import io
from unittest import mock

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from featurekit.report import plotting

_SAVE = Figure.savefig


@functools.cache
def _blank(kind):
    _SAVE(Figure((1, 1)), content := io.BytesIO(), format=kind)
    return content.getvalue()


def blank_files():
    def save(figure, target, **options):
        if isinstance(target, io.BytesIO):
            return target.write(_blank(options["format"]))
        return _SAVE(figure, target, **options)

    return mock.patch.object(Figure, "savefig", save)


def rendering():
    return mock.patch.object(Figure, "savefig", _SAVE)


def drawn(figure, folder):
    """One of a report's figures as matplotlib's, in the style in which it is saved."""
    with mock.patch.object(plotting, "_save", lambda made, *_: made):
        return plotting._write_figure(folder, figure, as_png=False)


def cut_labels(figure):
    """The texts that reach beyond the figure, or were shortened."""
    FigureCanvasAgg(figure).draw()
    unseen = {
        label
        for axes in figure.axes
        for axis in (axes.xaxis, axes.yaxis)
        for tick in axis.majorTicks
        if not axes.axison or tick not in axis._update_ticks()
        for label in (tick.label1, tick.label2)
    }
    texts = [text for text in figure.findobj(Text) if text.get_text() and text.get_visible() and text not in unseen]
    page = figure.bbox.padded(1)
    return [
        text.get_text()
        for text in texts
        if "…" in text.get_text() or not all(page.contains(*corner) for corner in text.get_window_extent().corners())
    ]
