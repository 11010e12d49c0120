"""Self-contained HTML pages and their figures. Every value is escaped, and nothing is fetched."""

from __future__ import annotations

import base64
import io
import re
from pathlib import Path
from typing import Mapping, Sequence

import jinja2
import numpy as np
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from PIL import Image

from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.contracts.task import Score
from isaac_maskppo.reports.tables import Table, write_tables
from isaac_maskppo.utils.files import write_atomically, write_bytes, write_json

LARGEST_EXACT = 256  # pixels
NARROW = 5  # inches. A chart of this width can still be read on a phone


def first_sentence(text: str) -> tuple[str, str]:
    """Splits a verdict into its headline and the rest."""
    first, *rest = re.split(r"(?<=\.) (?=[A-Z])", text, maxsplit=1)
    return first, "".join(rest)


def _prose(text: str) -> Markup:
    """Escapes a sentence that a terminal shows too, and sets what it has in backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and keys keep their order
_templates.filters.update(counted=counted, first_sentence=first_sentence, prose=_prose)


def write_page(path: Path, template: str, name: str, result: Mapping[str, object], **values: object) -> None:
    """Writes a page headed `name`. It ends with whichever of a setup, checks and provenance `result` has."""
    stream = _templates.get_template(template).stream(
        values, name=name, result=result, provenance=result.get("provenance")
    )
    write_atomically(path, lambda file: stream.dump(file, "utf-8"))


def write_analysis(
    stem: Path, name: str, result: Mapping[str, object], tables: Sequence[Table], **values: object
) -> None:
    """Writes `result` as JSON and as a page, whose template is named as `stem` is, with its tables beside them."""
    write_json(stem.with_suffix(".json"), result)
    write_tables(stem.parent, tables)
    write_page(stem.with_suffix(".html"), f"{stem.name}.html", name, result, tables=tables, **values)


def data_uri(contents: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(contents).decode()}"


def picture_uri(picture: np.ndarray, exact: bool = False) -> str:
    """What an agent sees is kept exactly; a large outside view need not be."""
    kind, file = "png" if exact or len(picture) <= LARGEST_EXACT else "jpeg", io.BytesIO()
    Image.fromarray(picture).save(file, kind)
    return data_uri(file.getvalue(), kind)


def figure_files(*stems: str) -> list[str]:
    return [f"{stem}.{kind}" for stem in stems for kind in ("png", "pdf")]


def save_figure(stem: Path, figure: Figure, dpi: int = 130) -> str:
    """Writes it as PNG and PDF, and returns it for a page."""
    figure.set_dpi(dpi)
    if engine := figure.get_layout_engine():  # `savefig` would lay it out for each file, and draw it once more to do so
        engine.execute(figure)
        figure.set_layout_engine(None)
    files = {kind: io.BytesIO() for kind in ("png", "pdf")}
    for kind, file in files.items():
        figure.savefig(file, format=kind, dpi=dpi)
        write_bytes(stem.with_name(f"{stem.name}.{kind}"), file.getvalue())
    return data_uri(files["png"].getvalue(), "png")


def over_steps(panel: Axes) -> None:
    """Whole steps from 0: a short stretch of a long run would get labels such as 1.000024M, which run together."""
    panel.set_xlabel("environment steps")
    panel.set_xlim(0, max(1, 1.03 * panel.dataLim.x1))
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(alpha=0.3)


def from_zero(panel: Axes, is_share: bool = False) -> None:
    """Extends the vertical axis to zero, so that a small difference looks small. A share gets its whole range."""
    low, high = (1.05 * end for end in panel.get_ylim())  # or a level curve would lie on the frame
    panel.set_ylim((-0.02, 1.02) if is_share else (min(0, low), max(0, high)))


def label_training(panel: Axes, score: Score) -> None:
    """Titles and scales a panel that has curves of `score` through training."""
    panel.set_title(f"{score.label.capitalize()} in training, mean of up to {score.window} scores", fontsize=11)
    from_zero(panel, score.key == "success_rate")


def literal(text: str) -> str:
    """For a figure, where $ would begin a formula."""
    return text.replace("$", r"\$")
