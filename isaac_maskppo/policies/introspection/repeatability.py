"""Tests that a policy gives the same output for the same input, and makes it so where it can."""

from __future__ import annotations

import inspect
import pickle
from typing import Callable, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.checks import REPEATABLE, Check, check
from isaac_maskppo.contracts.errors import NotFinite, UserError
from isaac_maskppo.contracts.observation import Observation
from isaac_maskppo.policies.foreign_agent import ForeignAgent
from isaac_maskppo.policies.format import Recurrence
from isaac_maskppo.policies.introspection.hidden_state import HiddenState, Place, reach_of
from isaac_maskppo.policies.introspection.trial_frames import agree, batch_of
from isaac_maskppo.utils.random_numbers import fingerprint, global_generators, seeded

DRAWS = 32  # one sampled choice says too little of what a change did to its chances
EXACT = 1e-5  # the same call twice differs by no more, even on a GPU
OUT_OF_REACH = (
    "this policy answers the same input differently, by random numbers or a memory that are out of reach. Draw from "
    "torch's or numpy's global generator, or from one that the policy holds, and keep any memory in its attributes"
)


@torch.no_grad()
def make_repeatable(
    agent: ForeignAgent, policy: object, recurrence: Recurrence, frames: Sequence[Observation]
) -> tuple[list[Observation], Check]:
    """Sets `agent` up for `policy`, which it calls. Returns those of `frames` on which its outputs are finite."""
    trial = _Trial(agent, policy, recurrence)
    usable = [frame for frame in frames if trial.is_finite(frame, must_be=frame is frames[0])]
    forwards, backwards = trial.scores([*usable, *usable[::-1]]).chunk(2)
    # What changes and does not show in the outputs may be a mere log. A module's buffers never are.
    is_declared = trial.reset or recurrence.is_recurrent or any(place.are_buffers for place in trial.changed.values())
    if trial.changed and (is_declared or not agree(forwards, backwards.flip(0), EXACT if forwards.is_cuda else 0)):
        agent.hidden = trial.state.of_places(list(trial.changed.values()))
    are_choices = bool(((forwards == 0) | (forwards.abs() == 1)).all())
    # It may throw its draws away. But a choice seldom shows that it does not.
    agent.samples = trial.has_drawn and (are_choices or not agree(forwards, trial.scores(usable, seed=1), EXACT))
    agent.generators = trial.own_generators
    agent.draws = DRAWS if agent.samples and are_choices else 1
    with trial.state.holding():
        repeats = _repeats(agent, usable)
    if not repeats and (trial.reset or agent.hidden):  # its episodes would share one memory
        raise UserError(f"It cannot be played: {OUT_OF_REACH}.")
    if not agent.hidden:
        together = trial.scores([batch_of(usable)])
        agent.mixes_rows = repeats and not agent.samples and not agree(forwards, together)
    agent.unrepeatable = None if repeats else OUT_OF_REACH
    return usable, _described(agent, len(usable))


class _Trial:
    """Calls a policy with copies of all that it holds, and notes what it does with those."""

    def __init__(self, agent: ForeignAgent, policy: object, recurrence: Recurrence) -> None:
        places, self.own_generators = reach_of([policy, recurrence])
        self.reset = _reset_of(policy)
        self.state = HiddenState(places, self.reset)
        self.changed: dict[int, Place] = {}  # at any time: a queue that is empty again has been used
        self.has_drawn = False
        self._call = agent.call

    def scores(self, batches: Sequence[Observation], seed: int = 0) -> Tensor:
        """The policy's scores for `batches`, played as one episode, with the same random numbers for each."""
        generators = [*global_generators(), *self.own_generators]
        found = []
        with self.state.holding():
            for batch in batches:
                with seeded(seed, generators):
                    before = fingerprint(generators)
                    found.append(self._call(batch, None).scores)
                    self.has_drawn |= fingerprint(generators) != before
                self.changed.update({id(place): place for place in self.state.changed()})
        return torch.cat(found)

    def is_finite(self, frame: Observation, must_be: bool) -> bool:
        try:
            self.scores([frame])
        except NotFinite:
            if must_be:
                raise
            return False
        return True


def _repeats(agent: ForeignAgent, frames: Sequence[Observation]) -> bool:
    fixed = agent.with_seed(0)
    try:
        forwards = [fixed.respond(frame, None).scores for frame in frames]
        backwards = [fixed.respond(frame, None).scores for frame in frames[::-1]]
    except (pickle.PicklingError, TypeError, AttributeError):  # its memory cannot be copied
        return False
    return agree(torch.cat(forwards), torch.cat(backwards[::-1]), EXACT)


def _reset_of(policy: object) -> Callable[[], object] | None:
    """The policy's `reset()`, if it has one that needs no arguments. A method's is that of its object."""
    reset = getattr(getattr(policy, "__self__", policy), "reset", None)
    if not callable(reset):
        return None
    try:
        inspect.signature(reset).bind()
    except TypeError:  # it needs arguments
        return None
    except ValueError:  # TorchScript's has no signature
        pass
    return reset


def _described(agent: ForeignAgent, frames: int) -> Check:
    if agent.unrepeatable:
        return check(REPEATABLE, "left out", f"There are no maps, because {agent.unrepeatable}.")
    repairs = []
    if agent.samples:
        averaged = f", over {agent.draws} draws" if agent.draws > 1 and not agent.hidden else ""
        repairs.append(f"It samples, so every variant of a frame gets the same random numbers{averaged}.")
    if agent.hidden:
        repairs.append("It keeps a state, so each episode has its own copy, and variants of a frame start from that.")
    if agent.mixes_rows:
        repairs.append("One row of a batch changes its answer to another, so it is given one at a time.")
    if repairs:
        return check(REPEATABLE, "repaired", " ".join(repairs))
    return check(REPEATABLE, "holds", f"It answered {frames} frames alike in any order, alone and in a batch.")
