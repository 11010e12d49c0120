"""The paper's bar charts of Q by group."""

from __future__ import annotations

import textwrap
from typing import Optional, Sequence, TypedDict

from matplotlib.figure import Figure

from isaac_maskppo.reports.pages import literal


class Bar(TypedDict):
    name: str
    q: Optional[float]  # None for a group that was never seen
    probability: float


class Panel(TypedDict, total=False):
    """The fields of `Explanation.as_dict()` that are drawn, with a label and any exact values."""

    label: str
    groups: Sequence[Bar]
    q: float
    gap: Optional[float]  # None unless `q` is the agent's own, and there is a weighted sum
    weighted_q: Optional[float]
    exact: Sequence[float]


def bar_charts(actions: Sequence[Panel]) -> Figure:
    figure = Figure((1 + len(actions) * (0.6 + 0.75 * len(actions[0]["groups"])), 3.6), layout="constrained")
    axes = figure.subplots(1, len(actions), sharey=True, squeeze=False)[0]
    for panel, action in zip(axes, actions):
        groups = action["groups"]
        names = [literal(textwrap.fill(group["name"], 9, break_long_words=False)) for group in groups]
        chances = ["never seen" if group["q"] is None else f"{group['probability']:.0%}" for group in groups]
        places = range(len(groups))
        bars = panel.bar(places, [group["q"] or 0 for group in groups], color="#56b4e9", label="group's critic")
        panel.bar_label(
            bars, ["" if g["q"] is None else f"{g['q']:.2f}" for g in groups], label_type="center", fontsize=9
        )
        panel.set_xticks(places, [f"{name}\n{chance}" for name, chance in zip(names, chances)], fontsize=8)
        if action["gap"] is not None:
            panel.axhline(action["q"], color="black", label="agent's own")
        if action["weighted_q"] is not None:
            panel.axhline(action["weighted_q"], color="#d55e00", linestyle="--", label="weighted sum")
        if action.get("exact"):
            panel.plot(places, action["exact"], "kD", markersize=4, label="exact")
        panel.set_title(action["label"], fontsize=10)
    axes[0].set_ylabel("Q")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=8, frameon=False)
    return figure
