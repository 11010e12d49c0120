"""An Isaac Lab environment as a task: bare, or inside the wrapper of RSL-RL or rl-games."""

from __future__ import annotations

import contextlib
import io
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence, cast

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError, shortened, suggestion, warn
from isaac_maskppo.contracts.observation import Observation, cameras_of
from isaac_maskppo.sources.environments.isaac_lab_runs import (
    as_trained,
    differences,
    read_run_file,
    run_file,
    trained_settings,
)
from isaac_maskppo.sources.environments.task import SUCCESS_KEYS, Segmentation, Step
from isaac_maskppo.sources.environments.vectors import InRounds
from isaac_maskppo.utils.arrays import Arrays, as_observation, without_tensors
from isaac_maskppo.utils.importing import RUNTIMES, check_version, import_module
from isaac_maskppo.utils.tree import WHOLE

if TYPE_CHECKING:
    from isaaclab.envs import DirectRLEnv, DirectRLEnvCfg

SAME_PICTURE = 2 / 255  # the mean difference, which leaves room for a little observation noise


def is_isaac_lab(env: object) -> bool:
    """Whether `env` is one of Isaac Lab's, bare or wrapped. It needs no import to tell."""
    kinds = type(getattr(env, "unwrapped", None)).__mro__
    return any(kind.__module__.startswith(("isaaclab.envs", "isaaclab_experimental.envs")) for kind in kinds)


def is_isaac_lab_id(name: str) -> bool:
    spec = gymnasium.registry.get(name.rpartition(":")[2])
    return "env_cfg_entry_point" in spec.kwargs if spec else name.startswith(("Isaac-", "IsaacContrib-"))


def make_isaac_lab(
    name: str, num_envs: int, overrides: Sequence[str] = (), device: str | None = None, trained: Path | None = None
) -> gymnasium.Env:
    """The id `name`, or `MODULE:ID`, with overrides as for Isaac Lab's own commands.

    `trained` is a run's `params/env.yaml`, whose settings lie beneath the overrides.
    """
    module, _, name = name.rpartition(":")
    check_version("isaaclab")
    import_module("isaaclab")
    import_module(module or "isaaclab_tasks")
    for project in metadata.entry_points(group="isaaclab.tasks"):
        project.load()
    if name not in gymnasium.registry:
        raise UserError(f"Isaac Lab has no task {name}.{suggestion(name, gymnasium.registry)}")
    from isaaclab.app import launch_simulation
    from isaaclab_tasks.utils import parse_env_cfg

    def configured(overrides: Sequence[str]) -> DirectRLEnvCfg:
        return as_trained(name, overrides, trained) if trained else parse_env_cfg(name, overrides=list(overrides))

    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it describes the whole scene
            cfg = configured(overrides)
            if any(one.startswith("env.") for one in overrides):
                _check_keys(configured([one for one in overrides if not one.startswith("env.")]), overrides)
            cfg.seed, cfg.scene.num_envs = 0, num_envs
            cfg.sim.device = device or ("cuda:0" if torch.cuda.is_available() else "cpu")
            RUNTIMES.enter_context(launch_simulation(cfg, {"device": cfg.sim.device}))  # Isaac Sim, if it is needed
            return gymnasium.make(name, cfg=cfg)
    except SystemExit:  # how its launcher says so
        raise UserError(
            f"{name} needs Isaac Sim for its physics or renderer, and that is not installed. Install it, or play on "
            "other pictures with \"task.overrides=['physics=newton_mjwarp','renderer=newton_renderer']\"."
        ) from None
    except (ValueError, KeyError, AttributeError, TypeError, OSError, RuntimeError, ImportError) as error:
        raise UserError(f"Cannot make {name}: {shortened(' '.join(str(error).split()), 400)}") from None


def _check_keys(cfg: object, overrides: Sequence[str]) -> None:
    """Refuses an override of a key that `cfg` lacks. Isaac Lab would add the key, and so ignore a slip."""
    for key in (one.partition("=")[0] for one in overrides if one.startswith("env.")):
        section = cfg
        for part in key.split(".")[1:]:
            if section is None or isinstance(section, (Mapping, list, tuple)):
                break
            if not hasattr(section, part):
                raise UserError(f"The task has no setting {key}.{suggestion(part, vars(section))}")
            section = getattr(section, part)


