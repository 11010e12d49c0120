"""`check_task`: plays a user's task briefly, and says what would trip training or evaluation."""

from __future__ import annotations

import json

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts import task as contracts
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.observation import Observation, cameras_of, count_of, each, named, spaces_by_name
from isaac_maskppo.contracts.task import Result, Task
from isaac_maskppo.sources.environments.actions import packed
from isaac_maskppo.sources.environments.opening import may_be_hardware, open_task
from isaac_maskppo.utils.arrays import as_observation

MEMBERS = (
    *("num_envs", "backend", "observation_space", "action_space", "reset", "step", "close"),
    *("begin_evaluation", "episode_record", "summarise", "describe"),
)
ABILITIES = ("Scripted", "Watchable", "Narrated", "Segmented", "Editable", "Varied", "Branchable", "Teachable")
MOST_STEPS = 10_000


def check_task(task: object, random_actions: bool = False) -> list[str]:
    """Checks `task`, which may be anything that `Inspector` takes as an environment, in two episodes of random play.

    An object of yours may drive hardware, so it is only reset unless you allow `random_actions`.

    Returns the names of its abilities, such as `Segmented`. The first fault that it finds is a `UserError`.
    """
    if not isinstance(task, (str, gymnasium.Env, gymnasium.vector.VectorEnv)) and not hasattr(task, "step_wait"):
        missing = [name for name in MEMBERS if not hasattr(task, name)]
        if missing and not callable(task):
            raise UserError(f"The task lacks {', '.join(missing)}. docs/development.md lists what a task has.")
    opened = open_task(task, 2, None, None)
    try:
        _check_episodes(opened, may_step=random_actions or not may_be_hardware(task, opened))
    finally:
        if opened is not task:
            opened.close()
    return [name for name in ABILITIES if isinstance(opened, getattr(contracts, name))]


def _check_episodes(task: Task, may_step: bool) -> None:
    if not cameras_of(task.observation_space):
        raise UserError(f"The observation, {task.observation_space}, holds no picture, so there is nothing to map.")
    first, again = (named(each(torch.clone, _start(task))) for _ in range(2))
    if not all(torch.equal(part, again[name]) for name, part in first.items()):
        raise UserError("One seed gives two different starts, so episodes cannot be paired. Draw only from the seed.")
    if not may_step:
        warn("step was not checked, since this may drive hardware. If it is a simulator, pass random_actions=True.")
        return
    _check_result(task, _first_episode(task))
    if not all(torch.equal(part, first[name]) for name, part in named(_start(task)).items()):
        raise UserError("After an episode, the same seed gives another start. Let reset undo all that step does.")


def _check_result(task: Task, record: Result) -> None:
    if not isinstance(record.get("score"), (int, float)) or not np.isfinite(record["score"]):
        raise UserError(f"episode_record gave {record}. It needs a finite `score`.")
    summary = task.summarise([record, record])
    try:
        json.dumps(summary, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise UserError(f"What summarise gives cannot go into JSON: {error}.") from None
    task.describe(summary)


def _start(task: Task) -> Observation:
    task.begin_evaluation(0, task.num_envs)
    return _checked(task, task.reset(), "reset")


def _first_episode(task: Task) -> Result:
    """Plays at random until an episode ends, and checks each step."""
    obs = _start(task)
    for _ in range(MOST_STEPS):
        before, kept = obs, each(torch.clone, obs)
        answer = task.step(_random_actions(task))
        if not isinstance(answer, tuple) or len(answer) != 4:
            raise UserError("step must return the observation, rewards, dones and info.")
        obs, done, info = _checked(task, answer[0], "step"), answer[2], answer[3]
        for name, column in (("rewards", answer[1]), ("dones", done)):
            if not isinstance(column, Tensor) or column.shape != (task.num_envs,) or not column.isfinite().all():
                raise UserError(f"step must give its {name} as a tensor of {task.num_envs} finite numbers.")
        if not all(torch.equal(part, named(before)[name]) for name, part in named(kept).items()):
            raise UserError("step overwrote the observation that it gave before. Return a new tensor each time.")
        for env in done.nonzero().flatten().tolist():
            if (record := task.episode_record(info, env)) is not None:
                return record
    raise UserError(f"No episode ended in {MOST_STEPS:,} random steps. Give the task a time limit.")


def _checked(task: Task, answer: object, method: str) -> Observation:
    if not isinstance(answer, dict) or "obs" not in answer:
        raise UserError(f'{method} must give its observation as {{"obs": ...}}.')
    obs = answer["obs"]
    if not all(isinstance(part, Tensor) for part in named(obs).values()) or count_of(obs) != task.num_envs:
        raise UserError(f"{method} must give tensors, each with {task.num_envs} rows.")
    as_observation(obs, task.observation_space)
    for name, space in spaces_by_name(task.observation_space).items():
        values = named(obs)[name].cpu().numpy()
        if values.dtype != space.dtype:
            raise UserError(f"{method} gives {name} as {values.dtype}, and its space says {space.dtype}.")
        if isinstance(space, spaces.Box) and not ((space.low <= values) & (values <= space.high)).all():
            raise UserError(f"{method} gives {name} from {values.min():g} to {values.max():g}, outside {space}.")
    return obs


def _random_actions(task: Task) -> Tensor:
    space = task.action_space
    return torch.from_numpy(np.array([packed(space.sample(), space) for _ in range(task.num_envs)]))
