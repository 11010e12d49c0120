"""Turns whatever a user calls a policy into an agent. A new kind is one more entry in `ADAPTERS`."""

from __future__ import annotations

import hashlib
import inspect
import pickle
import warnings
from pathlib import Path
from typing import Callable, Iterable, Mapping, NamedTuple, Protocol, cast

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from isaac_maskppo.contracts.agent import Agent, Hosting, Masked, Response
from isaac_maskppo.contracts.checks import REPEATABLE, Check, check
from isaac_maskppo.contracts.errors import NotFinite, UserError, shortened
from isaac_maskppo.contracts.observation import (
    Camera,
    Memory,
    Observation,
    cameras_of,
    count_of,
    each,
    observation_rows,
    spaces_by_name,
)
from isaac_maskppo.contracts.task import Recorded, Task, instruction_of
from isaac_maskppo.policies.calling import PolicySpaces, Recurrence
from isaac_maskppo.policies.cleanrl import CleanRlCaller, is_cleanrl
from isaac_maskppo.policies.foreign_agent import ForeignAgent
from isaac_maskppo.policies.introspection.repeatability import make_repeatable
from isaac_maskppo.policies.introspection.trial_frames import agree, trial_frames
from isaac_maskppo.policies.lerobot.agent import LeRobotAgent
from isaac_maskppo.policies.lerobot.checkpoint import WEIGHTS, LeRobotPolicy, checkpoint_folder, load_lerobot
from isaac_maskppo.policies.lerobot.inputs import wanted_by
from isaac_maskppo.policies.onnx import OnnxCaller, OnnxFile
from isaac_maskppo.policies.outputs import OutputReader
from isaac_maskppo.policies.rl_games import PlayerCaller, is_player
from isaac_maskppo.policies.rsl_rl import (
    Export,
    ExportCaller,
    ModelCaller,
    RslRlModels,
    RslRlRun,
    action_limit,
    checkpoint_in,
    is_export,
    rsl_rl_models,
)
from isaac_maskppo.policies.sb3 import Sb3Caller, is_maskable, load_sb3, sb3_policy
from isaac_maskppo.policies.torch_agent import Anatomy, Caller, TorchAgent
from isaac_maskppo.sources.environments.isaac_lab import IsaacLabVector
from isaac_maskppo.sources.environments.task import EnvironmentTask
from isaac_maskppo.sources.recordings.fitting import Input
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.arrays import as_arrays
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.importing import import_name
from isaac_maskppo.utils.machine import resolve_device

PREFIXES = ("sb3:", "torch:", "lerobot:", "rsl_rl:")  # these hold pickles or name classes, and so can run any code


class Interface(Protocol):
    """What our own networks state of their inputs."""

    shapes: Mapping[str, tuple[int, ...]]
    in_bytes: frozenset[str]

    def checked(self, obs: object) -> object: ...


class Adapted(NamedTuple):
    agent: Agent
    checks: list[Check]
    example: Observation  # two first frames


def _onnx(policy: object, given: PolicySpaces) -> ForeignAgent | None:
    return ForeignAgent(OnnxCaller(policy, given)) if isinstance(policy, OnnxFile) else None


def _lerobot(policy: object, given: PolicySpaces) -> ForeignAgent | None:
    return LeRobotAgent(policy, given) if isinstance(policy, LeRobotPolicy) else None


def _sb3(policy: object, given: PolicySpaces) -> ForeignAgent | None:
    module = sb3_policy(policy)
    return None if module is None else TorchAgent(module, Sb3Caller(given))


def _rl_games(policy: object, given: PolicySpaces) -> ForeignAgent | None:
    return TorchAgent(vars(policy)["model"], PlayerCaller(policy, given)) if is_player(policy) else None


def _rsl_rl_export(policy: object, given: PolicySpaces) -> ForeignAgent | None:
    if isinstance(policy, Export):
        return TorchAgent(policy.model, ExportCaller(given, policy.path))
    return TorchAgent(cast(nn.Module, policy), ExportCaller(given, None)) if is_export(policy) else None


def _rsl_rl(policy: object, given: PolicySpaces) -> ForeignAgent | None:
    return TorchAgent(policy, ModelCaller(given)) if isinstance(policy, RslRlModels) else None


def _module(policy: object, given: PolicySpaces) -> ForeignAgent | None:
    if not isinstance(policy, nn.Module):
        return None
    return TorchAgent(policy, CleanRlCaller(given) if is_cleanrl(policy) else Caller(given))


