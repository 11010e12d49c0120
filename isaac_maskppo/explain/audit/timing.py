"""What a map costs."""

from __future__ import annotations

import statistics
import time
from functools import partial
from typing import Callable, Mapping, Sequence

from isaac_maskppo.contracts.agent import Masked
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.explain.maps.methods import maps_by

SECONDS_TO_TIME, LEAST_ROUNDS, MOST_ROUNDS = 0.5, 3, 300


def time_per_map(methods: Sequence[Method], probes: Sequence[Probe]) -> dict[str, float]:
    """Seconds for all the maps of one frame; and under `plain`, for a pass of the same agent without masks."""
    first = probes[0]
    plain = first._replace(agent=first.agent.without_masks()) if isinstance(first.agent, Masked) else first

    def one_pass(probe: Probe) -> object:
        return probe.respond().scores.cpu()  # which waits for a GPU

    def all_maps(method: Method) -> object:
        return [maps_by(method, probe) for probe in probes]

    masked = {"mask": partial(one_pass, first)} if any(method.name == "mask" for method in methods) else {}
    times = median_seconds({"plain": partial(one_pass, plain), **masked})  # in turns, to meet the same noise
    for method in methods:
        if method.name not in times:
            times.update(median_seconds({method.name: partial(all_maps, method)}))
    return times


def median_seconds(jobs: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Takes the jobs in turn."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    deadline = time.perf_counter() + SECONDS_TO_TIME
    for rounds in range(MOST_ROUNDS):
        if rounds >= LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}
