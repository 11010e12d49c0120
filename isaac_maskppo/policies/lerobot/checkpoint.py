"""A LeRobot policy with its own pre- and post-processors, from a folder or from objects."""

from __future__ import annotations

import contextlib
import copy
import io
import json
import shlex
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Protocol, Sequence, cast

import numpy as np
import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.recording import LEAST_WIDTH, STATE
from isaac_maskppo.utils.importing import require

WEIGHTS = "model.safetensors"
PROCESSORS = ("policy_preprocessor.json", "policy_postprocessor.json")
PLACES = (".", "pretrained_model", "last/pretrained_model", "checkpoints/last/pretrained_model")
RESIZING = ("resize_imgs_with_padding", "image_resolution", "resize_shape")  # the settings of policies that do
WIDENED = ("smolvla",)  # to float32. In its own bfloat16, rounding would drown what a small change to a picture does


class Feature(Protocol):
    shape: tuple[int, ...]  # a picture's has its channels first


class Config(Protocol):
    type: str
    n_obs_steps: int
    input_features: Mapping[str, Feature]
    action_feature: Feature
    pretrained_path: str | None  # the policy that it was fine-tuned from


class LeRobotPolicy(NamedTuple):
    policy: nn.Module
    pre: Callable[[dict[str, object]], dict[str, object]]
    post: Callable[[Tensor], Tensor]

    @property
    def config(self) -> Config:
        return vars(self.policy)["config"]

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """The inputs' shapes, by the names that they have in the policy's dataset."""
        in_dataset = {new: old for old, new in self._renamed.items()}
        shapes = {in_dataset.get(name, name): tuple(one.shape) for name, one in self.config.input_features.items()}
        if hasattr(self.config, "max_state_dim"):  # it takes any width, and a fine-tune still lists that of its base
            state = in_dataset.get(STATE, STATE)
            shapes.update({state: np.shape(mean)} if (mean := self._stats(state).get("mean")) is not None else {})
        return shapes

    @property
    def takes_any_size(self) -> bool:
        """Whether the pictures' shapes in its configuration may be unlike those that it was trained on.

        A fine-tune lists those of its base, and these policies take others without complaint.
        """
        resizes = any(getattr(self.config, key, None) for key in RESIZING)
        return resizes or (self.config.type == "act" and bool(self.config.pretrained_path))

    def can_do_without(self, camera: str) -> bool:
        """Whether that camera is listed only by its base or as a blank, so that its dataset had no such pictures."""
        return hasattr(self.config, "empty_cameras") and not self._stats(camera)

    def batch_key(self, name: str) -> str:
        """The preprocessor drops keys of other forms before it renames any, so those get their new names from us."""
        return name if name.startswith("observation.") else self._renamed.get(name, name)

    def width_in_use(self, name: str, width: int) -> int:
        """A vector's width, without the zeros that `maskppo record` pads a short one with."""
        stats = self._stats(name)
        if width != LEAST_WIDTH or not {"min", "max"} <= stats.keys():
            return width
        return len(np.trim_zeros(np.abs(np.ravel(stats["min"])) + np.abs(np.ravel(stats["max"])), "b"))

    def _stats(self, name: str) -> Mapping[str, np.ndarray]:
        """The statistics of one feature of its dataset, which may be kept under its new name."""
        known = (getattr(step, "stats", None) or {} for step in self._steps)
        return next((one[key] for one in known for key in (self._renamed.get(name), name) if key in one), {})

    @property
    def _renamed(self) -> dict[str, str]:
        return {old: new for step in self._steps for old, new in getattr(step, "rename_map", {}).items()}

    @property
    def _steps(self) -> Sequence[object]:
        return getattr(self.pre, "steps", ())


def checkpoint_folder(path: Path) -> Path:
    """Finds the folder `pretrained_model`, given that, a step's folder, `checkpoints` or the run's folder."""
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
    """Loads a checkpoint with its processors on `device`, whichever it was trained on."""
    folder = checkpoint_folder(path)
    _require_processors(folder)  # or its weights would be refused first, with no advice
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
    return _with_processors(policy.float() if config.type in WIDENED else policy, folder)


def as_lerobot(policy: object) -> LeRobotPolicy:
    """Takes a policy alone, or with its processors. The owner's queues and mode stay as they are."""
    if isinstance(policy, LeRobotPolicy):
        return policy
    module, *processors = policy if isinstance(policy, (tuple, list)) else [cast(nn.Module, policy)]
    widens = vars(module)["config"].type in WIDENED
    tensors = [one for one in (*module.parameters(), *module.buffers()) if one.dtype == torch.float32 or not widens]
    twin = copy.deepcopy(module, cast("dict[int, object]", {id(tensor): tensor for tensor in tensors})).eval()
    twin = twin.float() if widens else twin
    return LeRobotPolicy(twin, *processors) if processors else _with_processors(twin, _own_folder(module))


def _own_folder(policy: nn.Module) -> Path:
    """The folder with the policy's own weights. Its configuration may name none, or the model it was tuned from."""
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


def _require_processors(folder: Path) -> None:
    if missing := [name for name in PROCESSORS if not (folder / name).is_file()]:
        command = "python -m lerobot.processor.migrate_policy_normalization --output-dir NEW --pretrained-path"
        raise UserError(
            f"{folder} has no {missing[0]}. If it is from an old LeRobot, make a converted copy with "
            f"`{command} {shlex.quote(str(folder))}`."
        )


def _with_processors(policy: nn.Module, folder: Path) -> LeRobotPolicy:
    from lerobot.policies.factory import make_pre_post_processors

    _require_processors(folder)
    # Loading fills this in with the policy's own folder.
    vars(policy)["config"].pretrained_path = json.loads((folder / "config.json").read_bytes()).get("pretrained_path")
    devices = {"preprocessor": str(next(policy.parameters()).device), "postprocessor": "cpu"}
    overrides = {f"{name}_overrides": {"device_processor": {"device": device}} for name, device in devices.items()}
    try:
        pre, post = make_pre_post_processors(vars(policy)["config"], str(folder), **overrides)
    except Exception as error:  # each step raises its own
        raise UserError(f"Cannot load the processors in {folder}: {_in_a_line(error)}") from None
    return LeRobotPolicy(policy, pre, post)


def _in_a_line(error: Exception) -> str:
    return shortened(" ".join(str(error).split()), 300)
