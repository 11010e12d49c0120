"""Turns an audit's figures into findings, and those into a verdict."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.explain.audit.deletion import MODES, PERCENTS, TOP_FIFTH, Cut, point_at
from isaac_maskppo.explain.audit.result import AuditResult, Point, RankedMethod, Verdict, figure_of, pixel_deletion
from isaac_maskppo.explain.evidence import LEAST_TO_JUDGE
from isaac_maskppo.explain.maps.methods import EMPTY
from isaac_maskppo.utils.intervals import mean_of

FLAT_CONTRAST = 0.25  # the dimmest cell has three quarters of the peak or more
STILL_ALIKE = 0.8  # rank correlation with every weight random
WORTHWHILE_POINTING = 0.15  # above chance
PASSED: dict[Outcome, bool | None] = {"holds": True, "fails": False, "undecided": None}


class Finding(NamedTuple):
    about: str  # policy_mask, value_mask, or a method's name
    check: str
    passed: bool | None  # None: a remark, or undecided
    text: str
    undecided: bool = False


def judge(result: AuditResult, doubts: str = "") -> Verdict:
    """Gives the verdict on whichever checks `result` has. With `doubts` about the setup, it decides nothing."""
    findings = [*_of_masks(result), *_of_deletion(result), *_of_randomisation(result), *_of_seal(result)]
    reservations = list(_of_keeping(result))
    findings += [*reservations, *_remarks(result)]
    ranking = _ranking(result)
    rivals = [row for row in ranking if row["method"] not in result["baselines"]]
    supported = None
    if "mask" in result.get("deletion", {}).get("pixels", {}):
        outcome = _of_all([one for one in findings if one.about == "policy_mask"])
        supported = PASSED[outcome]
        summary = _mask_summary(result, outcome)
    else:
        outcomes = {row["outcome"] for row in rivals}
        outcome = "holds" if "holds" in outcomes else "fails" if outcomes == {"fails"} else "undecided"
        summary = _summary(result, rivals)
    if doubts:
        outcome, supported, summary = "undecided", None, f"Undecided: the policy may have had the wrong input. {doubts}"
    return {
        "outcome": outcome,
        "supported": supported,
        "summary": " ".join([summary, *(one.text for one in reservations)]),
        "caveat": _caveat(result),
        "ranking": ranking,
        "warnings": [one.text for one in findings if one.passed is False],
        "findings": [one.text for one in findings if one.passed is not False],
        "tests": [one._asdict() for one in findings],
    }


def _of_all(findings: list[Finding]) -> Outcome:
    if any(one.passed is False for one in findings):
        return "fails"
    return "undecided" if any(one.undecided for one in findings) else "holds"


def _mask_finding(about: str, check: str, outcome: Outcome, text: str) -> Finding:
    return Finding(about, check, PASSED[outcome], text, outcome == "undecided")


def _ranking(result: AuditResult) -> list[RankedMethod]:
    """By the one test that every method gets."""
    rows: list[RankedMethod] = []
    for name, curves in pixel_deletion(result).items():
        if name != "random":
            lead, outcome = curves["lead_at_top_fifth"], curves["outcome"]
            rows.append({"method": name, **lead, "outcome": outcome, "beats_random": outcome == "holds"})
    return sorted(rows, key=lambda row: -(row["mean"] or 0))


def _mask_summary(result: AuditResult, outcome: Outcome) -> str:
    if outcome == "fails":
        return "This audit does not support the policy mask as an explanation."
    if outcome == "undecided":
        why = "More or longer ones may." if _has_a_score(result) else "The agent has no score to lose."
        return f"Undecided: these episodes neither support the policy mask nor reject it. {why}"
    missing = [check for check in ("randomisation", "localisation") if check not in result["checks"]]
    without = f" That is without {' or '.join(missing)}." if missing else ""
    return f"The policy mask shows what this agent's play depends on.{without}"


def _summary(result: AuditResult, rivals: list[RankedMethod]) -> str:
    empty = [result["titles"][name] for name, reason in result["skipped"].items() if reason == EMPTY]
    if not rivals and empty:
        return f"No verdict, since these maps are zero everywhere: {', '.join(empty)}."
    if not rivals:
        return "No verdict: that needs the deletion check, and a method that is not a baseline."

    depends = f"what this agent's {'outputs depend' if 'open_loop' in result else 'play depends'} on"
    unit = result.get("unit", "episodes")
    more = "raise frames, or give a longer recording" if "open_loop" in result else "raise episodes"
    why = f"which more {unit} may settle" if _has_a_score(result) else "since the agent has no score to lose"
    sentences = {
        "holds": f"These maps show {depends}: {{}}.",
        "fails": f"These mark {depends} little or no better than random regions do: {{}}.",
        "undecided": f"Undecided, {why}: {{}}.",
        "too few": f"Too few {unit} to judge {{}}: {more}.",
    }
    named: dict[str, list[str]] = {kind: [] for kind in sentences}
    for row in rivals:
        named["too few" if row["count"] < LEAST_TO_JUDGE else row["outcome"]].append(result["titles"][row["method"]])
    return " ".join(sentences[kind].format(", ".join(titles)) for kind, titles in named.items() if titles)


def _has_a_score(result: AuditResult) -> bool:
    return result["undisturbed"] is None or bool(result["undisturbed"]["mean"])


def _caveat(result: AuditResult) -> str:
    usually = figure_of(result, "centre", "pointing")["mean"] or 0
    at_first = figure_of(result, "centre", "pointing_first_frame")["mean"] or 0
    if "open_loop" in result:
        return "A recording cannot show whether a change in the outputs would have mattered to the task."
    if usually > 0.5:
        return (
            f"A fixed blob in the centre also points at the target in {usually:.0%} of frames, so the first "
            f"frame is the fair test of pointing. There the blob has {at_first:.0%}."
        )
    return "Painted-over pictures are new to the agent, which is why every map is set against random regions."


def _of_masks(result: AuditResult) -> Iterator[Finding]:
    for prefix, branch in (("", "policy"), ("value_", "value")):
        about, name = f"{branch}_mask", f"The {branch} mask"
        contrast = figure_of(result, "mask", f"{prefix}contrast")["mean"]
        pointing = figure_of(result, "mask", f"{prefix}pointing")
        if contrast is not None and contrast < FLAT_CONTRAST:
            dimmest = 1 - contrast
            yield Finding(about, "contrast", False, f"{name} is flat: its dimmest cell is {dimmest:.0%} of its peak.")
        if (rate := pointing["mean"]) is not None:
            chance = mean_of(figure_of(result, "mask", f"{prefix}pointing_chance"))
            low, high = pointing["ci95"] or (0.0, 1.0)
            outcome: Outcome = (
                "holds" if low > chance else "fails" if high < chance + WORTHWHILE_POINTING else "undecided"
            )
            ending = {
                "holds": f"chance is {chance:.0%}",
                "fails": f"that is no better than chance ({chance:.0%})",
                "undecided": f"too few episodes to tell that from chance ({chance:.0%})",
            }[outcome]
            text = f"{name} peaks at the target in {rate:.0%} of frames; {ending}."
            yield _mask_finding(about, "localisation", outcome, text)


def _of_deletion(result: AuditResult) -> Iterator[Finding]:
    for where, methods in result.get("deletion", {}).items():
        if "mask" not in methods:
            continue
        outcome = methods["mask"]["outcome"]
        point = point_at(methods["mask"], TOP_FIFTH)
        chance = _by_chance(point)
        fifth = (
            f"without the top fifth, {result['measure']} is {point['mean']:.2f}; without a random fifth, {chance:.2f}"
        )
        matter = {
            "holds": "matter more than random ones",
            "fails": "matter no more than random ones, or little more",
            "undecided": f"may or may not matter more than random ones, going by {counted(point['count'], 'episode')}",
        }[outcome]
        subject = f"The policy mask's top {'cells' if where == 'cells' else 'regions of the picture'}"
        yield _mask_finding("policy_mask", "deletion", outcome, f"{subject} {matter}: {fifth}.")


def _of_keeping(result: AuditResult) -> Iterator[Finding]:
    """A map can lead random regions over all the cuts, and still leave out something that play needs."""
    for where, methods in result.get("deletion", {}).items():
        for method, curves in methods.items():
            if curves.get("outcome") != "holds" or not curves["worse_to_keep"]:
                continue
            point = point_at(curves, Cut("keep", curves["worse_to_keep"][-1]))
            about, name = _named(result, method)
            text = (
                f"But the {name} leaves out something that play needs: keeping only its top {point['percent']}% of "
                f"{where} is worse than keeping random ones ({point['mean']:.2f} against {_by_chance(point):.2f})."
            )
            yield Finding(about, "deletion", None, text)


def _by_chance(point: Point) -> float:
    """The score with random regions in place of the map's, on the same episodes."""
    return mean_of(point) - mean_of(point["minus_random"])


