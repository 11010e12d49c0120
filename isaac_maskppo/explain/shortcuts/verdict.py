"""Says plainly what the comparisons found: that the policy holds, that it fails, or that they cannot tell."""

from __future__ import annotations

from typing import Sequence

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.explain.shortcuts.comparison import ALL_CLEAR
from isaac_maskppo.explain.shortcuts.result import BeforeAfter, Gain, InputUse, ShortcutsResult

MOST_NAMED, MOST_GAINS = 6, 2
MOSTLY = 0.5
OUT_OF_TIME = "the time ran out"
TRAINED_IN_WORDS = {
    "yes": "It was trained on {}.",
    "a like one": "It was trained on changes much like {}.",
    "no": "It was not trained on {}.",
    "unknown": "It may have been trained on {}: say which with trained_on.",
}


def conclude(
    result: ShortcutsResult, fail_under: float | None, limit_was_chosen: bool, were_named: bool
) -> ShortcutsResult:
    """Adds the verdict to `result`. The flags say whether the user set an episode's length, and named the factors."""
    factors = result["factors"]
    failed = [name for name, factor in factors.items() if factor["outcome"] == "fails"]
    open_ones = [name for name, factor in factors.items() if factor["outcome"] == "undecided"]
    doubts = _doubts(result, limit_was_chosen)
    is_partial = OUT_OF_TIME in result["skipped"].values() or (were_named and result["skipped"])
    is_clear = result["control"]["registers"] and not doubts and not is_partial
    outcome: Outcome = "fails" if failed else "holds" if is_clear and not open_ones else "undecided"
    gains = _of_gains(result["against"], result) if "against" in result else []
    sentences = [*gains, *_of_control(result), _of_factors(result, is_clear), *doubts]
    if result["skipped"]:
        sentences.append(f"Nothing is known of the changes that were not tried: {_listed(list(result['skipped']))}.")
    if fail_under is not None:
        gate = f"fail_under={fail_under:g}"
        if failed:
            sentences.append(f"It fails {gate}, keeping less than that share under: {_listed(failed)}.")
        elif outcome == "holds":
            sentences.append(f"It passes {gate}: every change is shown to keep that share.")
        else:
            more = f" for {_listed(open_ones)}, which more episodes may settle" if open_ones else ""
            sentences.append(f"It is undecided whether it passes {gate}{more}.")
    if result["caveat"] and outcome != "fails":
        sentences.append(result["caveat"])
    for name, use in result["inputs"].items():
        constant = ", which is the same in every episode" if use["constant"] else ""
        if use["unused"]:
            sentences.append(f"It does not use the input “{name}”{constant}.")
        elif use["needless"] and result["control"]["registers"]:
            sentences.append(
                f"It reacts to the input “{name}”{constant}, but keeps its {result['measure']} without it."
            )
    verdict = " ".join(sentences)
    return {**result, "verdict": verdict, "fail_under": fail_under, "outcome": outcome, "passed": outcome == "holds"}


def _doubts(result: ShortcutsResult, limit_was_chosen: bool) -> list[str]:
    """What would make an all-clear hollow."""
    doubts = []
    if result["share_cut_short"] > MOSTLY and not limit_was_chosen:
        doubts.append(
            f"{result['share_cut_short']:.0%} of its episodes were cut at {result['provenance']['step_limit']} steps, "
            "perhaps before their reward: set game_steps to the length that matters."
        )
    return doubts


