"""An audit as tables and curves, for the terminal and for `audit.html`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

from matplotlib.figure import Figure

from isaac_maskppo.explain.pages import figure_uri, write_page
from isaac_maskppo.explain.saliency import TITLES
from isaac_maskppo.explain.tables import text_table
from isaac_maskppo.runs.files import write_atomically

# Okabe and Ito's colours, with a marker each.
LOOKS = dict(
    zip(TITLES, zip(("#d55e00", "#cc79a7", "#0072b2", "#009e73", "#666666", "#e69f00"), ("o", "v", "s", "^", "x", "+")))
)
COLUMNS = {
    "pointing": "pointing",
    "pointing_first_frame": "first frame",
    "strict_pointing_first_frame": "first frame, strict",
    "mass": "mass on target",
    "value_pointing": "value pointing",
    "sparseness": "sparseness",
}


def tables(result: Mapping[str, Any]) -> dict[str, list[dict[str, str]]]:
    methods = result["methods"]
    columns = {key: title for key, title in COLUMNS.items() if any(m.get(key) is not None for m in methods.values())}
    maps = [
        {
            "method": TITLES[name],
            **{title: _cell({"mean": one.get(key), "ci95": one["ci95"].get(key)}) for key, title in columns.items()},
            "ms per map": f"{1000 * one['seconds_per_map']:.3g}",
        }
        for name, one in methods.items()
    ]
    if "pointing" in columns:
        first = next(iter(methods.values()))
        keys = {key: key.replace("pointing", "pointing_chance").replace("mass", "mass_chance") for key in columns}
        chance = {columns[key]: _cell({"mean": first.get(at)}) if at != key else "-" for key, at in keys.items()}
        maps.append({"method": "chance", **chance, "ms per map": "-"})
    found = {f"Maps (a pass without masks takes {1000 * result['seconds_per_plain_forward']:.3g} ms)": maps}
    for mode, what in (("drop", "removed"), ("keep", "kept")):
        usual = _cell(result["undisturbed"])
        heading = f"{result['measure'].capitalize()} with the top regions {what} (undisturbed: {usual})"
        found[heading] = [
            {"regions": f"{TITLES[name]}, {where}", **{f"{point['percent']}%": _cell(point) for point in curves[mode]}}
            for where, by_method in result.get("deletion", {}).items()
            for name, curves in by_method.items()
        ]
    found["Counterfactual edits: changes at the step of the edit"] = [
        {
            "edit": f"{edit['edit']}, step {edit['step']}",
            "policy mask there": " to ".join(_mean(edit["policy_mask_on_change"][key]) for key in ("without", "with")),
            "action": _cell(edit["after"][0]["action"]),
            "value": _cell(edit["after"][0]["value"]),
            result["measure"]: f"{_mean(edit['score_without'])} to {_mean(edit['score_with'])}",
        }
        for edit in result.get("counterfactual", ())
        if edit["after"]
    ]
    return {heading: rows for heading, rows in found.items() if rows}


def as_text(result: Mapping[str, Any]) -> str:
    verdict = result["verdict"]
    lines = [*(f"- {text}" for text in verdict["findings"]), *(f"- WARNING: {text}" for text in verdict["warnings"])]
    parts = [f"{heading}\n{text_table(rows)}" for heading, rows in tables(result).items()]
    return "\n\n".join([*parts, "\n".join(lines), f"Verdict: {verdict['summary']}"])


def write_audit_page(out: Path, name: str, result: Mapping[str, Any]) -> None:
    makers = {"deletion": _deletion, "randomisation": _randomisation, "counterfactual": _counterfactual}
    figures = {key: make(result) for key, make in makers.items() if result.get(key)}
    for key, figure in figures.items():
        write_atomically(out / f"{key}.png", lambda file: figure.savefig(file, format="png", dpi=130))  # noqa: B023
    pictures = {key: figure_uri(figure) for key, figure in figures.items()}
    write_page(out / "audit.html", "audit.html", name=name, result=result, tables=tables(result), figures=pictures)


def _mean(figure: Mapping[str, Any]) -> str:
    return "-" if figure["mean"] is None else f"{figure['mean']:.{2 if abs(figure['mean']) < 10 else 1}f}"


def _cell(figure: Mapping[str, Any]) -> str:
    if figure["mean"] is None or not figure.get("ci95"):
        return _mean(figure)
    return "{} [{}, {}]".format(_mean(figure), *(_mean({"mean": end}) for end in figure["ci95"]))


def _curve(panel: Any, positions: Sequence[Any], points: Sequence[Mapping[str, Any]], label: str, **look: Any) -> None:
    (line,) = panel.plot(positions, [point["mean"] for point in points], label=label, **look)
    if all(point["ci95"] for point in points):
        panel.fill_between(positions, *zip(*(point["ci95"] for point in points)), color=line.get_color(), alpha=0.12)
    panel.grid(alpha=0.3)


def _look(method: str) -> dict[str, str]:
    return dict(zip(("color", "marker"), LOOKS[method]))


def _deletion(result: Mapping[str, Any]) -> Figure:
    figure = Figure((9, 3 * len(result["deletion"])), layout="constrained")
    axes = figure.subplots(len(result["deletion"]), 2, squeeze=False, sharey=True)
    for row, (where, methods) in zip(axes, result["deletion"].items()):
        for panel, (mode, what) in zip(row, (("drop", "removed"), ("keep", "kept"))):
            for method, curves in methods.items():
                _curve(
                    panel, [point["percent"] for point in curves[mode]], curves[mode], TITLES[method], **_look(method)
                )
            panel.axhline(result["undisturbed"]["mean"], color="black", linestyle=":", label="undisturbed")
            better = "lower" if mode == "drop" else "higher"
            title = f"{'Mask cells' if where == 'cells' else 'Input pixels'} {what} ({better} is better)"
            panel.set(title=title, xlabel=f"top regions {what} (%)")
        row[0].set_ylabel(result["measure"])
        row[1].legend(fontsize=8)
    return figure


def _randomisation(result: Mapping[str, Any]) -> Figure:
    figure = Figure((9, 3.4), layout="constrained")
    panel = figure.subplots()
    for method, layers in result["randomisation"].items():
        _curve(panel, [layer["layer"] for layer in layers], layers, TITLES[method], **_look(method))
    panel.set(title="Weights made random, from the output down to this layer", ylabel="rank correlation")
    panel.tick_params("x", labelrotation=20, labelsize=8)
    panel.legend(fontsize=8)
    return figure


def _counterfactual(result: Mapping[str, Any]) -> Figure:
    figure = Figure((9, 2.9), layout="constrained")
    for panel, name in zip(figure.subplots(1, 4), ("policy_mask", "value_mask", "action", "value")):
        panel.set(title=f"Change in {name.replace('_', ' ')}", xlabel="steps since the edit")
        panel.title.set_fontsize(10)
        for edit in result["counterfactual"]:
            points = [changes[name] for changes in edit["after"] if name in changes]
            if points:
                _curve(panel, range(len(points)), points, edit["edit"], marker=".")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=8)
    return figure
