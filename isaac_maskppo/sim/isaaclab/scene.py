"""A `Scene` and its settings as Isaac Lab's configurations."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Callable, Dict, Sequence

import isaaclab.sim as lab
import torch
from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg, AssetBaseCfg, RigidObjectCfg
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.sensors import CameraCfg
from isaaclab.utils import configclass
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg, NewtonShapeCfg
from isaaclab_newton.renderers import NewtonWarpRendererCfg
from pxr import Usd

from isaac_maskppo.sim.camera.rasteriser import SKY
from isaac_maskppo.sim.isaaclab import usd
from isaac_maskppo.sim.scene import FIRST_OBJECT, FIXTURE, ROBOT, Scene
from isaac_maskppo.sim.simulator import FRICTION_IMPEDANCE_RATIO, SimSettings

FAR_PLANE = 5.0  # m
APERTURE = 20.955  # USD's usual. Only its ratio to the focal length counts


@lab.clone
def spawn(
    prim_path: str,
    cfg: UrdfCfg,
    translation: Sequence[float] | None = None,
    orientation: Sequence[float] | None = None,
) -> Usd.Prim:
    root = lab.create_prim(prim_path, "Xform", translation=translation, orientation=orientation)
    if cfg.role == "ground":
        usd.add_ground(root, cfg.friction)
    elif cfg.role == "robot":
        usd.add_robot(root, Path(cfg.urdf), cfg.friction, cfg.link_friction)
    else:
        usd.add_single(root, Path(cfg.urdf), cfg.friction, free=cfg.role == "object")
    return root


@configclass
class UrdfCfg(lab.SpawnerCfg):
    func: Callable[..., Usd.Prim] = spawn
    role: str = "ground"  # or robot, fixture or object
    urdf: str = ""
    friction: float = 1.0
    link_friction: Dict[str, float] = {}


@configclass
class SolverCfg(MJWarpSolverCfg):
    jacobian: str | None = None  # Newton's solver takes this too


def simulation_cfg(settings: SimSettings, device: str) -> lab.SimulationCfg:
    """Configures Newton's MuJoCo Warp with the settings of our MuJoCo back end."""
    solver = SolverCfg(
        nconmax=settings.mjwarp.contacts_per_env,
        njmax=settings.mjwarp.constraints_per_env,
        integrator="implicitfast",
        cone="elliptic",
        impratio=FRICTION_IMPEDANCE_RATIO,
        enable_multiccd=True,
        disable_sensors=True,
        jacobian="sparse" if device == "cpu" else None,  # a CPU would walk the whole contact buffer for dense cones
    )
    physics = NewtonCfg(solver_cfg=solver, default_shape_cfg=NewtonShapeCfg(gap=0.0))
    physics.deterministic = torch.are_deterministic_algorithms_enabled()  # torch_deterministic
    return lab.SimulationCfg(
        device=device, dt=settings.dt, gravity=settings.gravity, physics=physics, save_logs_to_file=False
    )


def empty_scene_cfg(num_envs: int) -> InteractiveSceneCfg:
    # Newton's worlds never meet. With all at the origin, float32 rounds alike in each.
    return InteractiveSceneCfg(num_envs=num_envs, env_spacing=0.0)


def furnish(cfg: InteractiveSceneCfg, scene: Scene) -> None:
    """Adds `robot`, `camera`, `object_0` and so on."""

    def spawner(role: str, urdf: Path, label: int) -> UrdfCfg:
        own = scene.robot.link_friction if role == "robot" else {}
        tags = [("class", str(label))]
        return UrdfCfg(role=role, urdf=str(urdf), friction=scene.friction, link_friction=own, semantic_tags=tags)

    cfg.ground = AssetBaseCfg(prim_path="/World/Ground", spawn=UrdfCfg(friction=scene.friction))
    cfg.robot = ArticulationCfg(
        prim_path="{ENV_REGEX_NS}/Robot",
        spawn=spawner("robot", scene.robot.urdf, ROBOT),
        init_state=ArticulationCfg.InitialStateCfg(
            pos=scene.robot.position, joint_pos={dof.name: (dof.lower + dof.upper) / 2 for dof in scene.robot.dofs}
        ),
        actuators={"servos": _servos(scene)},
    )
    cfg.fixture = AssetBaseCfg(prim_path="{ENV_REGEX_NS}/Fixture", spawn=spawner("fixture", scene.fixture, FIXTURE))
    for index, urdf in enumerate(scene.objects.values()):
        item = RigidObjectCfg(
            prim_path=f"{{ENV_REGEX_NS}}/Object_{index}",
            spawn=spawner("object", urdf, FIRST_OBJECT + index),
            init_state=RigidObjectCfg.InitialStateCfg(pos=(0.0, 0.0, 0.1 * (index + 1))),
        )
        setattr(cfg, f"object_{index}", item)
    cfg.camera = _camera(scene)


def _servos(scene: Scene) -> ImplicitActuatorCfg:
    drives = {dof.name: drive for dof, drive in zip(scene.robot.dofs, scene.robot.drives)}

    def each(field: str) -> dict[str, float]:
        return {name: float(getattr(drive, field)) for name, drive in drives.items()}

    return ImplicitActuatorCfg(
        joint_names_expr=list(drives),
        stiffness=each("stiffness"),
        damping=each("damping"),
        armature=each("armature"),
        joint_effort_limit=each("max_force"),
    )


def _camera(scene: Scene) -> CameraCfg:
    lens = lab.PinholeCameraCfg(
        horizontal_aperture=APERTURE,
        focal_length=APERTURE / 2 / math.tan(math.radians(scene.lens.fov) / 2),
        clipping_range=(scene.lens.near, FAR_PLANE),
    )
    return CameraCfg(
        prim_path=f"{{ENV_REGEX_NS}}/Robot/{scene.robot.hand}/Camera",
        # Its "world" convention is ours: x forward and z up.
        offset=CameraCfg.OffsetCfg(pos=scene.camera_pose[:3], rot=scene.camera_pose[3:], convention="world"),
        spawn=lens,
        width=scene.lens.size,
        height=scene.lens.size,
        data_types=["rgb", "semantic_segmentation"],
        background_color=tuple(channel / 255 for channel in SKY),
        renderer_cfg=NewtonWarpRendererCfg(colorize_semantic_segmentation=False, enable_backface_culling=True),
        update_latest_camera_pose=True,
    )
