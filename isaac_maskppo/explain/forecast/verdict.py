"""Says plainly what a forecast expects."""

from __future__ import annotations

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.explain.forecast.result import ForecastResult


def conclude(result: ForecastResult, fail_under: float | None, cameras: set[str]) -> ForecastResult:
    """`result` with its verdict. `cameras` are those of its inputs that are pictures."""
    failed, open_ones = (
        [name for name, one in result["factors"].items() if one["outcome"] == outcome]
        for outcome in ("fails", "undecided")
    )
    outcome: Outcome = "fails" if failed else "undecided" if open_ones else "holds"
    sentences = ["No call can be made.", *result["doubts"]] if result["doubts"] else _of_factors(result)
    if fail_under is not None:
        gate = f"fail_under={fail_under:g}"
        if failed:
            sentences.append(f"It is forecast to fail {gate} under: {', '.join(failed)}.")
        elif open_ones:
            sentences.append(f"It is undecided whether it passes {gate}.")
        else:
            sentences.append(f"It is forecast to pass {gate}.")
    verdict = " ".join([*sentences, *_of_inputs(result, cameras)])
    return {**result, "verdict": verdict, "fail_under": fail_under, "outcome": outcome, "passed": outcome == "holds"}


def _of_factors(result: ForecastResult) -> list[str]:
    words = {"breaks": "Expect it to break under", "safe": "Expect it to bear", "unsure": "The forecast is unsure of"}
    by_call = {call: [name for name, one in result["factors"].items() if one["call"] == call] for call in words}
    return [
        f"{words[call]} {counted(len(names), 'change')}: {', '.join(names)}."
        for call, names in by_call.items()
        if names
    ]


def _of_inputs(result: ForecastResult, cameras: set[str]) -> list[str]:
    unused = result["unused_inputs"]
    used = ", ".join(f"“{name}”" for name in result["inputs"] if name not in unused)
    sentences = []
    if cameras <= set(unused):
        sentences.append("It ignores every camera" + (f": the action comes from {used} alone." if used else "."))
        unused = [name for name in unused if name not in cameras]
    for name in unused:
        constant = ", which never changes in this recording" if result["inputs"][name]["constant"] else ""
        sentences.append(f"It ignores the input “{name}”{constant}.")
    return sentences
