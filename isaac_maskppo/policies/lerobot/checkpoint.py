"""A LeRobot policy with its own pre- and post-processors, from a folder or from objects."""

from __future__ import annotations

import contextlib
import copy
import io
import json
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Protocol, Sequence, cast

import numpy as np
import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.recording import LEAST_WIDTH
from isaac_maskppo.utils.importing import require

WEIGHTS = "model.safetensors"
PROCESSORS = ("policy_preprocessor.json", "policy_postprocessor.json")
PLACES = (".", "pretrained_model", "last/pretrained_model", "checkpoints/last/pretrained_model")


class Feature(Protocol):
    shape: tuple[int, ...]  # a picture's has its channels first


class Config(Protocol):
    type: str
    n_obs_steps: int
    input_features: Mapping[str, Feature]
    image_features: Mapping[str, Feature]
    action_feature: Feature


class LeRobotPolicy(NamedTuple):
    policy: nn.Module
    pre: Callable[[dict[str, object]], dict[str, object]]
    post: Callable[[Tensor], Tensor]

    @property
    def config(self) -> Config:
        return vars(self.policy)["config"]

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Their shapes, by the names that they have before the preprocessor renames any."""
        renamed = {new: old for step in self._steps for old, new in getattr(step, "rename_map", {}).items()}
        return {renamed.get(name, name): tuple(one.shape) for name, one in self.config.input_features.items()}

    def width_in_use(self, name: str, width: int) -> int:
        """Of a vector, without the zeros that `maskppo record` pads a short one with."""
        known = (getattr(step, "stats", None) or {} for step in self._steps)
        stats: Mapping[str, np.ndarray] = next((one[name] for one in known if name in one), {})
        if width != LEAST_WIDTH or not {"min", "max"} <= stats.keys():
            return width
        return len(np.trim_zeros(np.abs(np.ravel(stats["min"])) + np.abs(np.ravel(stats["max"])), "b"))

    @property
    def _steps(self) -> Sequence[object]:
        return getattr(self.pre, "steps", ())


def checkpoint_folder(path: Path) -> Path:
    """`pretrained_model`, given that, a step's folder, `checkpoints` or the run's folder."""
    if not path.is_dir():
        raise UserError(f"There is no folder {path}. Give a run of lerobot-train. Fetch a hub's with `hf download`.")
    # The link `last` is lost when a run is copied by some tools.
    steps = [one for one in (*path.glob("*"), *path.glob("checkpoints/*")) if one.name.isdecimal()]
    newest_first = sorted(steps, key=lambda one: -int(one.name))
    for folder in (*(path / place for place in PLACES), *(one / "pretrained_model" for one in newest_first)):
        if (folder / "config.json").is_file() and (folder / WEIGHTS).is_file():
            return folder
    raise UserError(f"{path} holds no LeRobot checkpoint. Give the folder that has config.json and {WEIGHTS}.")


def load_lerobot(path: Path, device: torch.device) -> LeRobotPolicy:
    """On `device`, whichever it was trained on."""
    folder = checkpoint_folder(path)
    require("lerobot")
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class

    kind = "LeRobot"
    try:
        kind = json.loads((folder / "config.json").read_bytes()).get("type", kind)
        config = PreTrainedConfig.from_pretrained(folder, cli_overrides=[f"--device={device}"])
        if hasattr(config, "pretrained_backbone_weights"):
            config.pretrained_backbone_weights = None  # it would download them, only to replace them
        with contextlib.redirect_stdout(io.StringIO()):
            policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
    except Exception as error:  # each type, and each library behind one, raises its own
        raise UserError(f"Cannot load the {kind} policy in {folder}: {_in_a_line(error)}") from None
    return _with_processors(policy, folder)


def as_lerobot(policy: object) -> LeRobotPolicy:
    """Takes a policy alone, or with its processors. The owner's queues and mode stay as they are."""
    if isinstance(policy, LeRobotPolicy):
        return policy
    module, *processors = policy if isinstance(policy, (tuple, list)) else [cast(nn.Module, policy)]
    shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    twin = copy.deepcopy(module, cast("dict[int, object]", shared)).eval()
    return LeRobotPolicy(twin, *processors) if processors else _with_processors(twin, _own_folder(twin))


def _own_folder(policy: nn.Module) -> Path:
    """Its configuration may name none, or the model that it was fine-tuned from, whose statistics are others."""
    from safetensors.torch import load_file

    path = getattr(vars(policy)["config"], "pretrained_path", None)
    if path and (Path(path) / WEIGHTS).is_file():
        own = policy.state_dict()
        stored = load_file(Path(path) / WEIGHTS)
        if all(name in own and torch.equal(own[name].cpu(), weight) for name, weight in stored.items()):
            return Path(path)
    raise UserError(
        "A LeRobot policy is scaled by its processors, and this one does not say where its own are. Give "
        '(policy, preprocessor, postprocessor), or "lerobot:DIR".'
    )


def _with_processors(policy: nn.Module, folder: Path) -> LeRobotPolicy:
    from lerobot.policies.factory import make_pre_post_processors

    if missing := [name for name in PROCESSORS if not (folder / name).is_file()]:
        raise UserError(
            f"{folder} has no {missing[0]}. If it is from an old LeRobot, convert it with "
            "`python -m lerobot.processor.migrate_policy_normalization`."
        )
    devices = {"preprocessor": str(next(policy.parameters()).device), "postprocessor": "cpu"}
    overrides = {f"{name}_overrides": {"device_processor": {"device": device}} for name, device in devices.items()}
    try:
        pre, post = make_pre_post_processors(vars(policy)["config"], str(folder), **overrides)
    except Exception as error:  # each step raises its own
        raise UserError(f"Cannot load the processors in {folder}: {_in_a_line(error)}") from None
    return LeRobotPolicy(policy, pre, post)


def _in_a_line(error: Exception) -> str:
    return shortened(" ".join(str(error).split()), 300)