class IsaacLabVector(InRounds):
    """Spaces are taken from the observations, since Isaac Lab's call every picture float32."""

    backend = "Isaac Lab"
    action_limit: float | None = None  # either way, as the policy's trainer clipped them

    def __init__(
        self, env: gymnasium.Env, seed: int, step_limit: int, segmentation: Segmentation | None, owned: bool = False
    ) -> None:
        """If it is `owned`, this closes it."""
        check_version("isaaclab")
        self._env, self.borrowed = env, not owned
        self._lab = lab = cast("DirectRLEnv", env.unwrapped)
        if not hasattr(lab, "single_action_space"):
            raise UserError("This Isaac Lab environment has several agents. Use its multi_agent_to_single_agent.")
        # Tensors that RSL-RL's rollouts left in it can be changed only in the mode that made them.
        self._inference = any(part.is_inference() for part in tensors_in(getattr(lab, "obs_buf", {})).values())
        self._segmentation = segmentation
        space = space_of(self._first(seed))
        super().__init__(lab.num_envs, space, lab.single_action_space, {}, seed, step_limit, segmentation)
        self.step_seconds = lab.step_dt
        self.environments = [env]
        self.camera_means = camera_means(
            env, self.observation_space, as_observation(self._arrays, self.observation_space)
        )

    def close(self) -> None:
        if not self.borrowed:
            self._env.close()

    def play_as_trained(self, policy_file: Path | None) -> None:
        """Clips actions as the policy's run did, and warns where this environment differs from that run's."""
        if policy_file and (parameters := run_file(policy_file, "params/agent.yaml")):
            self.action_limit = cast("float | None", read_run_file(parameters).get("clip_actions")) or self.action_limit
        file = trained_settings(policy_file, getattr(getattr(self._lab, "spec", None), "id", ""))
        if keys := differences(self._lab.cfg, file) if file else []:
            warn(f"The policy was trained with other values of {shortened(', '.join(keys), 300)}. See {file}.")

    def _reset_all(self, seed: int) -> None:
        self._first(seed)

    def _first(self, seed: int) -> object:
        with torch.inference_mode(self._inference), torch.no_grad():
            self._lab.seed(seed)
            result: object = self._env.reset()
        return self._keep(result[0] if isinstance(result, tuple) else result)

    def _advance(self, actions: Mapping[str, np.ndarray]) -> Step:
        lab, limit = self._lab, self.action_limit
        played = actions[WHOLE].clip(-limit, limit) if limit else actions[WHOLE]
        with torch.inference_mode(self._inference), torch.no_grad():
            obs, rewards, *_ = self._env.step(torch.tensor(played, device=lab.device))
        self._keep(obs)
        return Step(_array(rewards), _array(lab.reset_terminated), _array(lab.reset_time_outs), self._infos)

    def _keep(self, obs: object) -> object:
        if hasattr(self._env, "get_env_info"):  # rl-games' wrapper
            obs = cast(Mapping[str, object], obs)["obs"]
        arrays = {name: _array(part) for name, part in tensors_in(obs).items()}
        self._arrays = cast(Arrays, arrays.get(WHOLE, arrays))
        extras = self._lab.extras
        keys = [key for key in (*SUCCESS_KEYS, self._segmentation) if isinstance(key, str)]
        columns = {key: _array(extras[key]) for key in keys if getattr(extras.get(key), "ndim", 0)}
        self._infos = [{key: column[env] for key, column in columns.items()} for env in range(self._lab.num_envs)]
        return obs


def camera_means(env: gymnasium.Env, space: spaces.Space, obs: Observation) -> dict[str, tuple[float, ...]]:
    """What was subtracted from each channel, for the pictures that one of the scene's cameras matches."""
    sensors = cast("DirectRLEnv", env.unwrapped).scene.sensors.values()
    outputs = (getattr(sensor.data, "output", None) or {} for sensor in sensors)
    colours = [getattr(output["rgb"], "torch", output["rgb"]) for output in outputs if "rgb" in output]
    raw = [pictures.cpu().permute(0, 3, 1, 2) / 255 for pictures in colours]
    found = {}
    for camera in cameras_of(space):
        newest = camera.read(obs)[:, -3:].cpu()
        for pictures in (one for one in raw if one.shape == newest.shape):
            means = pictures.mean((2, 3), keepdim=True)
            if (pictures - means - newest).abs().mean() < SAME_PICTURE:
                found[camera.name] = tuple(means.mean(0).flatten().tolist())
    return found


def _array(tensor: object) -> np.ndarray:
    return cast(np.ndarray, without_tensors(tensor))


def tensors_in(obs: object, path: str = WHOLE) -> dict[str, Tensor]:
    """An observation's tensors by their paths. A group whose terms are not concatenated is a dictionary itself."""
    if isinstance(obs, Tensor):
        return {path: obs}
    parts = cast(Mapping[str, object], obs).items()
    return {
        name: leaf for key, part in parts for name, leaf in tensors_in(part, f"{path}/{key}" if path else key).items()
    }


def space_of(batch: object) -> spaces.Space:
    if not isinstance(batch, Tensor):
        return spaces.Dict([(key, space_of(part)) for key, part in cast(Mapping[str, object], batch).items()])
    first = _array(batch[0])
    if first.dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, first.shape, first.dtype.type)
    low, high = (0, 1) if first.dtype == bool else (np.iinfo(first.dtype).min, np.iinfo(first.dtype).max)
    return spaces.Box(low, high, first.shape, first.dtype.type)
