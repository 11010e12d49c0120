"""The `report.html` that ends a training run."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.contracts.task import Result, Score
from isaac_maskppo.reports.pages import (
    NARROW,
    data_uri,
    figure_files,
    from_zero,
    label_training,
    over_steps,
    save_figure,
    write_page,
)
from isaac_maskppo.reports.statewise import Bar, Panel, bar_charts
from isaac_maskppo.reports.tables import Table, table_files, write_tables
from isaac_maskppo.utils.tree import Tree

FIGURES = ("report.learning", "report.masks", "report.updates", "report.intent")
FILES = ("report.html", *table_files("report"), *figure_files(*FIGURES))
TEACHER = "teacher/success_rate"
MASK_CURVES = {
    "mask/policy_mean": ("policy mask, mean", "C0", "-"),
    "mask/value_mean": ("value mask, mean", "C1", "-"),
    "mask/policy_selected": ("policy cells being dimmed", "C0", ":"),
    "mask/value_selected": ("value cells being dimmed", "C1", ":"),
}
UPDATE_CURVES = {
    "info/clip_fraction": "Clip fraction",
    "info/explained_variance": "Explained variance of the value",
    "info/grad_norm": "Gradient norm, before clipping",
}
Metrics = Sequence[Mapping[str, float]]  # the rows of metrics.jsonl


class Training(NamedTuple):
    choices: Mapping[str, str]  # of task, train and recipe
    changes: Mapping[str, object]  # to the recipe
    first_step: int  # with these settings. Any before it were an earlier run's


def write_report(
    folder: Path,
    name: str,
    training: Training,
    score: Score,
    summary: Tree,
    episodes: Sequence[tuple[Result, Path]],
    rows: Metrics,
) -> None:
    """Into a run's `folder`. `summary` is its eval.json, `episodes` have their GIFs, and `rows` are its metrics."""
    results = {training.choices["train"]: summary, **summary["baselines"]}
    cells = [{"policy": policy, **_cells(result)} for policy, result in results.items()]
    table = Table("report", f"Result over {counted(summary['episodes'], 'held-out episode')}", cells, _note(summary))
    write_tables(folder, [table])
    figures = {
        "learning": _learning(rows, score, training.first_step),
        "masks": _masks(rows, training.first_step),
        "updates": _updates(rows, training.first_step),
        "intent": _intent_through_training(rows),
    }
    write_page(
        folder / "report.html",
        "report.html",
        name,
        summary,
        training=training,
        conclusion=_conclusion(summary),
        tables=[table],
        figures={key: save_figure(folder / f"report.{key}", figure) for key, figure in figures.items() if figure},
        episodes=[
            (record.get("outcome", "ended").replace("_", " "), data_uri(film.read_bytes(), "gif"))
            for record, film in episodes
        ],
    )


def _conclusion(summary: Tree) -> str:
    """Beside its strongest baseline."""
    is_rate = "success_rate" in summary
    key, form = ("success_rate", ".1%") if is_rate else ("mean_score", ",.2f")
    own = format(summary[key], form)
    text = f"It succeeds in {own} of episodes" if is_rate else f"Its mean score is {own}"
    if not summary["baselines"]:
        return f"{text}."
    name, best = max(summary["baselines"].items(), key=lambda item: item[1][key])
    text += f", where the best scripted policy ({name}) has {best[key]:{form}}."
    ours, theirs = summary["ci95"], best["ci95"]
    if ours and theirs and ours[0] <= theirs[1] and theirs[0] <= ours[1]:
        text += " Their intervals overlap."
    return text


def _note(summary: Tree) -> str:
    others = " The other rows are scripted policies, on the same episodes." if summary["baselines"] else ""
    counts = " The last columns count episodes by how they ended." if "success_rate" in summary else ""
    return f"The first row is the trained agent.{others}{counts}"


def _cells(result: Tree) -> dict[str, object]:
    if "success_rate" in result:
        outcomes = {name.replace("_", " "): count for name, count in result["outcomes"].items()}
        interval = "{:.1%} to {:.1%}".format(*result["ci95"])
        return {"success": f"{result['success_rate']:.1%}", "95% interval": interval, **outcomes}
    interval = "{:,.2f} to {:,.2f}".format(*result["ci95"]) if result["ci95"] else "too few episodes"
    return {"mean score": f"{result['mean_score']:,.2f}", "95% interval": interval, "best": f"{result['max_score']:,g}"}


def _learning(rows: Metrics, score: Score, first_step: int) -> Figure:
    figure = Figure((NARROW, 3.2), layout="constrained")
    panel = figure.subplots()
    if has_teacher := any(TEACHER in row for row in rows):
        _plot(panel, rows, TEACHER, "its teacher, each round", "0.7")
    _plot(panel, rows, score.key, "the network")
    if has_teacher:
        panel.legend(fontsize=9)
    label_training(panel, score)
    return _over_steps(figure, first_step)


def _masks(rows: Metrics, first_step: int) -> Figure | None:
    logged = [key for key in MASK_CURVES if any(key in row for row in rows)]
    if not logged:
        return None
    figure = Figure((NARROW, 3.2), layout="constrained")
    panel = figure.subplots()
    for key in logged:
        _plot(panel, rows, key, *MASK_CURVES[key])
    panel.set_title("Masks", fontsize=11)
    panel.legend(fontsize=9)
    from_zero(panel, is_share=True)
    return _over_steps(figure, first_step)


def _updates(rows: Metrics, first_step: int) -> Figure | None:
    rows = [row for row in rows if set(UPDATE_CURVES) <= set(row)]
    if not rows:
        return None
    figure = Figure((NARROW, 6), layout="constrained")
    for panel, (key, title) in zip(figure.subplots(len(UPDATE_CURVES)), UPDATE_CURVES.items()):
        _plot(panel, rows, key, title)
        panel.set_title(title, fontsize=10)
        from_zero(panel)
        if max(row[key] for row in rows) > -1:  # an untrained value can be far below zero, and would flatten the rest
            panel.set_ylim(bottom=max(-1, panel.get_ylim()[0]))
    return _over_steps(figure, first_step)


def _plot(panel: Axes, rows: Metrics, key: str, label: str, colour: str = "C0", style: str = "-") -> None:
    logged = [row for row in rows if key in row]
    steps, values = [row["step"] for row in logged], [row[key] for row in logged]
    panel.plot(steps, values, style, color=colour, label=label, marker="." if len(rows) < 20 else "")


def _over_steps(figure: Figure, first_step: int) -> Figure:
    for panel in figure.axes:
        if first_step:
            panel.axvline(first_step, color="0.3", linestyle="--", linewidth=1)
        over_steps(panel)
    return figure


def _intent_through_training(rows: Metrics) -> Figure | None:
    """The state-wise critics after a third, two thirds and all of training."""
    rows = [row for row in rows if "intent/agent_q" in row]
    if not rows:
        return None
    panels: list[Panel] = []
    for thirds in (1, 2, 3):
        row = next(row for row in rows if row["step"] >= rows[-1]["step"] * thirds / 3)
        names = [key.split("/", 2)[2] for key in row if key.startswith("intent/q/")]
        bars = [Bar(name=one, q=row[f"intent/q/{one}"], probability=row[f"intent/probability/{one}"]) for one in names]
        label, weighted_q = f"step {row['step']:,}", row.get("intent/weighted_q")
        panels.append(Panel(label=label, groups=bars, q=row["intent/agent_q"], gap=0, weighted_q=weighted_q))
    return bar_charts(panels) if panels[0]["groups"] else None
