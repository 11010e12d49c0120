"""The part of `gymapi` that the back end may use. `CALLS` and `FIELDS` note how it was used."""

import copy
import enum
import os
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from . import Misuse

CALLS, FIELDS, LIVE_SIMS, ALL_SIMS = {}, set(), [], []

SIM_PHYSX, SIM_FLEX = enum.IntEnum("SimType", "SIM_PHYSX SIM_FLEX")
UP_AXIS_Y, UP_AXIS_Z = enum.IntEnum("UpAxis", "UP_AXIS_Y UP_AXIS_Z")
DOMAIN_ACTOR, DOMAIN_ENV, DOMAIN_SIM = enum.IntEnum("IndexDomain", "DOMAIN_ACTOR DOMAIN_ENV DOMAIN_SIM")
IMAGE_COLOR, IMAGE_SEGMENTATION = enum.IntEnum("ImageType", "IMAGE_COLOR IMAGE_SEGMENTATION")
FOLLOW_POSITION, FOLLOW_TRANSFORM = enum.IntEnum("CameraFollowMode", "FOLLOW_POSITION FOLLOW_TRANSFORM")
FROM_ASSET, COMPUTE_PER_FACE = enum.IntEnum("MeshNormalMode", "FROM_ASSET COMPUTE_PER_FACE")
DOF_MODE_NONE, DOF_MODE_POS = enum.IntEnum("DofDriveMode", "DOF_MODE_NONE DOF_MODE_POS", start=0)
ContactCollection = enum.IntEnum("ContactCollection", "CC_NEVER CC_LAST_SUBSTEP CC_ALL_SUBSTEPS", start=0)
DOF_FIELDS = [("driveMode", "i4")] + [
    (name, "f4") for name in ("lower", "upper", "effort", "stiffness", "damping", "armature")
]


class Vec3(NamedTuple):
    x: float
    y: float
    z: float


class Quat(NamedTuple):
    x: float
    y: float
    z: float
    w: float


class Transform(NamedTuple):
    p: Vec3
    r: Quat


def _struct(name, **defaults):
    def start(self):
        self.__dict__.update(copy.deepcopy(defaults))

    def assign(self, field, value):
        kind = type(getattr(self, field))
        if not isinstance(value, (int, float) if kind is float else kind):
            raise TypeError(f"{name}.{field} takes a {kind.__name__}")
        FIELDS.add((name, field))
        self.__dict__[field] = value

    return type(name, (), {"__init__": start, "__setattr__": assign})


PhysXParams = _struct(
    "PhysXParams",
    **dict.fromkeys(["solver_type", "num_position_iterations", "num_velocity_iterations", "num_threads"], 1),
    **dict.fromkeys(["contact_offset", "rest_offset", "bounce_threshold_velocity", "max_depenetration_velocity"], 0.0),
    **dict.fromkeys(["friction_offset_threshold", "friction_correlation_distance"], 0.0),
    default_buffer_size_multiplier=2.0,
    max_gpu_contact_pairs=1024,
    contact_collection=ContactCollection.CC_ALL_SUBSTEPS,
    use_gpu=False,
    num_subscenes=0,
)
SimParams = _struct(
    "SimParams",
    dt=1 / 60,
    substeps=2,
    up_axis=UP_AXIS_Y,
    gravity=Vec3(0, -9.8, 0),
    use_gpu_pipeline=False,
    physx=PhysXParams(),
)
PlaneParams = _struct("PlaneParams", normal=Vec3(0, 1, 0), static_friction=1.0, dynamic_friction=1.0)
AssetOptions = _struct(  # without Flex's, such as thickness, which PhysX would ignore
    "AssetOptions",
    **dict.fromkeys(["fix_base_link", "disable_gravity", "collapse_fixed_joints", "flip_visual_attachments"], False),
    use_physx_armature=True,
    use_mesh_materials=False,
    mesh_normal_mode=FROM_ASSET,
    angular_damping=0.5,
)
CameraProperties = _struct(
    "CameraProperties",
    width=1600,
    height=900,
    horizontal_fov=90.0,
    near_plane=0.001,
    far_plane=2e6,
    enable_tensors=False,
)
RigidShapeProperties = _struct("RigidShapeProperties", friction=1.0)
Sim, Env, Asset, Viewer = (
    type(name, (SimpleNamespace,), {"__eq__": object.__eq__}) for name in ("Sim", "Env", "Asset", "Viewer")
)


