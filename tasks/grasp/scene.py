"""The benchmark scene. These numbers are fixed: results are comparable only while they stay. SI units."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.sim.importer.objects import import_object, prepare
from isaac_maskppo.sim.importer.robot import import_robot
from isaac_maskppo.sim.scene import Drive, Lens, Robot, Scene
from isaac_maskppo.sim.urdf import read_urdf
from isaac_maskppo.tasks.grasp.settings import GraspSettings, ObjectSettings

# The origin is the centre of the tray's floor; x points away from the robot.
TRAY_HALF_WIDTH = 0.245
LAYOUT_HALF_WIDTH = 0.13
SETTLE_SECONDS = 0.9

EPISODE_STEPS = 12
STEP_SECONDS = 0.15  # at 0.1 s, a full turn of 0.3 rad would pass the wrist's 2.61 rad/s
START_HEIGHT, GRASP_HEIGHT, LIFT_HEIGHT = 0.38, 0.016, 0.25  # of the fingertips
MAX_MOVE, MAX_TURN = 0.03, 0.3  # a step
MAX_YAW = 2.0  # either way from the start: about where the wrist meets its limit
CLOSE_SECONDS, LIFT_SECONDS, HOLD_SECONDS = 0.25, 0.5, 0.15
SUCCESS_HEIGHT = 0.15  # of the target's centre

# The hand's frame has x forward, y along the fingers' travel and z down the fingers.
FINGERTIP_OFFSET = 0.1129
FINGER_OPEN = 0.04
LOWEST_GRASPED = 0.025  # of an object lying on the tray
FINGER_FORCE = 40.0
CAMERA_POSITION = (0.07, 0.0, FINGERTIP_OFFSET - 0.085)
CAMERA_TILT = math.radians(17)
# Pitches the camera's x axis onto the hand's z and on towards the fingers, then rolls it so that forward is up.
_HALF_PITCH = -(math.pi / 2 + CAMERA_TILT) / 2
CAMERA_QUAT = (math.cos(_HALF_PITCH), 0.0, -math.sin(_HALF_PITCH), 0.0)
HAND_LENS = Lens(size=128, fov=75.0)

ARM_STIFFNESS = (6000, 6000, 5000, 5000, 2000, 2000, 1500)
SERVO_LAG = 0.025  # damping over stiffness, s


def build_scene(settings: GraspSettings) -> Scene:
    panda = import_robot(settings.robot.urdf) if settings.robot.urdf else ASSET_ROOT / "urdf/panda/panda.urdf"
    prepare([item.request(f"task.objects.{name}") for name, item in (settings.objects or {}).items() if item.mesh])
    objects = {
        name: _object_urdf(name, item, wanted=index in settings.candidates)
        for index, (name, item) in enumerate((settings.objects or {}).items())
    }
    arm = [Drive(k, k * SERVO_LAG, dof.effort, 0.2) for k, dof in zip(ARM_STIFFNESS, read_urdf(panda).dofs)]
    finger = Drive(stiffness=3000, damping=75, max_force=FINGER_FORCE, armature=1.0)
    pads = {"panda_leftfinger": 1.5, "panda_rightfinger": 1.5}
    return Scene(
        robot=Robot(panda, (-0.5, 0.0, 0.0), (*arm, finger, finger), "panda_hand", pads),
        fixture=ASSET_ROOT / "urdf/tray/tray.urdf",
        objects=objects,
        lens=dataclasses.replace(HAND_LENS, size=settings.sensors.size),
        camera_pose=(*CAMERA_POSITION, *CAMERA_QUAT),
        friction=1.0,
        angular_damping=2.0,
    )


def _object_urdf(name: str, item: ObjectSettings, wanted: bool) -> Path:
    key = f"task.objects.{name}"
    if not item.mesh:
        path = ASSET_ROOT / "urdf" / str(item.urdf)
        if path not in (ASSET_ROOT / "urdf").glob("*/*.urdf") or path.stem in ("panda", "tray"):
            raise UserError(f"{key}.urdf={item.urdf} is not one of our objects. Give your own as {key}.mesh=FILE.")
        return path
    urdf, width, height, *_ = import_object(item.request(key))
    if wanted and width > 2 * FINGER_OPEN:
        warn(f"{name} is {width:.3f} m wide and the fingers open to {2 * FINGER_OPEN} m, so few grasps will hold.")
    if wanted and height < LOWEST_GRASPED:
        warn(f"{name} is {height:.3f} m high, and the fingers cannot reach below {GRASP_HEIGHT} m.")
    return urdf
