"""Stable-Baselines3's policies, and sb3-contrib's."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, cast

import torch
from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Hosting, Response
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import ACTION_MASKS, BARE, Memory, Observation, count_of, named, spaces_by_name
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.policies.format import Adapted, PolicyFormat, PolicySpaces, descends_from
from isaac_maskppo.policies.outputs import OutputReader
from isaac_maskppo.policies.plain import tried_module
from isaac_maskppo.policies.torch_agent import Caller
from isaac_maskppo.sources.environments.task import EnvironmentTask
from isaac_maskppo.sources.environments.wrappers import Normaliser
from isaac_maskppo.sources.recordings.fitting import Input, inputs_in
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.importing import import_module

if TYPE_CHECKING:
    from stable_baselines3.common.policies import BasePolicy

# By the module of a saved policy's class. A2C's and TRPO's policies are PPO's, and DDPG's is TD3's.
ALGORITHMS = {
    "stable_baselines3.common.policies": ("stable_baselines3", "PPO"),
    "stable_baselines3.dqn.policies": ("stable_baselines3", "DQN"),
    "stable_baselines3.sac.policies": ("stable_baselines3", "SAC"),
    "stable_baselines3.td3.policies": ("stable_baselines3", "TD3"),
    "isaac_maskppo.plugins.sb3": ("isaac_maskppo.plugins.sb3", "MaskPPO"),
    "sb3_contrib.common.recurrent.policies": ("sb3_contrib", "RecurrentPPO"),
    "sb3_contrib.common.maskable.policies": ("sb3_contrib", "MaskablePPO"),
    "sb3_contrib.qrdqn.policies": ("sb3_contrib", "QRDQN"),
    "sb3_contrib.tqc.policies": ("sb3_contrib", "TQC"),
}
# In place of what only training needs, and what may not unpickle in another Python.
UNNEEDED = {"buffer_size": 1, "learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "clip_range": 0.2, "_last_obs": None}


class Sb3Format(PolicyFormat):
    """A model, or its policy."""

    prefix = "sb3"

    def knows(self, policy: object) -> bool:
        return descends_from(self.taken(policy), "stable_baselines3.common.policies")

    def taken(self, policy: object) -> object:
        return vars(policy)["policy"] if descends_from(policy, "stable_baselines3.common.base_class") else policy

    def file_in(self, path: Path) -> Path:
        return path if path.exists() or path.suffix else path.with_suffix(".zip")

    def load(self, file: Path, device: str) -> BasePolicy:
        """Runs whatever code the file holds, as Stable-Baselines3's own `load` does."""
        try:
            with zipfile.ZipFile(file) as archive:
                home = json.loads(archive.read("data"))["policy_class"]["__module__"]
        except (OSError, zipfile.BadZipFile, KeyError, ValueError) as error:
            reason = getattr(error, "strerror", None) or "it is not one that model.save() wrote"
            raise UserError(f"Cannot read the Stable-Baselines3 model {file}: {reason}.") from None
        if home not in ALGORITHMS:
            raise UserError(f"{file} has a policy from {home}. Load it in a function, and give policy=MODULE:FUNCTION.")
        package, name = ALGORITHMS[home]
        return getattr(import_module(package), name).load(file, device="cpu", custom_objects=UNNEEDED).policy

    def inputs(self, policy: object) -> Mapping[str, Input]:
        return inputs_in(vars(policy)["observation_space"])

    def normaliser(self, policy: object) -> Normaliser | None:
        wrapper = vars(policy).get("_vec_normalize_env")
        return wrapper if wrapper is not None and wrapper.norm_obs else None

    def prepared(self, policy: object, task: Task | Recording, actions: spaces.Space | None) -> object:
        if descends_from(policy, "sb3_contrib.common.maskable") and isinstance(task, EnvironmentTask):
            task.reset()  # before which an environment may have no masks
            task.give_action_masks()
        return policy.as_agent(task.observation_space) if isinstance(policy, Hosting) else policy

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        return tried_module(cast(nn.Module, policy), Sb3Caller(given))


