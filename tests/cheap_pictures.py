"""Hundreds of tiny runs and audits end with charts and films that no test looks at. These make them cheaper."""

from contextlib import ExitStack, contextmanager
from unittest import mock

from isaac_maskppo.utils.files import write_bytes

PAINTED = {}


@contextmanager
def charts_painted_once():
    """Every chart is still built from its own data. One with the words and lines of an earlier one gets its files."""
    from isaac_maskppo.reports import audit, pages, run_report

    def save_figure(stem, figure):
        key, paths = (stem.name, *map(outline, figure.axes)), [stem.parent / n for n in pages.figure_files(stem.name)]
        if key not in PAINTED:
            PAINTED[key] = pages.save_figure(stem, figure), [path.read_bytes() for path in paths]
        uri, files = PAINTED[key]
        for path, contents in zip(paths, files):
            write_bytes(path, contents)
        return uri

    with ExitStack() as stack:
        for module in (audit, run_report):
            stack.enter_context(mock.patch.object(module, "save_figure", save_figure))
        yield


@contextmanager
def small_films_and_strips():
    """They are drawn and encoded as ever, with a sixteenth of the pixels."""
    from isaac_maskppo.reports import explorer, overlay

    with mock.patch.object(overlay, "HEIGHT", overlay.HEIGHT // 4), mock.patch.object(
        explorer, "DPI", explorer.DPI // 4
    ):
        yield


def outline(panel):
    """Its words, and whether each line has no point, one or several."""
    lines = [(line.get_label(), min(2, len(line.get_xdata()))) for line in panel.lines]
    return panel.get_title(), panel.get_xlabel(), panel.get_ylabel(), *lines