def _of_control(result: ShortcutsResult) -> list[str]:
    """The headline, if the wrong pictures cost the policy little. Then no change of them could have been found."""
    control, inputs = result["control"], result["inputs"]
    if control["registers"]:
        return []
    roles = {name: one["role"] for name, one in result["setup"]["inputs"].items()}
    cameras = [inputs[name] for name, role in roles.items() if role == "camera"]
    states = [f"“{name}”" for name, role in roles.items() if role == "state" and not inputs[name]["unused"]]
    figures = "with {description} its {0} is {score:.2f}, against {baseline:.2f}".format(result["measure"], **control)
    if not cameras or not all(one["unused"] or one["needless"] or _keeps_when_swapped(one) for one in cameras):
        return [f"These episodes cannot tell whether this policy needs its camera: {figures}."]
    instead = f", and goes by its state, {_listed(states)}" if states else ""
    if states and result["setup"]["action"]["kind"] == "absolute":
        instead = f", and only repeats its joint state, {_listed(states)}"
    return [f"This policy hardly uses its camera{instead}: {figures}. So it is not shown to tolerate any change."]


def _keeps_when_swapped(use: InputUse) -> bool:
    return use["swap"] is not None and use["swap"]["kept_at_least"] >= ALL_CLEAR


def _of_factors(result: ShortcutsResult, is_clear: bool) -> str:
    factors = result["factors"]
    score = f"this policy's {result['measure']}"
    flagged = [f"{name} ({factor['score']:.2f})" for name, factor in factors.items() if factor["flagged"]]
    unsure = [name for name, one in factors.items() if not one["flagged"] and one["kept_at_least"] < ALL_CLEAR]
    if flagged:
        lower = "lowers" if len(flagged) == 1 else "lower"
        rest = f" A large drop is not ruled out for {_listed(unsure)} either." if unsure else ""
        changes = counted(len(factors), "change")
        return f"{len(flagged)} of {changes} {lower} {score} from {result['baseline']:.2f}: {_listed(flagged)}.{rest}"
    largest = max(0.0, *(factor["ci95"][1] for factor in factors.values()))
    missed = f"A drop of up to {largest:.2g} could have been missed."
    if unsure or not is_clear:
        rest = f", but a large drop is not ruled out for {_listed(unsure)}" if unsure else ""
        return f"Undecided: no change clearly lowers {score} of {result['baseline']:.2f}{rest}. {missed}"
    each = "the one change" if len(factors) == 1 else f"each of {len(factors)} changes"
    return (
        f"No shortcut was found: {each} is shown to keep {ALL_CLEAR:.0%} or more of {score} of "
        f"{result['baseline']:.2f}. {missed}"
    )


def _of_gains(against: BeforeAfter, result: ShortcutsResult) -> list[str]:
    """The headline of a comparison with the policy as it was before: what rose, and what it was trained on."""
    measure, factors, plain = result["measure"], against["factors"], against["unchanged"]

    def went(one: Gain) -> str:
        return f"from {as_figure(one['before'], measure)} to {as_figure(one['after'], measure)}"

    better = sorted(
        (name for name, one in factors.items() if one["ci95"][0] > 0), key=lambda name: -factors[name]["gain"]
    )
    sentences = [] if better else [f"Under no change is its {measure} clearly higher than the other policy's."]
    for name in better[:MOST_GAINS]:
        now = result["factors"][name]
        state = "is still there" if now["flagged"] else "is gone" if now["outcome"] == "holds" else "may not be gone"
        sentences.append(
            f"Under {name} ({now['description']}), {measure} rose {went(factors[name])}: that shortcut {state}."
        )
    if better[MOST_GAINS:]:
        sentences.append(f"It also rose under {_listed(better[MOST_GAINS:])}.")
    if worse := [f"{name} ({went(one)})" for name, one in factors.items() if one["ci95"][1] < 0]:
        sentences.append(f"It fell under {_listed(worse)}.")
    sentences.append(f"With nothing changed, it went {went(plain)}.")
    for trained, words in TRAINED_IN_WORDS.items():
        if names := [
            name for name, one in factors.items() if one["trained"] == trained and (trained == "yes" or name in better)
        ]:
            sentences.append(words.format(_listed(names)))
    return sentences


def as_figure(score: float, measure: str) -> str:
    """A success rate as a percentage, and any other score as a plain number."""
    return f"{score:.0%}" if measure == "success" else f"{score:.2f}"


def _listed(names: Sequence[str]) -> str:
    others = f", and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + others
