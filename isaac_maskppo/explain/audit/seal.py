"""Tests a seal. The action comes from the chosen windows alone, but the choice looks at the whole picture."""

from __future__ import annotations

from typing import Mapping, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.method import Probe
from isaac_maskppo.contracts.observation import Memory, Observation
from isaac_maskppo.explain.audit.deletion import FILLS, Fill
from isaac_maskppo.explain.audit.survey import Sample
from isaac_maskppo.explain.evidence import Scale
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.trials import UNDISTURBED, Condition, Trials
from isaac_maskppo.utils.intervals import SHARE, estimate
from isaac_maskppo.utils.tree import Tree

TOLERANCE = 0.1  # of the undisturbed score, which play with all else blanked may lose


class Blanked:
    """Gets pictures with all that it was not shown painted over, and chooses its windows again from those."""

    def __init__(self, inspection: Inspection, fill: Fill) -> None:
        self._inspection = inspection
        self._fill = fill

    def respond(self, obs: Observation, state: Memory | None) -> Response:
        probes = self._inspection.probes(obs, state)
        shown = self._inspection.agent.respond(obs, state).shown
        blanks = [FILLS[self._fill](probe.image) for probe in probes]
        return self._inspection.agent.respond(_with_outside(probes, shown, blanks), state)


def changes_outside(samples: Sequence[Sample], fill: Fill) -> Tree:
    """The share of the picture that is shown, and what comes of changing the rest.

    The rest is `blanked`, or `swapped` for that of another frame. `leaks` counts the changes that moved the action
    although the windows stayed.
    """
    groups = [sample.group for sample in samples]
    moved: dict[str, list[bool]] = {"blanked": [], "swapped": []}
    shares = []
    leaks = 0
    for number, sample in enumerate(samples):
        first = sample.probes[0]
        before = first.agent.respond(first.obs, first.state)
        shares.append(float(_pixels(before).float().mean()))
        other = samples[number - len(samples) // 2]
        outsides = {
            "blanked": [FILLS[fill](probe.image) for probe in sample.probes],
            "swapped": [probe.image for probe in other.probes],
        }
        for change, outside in outsides.items():
            after = first.agent.respond(_with_outside(sample.probes, before.shown, outside), first.state)
            stayed = torch.equal(_pixels(before), _pixels(after))
            moved[change].append(not stayed)
            leaks += stayed and not torch.equal(before.scores, after.scores)
    return {
        "share_shown": estimate(shares, groups, within=SHARE),
        "choice_moved": {change: estimate(found, groups, binary=True) for change, found in moved.items()},
        "unmoved": sum(found.count(False) for found in moved.values()),
        "leaks": leaks,
    }


def blanked_play(trials: Trials, episodes: int, fill: Fill, binary: bool) -> Tree:
    """With all but the shown pixels painted over."""
    blanked = Condition.of_agent("blanked", Blanked(trials.inspection, fill))
    test = trials.test(UNDISTURBED, blanked, episodes, Scale(binary))
    rest_matters = test.shows_drop(TOLERANCE * abs(test.mean(test.control)))
    return {"blanked": test.score(test.changed), "lost": test.estimate(), "rest_matters": rest_matters}


def _with_outside(probes: Sequence[Probe], shown: Mapping[str, Tensor], outsides: Sequence[Tensor]) -> Observation:
    obs = probes[0].obs
    for probe, outside in zip(probes, outsides):
        inside = shown[probe.camera.name][:, None].to(probe.image.device)
        obs = probe.camera.write(obs, torch.where(inside, probe.image, outside))
    return obs


def _pixels(response: Response) -> Tensor:
    return torch.cat([shown.flatten() for shown in response.shown.values()])
