"""The `report.html` that ends a training run."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from matplotlib.figure import Figure

from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.contracts.task import Result, Score
from isaac_maskppo.explain.statewise.explanation import Explanation, Future
from isaac_maskppo.reports.pages import data_uri, figure_files, over_steps, save_figure, write_page
from isaac_maskppo.reports.statewise import bar_charts
from isaac_maskppo.reports.tables import Table, table_files, write_tables
from isaac_maskppo.utils.tree import Tree

FILES = ("report.html", *table_files("report"), *figure_files("report.learning", "report.updates", "report.intent"))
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
    rows: Sequence[Mapping[str, float]],
) -> None:
    """Into a run's `folder`. `summary` is its eval.json, `episodes` have their GIFs, and `rows` are its metrics."""
    results = {training.choices["train"]: summary, **summary["baselines"]}
    cells = [{"policy": policy, **_cells(result)} for policy, result in results.items()]
    table = Table("report", f"Result over {counted(summary['episodes'], 'held-out episode')}", cells, _note(summary))
    write_tables(folder, [table])
    figures = {
        "learning": _curves(rows, score, training.first_step),
        "updates": _updates(rows, training.first_step),
        "intent": _intent_through_training(rows),
    }
    write_page(
        folder / "report.html",
        "report.html",
        summary["provenance"],
        name=name,
        training=training,
        has_masks=any(key in row for row in rows for key in MASK_CURVES),
        summary=summary,
        conclusion=_conclusion(summary),
        tables=[table],
        figures={key: save_figure(folder / f"report.{key}", figure) for key, figure in figures.items() if figure},
        episodes=[
            {
                "outcome": record.get("outcome", "ended").replace("_", " "),
                "animation": data_uri(path.read_bytes(), "gif"),
            }
            for record, path in episodes
        ],
    )


def _conclusion(summary: Tree) -> str:
    """Beside its strongest baseline."""
    is_rate = "success_rate" in summary
    key, form = ("success_rate", ".1%") if is_rate else ("mean_score", ",.2f")
    text = (
        f"It succeeds in {summary[key]:{form}} of episodes" if is_rate else f"Its mean score is {summary[key]:{form}}"
    )
    if not summary["baselines"]:
        return f"{text}."
    name, best = max(summary["baselines"].items(), key=lambda item: item[1][key])
    text += f", where the best scripted policy ({name}) has {best[key]:{form}}."
    if (
        summary["ci95"]
        and best["ci95"]
        and summary["ci95"][0] <= best["ci95"][1]
        and best["ci95"][0] <= summary["ci95"][1]
    ):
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


def _curves(rows: Sequence[Mapping[str, float]], score: Score, first_step: int) -> Figure:
    def series(key: str) -> tuple[list[float], list[float]]:
        return [row["step"] for row in rows if key in row], [row[key] for row in rows if key in row]

    masks = {key: look for key, look in MASK_CURVES.items() if series(key)[0]}
    figure = Figure((10 if masks else 5, 3.2), layout="constrained")
    axes = figure.subplots(1, 2 if masks else 1, squeeze=False)[0]
    axes[0].plot(*series(score.key), marker="." if len(rows) < 20 else "", label="the network")
    if series("teacher/success_rate")[0]:
        axes[0].plot(*series("teacher/success_rate"), color="0.6", linewidth=0.8, label="its teacher, each round")
        axes[0].legend(fontsize=8)
    axes[0].set_title(f"{score.label.capitalize()} in training, mean of up to {score.window} scores", fontsize=11)
    low, high = axes[0].get_ylim()
    axes[0].set_ylim((-0.02, 1.02) if score.key == "success_rate" else (min(0, low), max(0, high)))
    for key, (label, colour, style) in masks.items():
        axes[1].plot(*series(key), style, color=colour, label=label, marker="." if len(rows) < 20 else "")
    if masks:
        axes[1].set_title("Masks", fontsize=11)
        axes[1].set_ylim(-0.02, 1.02)
        axes[1].legend(fontsize=8)
    return _over_steps(figure, first_step)


def _updates(rows: Sequence[Mapping[str, float]], first_step: int) -> Figure | None:
    rows = [row for row in rows if set(UPDATE_CURVES) <= set(row)]
    if not rows:
        return None
    figure = Figure((10, 2.6), layout="constrained")
    for panel, (key, title) in zip(figure.subplots(1, len(UPDATE_CURVES)), UPDATE_CURVES.items()):
        panel.plot([row["step"] for row in rows], [row[key] for row in rows], marker="." if len(rows) < 20 else "")
        panel.set_title(title, fontsize=10)
        low, high = panel.get_ylim()
        if max(row[key] for row in rows) > -1:  # an untrained value can be far below zero, and would flatten the rest
            low = max(-1, low)
        panel.set_ylim(min(0, low), max(0, high))
    return _over_steps(figure, first_step)


def _over_steps(figure: Figure, first_step: int) -> Figure:
    for panel in figure.axes:
        if first_step:
            panel.axvline(first_step, color="0.3", linestyle="--", linewidth=1)
        over_steps(panel)
    return figure


def _intent_through_training(rows: Sequence[Mapping[str, float]]) -> Figure | None:
    """The state-wise critics after a third, two thirds and all of training."""
    rows = [row for row in rows if "intent/agent_q" in row]
    if not rows:
        return None
    panels = []
    for thirds in (1, 2, 3):
        row = next(row for row in rows if row["step"] >= rows[-1]["step"] * thirds / 3)
        names = [key.split("/", 2)[2] for key in row if key.startswith("intent/q/")]
        futures = [Future(name, row[f"intent/q/{name}"], row[f"intent/probability/{name}"], 0, False) for name in names]
        shown = Explanation(futures, row["intent/agent_q"], False).as_dict()
        panels.append({**shown, "weighted_q": row.get("intent/weighted_q"), "gap": 0, "label": f"step {row['step']:,}"})
    return bar_charts(panels) if panels[0]["groups"] else None
