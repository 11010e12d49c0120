"""LeRobot's policies as a format: how they are found and loaded, and the flags that train a shortcut away."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Mapping, Sequence, cast

from torch import nn

from isaac_maskppo.contracts.observation import Camera
from isaac_maskppo.policies.format import Adapted, Advice, PolicyFormat, PolicySpaces, descends_from
from isaac_maskppo.policies.lerobot.agent import LeRobotAgent
from isaac_maskppo.policies.lerobot.checkpoint import (
    WEIGHTS,
    LeRobotPolicy,
    as_lerobot,
    checkpoint_folder,
    load_lerobot,
)
from isaac_maskppo.policies.lerobot.inputs import wanted_by
from isaac_maskppo.sources.recordings.fitting import Input
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.vision import changes
from isaac_maskppo.vision.disturbances import DISTURBANCES

WITHOUT_LANGUAGE = ("act", "diffusion", "tdmpc", "vqbet")  # every other type is given the instruction


class LeRobotFormat(PolicyFormat):
    """A policy alone, or `(policy, preprocessor, postprocessor)`."""

    prefix = "lerobot"
    names_its_inputs = True

    def knows(self, policy: object) -> bool:
        module = policy[0] if isinstance(policy, (tuple, list)) and len(policy) == 3 else policy
        return descends_from(module, "lerobot.policies.pretrained")

    def taken(self, policy: object) -> LeRobotPolicy:
        return as_lerobot(policy)

    def file_in(self, path: Path) -> Path:
        return checkpoint_folder(path) / WEIGHTS

    def title(self, file: Path) -> str:
        """The name of its run's folder."""
        folders = [folder.name for folder in file.absolute().parents]
        return folders[3] if folders[2:3] == ["checkpoints"] else folders[0]

    def load(self, file: Path, device: str) -> LeRobotPolicy:
        return load_lerobot(file.parent, resolve_device(device, "rl_device"))

    def weights(self, policy: object) -> nn.Module:
        return cast(LeRobotPolicy, policy).policy

    def inputs(self, policy: object) -> Mapping[str, Input]:
        return wanted_by(cast(LeRobotPolicy, policy))

    def takes_instruction(self, policy: object) -> bool:
        return cast(LeRobotPolicy, policy).config.type not in WITHOUT_LANGUAGE

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        agent = LeRobotAgent(cast(LeRobotPolicy, policy), given)
        return Adapted(agent, agent.tried_on(given.example))

    def advice(self, factors: Sequence[str], cameras: Sequence[Camera]) -> Advice:
        transforms = image_transforms(max(side for camera in cameras for side in camera.size))
        chosen = {name: transforms[name] for name in factors if name in transforms}
        others = [name for name in factors if name not in chosen]
        lacking = f". It has no flag for {', '.join(others)}, so vary that in the data" if others else ""
        # It draws that many for each frame, so as many that do nothing spare half.
        tfs = {**chosen, **{f"no_{name}": {"type": "Identity"} for name in chosen}}
        keys = {"enable": "true", "max_num_transforms": len(chosen), "tfs": json.dumps(tfs)}
        flags = [shlex.quote(f"--dataset.image_transforms.{key}={value}") for key, value in keys.items()]
        how = f"add these flags to its lerobot-train, with a new --output_dir{lacking}"
        return Advice(list(chosen), how, " ".join(flags))


def image_transforms(side: int) -> dict[str, object]:
    """LeRobot's transform for each of our changes, for pictures with that longer side.

    Its trainer reads bytes from a video, and floats from pictures. No noise or JPEG that it has works on both.
    """

    def span(name: str, tried: float) -> list[float]:
        return sorted(round(tried**strength, 2) for strength in DISTURBANCES[name].trained)

    sigma = round(DISTURBANCES["blur"].trained[1] * changes.BLUR * side, 2)
    shift = round(DISTURBANCES["shift"].trained[1] * changes.SHIFT, 3)
    kinds = {
        "channel_order": ("RandomChannelPermutation", {}),
        "hue": ("ColorJitter", {"hue": [-0.5, 0.5]}),
        "grey": ("RandomGrayscale", {"p": 0.5}),
        "brightness": ("ColorJitter", {"brightness": span("brightness", changes.BRIGHTNESS)}),
        "contrast": ("ColorJitter", {"contrast": span("contrast", changes.CONTRAST)}),
        "shift": ("RandomAffine", {"degrees": 0, "translate": [shift, shift]}),
        "blur": ("GaussianBlur", {"kernel_size": 2 * round(3 * sigma) + 1, "sigma": [0.01, sigma]}),
    }
    return {name: {"type": kind, "kwargs": kwargs} for name, (kind, kwargs) in kinds.items()}
