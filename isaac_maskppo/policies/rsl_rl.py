"""RSL-RL's runners, models and checkpoints, and the files that it exports."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence, cast

import torch
from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, named, spaces_by_name
from isaac_maskppo.policies.calling import PolicySpaces
from isaac_maskppo.policies.torch_agent import Caller
from isaac_maskppo.sources.environments.isaac_lab_runs import read_run_file, run_file
from isaac_maskppo.utils.arrays import torch_type
from isaac_maskppo.utils.importing import check_version, require

if TYPE_CHECKING:
    from rsl_rl.models import MLPModel

PARAMETERS = "params/agent.yaml"
PRIVILEGED = ("critic", "teacher")  # the groups that an actor is not given, unless its configuration says so
EXPORTED_WITH_PICTURES = ("_TorchCNNModel", "_TorchMaskedModel")


class RslRlModels(nn.ModuleList):
    """The actor, and any critic that sees pictures."""


class RslRlRun:
    """A checkpoint with its run's parameters. Those lack the observation's shapes, so its models are built later."""

    def __init__(self, path: Path) -> None:
        check_version("rsl_rl")
        require("rsl_rl")
        self.path = path
        try:
            self._weights = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can raise nearly anything
            raise UserError(f"Cannot load {path} ({shortened(str(error), 200)}). Give another model_N.pt.") from None
        self._parameters = parameters_near(path)
        self._role = role_in(self._parameters)
        if version := _older_version(self._weights, self._parameters.get(self._role)):
            raise UserError(
                f"{path} is from RSL-RL {version}, and we open those of 5 or later. Export it with the version that "
                "trained it, and give policy=policy.onnx."
            )
        if not self._parameters:
            raise UserError(f"{path} needs its run's {PARAMETERS} beside it, which says what its layers are.")
        if not isinstance(self._weights, dict) or f"{self._role}_state_dict" not in self._weights:
            raise UserError(f"{path} is not a checkpoint of RSL-RL's. Give one of the run's model_N.pt.")

    def models(self, observations: spaces.Space, actions: spaces.Space | None) -> RslRlModels:
        if actions is None:
            raise UserError("An RSL-RL checkpoint is rebuilt from its environment's shapes. Give that environment.")
        parts = {name: part for name, part in spaces_by_name(observations).items() if isinstance(part, spaces.Box)}
        obs = {name: torch.zeros(2, *part.shape, dtype=torch_type(part.dtype)) for name, part in parts.items()}
        with torch.random.fork_rng(devices=[]):
            actor = self._built(self._role, obs, spaces.flatdim(actions), {})
            if self._role != "actor":
                return RslRlModels([actor])
            is_shared = cast(Mapping[str, object], self._parameters["algorithm"]).get("share_cnn_encoders")
            return _with_critic(actor, self._built("critic", obs, 1, {"cnns": actor.cnns} if is_shared else {}))

    def _built(self, role: str, obs: Mapping[str, Tensor], outputs: int, shared: Mapping[str, object]) -> MLPModel:
        from rsl_rl.utils import resolve_class

        groups = groups_in(self._parameters, role) or [role if role in obs else "policy"]
        if missing := [group for group in groups if group not in obs]:
            raise UserError(f"{self.path} reads {missing}, and the observation has {list(obs)}. Give it its own task.")
        kind, keys = resolve_class(self._parameters[role])
        model = kind(_as_tensordict(obs), {role: groups}, role, outputs, **keys, **shared)
        try:
            model.load_state_dict(self._weights[f"{role}_state_dict"])
        except RuntimeError as error:
            shapes = {group: tuple(obs[group].shape[1:]) for group in groups}
            raise UserError(
                f"{self.path} does not fit observations of {shapes}. Give the environment the overrides that it was "
                f"trained with. {shortened(' '.join(str(error).split()), 200)}"
            ) from None
        return model


@dataclass
class Export:
    """A TorchScript file of RSL-RL's."""

    model: nn.Module
    path: Path


def checkpoint_in(path: Path) -> Path:
    """Of a run's folder, the latest."""
    if not path.is_dir():
        return path
    numbered = {int(file.stem[6:]): file for file in path.glob("model_*.pt") if file.stem[6:].isdigit()}
    if not numbered:
        raise UserError(f"{path} holds no model_N.pt. Give a run's folder, such as logs/rsl_rl/EXPERIMENT/DATE.")
    return numbered[max(numbered)]


def parameters_near(path: Path) -> Mapping[str, object]:
    """Empty if there are none."""
    file = run_file(path, PARAMETERS)
    return read_run_file(file) if file else {}


def _older_version(weights: object, model: object) -> str | None:
    """Which RSL-RL wrote a checkpoint with these weights and this `model` section, if it was older than 5."""
    if isinstance(weights, dict) and "model_state_dict" in weights:
        return "3 or earlier"
    return "4" if isinstance(model, dict) and "init_noise_std" in model else None


def role_in(parameters: Mapping[str, object]) -> str:
    return "student" if parameters.get("class_name") == "DistillationRunner" else "actor"


