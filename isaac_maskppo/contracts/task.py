"""What evaluation needs of a task, and the abilities that it may have besides.

What those reveal describes and judges explanations, or teaches. None of it reaches a network's input.
"""

from __future__ import annotations

from typing import (
    Callable,
    Collection,
    ContextManager,
    Mapping,
    NamedTuple,
    Protocol,
    Sequence,
    TypedDict,
    runtime_checkable,
)

import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

from .agent import Policy, PolicyOutput
from .grid import Grid
from .observation import Observation, Record

Info = Mapping[str, Tensor]  # a row for each environment
FINAL = "final_obs/"  # in an `Info`, before the name of each part of the observation that a time-out ended in
Intervention = Callable[[Observation, Tensor], Observation]  # also given each environment's steps into its episode
USUAL_STEP_SECONDS = 0.1
CUT_SHORT = "cut short"  # the outcome of an episode that a limit on its steps stopped, before it had one of its own


class Result(TypedDict, total=False):
    """Of one episode. Only the score is needed."""

    score: float
    outcome: str
    success: bool
    covered: bool
    target: str
    start: int
    largest_reward: float  # the size of its largest reward or penalty, where that is above 1
    at_step_limit: bool  # it was our limit that stopped it, and not the task's own


@runtime_checkable
class Task(Protocol):
    """Environments side by side, as in IsaacGymEnvs: the observation that comes with a done starts the next episode."""

    num_envs: int
    backend: str

    @property
    def observation_space(self) -> spaces.Space: ...

    @property
    def action_space(self) -> spaces.Space: ...

    def reset(self) -> Mapping[str, Observation]:
        """`{"obs": ...}`."""

    def step(self, actions: Tensor) -> tuple[Mapping[str, Observation], Tensor, Tensor, Info]:
        """Observations, rewards, dones and info. `info["waiting"]`, if given, marks those that are between episodes."""

    def close(self) -> None: ...

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        """From the next reset, environment i of N plays held-out episodes i, i + N and so on."""

    def episode_record(self, info: Info, env: int) -> Result | None:
        """Of the episode that has just ended there. None if the done ended only a part of it, such as a life."""

    def summarise(self, records: Sequence[Result]) -> Record: ...

    def describe(self, summary: Record) -> str: ...


class Budget(NamedTuple):
    """How many episodes a command plays unless it is told. A task's class may state its own, as `budget`."""

    evaluated: int = 100
    explained: int = 4
    audited: int | None = None  # None: as many as fit into a number of steps
    distinct: int | None = None  # beyond which they would only repeat
    side_by_side: int = 16
    watched_steps: int | None = 200  # where an episode is cut short for a page or an audit; None: nowhere
    is_recorded: bool = False  # then `distinct` is all that there are


class Score(NamedTuple):
    """The figure that training is judged by: a mean over the latest `window` episodes."""

    key: str
    label: str
    format: str
    window: int


@runtime_checkable
class Scripted(Protocol):
    baselines: Sequence[str]  # the policies to show beside a result

    def scripted_policy(self, name: str, seed: int = 0) -> Policy: ...


class Sight(NamedTuple):
    """One environment's pictures, each (H, W, 3) uint8."""

    outside: np.ndarray | None
    view: np.ndarray  # what the agent's first camera gets
    backdrop: np.ndarray  # what its maps are drawn on
    rows: tuple[int, int]  # the part of `backdrop` that a map covers, top and bottom


@runtime_checkable
class Watchable(Protocol):
    step_seconds: float
    on_ending: Callable[[], None] | None  # called at moments worth seeing inside an episode's last step

    def sight(self, env: int) -> Sight: ...


class Remark(NamedTuple):
    sentence: str
    arrow: tuple[float, float] | None = None  # right and down in the picture, -1 to 1
    turn: float = 0.0  # anticlockwise, -1 to 1
    choice: str | None = None  # one of `choices`, if the action is clearly that


class Commentary(Protocol):
    kind: str  # robot or games
    introduction: str  # for someone who must not be told what the agent wants

    @property
    def choices(self) -> Sequence[str]: ...

    @property
    def objects(self) -> Sequence[str]: ...

    def remark(self, env: int, output: PolicyOutput, grid: Grid) -> Remark: ...

    def target_name(self, env: int) -> str | None: ...


@runtime_checkable
class Narrated(Protocol):
    @property
    def commentary(self) -> Commentary: ...


@runtime_checkable
class Segmented(Protocol):
    def segment(self) -> Mapping[str, Tensor]:
        """By camera: (N, H, W), true where the picture shows the target."""


