"""Compiles a `Scene` into MuJoCo models, through its own URDF loader: one for all, or one for each environment."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence
from xml.etree import ElementTree

import mujoco
import numpy as np

from isaac_maskppo.sim.scene import BACKGROUND, FIXTURE, ROBOT, Prop, Scene
from isaac_maskppo.sim.simulator import (
    AMBIENT,
    CONTACT_IMPEDANCE,
    DIFFUSE,
    FRICTION_IMPEDANCE_RATIO,
    LIGHT,
    SimSettings,
    Variation,
)
from isaac_maskppo.sim.urdf import read_urdf

VISUAL_GROUP, COLLISION_GROUP = 1, 3
HAND_CAMERA = "hand"
LENS_TO_MUJOCO = np.array([0.5, 0.5, -0.5, -0.5])  # wxyz. MuJoCo's cameras look along -z, with y up
# (contype, conaffinity): the robot meets the world and the objects, but not itself.
ROBOT_CONTACTS, OTHER_CONTACTS = (1, 0), (2, 3)
# Models in one batch must have the same number of geoms and of faces. MuJoCo collides with the hull of a mesh's
# vertices, so every mesh is given these four faces, and a prop with fewer hulls gets specks inside its first.
FACES = (0, 1, 2, 0, 2, 3, 0, 3, 1, 1, 3, 2)
SPECK = 1e-3 * np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)])  # m
OFF_CENTRE = 1e-5  # m: a body whose centre of mass is exactly at its origin would get a sparser mass matrix


def body_names(scene: Scene) -> list[str]:
    """The model's names for the scene's bodies, in the scene's order."""
    singles = {"fixture": scene.fixture, **{f"object_{name}": urdf for name, urdf in scene.objects.items()}}
    return [
        *(f"robot/{link}" for link in scene.robot_links),
        *(f"{prefix}/{read_urdf(urdf).links[0]}" for prefix, urdf in singles.items()),
        *(f"prop_{index}" for index in range(scene.object_count if scene.props else 0)),
    ]


def geom_labels(scene: Scene, model: mujoco.MjModel) -> np.ndarray:
    """Each geom's segmentation label. One more at the end is for the sky, which MuJoCo's renderers call -1."""
    labels = np.full(model.nbody, BACKGROUND, np.uint8)
    singles = range(FIXTURE, FIXTURE + 1 + scene.object_count)
    labels[[model.body(name).id for name in body_names(scene)]] = [*[ROBOT] * len(scene.robot_links), *singles]
    return labels[[*model.geom_bodyid, 0]]


def build_model(scene: Scene, settings: SimSettings, visuals: bool = False) -> mujoco.MjModel:
    """Compiles a scene. `qpos` holds the joints, then each object's pose. Only MuJoCo's renderers need `visuals`."""
    return compile_model(build_spec(scene, settings, visuals), scene)


def build_spec(scene: Scene, settings: SimSettings, visuals: bool = False) -> mujoco.MjSpec:
    """Describes a scene for MuJoCo's compiler. A prop's body is there, but still has no shape or mass."""
    spec = mujoco.MjSpec()
    spec.option.timestep = settings.dt
    spec.option.gravity = settings.gravity
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = FRICTION_IMPEDANCE_RATIO
    spec.option.tolerance = 1e-6
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND  # slower than one solve, in so small a scene
    contype, conaffinity = OTHER_CONTACTS
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE,
        size=(1, 1, 1),
        contype=contype,
        conaffinity=conaffinity,
        group=COLLISION_GROUP,
    )

    def attach(prefix: str, urdf: Path, contacts: tuple[int, int], position: tuple[float, ...] = (0, 0, 0)) -> None:
        child = _load_urdf(urdf, visuals)
        for geom in child.geoms:
            if geom.contype:
                geom.contype, geom.conaffinity = contacts
                geom.group = COLLISION_GROUP
        spec.attach(child, prefix=f"{prefix}/", frame=spec.worldbody.add_frame(pos=position))

    attach("robot", scene.robot.urdf, ROBOT_CONTACTS, scene.robot.position)
    attach("fixture", scene.fixture, OTHER_CONTACTS)
    for name, urdf in scene.objects.items():
        attach(f"object_{name}", urdf, OTHER_CONTACTS)
    for name in body_names(scene)[scene.first_object_body :]:
        (spec.worldbody.add_body(name=name) if scene.props else spec.body(name)).add_freejoint()
    for geom in spec.geoms:
        geom.friction[0] = scene.friction
        geom.solimp[:2] = CONTACT_IMPEDANCE
    _equip_robot(spec, scene)
    _add_camera_and_light(spec, scene)
    return spec


def compile_model(spec: mujoco.MjSpec, scene: Scene) -> mujoco.MjModel:
    model = spec.compile()
    for body in map(model.body, range(model.nbody - scene.object_count, model.nbody)):  # the objects come last
        spin = body.dofadr[0] + 3
        model.dof_damping[spin : spin + 3] = scene.angular_damping * np.mean(body.inertia)
    model.vis.map.znear = scene.lens.near / model.stat.extent
    return model


def _load_urdf(path: Path, visuals: bool) -> mujoco.MjSpec:
    robot = ElementTree.parse(path).getroot()
    options = {"meshdir": str(path.parent), "fusestatic": "false", "discardvisual": "false"}
    ElementTree.SubElement(ElementTree.SubElement(robot, "mujoco"), "compiler", options)
    for parent, tag in [("joint", "mimic")] + ([] if visuals else [("link", "visual")]):
        for element in robot.findall(parent):
            for child in element.findall(tag):
                element.remove(child)
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, encoding="unicode"))
    for mesh in spec.meshes:
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # printed decals have no volume
    return spec


