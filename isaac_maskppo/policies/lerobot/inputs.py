"""Gives a LeRobot policy an observation as its own loops would: named, scaled and laid out as its features."""

from __future__ import annotations

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.contracts.checks import AS_DEPLOYED, Check, check
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Observation, cameras_of, count_of, named, spaces_by_name
from isaac_maskppo.contracts.recording import INSTRUCTION, is_picture, lerobot_features, text_of
from isaac_maskppo.policies.lerobot.checkpoint import LeRobotPolicy
from isaac_maskppo.sources.recordings.fitting import SAME_SHAPE, Input


def wanted_by(policy: LeRobotPolicy) -> dict[str, Input]:
    """The inputs that a recording must hold for the policy."""
    wanted = {}
    for name, shape in policy.inputs.items():
        if is_picture(shape):
            as_stored = (*shape[1:], shape[0])
            picture = Input(as_stored, np.dtype(np.uint8), Camera(name, as_stored), any_size=policy.takes_any_size)
            wanted[name] = picture._replace(optional=policy.can_do_without(name))
        elif width := policy.width_in_use(name, shape[0]):
            wanted[name] = Input((width,), np.dtype(np.float32))
    cameras = [name for name, one in wanted.items() if one.camera]
    if cameras and all(wanted[name].optional for name in cameras):  # nothing says which it had, and it needs one
        wanted[cameras[0]] = wanted[cameras[0]]._replace(optional=False)
    return wanted


class LeRobotInputs:
    def __init__(self, policy: LeRobotPolicy, space: spaces.Space, instruction: str) -> None:
        """`instruction` is the task's text, where the observation brings none."""
        self._instruction = instruction
        self._policy, self._shapes = policy, policy.inputs
        shapes = {name: part.shape or () for name, part in spaces_by_name(space).items()}
        offered = {**lerobot_features(shapes), **{name: [name] for name in shapes}}
        wanted = wanted_by(policy)
        # openpi's datasets say `image` and `state`, and are matched as those would be in an observation.
        usual = lerobot_features({name: one.camera.shape if one.camera else (1,) for name, one in wanted.items()})
        offered = {**{own[0]: offered[name] for name, own in usual.items() if name in offered}, **offered}
        self._absent = [name for name, one in wanted.items() if one.optional and name not in offered]
        wanted = {name: one for name, one in wanted.items() if name not in self._absent}
        cameras = {camera.name: camera for camera in cameras_of(space)}
        pictures = [name for name, one in wanted.items() if one.camera]
        if len(pictures) == len(cameras) == 1:  # whatever they are called
            offered[pictures[0]] = list(cameras)
        if missing := [name for name in wanted if name not in offered]:
            raise UserError(
                f"The policy takes {missing[0]}, and the observation has {list(shapes)}. Give it the task, with the "
                "settings, that its dataset was recorded on."
            )
        self.parts = {name: offered[name] for name in wanted}  # of the observation, by feature
        self.cameras = {name: cameras[self.parts[name][0]] for name in pictures if self.parts[name][0] in cameras}
        for name, one in wanted.items():
            given = [shapes[part] for part in self.parts[name]]
            if not (self._fits(name) if one.camera else sum(map(math.prod, given)) == one.shape[0]):
                raise UserError(
                    f"The policy's {name} has shape {tuple(one.shape)}, and the observation gives {given}. Give it "
                    "the task, with the settings, that its dataset was recorded on."
                )

    def checks(self) -> list[Check]:
        """Reports pictures of another size than the policy's. ACT takes any without complaint, and acts wrongly."""
        resized = {name: one for name, one in self.cameras.items() if one.size != self._shapes[name][1:]}
        details = [
            "“{}” is resized from {} x {} to {} x {}.".format(one.name, *one.size[::-1], *self._shapes[name][:0:-1])
            for name, one in resized.items()
        ]
        advice = "Its pictures should be drawn at the size of its dataset's."
        if resized and self._policy.takes_any_size:
            kept = f"Its checkpoint does not say what size its pictures had, so they are given as they are. {advice}"
            return [check(AS_DEPLOYED, "assumed", kept)] if self._policy.config.type == "act" else []
        return [check(AS_DEPLOYED, "repaired", " ".join([*details, advice]))] if details else []

    def batch(self, obs: Observation) -> dict[str, object]:
        """The observation as the policy's preprocessor takes it."""
        count, parts = count_of(obs), named(obs)
        batch: dict[str, object] = {}
        for name, shape in self._shapes.items():
            if name in self.cameras:
                size = self.cameras[name].size if self._policy.takes_any_size else shape[1:]
                batch[name] = self._picture(self.cameras[name], obs, size)
            elif name not in self._absent:
                vectors = [parts[part].reshape(count, -1).float() for part in self.parts.get(name, ())]
                joined = torch.cat(vectors, 1) if vectors else torch.zeros(count, 0)
                batch[name] = nn.functional.pad(joined, (0, shape[0] - joined.shape[1]))
        texts = list(map(text_of, parts[INSTRUCTION])) if INSTRUCTION in parts else [self._instruction] * count
        return {**{self._policy.batch_key(name): part for name, part in batch.items()}, "task": texts}

    def _fits(self, name: str) -> bool:
        channels, height, width = self._shapes[name]
        camera = self.cameras.get(name)
        if camera is None or camera.channels != channels:
            return False
        is_alike = abs(math.log(width * camera.size[0] / (height * camera.size[1]))) <= SAME_SHAPE
        return is_alike or self._policy.takes_any_size

    @staticmethod
    def _picture(camera: Camera, obs: Observation, size: tuple[int, ...]) -> Tensor:
        """The camera's pictures at `size`, as (N, C, H, W) from 0 to 1."""
        images = camera.read(obs).contiguous().float() / (camera.high if math.isfinite(camera.high) else 1)
        if camera.size == size:
            return images
        return nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
