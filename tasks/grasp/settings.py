"""The grasping task's configuration, as in `cfg/task/PandaGraspDumbbell.yaml`."""

from __future__ import annotations

from typing import Dict, List, Literal, Mapping, Optional, Sequence, Tuple, Union

from pydantic import Field, field_validator, model_validator

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.sim.importer.objects import Request
from isaac_maskppo.sim.simulator import SimSettings
from isaac_maskppo.utils.validation import MAX_ENVS, Settings

MOST_OBJECTS, POOLED_OBJECTS = 12, 3
OUTSIDE_THE_SIMULATOR = ("camera_noise", "action_delay", "target_picture")


class EnvSettings(Settings):
    numEnvs: int = Field(ge=1, le=MAX_ENVS)
    numActions: Literal[3] = 3
    enableCameraSensors: Literal[True] = True


class ObjectSettings(Settings):
    urdf: Optional[str] = None  # one of ours, under assets/urdf
    mesh: Optional[str] = None  # or the user's own, which the rest describe
    units: Literal["m", "cm", "mm", "in"] = "m"
    scale: float = Field(1.0, gt=0)
    mass: Optional[float] = Field(None, ge=0.005, le=5)  # kg
    colour: Optional[Tuple[float, float, float]] = None

    @field_validator("units", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> str:
        return "in" if str(value).lower() in ("inch", "inches") else str(value).lower()

    @field_validator("colour")
    @classmethod
    def _within_one(cls, value: Tuple[float, float, float] | None) -> Tuple[float, float, float] | None:
        if value and not all(0 <= part <= 1 for part in value):
            raise ValueError("red, green and blue go from 0 to 1")
        return value

    @model_validator(mode="after")
    def _one_source(self) -> ObjectSettings:
        if not self.mesh and (not self.urdf or self.model_fields_set & {"units", "scale", "mass", "colour"}):
            raise ValueError("it needs mesh=FILE")
        return self

    def request(self, key: str, place: str | None = None) -> Request:
        """Returns the request to import its `mesh`."""
        return Request(key, str(self.mesh), self.units, self.mass, self.colour, self.scale, place)


class RobotSettings(Settings):
    urdf: Optional[str] = None  # Franka's own description, in place of ours


class RewardSettings(Settings):
    dense_weight: float = Field(0.0, ge=0)
    fade_start_step: int = Field(0, ge=0)
    fade_end_step: int = Field(0, ge=0)  # 0 never fades

    def weight_at(self, step: int) -> float:
        if not self.fade_end_step or step < self.fade_start_step:
            return self.dense_weight
        left = (self.fade_end_step - step) / max(1, self.fade_end_step - self.fade_start_step)
        return self.dense_weight * max(0.0, left)


class RandomizeSettings(Settings):
    """The strength of each kind of randomisation. One that is None follows `all`."""

    all: float = Field(0.0, ge=0, le=1)
    target_colour: Optional[float] = Field(None, ge=0, le=1)
    clutter_colour: Optional[float] = Field(None, ge=0, le=1)
    light: Optional[float] = Field(None, ge=0, le=1)
    camera: Optional[float] = Field(None, ge=0, le=1)
    friction: Optional[float] = Field(None, ge=0, le=1)
    mass: Optional[float] = Field(None, ge=0, le=1)
    textures: float = Field(0.0, ge=0, le=1)
    camera_noise: float = Field(0.0, ge=0, le=1)
    action_delay: float = Field(0.0, ge=0, le=1)
    target_picture: float = Field(0.0, ge=0, le=1)
    same_colour: float = Field(0.0, ge=0, le=1)
    spared: float = Field(0.0, ge=0, lt=1)  # the chance that an episode goes without each of the simulator's factors

    @property
    def strengths(self) -> dict[str, float]:
        factors = {kind: strength for kind, strength in self if kind not in ("all", "spared")}
        return {kind: self.all if strength is None else strength for kind, strength in factors.items()}

    @property
    def active(self) -> dict[str, float]:
        return {kind: strength for kind, strength in self.strengths.items() if strength}

    @property
    def in_simulator(self) -> list[str]:
        """The active ones that a simulator has to carry out."""
        return [kind for kind in self.active if kind not in OUTSIDE_THE_SIMULATOR]


class SensorSettings(Settings):
    size: int = Field(128, ge=32, le=512)  # pixels, of every picture
    depth: bool = False
    joints: bool = False
    outside: bool = False


class GraspSettings(Settings):
    name: str
    physics_engine: Literal["physx"] = "physx"
    seed: int = Field(0, ge=0)
    target: Union[str, List[str]]  # one name, several, or `any`
    objects: Optional[Dict[str, ObjectSettings]] = Field(max_length=MOST_OBJECTS)
    pool: Optional[str] = None  # one of BUILT_IN_POOLS or a folder, in place of `objects`
    built_to_evaluate: bool = False  # then a pool's first objects are held-out ones
    target_picture: Optional[str] = None
    robot: RobotSettings = RobotSettings()
    sensors: SensorSettings = SensorSettings()
    env: EnvSettings
    sim: SimSettings
    reward: RewardSettings = RewardSettings()
    randomize: RandomizeSettings = RandomizeSettings()

    @model_validator(mode="after")
    def _consistent(self) -> GraspSettings:
        if (self.pool is None) == (self.objects is None):
            raise UserError("task.pool goes with task=PandaGraspNovel, and task.objects with the others. Choose one.")
        if self.objects == {}:
            raise UserError("task.objects is empty, so there is nothing to grasp. Keep one, or add your own.")
        if self.target_picture is not None and not self.has_one_target:
            raise UserError(
                "task.target_picture shows one object, but here the target changes. Say which it is with "
                "task.target=NAME, from task.objects or from task.pool=FOLDER."
            )
        if self.target_picture is not None and self.randomize.same_colour:
            raise UserError("task.randomize.same_colour cannot paint a photograph. Leave out task.target_picture.")
        return self

    @property
    def named_targets(self) -> list[str]:
        """The names in `target`, or none if any object may be the target."""
        wanted = [self.target] if isinstance(self.target, str) else self.target or ["[]"]
        return [] if [name.casefold() for name in wanted] == ["any"] else wanted

    @property
    def has_one_target(self) -> bool:
        return len(self.named_targets) == 1 if self.pool else len(self.candidates) == 1

    @property
    def candidates(self) -> list[int]:
        """The objects that an episode may ask for, by their place in it. A pool puts a named target first."""
        if self.objects is None:
            return [0] if self.named_targets else list(range(POOLED_OBJECTS))
        names = list(self.objects)
        return sorted({names.index(object_called(name, names)) for name in self.named_targets or names})


def unused_settings(section: Mapping[str, object]) -> dict[str, str]:
    """The keys that would do nothing, each with advice. Steps may still be shares, so it cannot all be parsed."""
    unused = {}
    if section.get("target_picture"):
        unused["task.randomize.target_picture"] = "A photograph is not varied"
    randomize, reward = section.get("randomize"), section.get("reward")
    if isinstance(randomize, dict) and not RandomizeSettings.parse(randomize, "task.randomize").in_simulator:
        unused["task.randomize.spared"] = "Add task.randomize.all=1, or one of its factors"
    if isinstance(reward, dict) and not reward.get("dense_weight"):
        for key in ("fade_start_step", "fade_end_step"):
            unused[f"task.reward.{key}"] = "There is no dense reward to fade: set task.reward.dense_weight"
    return unused


def object_called(name: str, names: Sequence[str]) -> str:
    """Finds `name` among `names` in any letter case, unless that would leave a doubt."""
    alike = [other for other in names if other.casefold() == name.casefold()]
    if name not in alike and len(alike) != 1:
        options = shortened(", ".join(alike or [*names, "any"]), 400)
        raise UserError(
            f"task.target={name} is not {'one object' if alike else 'in the scene'}. Choose from: {options}."
        )
    return name if name in alike else alike[0]
