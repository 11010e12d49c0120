"""RSL-RL's runners, models and checkpoints, and the files that it exports."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence, cast

import torch
from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Hosting, Response
from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, named, spaces_by_name
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.policies.format import Adapted, PolicyFormat, PolicySpaces, descends_from
from isaac_maskppo.policies.plain import tried_module
from isaac_maskppo.policies.torch_agent import Caller
from isaac_maskppo.sources.environments.isaac_lab import IsaacLabVector
from isaac_maskppo.sources.environments.isaac_lab_runs import read_run_file, run_file
from isaac_maskppo.sources.recordings.recording import Recording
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


class RslRlFormat(PolicyFormat):
    """A run's checkpoint, a runner, a model, or a TorchScript export."""

    prefix = "rsl_rl"

    def knows(self, policy: object) -> bool:
        return isinstance(policy, (RslRlRun, RslRlModels)) or _is_export(policy) or _is_theirs(policy)

    def file_in(self, path: Path) -> Path:
        """In a run's folder, the latest checkpoint."""
        if not path.is_dir():
            return path
        numbered = {int(file.stem[6:]): file for file in path.glob("model_*.pt") if file.stem[6:].isdigit()}
        if not numbered:
            raise UserError(f"{path} holds no model_N.pt. Give a run's folder, such as logs/rsl_rl/EXPERIMENT/DATE.")
        return numbered[max(numbered)]

    def load(self, file: Path, device: str) -> RslRlRun:
        return RslRlRun(file)

    def weights(self, policy: object) -> nn.Module | None:
        return None if isinstance(policy, RslRlRun) else _models_of(policy)

    def prepared(self, policy: object, task: Task | Recording, actions: spaces.Space | None) -> object:
        if isinstance(task, IsaacLabVector) and descends_from(policy, "rsl_rl.runners"):
            task.action_limit = getattr(vars(policy)["env"], "clip_actions", None) or task.action_limit
        models = policy.models(task.observation_space, actions) if isinstance(policy, RslRlRun) else _models_of(policy)
        actor = models[0] if isinstance(models, RslRlModels) else None
        return actor.as_agent(task.observation_space) if isinstance(actor, Hosting) else models

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        return tried_module(cast(nn.Module, policy), ExportCaller(given) if _is_export(policy) else ModelCaller(given))


def parameters_near(path: Path) -> Mapping[str, object]:
    """The parameters of the run that holds the policy `path`. They are empty if there are none."""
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


def _is_theirs(policy: object) -> bool:
    """Whether it is a runner or a model of RSL-RL's. Version 3's `actor_critic` counts, to be refused by version."""
    return any(descends_from(policy, f"rsl_rl.{part}") for part in ("runners", "models", "modules.actor_critic"))


def _is_export(policy: object) -> bool:
    return getattr(policy, "original_name", None) in EXPORTED_WITH_PICTURES


def _models_of(policy: object) -> nn.Module:
    """The models of a runner or of one model. An export stays as it is."""
    if _is_theirs(policy):
        check_version("rsl_rl")
    if descends_from(policy, "rsl_rl.runners"):
        algorithm = vars(policy)["alg"]
        return _with_critic(algorithm.get_policy(), getattr(algorithm, "_raw_critic", None))
    module = cast(nn.Module, policy)
    return RslRlModels([module]) if descends_from(policy, "rsl_rl.models") else module


def _with_critic(actor: nn.Module, critic: nn.Module | None) -> RslRlModels:
    """The actor, with the critic if that sees pictures. One that reads only the simulator's state has no map."""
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
    def __init__(self, given: PolicySpaces) -> None:
        super().__init__(given)
        self._vectors, self._pictures = exported_groups(given.observation_space, given.file)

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
    """Joins those vectors of an observation into one, which is (N, 0) if there are none."""
    parts = named(obs)
    nothing = torch.zeros(count_of(obs), 0, device=next(iter(parts.values())).device)
    return torch.cat([nothing, *(parts[group] for group in groups)], 1)


def _as_tensordict(parts: Mapping[str, Tensor]) -> object:
    from tensordict import TensorDict

    return TensorDict(dict(parts), batch_size=[count_of(parts)])