@runtime_checkable
class Shaped(Protocol):
    def object_shapes(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each object's true traits (N, O, D), the target's place among them (N,), and that of the object at each of
        the camera's pixels (N, H, W), or -1."""


class EditRequest(NamedTuple):
    kind: str
    step: int | None = None
    object: str | None = None
    offset: Sequence[float] = (0.08, 0.0)  # m, along the tray's x and y
    box: Sequence[int] | None = None  # left, top, right, bottom
    to: Sequence[int] | None = None  # left, top
    image: str | None = None


class Edit(NamedTuple):
    name: str
    step: int
    apply: Intervention
    control: Intervention  # the same in all but the change itself


@runtime_checkable
class Editable(Protocol):
    def default_edits(self) -> Sequence[EditRequest]: ...

    def edit(self, request: EditRequest) -> Edit: ...


@runtime_checkable
class Varied(Protocol):
    def factors(self) -> Mapping[str, str]:
        """What it can vary, each with the setting that would train an agent under that variation."""

    def varying(self, factor: str, strength: float) -> ContextManager[None]:
        """From the next reset, with the same layouts. The strength goes from 0 to 1."""


@runtime_checkable
class Remediable(Protocol):
    def training_settings(self, factors: Sequence[str], inherited: Sequence[str]) -> Sequence[str]:
        """Those that train under its own `factors` together, for a run that already has the `inherited` ones."""


@runtime_checkable
class Numbered(Protocol):
    """It has few different episodes, so more are had by going on, where other tasks get another seed."""

    first_episode: int  # where `begin_evaluation` starts


@runtime_checkable
class Pausing(Protocol):
    """A task that, if `pauses`, needs no action for an environment that has no episode left."""

    pauses: bool


@runtime_checkable
class Rendering(Protocol):
    """A task that can skip drawing its pictures, which on some simulators is most of the work."""

    def without_rendering(self) -> ContextManager[None]: ...


@runtime_checkable
class Pictured(Protocol):
    """A task with stored pictures, such as one of its target, that no camera takes afresh."""

    @property
    def fixed_observations(self) -> Collection[str]: ...


class Snapshot(Protocol):
    def rows(self, envs: Tensor) -> Snapshot: ...


class Events(Protocol):
    def fields(self) -> dict[str, Tensor]:
        """(steps, N) each."""


@runtime_checkable
class Branchable(Task, Protocol):
    """Episodes of one length that can be saved and played on differently, with events to sort their steps by."""

    max_episode_length: int
    event_fields: Sequence[str]
    event_groups: Mapping[str, Mapping[str, Mapping[str, object]]]

    def alternatives_with(self, first: str | list[float] | None) -> Mapping[str, Sequence[float]]:
        """Named actions, with the user's own ahead of them."""

    def use_layouts(self, seed: int) -> None:
        """From the next reset, training episodes."""

    def snapshot(self) -> Snapshot: ...

    def restore(self, snapshot: Snapshot) -> None: ...

    def replaying(self) -> ContextManager[None]:
        """An episode that ends inside is followed by no new one."""

    def watch_events(self) -> ContextManager[Events]: ...


@runtime_checkable
class Teachable(Task, Protocol):
    """Offers training more than rewards: a shaped reward, short cuts, and its true state."""

    max_episode_length: int
    dense_weight: float

    def dense_reward(self, actions: Tensor) -> Tensor:
        """(N,): the part of the next step's reward that these actions would earn by `dense_weight`."""

    def hurry(self, retry_failures: bool = False) -> None: ...

    def true_value(self) -> nn.Module: ...

    def stop_randomising(self) -> None: ...


@runtime_checkable
class Resumable(Protocol):
    """rl-games' own hooks."""

    def set_train_info(self, env_frames: int) -> None: ...

    def get_env_state(self) -> Record | None: ...

    def set_env_state(self, env_state: Record | None) -> None: ...


@runtime_checkable
class Planning(Task, Protocol):
    """A task without pictures whose first move is one of a few, which state-wise critics are asked about."""

    max_episode_length: int
    info_fields: Sequence[str]
    benchmark_choice: Sequence[int]

    def use_episodes(self, seed: int, held_out: bool = False, first: int = 0) -> None: ...

    def first_observation(self) -> Tensor: ...

    def allocation_of(self, action: Sequence[float]) -> Sequence[int]: ...

    def actions_for(self, allocation: Sequence[float]) -> Tensor: ...

    def exact_q(self, allocation: Sequence[int], gamma: float) -> list[float]: ...


def step_seconds_of(task: object) -> float:
    return getattr(task, "step_seconds", USUAL_STEP_SECONDS)


def instruction_of(task: object) -> str:
    """The task in words, for a policy that reads. Most have none."""
    return getattr(task, "instruction", "")
