"""Says plainly what the comparisons found, and whether that passes `fail_under`."""

from __future__ import annotations

from isaac_maskppo.contracts.wording import counted
from isaac_maskppo.explain.shortcuts.result import ShortcutsResult

MOST_NAMED = 6


def conclude(result: ShortcutsResult, fail_under: float | None) -> ShortcutsResult:
    """`result` with its verdict, and the share of the score that each factor keeps."""
    factors, baseline, by_chance = result["factors"], result["baseline"], result["random_play"]
    lowest = min(baseline, *(factor["score"] for factor in factors.values()))
    floor = 0.0 if lowest >= 0 or by_chance is None else by_chance  # shares of a negative score would mean nothing
    for factor in factors.values():
        factor["kept"] = max(0.0, (factor["score"] - floor) / (baseline - floor)) if baseline > floor else None
    flagged = [name for name, factor in factors.items() if factor["flagged"]]
    failed = [name for name in flagged if fail_under is not None and (factors[name]["kept"] or 0) < fail_under]
    sentences = [_of_factors(result, flagged)]
    for name in result["unused_inputs"]:
        constant = ", which is the same in every episode" if result["inputs"][name]["constant"] else ""
        sentences.append(f"It does not use the input “{name}”{constant}.")
    if by_chance is not None and result["baseline_ci95"][0] <= by_chance:
        sentences.append(
            f"It plays no better than at random ({by_chance:.2f}), so it has little to lose in these tests."
        )
    if failed:
        sentences.append(
            f"It fails fail_under={fail_under:g}, keeping less than that share under: {', '.join(failed)}."
        )
    return {**result, "verdict": " ".join(sentences), "fail_under": fail_under, "passed": not failed}


def _of_factors(result: ShortcutsResult, flagged: list[str]) -> str:
    factors, measure = result["factors"], result["measure"]
    if not flagged:
        largest = max(factor["ci95"][1] for factor in factors.values())
        none = f"none of {len(factors)} changes clearly lowers"
        if len(factors) == 1:
            none = "the one change does not clearly lower"
        return (
            f"No shortcut was found: {none} this policy's {measure} of "
            f"{result['baseline']:.2f}. A drop of up to {max(0.0, largest):.2f} could have been missed."
        )
    named = [f"{name} ({factors[name]['score']:.2f})" for name in flagged[:MOST_NAMED]]
    others = f", and {len(flagged) - MOST_NAMED} more" if len(flagged) > MOST_NAMED else ""
    lower = "lowers" if len(flagged) == 1 else "lower"
    return (
        f"{len(flagged)} of {counted(len(factors), 'change')} {lower} this policy's {measure} from "
        f"{result['baseline']:.2f}: {', '.join(named)}{others}."
    )
