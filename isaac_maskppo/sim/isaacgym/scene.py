"""Builds a `Scene` in Isaac Gym: the simulation, its assets, and each environment's actors and camera."""

from __future__ import annotations

import atexit
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from isaacgym import gymapi

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.scene import FIXTURE, ROBOT, Prop, Scene, write_prop
from isaac_maskppo.sim.simulator import AMBIENT, DIFFUSE, LIGHT, Placement, SimSettings, material_friction
from isaac_maskppo.sim.urdf import parse_urdf

ROBOT_ACTOR = "robot"
ENV_HALF_WIDTH = 1.0  # m
FAR_PLANE = 5.0  # m: near enough that the depth buffer tells the tray's floor from the ground under it
SEE_DOCTOR = "Run `maskppo doctor` for the known causes, or use sim=mujoco."


class Environment(NamedTuple):
    handle: Any
    camera: int
    robot: int  # this and the rest are indices into the simulation's tensors
    objects: list[int]
    bodies: list[int]  # in the scene's order


def create_sim(gym: Any, scene: Scene, settings: SimSettings, placement: Placement) -> Any:
    on_gpu, compute_device = placement.sim_device.type == "cuda", placement.sim_device.index or 0
    params = gymapi.SimParams()
    params.dt, params.substeps = settings.dt, settings.substeps
    params.up_axis, params.gravity = gymapi.UP_AXIS_Z, gymapi.Vec3(*settings.gravity)
    params.use_gpu_pipeline = on_gpu and settings.use_gpu_pipeline
    for key, value in {"use_gpu": on_gpu, **settings.physx}.items():
        try:
            setattr(params.physx, key, gymapi.ContactCollection(value) if key == "contact_collection" else value)
        except (AttributeError, TypeError):
            raise UserError(f"PhysX does not take task.sim.physx.{key}={value}. Check its name and type.") from None
    # Headless programs usually pass -1 here, which switches cameras off along with the viewer.
    graphics_device = compute_device if placement.graphics_device_id < 0 else placement.graphics_device_id
    sim = gym.create_sim(compute_device, graphics_device, gymapi.SIM_PHYSX, params)
    if sim is None:
        raise UserError(f"Isaac Gym could not start on graphics device {graphics_device}. {SEE_DOCTOR}")
    ground = gymapi.PlaneParams()
    ground.normal = gymapi.Vec3(0.0, 0.0, 1.0)
    ground.static_friction = ground.dynamic_friction = scene.friction
    gym.add_ground(sim, ground)
    for light in range(4):  # one light, like the CPU camera's, so that a policy meets a familiar picture
        direct, ambient = (gymapi.Vec3(*[level * (light == 0)] * 3) for level in (DIFFUSE, AMBIENT))
        gym.set_light_parameters(sim, light, direct, ambient, gymapi.Vec3(*LIGHT))
    return sim


def create_environments(gym: Any, sim: Any, scene: Scene, count: int) -> list[Environment]:
    robot = _load_asset(gym, sim, scene, scene.robot.urdf, fixed=True)
    drives = _drive_properties(gym, robot, scene)
    shared = [_load_single(gym, sim, scene, scene.fixture, fixed=True)]
    shared += [_load_single(gym, sim, scene, urdf, fixed=False) for urdf in scene.objects.values()]
    props = _load_props(gym, sim, scene) if scene.props else {}
    lower, upper = gymapi.Vec3(-ENV_HALF_WIDTH, -ENV_HALF_WIDTH, 0.0), gymapi.Vec3(*[ENV_HALF_WIDTH] * 3)
    environments = []
    for group in range(count):
        env = gym.create_env(sim, lower, upper, math.ceil(math.sqrt(count)))
        # Shapes that share a filter bit do not collide: the robot passes through itself, and nothing else.
        arm = gym.create_actor(env, robot, _transform(scene.robot.position), ROBOT_ACTOR, group, 1, ROBOT)
        gym.set_actor_dof_properties(env, arm, drives)
        bodies = [gym.find_actor_rigid_body_index(env, arm, link, gymapi.DOMAIN_SIM) for link in scene.robot_links]
        actors = []
        own = [props[prop] for prop in scene.props[group]] if scene.props else []
        for label, (asset, link) in enumerate([*shared, *own], FIXTURE):
            apart = _transform((0.0, 0.0, 0.1 * (label - FIXTURE)))
            actor = gym.create_actor(env, asset, apart, f"{label}_{link}", group, 0, label)
            actors.append(gym.get_actor_index(env, actor, gymapi.DOMAIN_SIM))
            bodies.append(gym.find_actor_rigid_body_index(env, actor, link, gymapi.DOMAIN_SIM))
        camera = _mount_camera(gym, env, arm, scene)
        environments.append(
            Environment(env, camera, gym.get_actor_index(env, arm, gymapi.DOMAIN_SIM), actors[1:], bodies)
        )
    return environments