class Sb3Caller(Caller):
    def __call__(self, module: nn.Module, obs: Observation, state: Memory | None) -> Response:
        policy: BasePolicy = module  # type: ignore[assignment]
        masks = named(obs).get(ACTION_MASKS)
        obs = _transposed(obs, policy.observation_space)
        if hasattr(policy, "q_net") or hasattr(policy, "quantile_net"):
            q_values = policy.q_net(obs) if hasattr(policy, "q_net") else policy.quantile_net(obs).mean(1)  # type: ignore[operator]
            return Response.choosing(q_values, q_values.amax(1))
        if hasattr(policy, "actor") and hasattr(policy, "critic"):  # SAC, TD3 and TQC, whose actions are from -1 to 1
            action = policy(obs, deterministic=True)
            # `data` has no gradient, so the value's maps are the critic's own.
            q_values = policy.get_submodule("critic")(obs, action.data)
            value = q_values.mean((1, 2)) if isinstance(q_values, Tensor) else torch.cat(q_values, 1).amin(1)
            return self._continuous(policy, action, value, None)
        reader = OutputReader(policy.action_space)
        if not hasattr(policy, "action_dist"):
            return reader.interpret(policy._predict(obs, deterministic=True), None, None)  # type: ignore[arg-type]
        if hasattr(policy, "lstm_actor"):
            value, state = _recurrent_pass(policy, obs, state)
        else:
            value = policy(obs, deterministic=True)[1]
        latest = vars(vars(policy)["action_dist"])  # each pass leaves its distribution there
        distribution = latest.get("distributions") or latest["distribution"]
        if isinstance(policy.action_space, spaces.Box):
            mean = distribution.mean.tanh() if policy.squash_output else distribution.mean
            return self._continuous(policy, mean, value.flatten(), state)
        if isinstance(policy.action_space, spaces.MultiBinary):
            return reader.interpret(distribution.probs, value, state)
        parts = distribution if isinstance(distribution, list) else [distribution]
        logits = torch.cat([one.logits for one in parts], 1)
        return reader.interpret(logits if masks is None else logits.where(masks, -torch.inf), value, state)

    def _continuous(self, policy: BasePolicy, mean: Tensor, value: Tensor, state: Memory | None) -> Response:
        space = policy.action_space
        assert isinstance(space, spaces.Box)
        low, high = (torch.as_tensor(end, device=mean.device) for end in (space.low, space.high))
        action = mean.detach().reshape(-1, *space.shape)
        action = low + (action + 1) / 2 * (high - low) if policy.squash_output else action.clamp(low, high)
        return Response.moving(mean, value, state)._replace(action=action)


def _recurrent_pass(policy: nn.Module, obs: Observation, state: Memory | None) -> tuple[Tensor, Memory]:
    """Runs RecurrentPPO's policy, for its value and its memory: the actor's and critic's hidden and cell states."""
    from sb3_contrib.common.recurrent.type_aliases import RNNStates

    lstm, count = policy.get_submodule("lstm_actor"), count_of(obs)
    assert isinstance(lstm, nn.LSTM)
    empty = torch.zeros(count, lstm.num_layers, lstm.hidden_size, device=next(lstm.parameters()).device)
    parts = [part.transpose(0, 1).contiguous() for part in state or [empty] * 4]
    _, value, _, after = policy(obs, RNNStates(tuple(parts[:2]), tuple(parts[2:])), empty[:, 0, 0], deterministic=True)
    return value, tuple(part.detach().transpose(0, 1) for part in (*after.pi, *after.vf))


def _transposed(obs: Observation, space: spaces.Space) -> Observation:
    """Puts each picture's channels first if `space` has them so, as Stable-Baselines3's own wrapper does."""
    parts = {}
    for name, wanted in spaces_by_name(space).items():
        part = named(obs).get(name)
        if part is not None and part.dim() == 4 and part.shape[1:] != wanted.shape:
            part = part.permute(0, 3, 1, 2)
        if part is None or part.shape[1:] != wanted.shape:
            given = {key: tuple(one.shape[1:]) for key, one in named(obs).items()}
            raise UserError(f"The policy learned from {space}, and is given {given}. Use the wrappers that it had.")
        parts[name] = part
    return parts if isinstance(space, spaces.Dict) else parts[BARE]
