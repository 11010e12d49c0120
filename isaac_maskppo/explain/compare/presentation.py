"""A comparison as tables and curves, for the terminal and for `compare.html`."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from isaac_maskppo.config.tree import Tree
from isaac_maskppo.explain.audit.presentation import POINTING, TERMS
from isaac_maskppo.explain.methods import METHODS
from isaac_maskppo.explain.pages import figure_files, literal, save_figure, write_page
from isaac_maskppo.explain.tables import Table, table_files, write_tables
from isaac_maskppo.runs.run import Score

AUDIT_ROWS = {
    **POINTING,
    "sparseness": "sparseness",
    "drop_top20": "top fifth removed",
    "drop_random20": "random fifth removed",
}
TABLES = ("compare_variants", "compare_differences", "compare_audit", "compare_runs")
FILES = ("compare.html", "compare.json", *figure_files("curves"), *table_files(*TABLES))
MOST_NAMED = 3
NO_CURVES = "There are no learning curves: they come from the metrics in a run's folder."


def tables(result: Tree) -> list[Table]:
    share = result["measure"] == "success"
    measure = "success (%)" if share else "score"

    def score(figure: Tree | None, signed: bool = False) -> str:
        return _cell(figure, "+.1f" if signed else ".1f", 100 if share else 1)

    variants = [
        {"variant": name, "runs": len(one["seeds"]), measure: score(one["score"])}
        for name, one in result["variants"].items()
    ]
    differences = [
        {
            "variant": one["variant"],
            "minus": one["minus"],
            "paired by episode": score(one["by_episode"], signed=True),
            "paired by seed": score(one["by_seed"], signed=True),
        }
        for one in result["differences"]
    ]
    audited = {name: one["audit"] for name, one in result["variants"].items() if one["audit"]}
    keys = [key for key in AUDIT_ROWS if any(key in audit["figures"] for audit in audited.values())]
    audits = [
        {
            "variant": name,
            "map": METHODS[audit["method"]].label,
            **{AUDIT_ROWS[key]: _cell(audit["figures"].get(key), ".2f", 1) for key in keys},
        }
        for name, audit in audited.items()
    ]
    pointing = [run["audit"] and run["audit"]["figures"].get("pointing") for run in result["runs"]]
    runs = [
        {
            "run": run["run"],
            "variant": run["variant"],
            "seed": "-" if run["seed"] is None else run["seed"],
            "steps": f"{run['step']:,}",
            measure: score(run["score"]),
            **({"pointing": _cell(own, ".2f", 1)} if any(pointing) else {}),
        }
        for run, own in zip(result["runs"], pointing)
    ]
    by_run = "Seeds that score alike can learn very different maps, which a variant's mean pointing hides."
    pairing = "A difference paired by episode speaks of these very agents; one paired by seed, of training them again."
    terms = (
        f"{TERMS} An agent centres its target, so the first frame is the fair test. Sparseness is 0 for a flat map. "
        f"Removal gives the {result['measure']} with a fifth of the picture painted over."
    )
    found = [
        Table(
            TABLES[0],
            "Variants",
            variants,
            "A variant's runs differ only in their seed. The interval of several is over runs, unless they tie.",
        ),
        Table(TABLES[1], f"Differences in {measure}", differences, pairing),
        Table(TABLES[2], f"Audit, over {result['audited_episodes']:,} episodes", audits, terms),
        Table(TABLES[3], "Runs", runs, by_run if any(pointing) else ""),
    ]
    return [table for table in found if table.rows]


def conclusion(result: Tree) -> str:
    if not result["differences"]:
        return "There is only one variant, so nothing to compare it with."
    clear = []
    for one in result["differences"]:
        low, high = (one["by_seed"] or one["by_episode"])["ci95"] or (0, 0)
        if low > 0 or high < 0:
            better, worse = (one["variant"], one["minus"]) if low > 0 else (one["minus"], one["variant"])
            clear.append(f"{better} does better than {worse}" + ("" if one["by_seed"] else ", for these agents"))
    if not clear:
        return f"No variant's {result['measure']} clearly differs from another's."
    others = f" So do {len(clear) - MOST_NAMED} more pairs." if len(clear) > MOST_NAMED else ""
    return f"{'. '.join(clear[:MOST_NAMED])}.{others}"


def learning_curves(result: Tree, score: Score, logs: Sequence[Sequence[Mapping[str, float]]]) -> Figure:
    """`logs` has each run's metrics."""
    figure, variants = Figure((9, 4), layout="constrained"), list(result["variants"])
    panel, lines = figure.subplots(), {}
    for run, log in zip(result["runs"], logs):
        if points := [(row["step"], row[score.key]) for row in log if score.key in row]:
            colour, marker = f"C{variants.index(run['variant'])}", "." if len(points) < 20 else ""
            (lines[run["variant"]],) = panel.plot(*zip(*points), color=colour, linewidth=1, marker=marker)
    if lines:
        panel.legend(lines.values(), [literal(name) for name in lines], fontsize=8)
    else:
        panel.set_axis_off()
        panel.text(0.5, 0.5, NO_CURVES, ha="center", transform=panel.transAxes)
    panel.set(title=f"{score.label.capitalize()} in training, mean of the last {score.window}: a line for each run")
    panel.set_xlabel("environment steps")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(alpha=0.3)
    panel.set_ylim(
        (0, 1) if score.key == "success_rate" else (min(0, panel.get_ylim()[0]), max(0, panel.get_ylim()[1]))
    )
    return figure


def write_comparison(out: Path, result: Tree, score: Score, logs: Sequence[Sequence[Mapping[str, float]]]) -> None:
    figure, shown = learning_curves(result, score, logs), tables(result)
    write_tables(out, shown)
    curves = save_figure(out / "curves", figure)
    no_curves = "" if figure.axes[0].lines else NO_CURVES
    values = {"result": result, "tables": shown, "curves": curves, "no_curves": no_curves}
    write_page(
        out / "compare.html", "compare.html", result["provenance"], name=f"Runs of {result['task']} compared", **values
    )


def _cell(figure: Tree | None, form: str, scale: float) -> str:
    if not figure:
        return "-"
    mean = format(scale * figure["mean"], form)
    if not figure["ci95"]:
        return mean
    low, high = (format(scale * end, form) for end in figure["ci95"])
    return f"{mean} [{low}, {high}]"
