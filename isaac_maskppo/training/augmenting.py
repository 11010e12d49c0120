"""`augment=`: a task's steps as a learner sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Collection, Mapping

from torch import Tensor

from isaac_maskppo.contracts.observation import Observation, cameras_of, named, replaced
from isaac_maskppo.contracts.task import FINAL, Info, Task
from isaac_maskppo.sources.environments.task import known_of
from isaac_maskppo.vision.augmentation import Augmentation

if TYPE_CHECKING:
    from isaac_maskppo.training.config.settings import TrainingSettings


class TrainingSteps:
    """The task itself is left as it is, so evaluation is undisturbed."""

    def __init__(self, task: Task, augmentation: Augmentation | None = None) -> None:
        self._task = task
        self.augmentation = augmentation

    @classmethod
    def of(cls, task: Task, cfg: TrainingSettings, seed: int, cameras: Collection[str] | None = None) -> TrainingSteps:
        """`cameras` are those with a mask, as in `shortcuts`. A target's picture is none."""
        if not cfg.augment:
            return cls(task)
        known = known_of(task)
        if cameras is not None:
            pictures = [picture.name for picture in cameras_of(task.observation_space)]
            known = known._replace(roles={name: "camera" if name in cameras else "goal" for name in pictures})
        return cls(task, Augmentation(cfg.augment, task.observation_space, seed, cfg, known))

    def reset(self) -> Mapping[str, Observation]:
        result = self._task.reset()
        return {**result, "obs": self.augmentation.begin(result["obs"])} if self.augmentation else result

    def step(self, actions: Tensor) -> tuple[Mapping[str, Observation], Tensor, Tensor, Info]:
        result, rewards, dones, info = self._task.step(actions)
        if not self.augmentation:
            return result, rewards, dones, info
        if final := {name[len(FINAL) :]: part for name, part in info.items() if name.startswith(FINAL)}:
            ended = named(self.augmentation.ending(replaced(result["obs"], final)))
            info = {**info, **{FINAL + name: ended[name] for name in final}}
        return {**result, "obs": self.augmentation.step(result["obs"], dones)}, rewards, dones, info