def _named(result: AuditResult, method: str) -> tuple[str, str]:
    """What a finding on that method is `about`, and what a sentence calls its map."""
    return ("policy_mask", "policy mask") if method == "mask" else (method, f"{result['titles'][method]} map")


def _of_randomisation(result: AuditResult) -> Iterator[Finding]:
    for method, layers in result.get("randomisation", {}).items():
        if layers and mean_of(layers[-1]) > STILL_ALIKE:
            about, name = _named(result, method)
            yield Finding(about, "randomisation", False, f"The {name} hardly changes when every weight is random.")


def _of_seal(result: AuditResult) -> Iterator[Finding]:
    seal = result.get("seal")
    if not seal:
        return

    def finding(passed: bool | None, text: str) -> Finding:
        return Finding("policy_mask", "seal", passed, text)

    moved = {change: found["mean"] for change, found in seal["choice_moved"].items()}
    yield finding(
        None,
        f"The policy is shown {seal['share_shown']['mean']:.0%} of the picture. Its choice of windows looks at all of "
        f"it: the choice moves in {moved['blanked']:.0%} of frames when the rest is blanked, and in "
        f"{moved['swapped']:.0%} when the rest is another frame's.",
    )
    if seal["leaks"]:
        yield finding(
            False, f"The seal leaks: {counted(seal['leaks'], 'change')} outside the same windows moved the action."
        )
    elif seal["unmoved"]:
        changes = counted(seal["unmoved"], "change")
        yield finding(True, f"Wherever the windows stayed ({changes}), so did the action, bit for bit.")
    if "blanked" in seal:
        usual = mean_of(result["undisturbed"])
        text = f"With all else blanked, {result['measure']} goes from {usual:.2f} to {seal['blanked']['mean']:.2f}."
        if seal["rest_matters"]:
            yield finding(False, f"{text} So the rest of the picture matters, through the choice of windows.")
        else:
            yield finding(None, text)


