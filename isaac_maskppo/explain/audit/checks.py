"""The audit's checks beside deletion: weight randomisation, the seal, and counterfactual edits."""

from __future__ import annotations

from typing import Dict, Mapping, NamedTuple, Sequence, Tuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, PolicyOutput, Response, Weighted
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import Memory, Observation
from isaac_maskppo.contracts.task import Edit, Intervention
from isaac_maskppo.explain.audit.deletion import FILLS, Fill, policy_maps
from isaac_maskppo.explain.audit.result import Counterfactual, Likeness, Seal
from isaac_maskppo.explain.audit.survey import Sample
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.evidence import Scale
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.trials import UNDISTURBED, Condition, Trials
from isaac_maskppo.utils.intervals import ANYTHING, SHARE, SIGNED_SHARE, Estimate, estimate, score_estimate

FRAMES, SLOW_FRAMES = 8, 2  # that are mapped for each random layer
LAYERS, SLOW_LAYERS = 12, 4  # at most, from the first to the last
TOLERANCE = 0.1  # of the undisturbed score, which play with all else blanked may lose
MOST_EPISODES, STEPS_FOLLOWED = 50, 8
CHANGED = 0.05  # mean change of a cell's pixels, as a share of the picture's range


def randomisation(
    agent: Weighted, samples: Sequence[Sample], methods: Sequence[Method], seed: int
) -> dict[str, list[Likeness]]:
    """Makes the weights random, from the output down. A true map does not survive that (Adebayo et al., 2018)."""

    def maps_of(one: Agent, method: Method) -> list[np.ndarray]:
        found = []
        for sample in samples[: SLOW_FRAMES if method.slow else FRAMES]:
            # Without the memory, which would carry the trained agent's maps along.
            fresh = [probe._replace(agent=one, state=None, policy_only=True) for probe in sample.probes]
            found.append(torch.cat([maps.flatten() for maps in policy_maps(method, fresh)]).numpy())
        return found

    trained = {method: maps_of(agent, method) for method in methods if not method.baseline}
    result: dict[str, list[Likeness]] = {method.name: [] for method in trained}
    count = sum(1 for _ in agent.scrambled(seed))
    measured = {one: np.linspace(0, count - 1, SLOW_LAYERS if one.slow else LAYERS).round() for one in trained}
    for number, (name, scrambled) in enumerate(agent.scrambled(seed)):
        for method in (method for method in trained if number in measured[method]):
            likeness = [_likeness(new, old) for new, old in zip(maps_of(scrambled, method), trained[method])]
            result[method.name].append({"layer": name, **estimate(likeness, within=SIGNED_SHARE)})
    return result


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return float(np.ptp(first) == np.ptp(second))  # ranks are undefined
    return float(stats.spearmanr(first, second)[0])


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


def changes_outside(samples: Sequence[Sample], fill: Fill) -> Seal:
    """Tests a seal on single frames, by changing the part of the picture that the policy was not shown.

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
        "fill": fill,
        "share_shown": estimate(shares, groups, within=SHARE),
        "choice_moved": {change: estimate(found, groups, binary=True) for change, found in moved.items()},
        "unmoved": sum(found.count(False) for found in moved.values()),
        "leaks": leaks,
    }


def blanked_play(trials: Trials, episodes: int, fill: Fill, binary: bool) -> Seal:
    """Plays a sealed policy with all but the pixels that it is shown painted over."""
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


class Seen(NamedTuple):
    picture: Tensor | None  # kept at the step of the edit
    output: PolicyOutput  # of one environment


Trace = Dict[Tuple[int, int], Seen]  # by episode, and steps since the edit


def counterfactual(inspection: Inspection, episodes: int, edit: Edit, binary: bool) -> Counterfactual:
    """Plays each episode with and without an edit, and follows the difference (the paper's section IV-G)."""
    control, control_scores = _trace(inspection, min(episodes, MOST_EPISODES), edit.step, edit.control)
    edited, scores = _trace(inspection, min(episodes, MOST_EPISODES), edit.step, edit.apply)
    pairs = {key: (control[key], edited[key]) for key in control if key in edited}  # a game may end before the edit
    grid = next(iter(inspection.grids.values()))
    after = []
    for lag in range(STEPS_FOLLOWED):
        changes = [_changes(old.output, new.output) for (_, since), (old, new) in pairs.items() if since == lag]
        if changes:
            ranges = {name: ANYTHING if name == "value" else (0.0, float("inf")) for name in changes[0]}
            after.append({name: estimate([one[name] for one in changes], within=ranges[name]) for name in ranges})

    def on_change(mask: str) -> dict[str, Estimate]:
        without, with_edit = [], []
        for old, new in pairs.values():
            if old.picture is None or new.picture is None or getattr(old.output, mask) is None:
                continue
            change = grid.pool((new.picture - old.picture).abs().mean(0))
            cells = change > CHANGED * (old.picture.max() - old.picture.min())
            if cells.any():
                without.append(float(getattr(old.output, mask)[cells].mean()))
                with_edit.append(float(getattr(new.output, mask)[cells].mean()))
        return {"without": estimate(without, within=SHARE), "with": estimate(with_edit, within=SHARE)}

    return {
        "edit": edit.name,
        "step": edit.step,
        "score_without": score_estimate(control_scores, binary),
        "score_with": score_estimate(scores, binary),
        "after": after,
        "policy_mask_on_change": on_change("policy_mask"),
        "value_mask_on_change": on_change("value_mask"),
    }


def _trace(inspection: Inspection, episodes: int, step: int, edit: Intervention) -> tuple[Trace, list[float]]:
    trace: Trace = {}

    def watch(moment: Moment) -> None:
        for env, (episode, lag) in enumerate(zip(moment.episode.tolist(), (moment.time - step).tolist())):
            if episode >= 0 and 0 <= lag < STEPS_FOLLOWED:
                picture = inspection.probes(moment.obs, None)[0].rows([env]).image[0] if lag == 0 else None
                output = PolicyOutput._make(None if one is None else one[env] for one in moment.output)
                trace[episode, lag] = Seen(picture, output)

    return trace, [record["score"] for record in inspection.play(episodes, watch=watch, edit=edit)]


def _changes(old: PolicyOutput, new: PolicyOutput) -> dict[str, float]:
    """For a discrete action, whether it differs; for a continuous one, by how far."""
    is_continuous = old.action.is_floating_point()
    moved = (new.action - old.action).norm() if is_continuous else (new.action != old.action).any()
    changes = {"action": float(moved)}
    if old.value is not None and new.value is not None:
        changes["value"] = float(new.value - old.value)
    for field in ("policy_mask", "value_mask"):
        if getattr(old, field) is not None:
            changes[field] = float((getattr(new, field) - getattr(old, field)).abs().mean())
    return changes