def _function(policy: object, given: PolicySpaces) -> ForeignAgent | None:
    if not callable(policy):
        return None

    def call(obs: Observation, state: Memory | None) -> Response:
        arrays = as_arrays(each(torch.clone, obs))  # a copy, since a function may scale its argument in place
        return given.reader.read(given.recurrence(policy, given.native(arrays)), count_of(obs))

    return ForeignAgent(call)


# The first that knows the policy takes it.
ADAPTERS = (_onnx, _lerobot, _sb3, _rl_games, _rsl_rl, _rsl_rl_export, _module, _function)


def adapt(policy: object, task: Task, name: str) -> Adapted:
    """`policy` as an agent for `task`, which this resets. Errors call it `name`.

    It is tried at once, so that a policy and an environment that do not go together are found out at the start.
    """
    action_space = None if isinstance(task, Recorded) else task.action_space
    if isinstance(task, IsaacLabVector):
        task.action_limit = action_limit(policy) or task.action_limit
        task.compare_with_run_of(policy)
    if isinstance(policy, RslRlRun):
        policy = policy.models(task.observation_space, action_space)
    policy = rsl_rl_models(policy) or policy
    if isinstance(host := policy[0] if isinstance(policy, RslRlModels) else sb3_policy(policy), Hosting):
        policy = host.as_agent(task.observation_space)
    if action_space is not None and (network := _own_network(policy)):
        _check_actions(cast(nn.Linear, network.get_submodule("policy.output_layer")).out_features, action_space, name)
    if isinstance(policy, LeRobotPolicy) and isinstance(task, Recording):
        task.give_instructions()
    task.begin_evaluation(0, task.num_envs)
    first = task.reset()["obs"]
    if is_maskable(policy) and isinstance(task, EnvironmentTask):
        task.give_action_masks()
        first = task.reset()["obs"]
    example = observation_rows(first, [0, task.num_envs - 1])  # one row could hide that it takes no batch
    space = task.observation_space
    native = getattr(task, "native_space", space)
    given = PolicySpaces(space, native, OutputReader(action_space), Recurrence(policy), instruction_of(task))
    try:
        if isinstance(policy, Agent):
            return _checked_as_it_is(policy, example)
        for adapter in ADAPTERS:
            if agent := adapter(policy, given):
                return _repaired(agent, getattr(agent, "module", policy), given, example)
    except (RuntimeError, ValueError, TypeError, IndexError, KeyError, AttributeError, AssertionError) as error:
        parts = {name: f"{part.dtype} (N, {str(part.shape)[1:]}" for name, part in spaces_by_name(space).items()}
        raise UserError(f"The policy fails on a batch of {parts}: {shortened(repr(error), 300)}") from error
    raise UserError(f"A {type(policy).__name__} is not a policy. docs/inspect.md lists the kinds that are.")


def _checked_as_it_is(agent: Agent, example: Observation) -> Adapted:
    if interface := _interface_of(agent):
        interface.checked(example)
    first, again = (agent.respond(example, None).scores for _ in range(2))
    if not first.isfinite().all():
        raise NotFinite("The policy's outputs are not finite: it has diverged. Try an earlier checkpoint.")
    if not agree(first, again):
        raise UserError("The agent's respond() answers the same input differently. Give its most likely action.")
    return Adapted(agent, [check(REPEATABLE, "holds", "It answered the same frames alike twice.")], example)


def _repaired(agent: ForeignAgent, policy: object, given: PolicySpaces, example: Observation) -> Adapted:
    if isinstance(agent, LeRobotAgent):
        return Adapted(agent, agent.tried_on(example), example)
    cameras = cameras_of(given.observation_space)
    frames, repeatability = make_repeatable(agent, policy, given.recurrence, trial_frames(example, cameras))
    if isinstance(agent, TorchAgent):
        agent.anatomy = Anatomy(agent, frames, cameras)
    return Adapted(agent, [repeatability, given.reader.settle()], example)


def is_policy_name(name: str) -> bool:
    """As opposed to a checkpoint of ours."""
    return name.lower().endswith(".onnx") or (":" in name and not Path(name).exists())


def policy_file(name: str) -> Path | None:
    """The file in a name that `open_policy` takes, if there is one."""
    if name.lower().startswith("lerobot:"):
        return checkpoint_folder(user_path(name.partition(":")[2])) / WEIGHTS
    if name.lower().startswith("rsl_rl:"):
        return checkpoint_in(user_path(name.partition(":")[2]))
    if name.lower().startswith(PREFIXES):
        return user_path(name.partition(":")[2])
    return user_path(name) if name.lower().endswith(".onnx") else None


