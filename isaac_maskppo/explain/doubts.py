"""Settles a doubt about an input by asking the policy, where the pictures alone leave two readings."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Callable, Mapping, Optional, Sequence, Tuple

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Conversion, Observation, named, replaced
from isaac_maskppo.policies.introspection.trial_frames import trial_frames
from isaac_maskppo.vision.reading import Footage, Reading

FRAMES = 24  # that a doubt is tried on
ROUNDING = 1e-4  # of an output's variation
NEARER = 0.5  # the right reading's actions are this much nearer to the recorded ones
FAINT, PROPORTIONAL = 0.02, 0.1  # of a picture's effect on the outputs
Recorded = Sequence[Tuple[Observation, Optional[Tensor]]]  # an episode's first frames, each with its action


def without_idle_doubts(readings: Mapping[str, Reading], agent: Agent, seen: Footage) -> dict[str, Reading]:
    """Drops the doubts that could change no result. The frames of `seen` have one row each.

    Those are doubts about a picture that the agent ignores. And where no picture moves, so that nothing suggests a
    stored one, the only picture that the agent uses is taken for its camera.
    """
    if not any(one.rivals for one in readings.values()):
        return dict(readings)
    pictures = {name: one.camera for name, one in readings.items() if one.camera}
    used = [name for name, camera in pictures.items() if not _ignores(agent, camera, seen.frames)]
    found = {name: one if name in used else one._replace(rivals={}) for name, one in readings.items()}
    if len(used) == 1 and found[used[0]].rivals.get("role") == "goal" and not any(map(seen.moves, pictures)):
        found[used[0]] = found[used[0]].without_doubt("role")
    return found


def takes_bytes(agent: Agent, cameras: Sequence[Camera], episodes: Sequence[Recorded]) -> bool:
    """Whether the evidence shows that a policy takes these pictures from 0 to 255, and not from 0 to 1."""
    as_bytes, actions = _replayed(agent, episodes, lambda obs: obs)
    try:
        as_fractions, other_actions = _replayed(agent, episodes, partial(_scaled, cameras, 1.0))
    except (UserError, RuntimeError, TypeError, ValueError, AssertionError):  # it takes no floats
        return True
    if _are_alike(as_bytes, as_fractions):
        return True
    recorded = [action for episode in episodes for _, action in episode if action is not None]
    if recorded and (theirs := torch.stack(recorded).flatten().float()).numel() == actions.numel():
        error, other_error = (float((one.flatten() - theirs).abs().mean()) for one in (actions, other_actions))
        if min(error, other_error) < NEARER * max(error, other_error):
            return error < other_error
    # To a policy for bytes, fractions are so near to black that they do little, and do it in proportion.
    black, halved = (_replayed(agent, episodes, partial(_scaled, cameras, white))[0] for white in (0.0, 0.5))
    effect = float((as_fractions - black).norm())
    is_in_proportion = float((as_fractions - black - 2 * (halved - black)).norm()) <= PROPORTIONAL * effect
    return is_in_proportion and effect < FAINT * float((as_bytes - black).norm())


def _scaled(cameras: Sequence[Camera], white: float, obs: Observation) -> Observation:
    for camera in cameras:
        obs = Conversion(camera, replace(camera, high=white)).apply(obs)
    return obs


def _replayed(
    agent: Agent, episodes: Sequence[Recorded], edit: Callable[[Observation], Observation]
) -> tuple[Tensor, Tensor]:
    """The agent's scores and actions on every frame."""
    responses = []
    for episode in episodes:
        state = None
        for obs, _ in episode:
            responses.append(agent.respond(edit(obs), state))
            state = responses[-1].state
    scores, actions = torch.cat([one.scores for one in responses]), torch.cat([one.action for one in responses])
    return scores.cpu(), actions.float().cpu()


def _ignores(agent: Agent, camera: Camera, frames: Sequence[Observation]) -> bool:
    """Whether its outputs stay the same when that picture is noise, dark, light, or another frame's."""
    sampled = frames[:FRAMES]
    for number, obs in enumerate(sampled):
        other = replaced(obs, {camera.name: named(sampled[number - 1])[camera.name]})
        made_up = trial_frames(obs, [camera])[1:]
        variants = [other, made_up[number % len(made_up)]]
        usual = agent.respond(obs, None).scores
        if not all(usual.equal(agent.respond(one, None).scores) for one in variants):
            return False
    return True


def _are_alike(one: Tensor, other: Tensor) -> bool:
    return bool(((one - other).abs() <= ROUNDING * one.std(0).nan_to_num()).all())
