"""Runs compared on the same held-out episodes, as tables and curves for the terminal and for `compare.html`."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.contracts.task import Score
from isaac_maskppo.explain.comparison import CompareResult
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.reports.audit import POINTING
from isaac_maskppo.reports.pages import (
    NARROW,
    figure_files,
    label_training,
    literal,
    over_steps,
    save_figure,
    write_page,
)
from isaac_maskppo.reports.tables import Table, table_files, write_tables
from isaac_maskppo.utils.intervals import Estimate, mean_of

TERMS = {
    "variant": "is a group of runs that differ only in their seed.",
    "runs": "is how many it has. The interval of several is over runs, unless they tie; that of one is over episodes.",
    "success (%)": "is the share of held-out episodes that succeeded.",
    "score": "is the mean total reward of a held-out episode.",
    "minus": "is the variant whose result is subtracted: a positive difference favours the first column's.",
    "paired by episode": "speaks of these very agents, on the same episodes.",
    "paired by seed": "speaks of training them again. It needs the same two or more seeds in both.",
    "map": "is what was audited: the agent's policy mask, or Grad-CAM if it has none.",
    "pointing": "is the share of frames in which the map's peak is on the target, or one cell from it.",
    "first frame": "is pointing in an episode's first frame. That is the fair test, since an agent centres its target.",
    "first frame, strict": "is the same with the peak on the target itself.",
    "mass on target": "is the share of the map that lies on the target.",
    "sparseness": "is 0 for a flat map, and near 1 for one with a single bright cell.",
    "top fifth removed": "is the mean score, or the share of successes, with the map's brightest fifth painted over.",
    "random fifth removed": "is the same with a fifth chosen at random. A true map's own fifth should cost more.",
    "run": "is one trained agent.",
    "seed": "is the one that it was trained with.",
    "steps": "is how many environment steps it was trained for.",
    "trained as": "is its learner, with up to two settings that set it apart. Numbered ones differ in others too.",
}
MOST_JOINED = 3
AUDIT_ROWS = {
    **POINTING,
    "sparseness": "sparseness",
    "drop_top20": "top fifth removed",
    "drop_random20": "random fifth removed",
}
TABLES = ("compare_variants", "compare_differences", "compare_audit", "compare_runs")
FILES = ("compare.html", "compare.json", *figure_files("curves", "compare_scores"), *table_files(*TABLES))
MOST_NAMED = 3
LABEL_WIDTH = 32  # characters
COLOURS, LINE_STYLES = 10, ("-", "--", ":", "-.")  # matplotlib has that many colours
NO_CURVES = "There are no learning curves: they come from the metrics in a run's folder."


def with_terms(tables: Sequence[Table]) -> list[Table]:
    """Each column is defined under the first table that has it."""
    undefined = dict(TERMS)
    return [
        table._replace(terms={column: undefined.pop(column) for column in table.rows[0] if column in undefined})
        for table in tables
    ]


def variant_labels(variants: Sequence[str], names: Sequence[str], typed: Sequence[str]) -> dict[str, str]:
    """Given each run's variant, its name, and the word that led to it, which may be a whole folder of runs."""
    labels = {}
    for variant in dict.fromkeys(variants):
        members = [run for run, own in enumerate(variants) if own == variant]
        words = list(dict.fromkeys(typed[run] for run in members))
        if len(members) == 1:
            labels[variant] = names[members[0]]
        elif any(word in words and own != variant for word, own in zip(typed, variants)):
            labels[variant] = variant  # no word stands for just these runs
        elif len(words) <= MOST_JOINED:
            labels[variant] = " + ".join(words)
        else:
            labels[variant] = f"{words[0]} + {len(words) - 1} more"
    return labels


def tables(result: CompareResult) -> list[Table]:
    share = result["measure"] == "success"
    measure = "success (%)" if share else "score"

    def score(figure: Estimate | None, signed: bool = False) -> str:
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


def conclusion(result: CompareResult) -> str:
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
    named = "".join(f"{sentence}. " for sentence in clear[:MOST_NAMED])
    more = len(clear) - MOST_NAMED
    return f"{named}The difference is clear in {counted(more, 'more pair')}." if more > 0 else named.rstrip()


def score_chart(result: CompareResult) -> Figure:
    """Draws each variant's held-out result, with its interval."""
    variants, is_share = result["variants"], result["measure"] == "success"
    figure = Figure((6, 0.9 + 0.35 * len(variants)), layout="constrained")
    panel = figure.subplots()
    for place, variant in enumerate(variants.values()):
        if interval := variant["score"]["ci95"]:
            panel.plot(interval, [place, place], color=f"C{place}")
        panel.plot(mean_of(variant["score"]), place, "o", color=f"C{place}", clip_on=False)
    panel.set_yticks(range(len(variants)), [_chart_label(result, name) for name in variants])
    panel.set(xlabel=f"held-out {result['measure']}", ylim=(len(variants) - 0.5, -0.5))
    if is_share:
        panel.set_xlim(0, 1)
        panel.xaxis.set_major_formatter(PercentFormatter(1))
    panel.grid(axis="x", alpha=0.3)
    return figure


def learning_curves(result: CompareResult, score: Score, logs: Sequence[Sequence[Mapping[str, float]]]) -> Figure:
    """`logs` has each run's metrics."""
    variants = list(result["variants"])
    figure = Figure((NARROW, 3.2 + 0.25 * len(variants)), layout="constrained")
    panel, lines = figure.subplots(), {}
    for run, log in zip(result["runs"], logs):
        if points := [(row["step"], row[score.key]) for row in log if score.key in row]:
            place = variants.index(run["variant"])
            style = LINE_STYLES[place // COLOURS % len(LINE_STYLES)]
            marker = "." if len(points) < 20 else ""
            (line,) = panel.plot(*zip(*points), style, color=f"C{place}", linewidth=1, marker=marker)
            lines[run["variant"]] = line
    if lines:
        labels = [_chart_label(result, name) for name in lines]
        figure.legend(lines.values(), labels, loc="outside lower center", frameon=False)
    else:
        panel.set_axis_off()
        panel.text(0.5, 0.5, textwrap.fill(NO_CURVES, 40), ha="center", transform=panel.transAxes)
    label_training(panel, score)
    over_steps(panel)
    return figure


def write_comparison(
    out: Path, result: CompareResult, score: Score, logs: Sequence[Sequence[Mapping[str, float]]]
) -> None:
    figure, shown = learning_curves(result, score, logs), tables(result)
    write_tables(out, shown)
    write_page(
        out / "compare.html",
        "compare.html",
        f"Runs of {result['task']} compared",
        result,
        tables=shown,
        scores=save_figure(out / "compare_scores", score_chart(result)),
        curves=save_figure(out / "curves", figure),
        no_curves="" if figure.axes[0].lines else NO_CURVES,
        undrawn=[run["name"] for run, log in zip(result["runs"], logs) if not any(score.key in row for row in log)],
    )


def _label(result: CompareResult, variant: str) -> str:
    return result["variants"][variant].get("label", variant)


def _chart_label(result: CompareResult, variant: str) -> str:
    return literal(textwrap.fill(_label(result, variant), LABEL_WIDTH, max_lines=2))


def _cell(figure: Estimate | None, form: str, scale: float) -> str:
    if not figure:
        return "-"
    mean = format(scale * mean_of(figure), form)
    if not figure["ci95"]:
        return mean
    low, high = (format(scale * end, form) for end in figure["ci95"])
    return f"{mean} [{low}, {high}]"