def _remarks(result: AuditResult) -> Iterator[Finding]:
    """Where the mask loses, or a check says less than it seems to."""
    titles = result["titles"]
    if "mask" not in result["methods"]:
        return

    def remark(check: str, text: str) -> Finding:
        return Finding("policy_mask", check, None, text)

    measures = {
        "pointing": "pointing",
        "strict_pointing_first_frame": "strict pointing in the first frame",
        "mass": "mass on the target",
        "sparseness": "sparseness",
    }
    for key, label in measures.items():
        means = {name: figure_of(result, name, key)["mean"] for name in result["methods"]}
        own = means["mask"]
        if own is not None and (ahead := [titles[name] for name, mean in means.items() if (mean or 0) > own]):
            yield remark("localisation", f"Ahead of the mask in {label}: {', '.join(ahead)}.")
    pixels = result.get("deletion", {}).get("pixels", {})
    whole = {name: curves for name, curves in pixels.items() if len(curves["drop"]) == len(PERCENTS)}
    labels = {name: f"{title} (a baseline)" if name in result["baselines"] else title for name, title in titles.items()}
    for mode in MODES if "mask" in whole else ():
        sign, label = (-1, "deletion") if mode == "drop" else (1, "insertion")
        merit = {name: sign * sum(map(mean_of, curves[mode])) for name, curves in whole.items()}
        if ahead := [labels[name] for name in merit if merit[name] > merit["mask"]]:
            yield remark("deletion", f"Ahead of the mask in pixel {label}, averaged over sizes: {', '.join(ahead)}.")
    if blind := [layer["layer"] for layer in result.get("randomisation", {}).get("mask", ()) if mean_of(layer) > 0.999]:
        yield remark("randomisation", f"The mask cannot reflect what the layers after it do: {', '.join(blind)}.")
    if "inversion" in result:
        inverted = mean_of(result["inversion"])
        usual = mean_of(result["undisturbed"])
        text = f"Inverting the policy mask takes {result['measure']} from {usual:.2f} to {inverted:.2f}."
        if inverted > usual / 2:
            text += " A soft mask inverted still passes its signal, so this is no evidence against it."
        yield remark("inversion", text)