UNMAPPED = object()  # a buffer on another GPU: its descriptor looks like any other


class Tensor:
    def __init__(self, owned=None, borrowed=None):
        self.owned, self._borrowed = owned, borrowed

    def borrow(self):
        if self._borrowed() is None:
            raise Misuse("a tensor was freed before the step that reads it")
        return self._borrowed()


def _require(condition, rule):
    if not condition:
        raise Misuse(rule)


def _prepared(sim):
    _require(sim in LIVE_SIMS and sim.state, "the tensor API needs prepare_sim, and a simulation that still exists")
    return sim.state


class Gym:
    def __getattribute__(self, name):
        method = object.__getattribute__(self, name)

        def noted(*args, **kwargs):
            CALLS[name] = [type(arg).__name__ for arg in args], list(kwargs)
            return method(*args, **kwargs)

        return noted

    def create_sim(self, compute_device, graphics_device, type, params):
        _require(not ALL_SIMS, "one simulation in a process")
        _require(type == SIM_PHYSX and params.up_axis == UP_AXIS_Z, "the double has PhysX with z up only")
        _require(params.physx.use_gpu or not params.use_gpu_pipeline, "the GPU pipeline needs PhysX on the GPU")
        LIVE_SIMS.append(
            Sim(devices=(compute_device, graphics_device), params=params, envs=[], ground=None, state=None)
        )
        ALL_SIMS.append(LIVE_SIMS[0])
        return LIVE_SIMS[0]

    def destroy_sim(self, sim):
        LIVE_SIMS.remove(sim)

    def add_ground(self, sim, params):
        sim.ground = params

    def set_light_parameters(self, sim, index, intensity, ambient, direction):
        _require(0 <= index < 4, "there are four lights")

    def load_asset(self, sim, rootpath, filename, options):
        _require(not (options.collapse_fixed_joints or options.flip_visual_attachments), "not for these assets")
        path = Path(rootpath, filename)
        urdf = ElementTree.parse(path).getroot()
        counts = [len(link.findall("collision")) for link in urdf.findall("link")]
        return Asset(
            path=path,
            urdf=urdf,
            options=copy.copy(options),
            links=[link.get("name") for link in urdf.findall("link")],
            dof_names=[joint.get("name") for joint in urdf.findall("joint[limit]")],
            shapes=[RigidShapeProperties() for _ in range(sum(counts))],
            shape_spans=[SimpleNamespace(start=sum(counts[:k]), count=count) for k, count in enumerate(counts)],
        )

    def get_asset_rigid_body_names(self, asset):
        return list(asset.links)

    def get_asset_dof_names(self, asset):
        return list(asset.dof_names)

    def get_asset_rigid_body_shape_indices(self, asset):
        return asset.shape_spans

    def get_asset_rigid_shape_properties(self, asset):
        return copy.deepcopy(asset.shapes)

    def set_asset_rigid_shape_properties(self, asset, shapes):
        asset.shapes = shapes

    def get_asset_dof_properties(self, asset):
        properties = np.zeros(len(asset.dof_names), DOF_FIELDS)
        for field in ("lower", "upper", "effort"):
            properties[field] = [float(limit.get(field)) for limit in asset.urdf.findall("joint/limit")]
        return properties

    def create_env(self, sim, lower, upper, per_row):
        _require(not sim.state, "environments come before prepare_sim")
        sim.envs.append(Env(sim=sim, number=len(sim.envs), actors=[], camera=None))
        return sim.envs[-1]

    def create_actor(self, env, asset, pose, name, group, filter, segmentationId):
        _require(env is env.sim.envs[-1], "fill each environment before creating the next")
        _require(group == env.number, "environments would collide with one another")
        dofs = Gym.get_asset_dof_properties(self, asset)
        actor = SimpleNamespace(
            asset=asset, pose=pose, name=name, filter=filter, segmentation_id=segmentationId, dofs=dofs
        )
        env.actors.append(actor)
        return len(env.actors) - 1

    def set_actor_dof_properties(self, env, actor, properties):
        env.actors[actor].dofs = properties.copy()

    def get_actor_index(self, env, actor, domain):
        return actor + (domain == DOMAIN_SIM) * sum(len(other.actors) for other in env.sim.envs[: env.number])

    def find_actor_rigid_body_handle(self, env, actor, name):
        return sum(len(other.asset.links) for other in env.actors[:actor]) + env.actors[actor].asset.links.index(name)

    def find_actor_rigid_body_index(self, env, actor, name, domain):
        before = sum(len(one.asset.links) for other in env.sim.envs[: env.number] for one in other.actors)
        return Gym.find_actor_rigid_body_handle(self, env, actor, name) + (domain == DOMAIN_SIM) * before

    def create_camera_sensor(self, env, properties):
        if env.sim.devices[1] not in (0, 1):  # it has two graphics devices
            return -1
        env.camera = SimpleNamespace(properties=properties, buffers=None)
        return 0

    def attach_camera_to_body(self, camera, env, body, transform, mode):
        _require(mode == FOLLOW_TRANSFORM, "the camera would not turn with the hand")
        env.camera.body, env.camera.transform = body, transform

    def get_camera_image_gpu_tensor(self, sim, env, camera, kind):
        from ._sim import image_buffers

        _require(env.camera.properties.enable_tensors, "enable_tensors is off")
        _require(not sim.state, "wrap image tensors once, before prepare_sim")
        if sim.devices[0] != sim.devices[1]:
            return Tensor(UNMAPPED)
        env.camera.buffers = env.camera.buffers or image_buffers(sim, env.camera)
        return Tensor(env.camera.buffers[kind == IMAGE_SEGMENTATION])

    def prepare_sim(self, sim):
        from ._sim import State

        sim.state = State(sim)
        return True

    def acquire_actor_root_state_tensor(self, sim):
        return Tensor(_prepared(sim).acquire("root"))

    def acquire_rigid_body_state_tensor(self, sim):
        return Tensor(_prepared(sim).acquire("body"))

    def acquire_dof_state_tensor(self, sim):
        return Tensor(_prepared(sim).acquire("dof"))

    def acquire_jacobian_tensor(self, sim, name):
        _require(name == sim.envs[0].actors[0].name, "Jacobians are acquired by the actor's name")
        return Tensor(_prepared(sim).acquire("jacobian"))

    def refresh_actor_root_state_tensor(self, sim):
        _prepared(sim).refresh("root")

    def refresh_rigid_body_state_tensor(self, sim):
        _prepared(sim).refresh("body")

    def refresh_dof_state_tensor(self, sim):
        _prepared(sim).refresh("dof")

    def refresh_jacobian_tensors(self, sim):
        _prepared(sim).refresh("jacobian")

    def set_actor_root_state_tensor_indexed(self, sim, values, indices, count):
        _prepared(sim).write("root", values, indices, count)

    def set_dof_state_tensor_indexed(self, sim, values, indices, count):
        _prepared(sim).write("dof", values, indices, count)

    def set_dof_position_target_tensor(self, sim, values):
        _prepared(sim).write("target", values)

    def simulate(self, sim):
        _prepared(sim).simulate()

    def fetch_results(self, sim, wait):
        _prepared(sim).fetched = wait

    def step_graphics(self, sim):
        _prepared(sim).step_graphics()

    def render_all_camera_sensors(self, sim):
        _prepared(sim).render()

    def start_access_image_tensors(self, sim):
        _require(not _prepared(sim).accessing, "the access window is open already")
        sim.state.accessing = True

    def end_access_image_tensors(self, sim):
        _prepared(sim).accessing = False

    def create_viewer(self, sim, properties):
        sim.viewer = Viewer(frames=0, closed=False) if os.environ.get("DISPLAY") else None
        return sim.viewer

    def viewer_camera_look_at(self, viewer, env, eye, point):
        _require(eye != point, "a camera cannot look at itself")

    def query_viewer_has_closed(self, viewer):
        return viewer.closed

    def draw_viewer(self, viewer, sim, render_collision):
        _require(sim.state.posed is not None and not viewer.closed, "draw an open viewer, after step_graphics")
        viewer.frames += 1

    def sync_frame_time(self, sim):
        _prepared(sim)

    def destroy_viewer(self, viewer):
        viewer.closed = True


def acquire_gym():
    return Gym()
