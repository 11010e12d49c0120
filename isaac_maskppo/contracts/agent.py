"""What evaluation and explanation need of an agent, and the abilities that it may have besides."""

from __future__ import annotations

from typing import Callable, Iterator, Mapping, NamedTuple, Protocol, runtime_checkable

import torch
from gymnasium import spaces
from torch import Tensor

from .grid import Grid
from .observation import Memory, Observation

MaskEdit = Callable[[Tensor], Tensor]
PATH_STEPS = 32  # on the way from a blank picture


class PolicyOutput(NamedTuple):
    """What a policy lacks, such as a scripted one's value or plain PPO's masks, is None."""

    action: Tensor  # (N, actions), or (N,) for a discrete choice
    value: Tensor | None = None  # (N,)
    policy_mask: Tensor | None = None  # (N, h, w), 0 to 1. Of the first camera, if there are several
    value_mask: Tensor | None = None

    @property
    def shown(self) -> Tensor | None:
        """For a sealed policy, bool (N, H, W): all the pixels of the first camera that the action comes from."""
        return None


class SealedOutput(PolicyOutput):
    """It unpacks into the same four parts as any other policy's."""

    _shown: Tensor

    @classmethod
    def of(cls, output: PolicyOutput, shown: Tensor) -> SealedOutput:
        sealed = cls(*output)
        sealed._shown = shown
        return sealed

    @property
    def shown(self) -> Tensor:
        return self._shown


class Maps(NamedTuple):
    """Where in one camera's picture an agent looks: (N, h, w) each, and never negative."""

    policy: Tensor | None
    value: Tensor | None = None


class Response(NamedTuple):
    action: Tensor
    scores: Tensor  # (N, K): the logits, Q-values or mean action behind it
    direction: Tensor  # (N, K): the way in which `scores` would commit further to this action
    value: Tensor | None = None  # (N,)
    state: Memory | None = None  # what it remembers afterwards
    masks: Mapping[str, Maps] = {}  # by camera
    shown: Mapping[str, Tensor] = {}  # by camera, bool (N, H, W): all the pixels that a sealed agent read
    plan: Tensor | None = None  # (N, steps, A): a whole chunk, in the action's units

    @classmethod
    def choosing(cls, logits: Tensor, value: Tensor | None = None, state: Memory | None = None) -> Response:
        action, count = logits.argmax(1), logits.shape[1]
        against_the_mean = torch.nn.functional.one_hot(action, count) - 1 / count  # raising all changes nothing
        return cls(action, logits, against_the_mean, value, state)

    @classmethod
    def moving(cls, mean: Tensor, value: Tensor | None = None, state: Memory | None = None) -> Response:
        scores = mean.reshape(len(mean), -1).float()
        return cls(mean.detach(), scores, torch.nn.functional.normalize(scores.detach(), dim=1), value, state)

    def commitment(self) -> Tensor:
        """(N,): what gradient methods explain of the action."""
        return (self.scores * self.direction.detach()).sum(1)

    def explained(self) -> list[Tensor]:
        """(N,) each: that, and the value if there is one."""
        return [self.commitment(), *([] if self.value is None else [self.value])]


class Policy(Protocol):
    """Enough to be evaluated."""

    def act(self, obs: Observation) -> PolicyOutput: ...

    def reset(self, done: Tensor | None = None) -> None:
        """Clears the memory where `done` (N,) is set; with no argument, everywhere."""


@runtime_checkable
class Agent(Protocol):
    """Enough to be explained. Its memory is outside it, so any moment can be tried again with another picture."""

    def respond(self, obs: Observation, state: Memory | None) -> Response:
        """Its most likely action. A memory of None, or a row of zeros, begins an episode."""


@runtime_checkable
class Differentiable(Agent, Protocol):
    def as_floats(self, obs: Observation) -> Observation:
        """The observation in the form that `differentiate` takes."""

    def differentiate(self, floats: Observation, state: Memory | None) -> Response:
        """As `respond`, with gradients."""


@runtime_checkable
class Integrable(Differentiable, Protocol):
    """Its gradients along the way from a blank picture add up to the change in its output."""


