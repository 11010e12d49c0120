"""An audit as tables, for the terminal and for `audit.html`."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, cast

from isaac_maskppo.explain.audit.deletion import PERCENTS, WORTHWHILE_LEAD, Cut, point_at
from isaac_maskppo.explain.audit.result import AuditResult
from isaac_maskppo.reports.audit_curves import CURVES
from isaac_maskppo.reports.pages import figure_files, save_figure, write_page
from isaac_maskppo.reports.tables import Table, as_text, notable, number, table_files, with_interval, write_tables
from isaac_maskppo.utils.files import write_json
from isaac_maskppo.utils.intervals import Estimate
from isaac_maskppo.utils.tree import Tree

POINTING = {
    "pointing": "pointing",
    "pointing_first_frame": "first frame",
    "strict_pointing_first_frame": "first frame, strict",
    "mass": "mass on target",
    "value_pointing": "value pointing",
}
TERMS = (
    "Pointing is the share of frames in which the map's peak is on the target or one cell from it; strict allows no "
    "such slack. Mass is the share of the map that lies on the target."
)
TABLES = ("ranking", "pointing", "maps", "removed", "kept", "seal", "edits")
FILES = ("audit.html", "audit.json", *figure_files(*CURVES), *table_files(*(f"audit_{stem}" for stem in TABLES)))


def tables(result: AuditResult) -> list[Table]:
    found = [
        _ranking(result),
        _pointing(result),
        _maps(result),
        _cuts(result, "drop"),
        _cuts(result, "keep"),
        _seal(result),
        _edits(result),
    ]
    return [table for table in found if table.rows]


def audit_as_text(result: AuditResult) -> str:
    verdict = result["verdict"]
    lines = [
        *verdict["findings"],
        *(f"WARNING: {text}" for text in verdict["warnings"]),
        *_skipped(result),
        *notable(result["checked"]),
        verdict["caveat"],
    ]
    return "\n\n".join(
        [as_text(tables(result)), "\n".join(f"- {line}" for line in lines), f"Verdict: {verdict['summary']}"]
    )


def write_audit(out: Path, name: str, result: AuditResult, has_shortcuts: bool) -> None:
    """Writes the JSON, page, figures and tables into the folder `out`. `name` is the policy's.

    With `has_shortcuts`, the page links to `shortcuts.html` beside it.
    """
    write_json(out / "audit.json", result)
    figures = {key: save_figure(out / key, draw(result)) for key, draw in CURVES.items() if result.get(key)}
    write_tables(out, tables(result))
    shown = {"result": result, "tables": tables(result), "figures": figures, "skipped": _skipped(result)}
    others = {"described": result["setup"], "checked": result["checked"], "has_shortcuts": has_shortcuts}
    write_page(out / "audit.html", "audit.html", result["provenance"], name=name, **shown, **others)


def _skipped(result: AuditResult) -> list[str]:
    return [f"Skipped {result['titles'].get(name, name)}: {reason}." for name, reason in result["skipped"].items()]


def _cell(figure: Mapping[str, object] | None, signed: bool = False) -> str:
    return with_interval(cast(Estimate, figure), signed) if figure else "-"


def _figure(method: Tree, key: str) -> str:
    return _cell({"mean": method.get(key), "ci95": method["ci95"].get(key)})


def _ranking(result: AuditResult) -> Table:
    recorded = "open_loop" in result
    rows = [
        {
            "method": result["titles"][row["method"]],
            "lead over random": _cell(row, signed=True),
            result.get("unit", "episodes"): row["count"],
            "beats random": {"holds": "yes", "fails": "no", "undecided": "undecided"}[row["outcome"]],
        }
        for row in result["verdict"]["ranking"]
    ]
    harm = "further the outputs move" if recorded else f"more {result['measure']} is lost"
    note = f"The lead is how much {harm} without a map's top fifth of the picture than without a random fifth. "
    note += "Where intervals overlap, the order is not settled. "
    note += "“Beats random” is one test over all the sizes that the method was given; “no” means that a lead of "
    note += (
        f"{WORTHWHILE_LEAD:.0%} of {'what random regions do' if recorded else 'the undisturbed figure'} is ruled out."
    )
    return Table("audit_ranking", "Methods, the most faithful first", rows, note)


def _pointing(result: AuditResult) -> Table:
    methods = result["methods"]
    columns = {
        key: title for key, title in POINTING.items() if any(one.get(key) is not None for one in methods.values())
    }
    rows = [
        {"method": result["titles"][name], **{title: _figure(one, key) for key, title in columns.items()}}
        for name, one in methods.items()
    ]
    first = next(iter(methods.values()))
    chance = {
        key: first.get(key.replace("pointing", "pointing_chance").replace("mass", "mass_chance")) for key in columns
    }
    rows.append({"method": "chance", **{columns[key]: number(value) for key, value in chance.items()}})
    note = f"{TERMS} The first frame is before the agent has centred anything."
    return Table("audit_pointing", "Where the maps point", rows if columns else [], note)


def _maps(result: AuditResult) -> Table:
    rows = []
    for name, one in result["methods"].items():
        shares = {
            f"share on {key[len('share_on_') :]}": _figure(one, key) for key in one if key.startswith("share_on_")
        }
        cost = {"frames": one["frames"].get("sparseness", "-"), "ms per map": f"{1000 * one['seconds_per_map']:.3g}"}
        rows.append({"method": result["titles"][name], "sparseness": _figure(one, "sparseness"), **shares, **cost})
    note = "Sparseness is Gini's index: 0 for a flat map, near 1 for a single cell. "
    note += f"A pass without any map takes {1000 * result['seconds_per_plain_forward']:.3g} ms."
    return Table("audit_maps", "Their shape and cost", rows, note)


def _cuts(result: AuditResult, mode: str) -> Table:
    what = "removed" if mode == "drop" else "kept"
    tested = {"pixels": result["open_loop"]} if "open_loop" in result else result.get("deletion", {})
    rows = [
        {
            "regions": f"{result['titles'][name]}, {where}",
            **{f"{percent}%": _cell(point_at(curves, Cut(mode, percent))) for percent in PERCENTS},
        }
        for where, methods in tested.items()
        for name, curves in methods.items()
        if curves.get(mode)
    ]
    if "open_loop" in result:
        note = "The length of the change in the logits or the mean action. Higher is better."
        return Table(f"audit_{what}", "How far the outputs move with the top regions removed", rows, note)
    heading = (
        f"{result['measure'].capitalize()} with the top regions {what} (undisturbed: {_cell(result['undisturbed'])})"
    )
    note = f"{'Lower' if mode == 'drop' else 'Higher'} is better. Pixels are painted over in the picture"
    note += "; cells are shut in the policy mask itself." if "cells" in tested else "."
    return Table(f"audit_{what}", heading, rows, note)


def _seal(result: AuditResult) -> Table:
    seal, measure = result.get("seal", {}), result["measure"].capitalize()
    moved = seal.get("choice_moved", {})
    figures = {
        "Share of the picture shown": seal.get("share_shown"),
        "Share of frames whose choice moves, with the rest blanked": moved.get("blanked"),
        "The same, with the rest from another frame": moved.get("swapped"),
        f"{measure} with the rest blanked": seal.get("blanked"),
        f"{measure} lost by that": seal.get("lost"),
    }
    rows = [{"measure": name, "figure": _cell(figure)} for name, figure in figures.items() if figure]
    note = "The action comes from the chosen windows alone. The choice could still carry word of the rest."
    return Table("audit_seal", "The seal", rows, note)


def _edits(result: AuditResult) -> Table:
    rows = [
        {
            "edit": f"{edit['edit']}, step {edit['step']}",
            "policy mask there": " to ".join(
                number(edit["policy_mask_on_change"][key]["mean"]) for key in ("without", "with")
            ),
            "action": _cell(edit["after"][0]["action"]),
            "value": _cell(edit["after"][0].get("value", {})),
            result["measure"]: f"{number(edit['score_without']['mean'])} to {number(edit['score_with']['mean'])}",
        }
        for edit in result.get("counterfactual", ())
        if edit["after"]
    ]
    note = (
        "Each against the same episodes unedited. The action's column is how far it moves, and the value's by how much."
    )
    return Table("audit_edits", "Counterfactual edits: changes at the step of the edit", rows, note)
