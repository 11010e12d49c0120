"""Compiles a `Scene` into a MuJoCo model, through MuJoCo's own URDF loader."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from isaac_maskppo.sim.scene import BACKGROUND, FIXTURE, ROBOT, Scene
from isaac_maskppo.sim.settings import CONTACT_IMPEDANCE, FRICTION_IMPEDANCE_RATIO, SimSettings
from isaac_maskppo.sim.urdf import read_urdf
from isaac_maskppo.sim.variation import AMBIENT, DIFFUSE, LIGHT

VISUAL_GROUP, COLLISION_GROUP = 1, 3
HAND_CAMERA = "hand"
LENS_TO_MUJOCO = np.array([0.5, 0.5, -0.5, -0.5])  # wxyz. MuJoCo's cameras look along -z, with y up
# (contype, conaffinity): the robot meets the world and the objects, but not itself.
ROBOT_CONTACTS, OTHER_CONTACTS = (1, 0), (2, 3)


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
