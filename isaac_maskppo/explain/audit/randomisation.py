"""Weight randomisation, from the output down (Adebayo et al., 2018): a map that survives it is not about the agent."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from scipy import stats

from isaac_maskppo.contracts.agent import Agent, Weighted
from isaac_maskppo.contracts.method import Method
from isaac_maskppo.explain.audit.deletion import policy_maps
from isaac_maskppo.explain.audit.survey import Sample
from isaac_maskppo.utils.intervals import SIGNED_SHARE, estimate
from isaac_maskppo.utils.tree import Tree

FRAMES = 8
SLOW_FRAMES = 2
MOST_LAYERS = 12


def randomisation(agent: Weighted, samples: Sequence[Sample], methods: Sequence[Method], seed: int) -> Tree:
    """For each method and layer: the rank correlation of the policy map with the trained agent's."""

    def maps_of(one: Agent, method: Method) -> list[np.ndarray]:
        found = []
        for sample in samples[: SLOW_FRAMES if method.slow else FRAMES]:
            # Without the memory, which would carry the trained agent's maps along.
            fresh = [probe._replace(agent=one, state=None, policy_only=True) for probe in sample.probes]
            found.append(torch.cat([maps.flatten() for maps in policy_maps(method, fresh)]).numpy())
        return found

    trained = {method: maps_of(agent, method) for method in methods if not method.baseline}
    result: Tree = {method.name: [] for method in trained}
    count = sum(1 for _ in agent.scrambled(seed))
    measured = set(np.linspace(0, count - 1, MOST_LAYERS).round())  # of a deep network, only some
    for number, (name, scrambled) in enumerate(agent.scrambled(seed)):
        for method in trained if number in measured else ():
            likeness = [_likeness(new, old) for new, old in zip(maps_of(scrambled, method), trained[method])]
            result[method.name].append({"layer": name, **estimate(likeness, within=SIGNED_SHARE)})
    return result


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return float(np.ptp(first) == np.ptp(second))  # ranks are undefined
    return float(stats.spearmanr(first, second)[0])