class Layer(NamedTuple):
    """The last feature map that keeps a camera's layout, and through which all that it shows reaches an output."""

    features: Tensor  # (N, C, h, w)
    slope: Tensor  # the output's gradient there
    placed: Callable[[Tensor], Tensor]  # turns (N, h, w) into a map of the picture, or of the agent's own grid


@runtime_checkable
class Layered(Agent, Protocol):
    def at_layer(self, obs: Observation, state: Memory | None, camera: str) -> list[Layer | None]:
        """For each of `Response.explained`. None where that output has no such layer."""


@runtime_checkable
class Sampling(Agent, Protocol):
    def with_seed(self, seed: int) -> Agent:
        """The same agent, but it draws the same random numbers for every row of every call."""


@runtime_checkable
class Chunked(Sampling, Protocol):
    """It plans several actions at once, and does not look while it plays them. A copy `with_seed` always plans."""

    history: int  # the frames that a plan is made from
    plays: int  # the steps of a plan that are played

    def steps_into_chunk(self, state: Memory | None, count: int) -> Tensor:
        """(count,): zero where it is about to plan."""

    def remember(self, obs: Observation, state: Memory | None) -> Memory:
        """Adds a frame to its history, for a copy `with_seed`. That is far quicker than responding."""


@runtime_checkable
class Attending(Agent, Protocol):
    def attention(self, obs: Observation, state: Memory | None, camera: str) -> Tensor:
        """(N, h, w): its transformer's weights on the cells of that picture."""


@runtime_checkable
class Tested(Agent, Protocol):
    """Which of its abilities really work is found by trying them."""

    def lacks(self, ability: type) -> str | None:
        """Why it does not work, if it does not. `Agent` stands for giving the same response to the same input."""


@runtime_checkable
class Gridded(Agent, Protocol):
    @property
    def grids(self) -> Mapping[str, Grid]:
        """The cameras that it looks around in, and the cells on which every method's map is compared."""


@runtime_checkable
class Masked(Gridded, Protocol):
    @property
    def masked_branches(self) -> tuple[str, ...]:
        """Which of `policy` and `value` have a mask."""

    def with_policy_mask(self, edit: MaskEdit) -> Agent:
        """The same agent, but for a change to its policy mask."""

    def without_masks(self) -> Agent:
        """One of the same size, to time a pass by."""


@runtime_checkable
class Sealed(Masked, Protocol):
    @property
    def windows(self) -> int | None:
        """How many it reads. The same windows with the same contents then give the same response. None: no seal."""


@runtime_checkable
class Hosting(Protocol):
    """Another trainer's policy with our network inside."""

    def as_agent(self, observation_space: spaces.Space) -> Agent: ...


@runtime_checkable
class Weighted(Agent, Protocol):
    def scrambled(self, seed: int) -> Iterator[tuple[str, Agent]]:
        """A copy with one more layer made random each time, from the output down, and that layer's name."""


def invert(mask: Tensor) -> Tensor:
    """The `MaskEdit` of the paper's equation 8."""
    return 1 - mask


def mean_colour(images: Tensor) -> Tensor:
    """Blanks pictures (N, C, H, W). Black would not do: it leaves a black object as it was."""
    return images.mean((2, 3), keepdim=True).expand_as(images)


def has_ability(agent: Agent, ability: type) -> bool:
    if ability is Masked:
        return isinstance(agent, Masked) and bool(agent.masked_branches)
    return isinstance(agent, ability) and not (isinstance(agent, Tested) and agent.lacks(ability))


def steps_into_chunk(agent: Agent, state: Memory | None, count: int) -> Tensor:
    """(count,): zero where its next action comes from the next picture, as most agents' always does."""
    return agent.steps_into_chunk(state, count) if isinstance(agent, Chunked) else torch.zeros(count, dtype=torch.long)


def is_sealed(agent: Agent) -> bool:
    return isinstance(agent, Sealed) and agent.windows is not None


def has_policy_mask(agent: Agent) -> bool:
    return isinstance(agent, Masked) and "policy" in agent.masked_branches
