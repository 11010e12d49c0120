"""A comparison as tables and curves, for the terminal and for `compare.html`."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, Sequence

from matplotlib.figure import Figure

from isaac_maskppo.contracts.task import Score
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.reports.audit import POINTING
from isaac_maskppo.reports.axes import over_steps
from isaac_maskppo.reports.compare.terms import with_terms
from isaac_maskppo.reports.pages import figure_files, literal, save_figure, write_page
from isaac_maskppo.reports.tables import Table, table_files, write_tables
from isaac_maskppo.utils.tree import Tree
from isaac_maskppo.utils.wording import counted

AUDIT_ROWS = {
    **POINTING,
    "sparseness": "sparseness",
    "drop_top20": "top fifth removed",
    "drop_random20": "random fifth removed",
}
TABLES = ("compare_variants", "compare_differences", "compare_audit", "compare_runs")
FILES = ("compare.html", "compare.json", *figure_files("curves"), *table_files(*TABLES))
MOST_NAMED = 3
COLOURS, LINE_STYLES = 10, ("-", "--", ":", "-.")  # matplotlib has that many colours
NO_CURVES = "There are no learning curves: they come from the metrics in a run's folder."


def tables(result: Tree) -> list[Table]:
    share = result["measure"] == "success"
    measure = "success (%)" if share else "score"

    def score(figure: Tree | None, signed: bool = False) -> str:
        return _cell(figure, "+.1f" if signed else ".1f", 100 if share else 1)

    variants = [
        {"variant": _label(result, name), "runs": len(one["seeds"]), measure: score(one["score"])}
        for name, one in result["variants"].items()
    ]
    differences = [
        {
            "variant": _label(result, one["variant"]),
            "minus": _label(result, one["minus"]),
            "paired by episode": score(one["by_episode"], signed=True),
            "paired by seed": score(one["by_seed"], signed=True),
        }
        for one in result["differences"]
    ]
    audited = {name: one["audit"] for name, one in result["variants"].items() if one["audit"]}
    keys = [key for key in AUDIT_ROWS if any(key in audit["figures"] for audit in audited.values())]
    audits = [
        {
            "variant": _label(result, name),
            "map": METHODS[audit["method"]].label,
            **{AUDIT_ROWS[key]: _cell(audit["figures"].get(key), ".2f", 1) for key in keys},
        }
        for name, audit in audited.items()
    ]
    pointing = [run["audit"] and run["audit"]["figures"].get("pointing") for run in result["runs"]]
    runs = [
        {
            "run": run["name"],
            "variant": _label(result, run["variant"]),
            "seed": "-" if run["seed"] is None else run["seed"],
            "steps": f"{run['step']:,}",
            measure: score(run["score"]),
            **({"pointing": _cell(own, ".2f", 1)} if any(pointing) else {}),
            "trained as": run["variant"],
        }
        for run, own in zip(result["runs"], pointing)
    ]
    by_run = "Seeds that score alike can learn very different maps, which a variant's mean pointing hides."
    unit = "success, in percentage points" if share else "score"
    found = [
        Table(TABLES[0], "Variants", variants),
        Table(TABLES[1], f"Differences in {unit}", differences),
        Table(TABLES[2], f"Audit, over {counted(result['audited_episodes'], 'episode')}", audits),
        Table(TABLES[3], "Runs", runs, by_run if any(pointing) else ""),
    ]
    return with_terms([table for table in found if table.rows])


def conclusion(result: Tree) -> str:
    if not result["differences"]:
        return "There is only one variant, so nothing to compare it with."
    clear = []
    for one in result["differences"]:
        low, high = (one["by_seed"] or one["by_episode"])["ci95"] or (0, 0)
        if low > 0 or high < 0:
            better, worse = (one["variant"], one["minus"]) if low > 0 else (one["minus"], one["variant"])
            sentence = f"{_label(result, better)} does better than {_label(result, worse)}"
            clear.append(sentence + ("" if one["by_seed"] else ", for these agents"))
    if not clear:
        return f"No variant's {result['measure']} clearly differs from another's."
    others = (
        f" The difference is clear in {counted(len(clear) - MOST_NAMED, 'more pair')}."
        if len(clear) > MOST_NAMED
        else ""
    )
    return f"{'. '.join(clear[:MOST_NAMED])}.{others}"


def learning_curves(result: Tree, score: Score, logs: Sequence[Sequence[Mapping[str, float]]]) -> Figure:
    """`logs` has each run's metrics."""
    figure, variants = Figure((9, 4), layout="constrained"), list(result["variants"])
    panel, lines = figure.subplots(), {}
    for run, log in zip(result["runs"], logs):
        if points := [(row["step"], row[score.key]) for row in log if score.key in row]:
            place = variants.index(run["variant"])
            style = LINE_STYLES[place // COLOURS % len(LINE_STYLES)]
            marker = "." if len(points) < 20 else ""
            (line,) = panel.plot(*zip(*points), style, color=f"C{place}", linewidth=1, marker=marker)
            lines[run["variant"]] = line
    if lines:
        panel.legend(lines.values(), [literal(_label(result, name)) for name in lines], fontsize=8)
    else:
        panel.set_axis_off()
        panel.text(0.5, 0.5, NO_CURVES, ha="center", transform=panel.transAxes)
    panel.set(
        title=f"{score.label.capitalize()} in training, mean of the last {score.window} or fewer: a line for each run"
    )
    over_steps(panel)
    panel.set_ylim(
        (-0.02, 1.02) if score.key == "success_rate" else (min(0, panel.get_ylim()[0]), max(0, panel.get_ylim()[1]))
    )
    return figure


def write_comparison(out: Path, result: Tree, score: Score, logs: Sequence[Sequence[Mapping[str, float]]]) -> None:
    figure, shown = learning_curves(result, score, logs), tables(result)
    write_tables(out, shown)
    curves = save_figure(out / "curves", figure)
    no_curves = "" if figure.axes[0].lines else NO_CURVES
    undrawn = [run["name"] for run, log in zip(result["runs"], logs) if not any(score.key in row for row in log)]
    values = {"result": result, "tables": shown, "curves": curves, "no_curves": no_curves, "undrawn": undrawn}
    write_page(
        out / "compare.html", "compare.html", result["provenance"], name=f"Runs of {result['task']} compared", **values
    )


def _label(result: Tree, variant: str) -> str:
    return str(result["variants"][variant].get("label", variant))


def _cell(figure: Tree | None, form: str, scale: float) -> str:
    if not figure:
        return "-"
    mean = format(scale * figure["mean"], form)
    if not figure["ci95"]:
        return mean
    low, high = (format(scale * end, form) for end in figure["ci95"])
    return f"{mean} [{low}, {high}]"