def policy_name(name: str) -> str:
    """For a page's heading. A LeRobot checkpoint's is its run's."""
    file = policy_file(name)
    if file is None or not name.lower().startswith("lerobot:"):
        return name if file is None else file.name
    folders = [folder.name for folder in file.absolute().parents]
    return folders[3] if folders[2:3] == ["checkpoints"] else folders[0]


def open_policy(name: str, device: str = "auto") -> object:
    """`lerobot:DIR`, `sb3:FILE`, `rsl_rl:FILE`, `torch:FILE`, `FILE.onnx` or `module:name`.

    The first goes on `device`. A function without arguments is asked for the policy.
    """
    path = policy_file(name)
    if path is not None:
        prefix = name.lower().partition(":")[0]
        if prefix == "lerobot":
            return load_lerobot(path.parent, resolve_device(device, "rl_device"))
        if prefix == "rsl_rl":
            return RslRlRun(path)
        return load_sb3(path) if prefix == "sb3" else _load_module(path) if prefix == "torch" else OnnxFile(path)
    if ":" not in name and user_path(name).is_dir():
        raise UserError(f"{name} is a folder. Give policy=lerobot:{name} for LeRobot's, or checkpoint={name} for ours.")
    if ":" not in name:
        raise UserError(
            f"policy={name} is none of random, still, teacher, FILE.onnx and MODULE:FUNCTION. A file of pickles "
            f"can run any code, so say that you trust it: policy=sb3:{name} or policy=torch:{name}."
        )
    found = import_name(name)
    is_maker = isinstance(found, type) or (inspect.isfunction(found) and not _needs_arguments(found))
    return cast(Callable[[], object], found)() if is_maker else found


def inputs_of(policy: object) -> Mapping[str, Input] | None:
    """What it takes, where it knows that itself."""
    if interface := _interface_of(policy):
        types = dict.fromkeys(interface.in_bytes, np.dtype(np.uint8))
        return {name: Input(shape, types.get(name)) for name, shape in interface.shapes.items()}
    if isinstance(policy, LeRobotPolicy):
        return wanted_by(policy)
    if isinstance(policy, OnnxFile):
        return {
            port.name: Input(port.shape[1:], port.dtype if port.dtype == np.uint8 else None) for port in policy.inputs
        }
    owner = sb3_policy(policy) or (policy if is_player(policy) else None)
    space = getattr(owner, "observation_space", None)
    return None if space is None else inputs_in(space, cameras_of(space))


def inputs_in(space: spaces.Space, cameras: Iterable[Camera]) -> Mapping[str, Input]:
    by_name = {camera.name: camera for camera in cameras}
    return {
        name: Input(part.shape or (), part.dtype, by_name.get(name)) for name, part in spaces_by_name(space).items()
    }


def digest_of_weights(policy: object) -> str | None:
    """SHA-256 of its torch module's parameters, if it has one."""
    holders = (rsl_rl_models(policy), policy, *(getattr(policy, name, None) for name in ("network", "policy", "model")))
    module = next((one for one in holders if isinstance(one, nn.Module)), None)
    if module is None:
        return None
    digest = hashlib.sha256()
    for weight in module.parameters():
        digest.update(np.ascontiguousarray(weight.detach().to("cpu", torch.float32)).tobytes())
    return digest.hexdigest()


def _own_network(policy: object) -> nn.Module | None:
    network = getattr(policy, "network", None)
    return network if isinstance(policy, Masked) and hasattr(network, "interface") else None


def _interface_of(policy: object) -> Interface | None:
    return getattr(_own_network(policy), "interface", None)


def _check_actions(count: int, space: spaces.Space, name: str) -> None:
    if count != (actions := spaces.flatdim(space)):
        raise UserError(
            f"{name} chooses among {count} actions, and this task has {actions}. Give it the task that it was trained "
            "on, and for Atari name the game with task.game."
        )


def _needs_arguments(function: Callable[..., object]) -> bool:
    return any(one.default is one.empty for one in inspect.signature(function).parameters.values())


def _load_module(path: Path) -> object:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it hands TorchScript on to torch.jit.load
            module = torch.load(path, map_location="cpu", weights_only=False)
    except (OSError, RuntimeError, EOFError, ImportError, AttributeError, pickle.UnpicklingError) as error:
        raise UserError(f"Cannot load {path}: {shortened(str(error), 200)}") from None
    if isinstance(module, dict) and "actor_state_dict" in module:
        raise UserError(f"{path} is a checkpoint of RSL-RL's. Give policy=rsl_rl:{path}.")
    if not isinstance(module, nn.Module):
        raise UserError(f"{path} holds no module. Build it in a function, and give policy=MODULE:FUNCTION.")
    return Export(module, path) if is_export(module) else module