def _add_camera_and_light(spec: mujoco.MjSpec, scene: Scene) -> None:
    """Adds a camera and light like the CPU camera's, so that a policy sees nearly the same pictures."""
    quat = np.empty(4)
    mujoco.mju_mulQuat(quat, np.roll(scene.camera_pose[3:], 1), LENS_TO_MUJOCO)
    hand = spec.body(f"robot/{scene.robot.hand}")
    hand.add_camera(name=HAND_CAMERA, pos=scene.camera_pose[:3], quat=quat, fovy=scene.lens.fov)
    spec.visual.headlight.active = 0
    spec.worldbody.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        dir=-np.array(LIGHT),
        ambient=[AMBIENT] * 3,
        diffuse=[DIFFUSE] * 3,
        specular=[0] * 3,
        castshadow=False,
    )


def _equip_robot(spec: mujoco.MjSpec, scene: Scene) -> None:
    for link in scene.robot_links:
        body = spec.body(f"robot/{link}")
        body.gravcomp = 1
        for geom in body.geoms:
            geom.friction[0] = scene.robot.link_friction.get(link, scene.friction)
    for dof, drive in zip(scene.robot.dofs, scene.robot.drives):
        joint = spec.joint(f"robot/{dof.name}")
        joint.armature = drive.armature
        servo = spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=drive.stiffness, kv=drive.damping)
        servo.forcerange = (-drive.max_force, drive.max_force)
        if dof.mimic:
            coupling = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=joint.name, name2=f"robot/{dof.mimic}")
            coupling.data[:5] = (0, 1, 0, 0, 0)


class Contents(NamedTuple):
    props: tuple[Prop, ...]
    friction: float
    masses: tuple[float, ...]


class PropModels:
    """A MuJoCo model for each environment, with that environment's own objects."""

    def __init__(self, scene: Scene, settings: SimSettings, faces: Sequence[int] = FACES) -> None:
        """With no `faces`, each mesh has its hull's. `with_every_hull` needs that: else an unused mesh gets no hull."""
        self._faces = faces
        self._scene, self._bare, self.props_by_env = scene, build_spec(scene, settings), scene.props
        self._built: dict[Contents, mujoco.MjModel] = {}
        self.models: list[mujoco.MjModel] = []
        self.catch_up(Variation.none(scene, len(scene.props)))

    def catch_up(self, variation: Variation) -> bool:
        """Brings `models` into line with `props_by_env` and `variation`, and says whether any has changed."""
        rows = zip(self.props_by_env, variation.friction.tolist(), variation.masses.tolist())
        wanted = [Contents(tuple(props), friction, tuple(masses)) for props, friction, masses in rows]
        self._built = {one: self._built.get(one) or self._compile(one) for one in dict.fromkeys(wanted)}
        before, self.models = self.models, [self._built[one] for one in wanted]
        return before != self.models

    def with_every_hull(self) -> mujoco.MjModel:
        """The first environment's model, with all the others' hulls after its own, as meshes that nothing uses."""
        spec = self._spec(next(iter(self._built)))
        for prop in (prop for props in self.props_by_env[1:] for prop in props):
            self._add_meshes(spec, prop)
        return compile_model(spec, self._scene)

    def _compile(self, contents: Contents) -> mujoco.MjModel:
        model = compile_model(self._spec(contents), self._scene)
        model.geom_friction *= contents.friction
        used = np.arange(self._scene.most_hulls) < np.array([[len(prop.hulls)] for prop in contents.props])
        for flags in (model.geom_contype, model.geom_conaffinity):
            flags[-used.size :] *= used.flatten()
        return model

    def _spec(self, contents: Contents) -> mujoco.MjSpec:
        spec = self._bare.copy()
        for index, (prop, factor) in enumerate(zip(contents.props, contents.masses)):
            body, (moments, axes) = spec.body(f"prop_{index}"), prop.principal_inertia
            body.mass, body.inertia, body.iquat = factor * prop.inertial.mass, factor * moments, axes
            body.ipos, body.explicitinertial = prop.inertial.centre + OFF_CENTRE, True
            for mesh in self._add_meshes(spec, prop):
                geom = body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh, group=COLLISION_GROUP)
                geom.contype, geom.conaffinity = OTHER_CONTACTS
                geom.friction[0], geom.solimp[:2] = self._scene.friction, CONTACT_IMPEDANCE
        return spec

    def _add_meshes(self, spec: mujoco.MjSpec, prop: Prop) -> Sequence[str]:
        specks = [prop.hulls[0].mean(0) + SPECK] * (self._scene.most_hulls - len(prop.hulls))
        first = len(spec.meshes)
        names = [f"hull_{first + index}" for index in range(self._scene.most_hulls)]
        for name, vertices in zip(names, (*prop.hulls, *specks)):
            shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            spec.add_mesh(name=name, uservert=_extremes_first(vertices).ravel(), userface=self._faces, inertia=shell)
        return names


def _extremes_first(vertices: np.ndarray) -> np.ndarray:
    """Puts the corners first. MuJoCo searches for contacts from the centre of the faces, which use those."""
    corners = list(dict.fromkeys((vertices @ SPECK.T).argmax(0).tolist()))
    return vertices[[*corners, *np.setdiff1d(np.arange(len(vertices)), corners)]]