def _load_single(gym: Any, sim: Any, scene: Scene, urdf: Path, fixed: bool) -> tuple[object, str]:
    """Loads a one-link URDF, and returns the asset and its link's name."""
    return _load_asset(gym, sim, scene, urdf, fixed), parse_urdf(urdf)[0][0].name


def _load_props(gym: Any, sim: Any, scene: Scene) -> dict[Prop, tuple[object, str]]:
    """Loads each distinct prop through a temporary URDF, since Isaac Gym loads only files."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # it may read a texture as late as its first picture
    distinct = dict.fromkeys(prop for props in scene.props for prop in props)
    urdfs = {prop: write_prop(prop, Path(folder, str(index))) for index, prop in enumerate(distinct)}
    return {prop: _load_single(gym, sim, scene, urdf, fixed=False) for prop, urdf in urdfs.items()}


def _load_asset(gym: Any, sim: Any, scene: Scene, urdf: Path, fixed: bool) -> Any:
    options = gymapi.AssetOptions()
    options.fix_base_link = options.disable_gravity = fixed
    options.collapse_fixed_joints = False  # or the hand would not be a body of its own
    options.flip_visual_attachments = False  # our meshes are z-up already
    options.use_mesh_materials = has_textures = any(urdf.parent.glob("*.mtl"))
    options.mesh_normal_mode = gymapi.FROM_ASSET if has_textures else gymapi.COMPUTE_PER_FACE
    options.angular_damping = 0.0 if fixed else scene.angular_damping
    options.use_physx_armature = True
    asset = gym.load_asset(sim, str(urdf.parent), urdf.name, options)
    if asset is None:
        raise UserError(f"Isaac Gym could not load {urdf}. Its own message, above, says why.")
    shapes = gym.get_asset_rigid_shape_properties(asset)
    for link, span in zip(gym.get_asset_rigid_body_names(asset), gym.get_asset_rigid_body_shape_indices(asset)):
        for shape in shapes[span.start : span.start + span.count]:
            shape.friction = material_friction(scene, link)
    gym.set_asset_rigid_shape_properties(asset, shapes)
    return asset


def _drive_properties(gym: Any, robot: Any, scene: Scene) -> Any:
    if gym.get_asset_dof_names(robot) != [dof.name for dof in scene.robot.dofs]:
        raise UserError(f"List the joints in {scene.robot.urdf} as Isaac Gym does: {gym.get_asset_dof_names(robot)}.")
    properties = gym.get_asset_dof_properties(robot)
    properties["driveMode"].fill(gymapi.DOF_MODE_POS)
    for field, ours in {"stiffness": "stiffness", "damping": "damping", "effort": "max_force"}.items():
        properties[field][:] = [getattr(drive, ours) for drive in scene.robot.drives]
    properties["armature"][:] = [drive.armature for drive in scene.robot.drives]
    return properties


def _mount_camera(gym: Any, env: Any, arm: int, scene: Scene) -> int:
    properties = gymapi.CameraProperties()
    properties.width = properties.height = scene.lens.size
    properties.horizontal_fov = scene.lens.fov  # degrees, whatever the manual says
    properties.near_plane, properties.far_plane = scene.lens.near, FAR_PLANE
    properties.enable_tensors = True
    camera = gym.create_camera_sensor(env, properties)
    if camera < 0:
        raise UserError(f"Isaac Gym gave no camera: its graphics device is missing or full. {SEE_DOCTOR}")
    # With z up, its cameras look along x with y to the left, as ours do.
    hand = gym.find_actor_rigid_body_handle(env, arm, scene.robot.hand)
    gym.attach_camera_to_body(camera, env, hand, _transform(scene.camera_pose), gymapi.FOLLOW_TRANSFORM)
    return camera


def _transform(pose: Sequence[float]) -> Any:
    return gymapi.Transform(gymapi.Vec3(*pose[:3]), gymapi.Quat(*(pose[3:] or (0.0, 0.0, 0.0, 1.0))))
