"""How often is a forecast right? `maskppo bench forecast_record FOLDER [OUT.json]`

FOLDER holds the authors' three Atari agents and two LeRobot runs (see docs/results.md). It keeps what is played.
OUT.json is the record that `maskppo forecast` makes its calls by, which ships as explain/forecast/record.json.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np
from scipy.stats import spearmanr

from isaac_maskppo.bench.forecast_cases import SHIPPED, cases_of
from isaac_maskppo.bench.forecast_subjects import SUBJECTS, check_files
from isaac_maskppo.explain.forecast.calls import KEPT, Case, call_of, thresholds_for
from isaac_maskppo.explain.forecast.result import Tally
from isaac_maskppo.reports.forecast import record_table
from isaac_maskppo.reports.outputs import Writer, output_file
from isaac_maskppo.reports.tables import text_table
from isaac_maskppo.utils.files import user_path, write_json


def benchmark(folder: str, out: str | None = None) -> None:
    root = user_path(folder)
    check_files(root)
    with output_file(out or root / "record.json", Writer("bench", False)) as draft:
        cases = [case for name in SUBJECTS for case in cases_of(root, name)]
        tallies = held_out(cases)
        write_json(draft, {"held_out": tallies, "cases": cases})
    print(text_table(record_table(tallies).rows))
    for family in (*dict.fromkeys(one["family"] for one in cases), None):
        chosen = best_measure([one for one in cases if one["family"] != family])
        print(f"{f'Without {family}' if family else 'Over all'}, the best measure is “{chosen}”.")
    print("With the shipped measure, and only its thresholds from the other families:")
    print(text_table(record_table(held_out([{**one, "others": {}} for one in cases])).rows))


def held_out(cases: Sequence[Case]) -> list[Tally]:
    """For each family, with the measure and thresholds that suit the others. Then for all of those together."""
    by_family: dict[str, list[tuple[Case, str]]] = {}
    for family in dict.fromkeys(one["family"] for one in cases):
        others = [one for one in cases if one["family"] != family]
        measure = best_measure(others)
        thresholds = thresholds_for([_by(one, measure) for one in others], KEPT)
        own = [_by(one, measure) for one in cases if one["family"] == family]
        by_family[family] = [(one, call_of(one, thresholds)) for one in own]
    by_family["all"] = [pair for pairs in by_family.values() for pair in pairs]
    return [_tally(family, pairs, cases) for family, pairs in by_family.items()]


def best_measure(cases: Sequence[Case]) -> str:
    def correlation(measure: str) -> float:
        return _correlation([_by(one, measure)["shift"] or 0 for one in cases], cases)

    return max([SHIPPED, *cases[0]["others"]], key=correlation)


def _by(case: Case, measure: str) -> Case:
    found = case if measure == SHIPPED else case["others"][measure]
    return {**case, "shift": found["shift"], "ci95": found["ci95"]}


def _tally(family: str, pairs: Sequence[tuple[Case, str]], every: Sequence[Case]) -> Tally:
    def of_the_others(case: Case) -> float:
        same = [one for one in every if one["factor"] == case["factor"] and one["policy"] != case["policy"]]
        return float(np.mean([_loss(one) for one in same]))

    cases = [case for case, _ in pairs]
    are_right = [(call == "safe") == (case["kept"] >= KEPT) for case, call in pairs if call != "unsure"]
    return {
        "family": family,
        "policies": len({one["policy"] for one in cases}),
        "cases": len(cases),
        "called": len(are_right),
        "right": sum(are_right),
        "correlation": _correlation([one["shift"] or 0 for one in cases], cases),
        "by_pixels": _correlation([one["pixels"] for one in cases], cases),
        "by_change": _correlation([of_the_others(one) for one in cases], cases),
    }


def _loss(case: Case) -> float:
    return float(np.clip(1 - case["kept"], 0, 1))


def _correlation(forecasts: Sequence[float], cases: Sequence[Case]) -> float:
    return float(spearmanr(forecasts, [_loss(one) for one in cases])[0])