def groups_in(parameters: Mapping[str, object], role: str) -> Sequence[str]:
    return cast(Mapping[str, Sequence[str]], parameters.get("obs_groups") or {}).get(role, ())


def action_limit(policy: object) -> float | None:
    """The `clip_actions` that it was trained with. RSL-RL's wrapper applies that, and not its models."""
    if any(kind.__module__.startswith("rsl_rl.runners") for kind in type(policy).__mro__):
        return getattr(vars(policy)["env"], "clip_actions", None)
    path = getattr(policy, "path", None)
    return cast("float | None", parameters_near(path).get("clip_actions")) if isinstance(path, Path) else None


def is_export(policy: object) -> bool:
    return getattr(policy, "original_name", None) in EXPORTED_WITH_PICTURES


def rsl_rl_models(candidate: object) -> RslRlModels | None:
    """Of a runner or a model. It needs no import to tell."""
    if any(kind.__module__.startswith("rsl_rl.runners") for kind in type(candidate).__mro__):
        check_version("rsl_rl")
        algorithm = vars(candidate)["alg"]
        return _with_critic(algorithm.get_policy(), getattr(algorithm, "_raw_critic", None))
    is_model = any(kind.__module__.startswith("rsl_rl.models") for kind in type(candidate).__mro__)
    if is_model or type(candidate).__module__.startswith("rsl_rl.modules.actor_critic"):  # as version 3 calls them
        check_version("rsl_rl")
    return RslRlModels([cast(nn.Module, candidate)]) if is_model else None


def _with_critic(actor: nn.Module, critic: nn.Module | None) -> RslRlModels:
    """One that reads only the simulator's state has no map."""
    sees = bool(getattr(critic, "obs_groups_2d", None))
    return RslRlModels([actor, critic] if critic is not None and sees else [actor])


class ModelCaller(Caller):
    """A recurrent model keeps its state inside, (layers, N, width). It gets ours for the call, then its own back."""

    def __init__(self, given: PolicySpaces) -> None:
        super().__init__(given)
        self._parts: dict[int, int] = {}  # of each model's state, by its place

    def __call__(self, module: nn.Module, obs: Observation, state: Memory | None) -> Response:
        batch = _as_tensordict(named(obs))
        before = iter([part.transpose(0, 1).contiguous() for part in state or ()])
        outputs: list[Tensor] = []
        after: list[Tensor] = []
        for place, model in enumerate(cast(Sequence["MLPModel"], module)):
            if not model.is_recurrent:
                outputs.append(model(batch))
                continue
            own = model.get_hidden_state()
            parts = tuple(next(before) for _ in range(self._parts[place])) if state else ()
            try:
                model.reset(hidden_state=parts[0] if len(parts) == 1 else parts or None)
                outputs.append(model(batch))
                left = model.get_hidden_state()
            finally:
                model.reset(hidden_state=own)
            parts = (left,) if isinstance(left, Tensor) else tuple(left)
            self._parts[place] = len(parts)
            after += [part.detach().transpose(0, 1) for part in parts]
        return self.reader.interpret(outputs[0], outputs[1] if len(outputs) > 1 else None, tuple(after) or None)


class ExportCaller(Caller):
    def __init__(self, given: PolicySpaces, path: Path | None) -> None:
        super().__init__(given)
        self._vectors, self._pictures = exported_groups(given.observation_space, path)

    def __call__(self, module: nn.Module, obs: Observation, state: Memory | None) -> Response:
        pictures = [named(obs)[group] for group in self._pictures]
        return self.reader.read(module(side_by_side(obs, self._vectors), pictures), count_of(obs))


def exported_groups(space: spaces.Space, path: Path | None, pictures_are_named: bool = False) -> tuple[list[str], ...]:
    """The vectors and the pictures that an export takes, in order. Only its run's parameters say so for certain."""
    parts = spaces_by_name(space)
    parameters = parameters_near(path) if path else {}
    stated = groups_in(parameters, role_in(parameters))
    groups = stated or [name for name in parts if name not in PRIVILEGED]
    if missing := [group for group in groups if group not in parts]:
        raise UserError(f"{path} reads {missing}, and the observation has {list(parts)}. Give it its own task.")
    vectors = [group for group in groups if len(parts[group].shape or ()) == 1]
    pictures = [group for group in groups if group not in vectors]
    if not stated and (len(vectors) > 1 or (len(pictures) > 1 and not pictures_are_named)):
        raise UserError(
            f"The export does not say in which order it takes {groups}. Give its path in the run's folder, which has "
            f"{PARAMETERS}, or give policy=rsl_rl:RUN."
        )
    return vectors, pictures


def side_by_side(obs: Observation, groups: Sequence[str]) -> Tensor:
    """(N, 0) if there are none."""
    parts = named(obs)
    nothing = torch.zeros(count_of(obs), 0, device=next(iter(parts.values())).device)
    return torch.cat([nothing, *(parts[group] for group in groups)], 1)


def _as_tensordict(parts: Mapping[str, Tensor]) -> object:
    from tensordict import TensorDict

    return TensorDict(dict(parts), batch_size=[count_of(parts)])
