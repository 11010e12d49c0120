"""An audit's figures."""

from __future__ import annotations

from typing import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from isaac_maskppo.explain.audit.result import AuditResult
from isaac_maskppo.reports.pages import literal
from isaac_maskppo.utils.intervals import mean_of
from isaac_maskppo.utils.tree import Tree

# Okabe and Ito's colours, and more markers than those.
COLOURS = ("#d55e00", "#cc79a7", "#56b4e9", "#0072b2", "#000000", "#009e73", "#888888", "#e69f00")
MARKERS = "ov<sD^x+P*h"


def _deletion(result: AuditResult) -> Figure:
    figure = Figure((9, 0.6 + 3 * len(result["deletion"])), layout="constrained")
    axes = figure.subplots(len(result["deletion"]), 2, squeeze=False, sharey=True)
    for row, (where, methods) in zip(axes, result["deletion"].items()):
        for panel, (mode, what) in zip(row, (("drop", "removed"), ("keep", "kept"))):
            for method, curves in methods.items():
                _curve(panel, [point["percent"] for point in curves[mode]], curves[mode], _look(result, method))
            panel.axhline(mean_of(result["undisturbed"]), color="black", linestyle=":", label="undisturbed")
            better = "lower" if mode == "drop" else "higher"
            title = f"{'Mask cells' if where == 'cells' else 'Input pixels'} {what} ({better} is better)"
            panel.set(title=title, xlabel=f"top regions {what} (%)")
        row[0].set_ylabel(result["measure"])
    low, high = axes[0, 0].get_ylim()
    axes[0, 0].set_ylim((-0.02, 1.02) if result["measure"] == "success" else (min(0, low), max(0, high)))
    figure.legend(*axes[-1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize=8)
    return figure


def _randomisation(result: AuditResult) -> Figure:
    figure = Figure((9, 3.8), layout="constrained")
    panel = figure.subplots()
    for method, layers in result["randomisation"].items():
        _curve(panel, [literal(layer["layer"]) for layer in layers], layers, _look(result, method))
    panel.set(
        title="Weights made random, from the output down to this layer", ylabel="rank correlation", ylim=(-1.05, 1.05)
    )
    panel.tick_params("x", labelrotation=20, labelsize=8)
    panel.legend(fontsize=8, ncols=3, loc="lower left")
    return figure


def _counterfactual(result: AuditResult) -> Figure:
    figure = Figure((9, 2.9), layout="constrained")
    axes = figure.subplots(1, 4)
    for panel, name in zip(axes, ("policy_mask", "value_mask", "action", "value")):
        panel.set_title(f"Change in {name.replace('_', ' ')}", fontsize=10)
        panel.set_xlabel("steps since the edit")
        panel.axhline(0, color="black", linewidth=0.5)
        for edit in result["counterfactual"]:
            points = [changes[name] for changes in edit["after"] if name in changes]
            _curve(panel, range(len(points)), points, {"label": literal(edit["edit"]), "marker": "."})
    figure.legend(*axes[2].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=8)
    return figure


def _curve(panel: Axes, positions: Sequence[int] | Sequence[str], points: Sequence[Tree], look: Tree) -> None:
    (line,) = panel.plot(positions, [point["mean"] for point in points], **look)
    if points and all(point["ci95"] for point in points):
        low, high = zip(*(point["ci95"] for point in points))
        if len(points) == 1:
            panel.vlines(positions, low, high, line.get_color(), alpha=0.4)
        else:
            panel.fill_between(positions, low, high, color=line.get_color(), alpha=0.12)
    panel.grid(alpha=0.3)


def _look(result: AuditResult, method: str) -> Tree:
    place = list(result["titles"]).index(method)
    colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
    return {"label": literal(result["titles"][method]), "color": colour, "marker": marker}


CURVES = {"deletion": _deletion, "randomisation": _randomisation, "counterfactual": _counterfactual}
