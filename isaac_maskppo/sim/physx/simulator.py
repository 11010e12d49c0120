"""The PhysX back end: SAPIEN's PhysX 5 on the CPU, and our CPU camera. It loads nothing visual, so needs no Vulkan."""

from __future__ import annotations

import tempfile
import warnings
from pathlib import Path
from typing import Sequence
from xml.etree import ElementTree

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.sim.camera.renderer import SceneCamera
from isaac_maskppo.sim.rotations import compose, quat_rotate
from isaac_maskppo.sim.scene import Prop, PropsByEnv, Scene
from isaac_maskppo.sim.simulator import (
    Frame,
    Placement,
    SimSettings,
    SimState,
    SolverSettings,
    Variation,
    material_friction,
)
from isaac_maskppo.utils.machine import check_memory

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Failed to find")  # Vulkan and its drivers
    import sapien
    from sapien import physx

# Keys of task.sim.physx that SAPIEN has no way to take, with the values that the task's file gives them.
ISAAC_GYM_ONLY = {
    "friction_offset_threshold": 0.001,
    "friction_correlation_distance": 0.0005,
    "default_buffer_size_multiplier": 5.0,
    "max_gpu_contact_pairs": 1048576,
    "num_threads": 4,
    "num_subscenes": 4,
    "contact_collection": 0,
}
ROBOT_GROUPS = [1, 1, 1, 0]  # shapes that share a bit of the third do not collide
BYTES_PER_WORLD = 3_000_000


class WorldBuilder:
    """Reads the URDFs once, and builds any number of `World`s."""

    def __init__(self, scene: Scene, settings: SimSettings) -> None:
        shared = {key: value for key, value in settings.physx.items() if key not in ISAAC_GYM_ONLY}
        self.scene, self.settings, self.solver = scene, settings, SolverSettings.parse(shared, "task.sim.physx")
        for key, usual in ISAAC_GYM_ONLY.items():
            if settings.physx.get(key, usual) != usual:
                warn(f"task.sim.physx.{key} is for Isaac Gym, and does nothing with sim=physx.")
        if self.solver.rest_offset >= self.solver.contact_offset:
            raise UserError("task.sim.physx.rest_offset must be less than contact_offset.")
        loader = self.empty_stage().create_urdf_loader()
        self.robot, self.fixture, *self.objects = (
            _read(loader, urdf) for urdf in (scene.robot.urdf, scene.fixture, *scene.objects.values())
        )
        self.fixture.set_physx_body_type("static")

    def configure(self) -> None:
        """Sets the solver's options. SAPIEN keeps them for the whole process, and gives them to what is made next."""
        physx.set_scene_config(
            gravity=np.array(self.settings.gravity, np.float32),
            bounce_threshold=self.solver.bounce_threshold_velocity,
            enable_tgs=self.solver.solver_type == 1,
            enable_enhanced_determinism=True,
        )
        physx.set_body_config(self.solver.num_position_iterations, self.solver.num_velocity_iterations, 0.0)
        physx.set_shape_config(self.solver.contact_offset, self.solver.rest_offset)

    def empty_stage(self) -> sapien.Scene:
        self.configure()
        system = physx.PhysxCpuSystem()
        system.timestep = self.settings.dt / self.settings.substeps
        return sapien.Scene([system])


def _read(loader: sapien.wrapper.urdf_loader.URDFLoader, urdf: Path) -> sapien.ActorBuilder:
    robot = ElementTree.parse(urdf).getroot()
    for link in robot.findall("link"):
        for visual in link.findall("visual"):
            link.remove(visual)
    for mesh in robot.iter("mesh"):
        mesh.set("filename", str(urdf.parent / mesh.attrib["filename"]))
    with tempfile.TemporaryDirectory() as folder:
        ElementTree.ElementTree(robot).write(f"{folder}/bare.urdf")
        articulations, actors, _ = loader.parse(f"{folder}/bare.urdf")
    return (articulations or actors)[0]


def _build_prop(prop: Prop) -> sapien.Entity:
    body, material = physx.PhysxRigidDynamicComponent(), physx.get_default_material()
    for vertices in prop.hulls:
        body.attach(physx.PhysxCollisionShapeConvexMesh(vertices.astype(np.float32), [1, 1, 1], material))
    moments, axes = prop.principal_inertia
    body.mass, body.inertia = prop.inertial.mass, moments
    body.cmass_local_pose = sapien.Pose(prop.inertial.centre, axes)
    return sapien.Entity().add_component(body)


class World:
    """One environment's PhysX scene. Its poses are (7,), position then wxyz, as SAPIEN's are."""

    def __init__(self, builder: WorldBuilder, props: Sequence[Prop] = ()) -> None:
        self._scene, self._substeps = builder.scene, builder.settings.substeps
        self._builder, self._placed, scene = builder, False, builder.scene
        self._stage = stage = builder.empty_stage()
        ground = stage.add_ground(0.0, render=False)
        builder.fixture._auto_inertial = True  # a static body takes no mass
        fixture, *objects = (one.set_scene(stage).build() for one in (builder.fixture, *builder.objects))
        builder.robot.set_scene(stage).set_initial_pose(sapien.Pose(scene.robot.position))
        self._robot = builder.robot.build(fix_root_link=True)
        self.links = [self._robot.find_link_by_name(name) for name in scene.robot_links]
        self.joints = self._robot.active_joints
        if [joint.name for joint in self.joints] != [dof.name for dof in scene.robot.dofs]:
            raise UserError(
                f"List the joints in {scene.robot.urdf} as PhysX does: {[one.name for one in self.joints]}."
            )
        for joint, drive in zip(self.joints, scene.robot.drives):
            joint.set_drive_properties(drive.stiffness, drive.damping, drive.max_force)
            joint.armature, joint.friction = [drive.armature], 0.0
        for link in self.links:
            link.max_depenetration_velocity = builder.solver.max_depenetration_velocity
            link.linear_damping, link.angular_damping, link.disable_gravity = 0.0, 0.0, True
            for shape in link.collision_shapes:
                shape.set_collision_groups(ROBOT_GROUPS)
        self._ground, self._fixture = ground, fixture
        self._props: Sequence[Prop] = ()
        self._hold(objects)
        self.set_props(props)
        self.vary(1.0, np.ones(len(self._bodies)))

    def set_props(self, props: Sequence[Prop]) -> bool:
        """Exchanges the objects, and returns whether they are new. If so, `vary` and `place` must follow."""
        if list(props) == list(self._props):
            return False
        for entity in self._objects:
            self._stage.remove_entity(entity)
        self._builder.configure()
        self._props = props
        self._hold([_build_prop(prop) for prop in props])
        for entity in self._objects:
            self._stage.add_entity(entity)
        return True

    def _hold(self, objects: list[sapien.Entity]) -> None:
        self._objects, self._bodies = objects, [entity.components[0] for entity in objects]
        self._entities = [*(link.entity for link in self.links), self._fixture, *objects]
        self._everything = [self._ground, *self._entities]
        self._surfaces = [*self.links, self._ground.components[0], self._fixture.components[0], *self._bodies]
        self._masses = [(body.mass, body.inertia) for body in self._bodies]
        for body in self._bodies:
            body.max_depenetration_velocity = self._builder.solver.max_depenetration_velocity
            body.linear_damping, body.angular_damping = 0.0, self._scene.angular_damping

    def vary(self, friction: float, masses: np.ndarray) -> None:
        """Scales every coefficient of friction, and each object's mass, by these factors."""
        for surface in self._surfaces:
            coefficient = friction * material_friction(self._scene, surface.name if surface in self.links else "")
            material = physx.PhysxMaterial(coefficient, coefficient, 0.0)
            for shape in surface.collision_shapes:
                shape.physical_material = material
        for body, (mass, inertia), factor in zip(self._bodies, self._masses, masses):
            body.mass, body.inertia = mass * factor, inertia * factor

    def advance(self, targets: list[list[float]]) -> None:
        if self._placed:
            self._forget_contacts()
        system = self._stage.physx_system
        for step in targets:
            for joint, target in zip(self.joints, step):
                joint.set_drive_target(target)
            for _ in range(self._substeps):
                system.step()

    def poses(self) -> np.ndarray:
        """Returns the bodies' poses (B, 7), in the scene's order."""
        poses = [entity.pose for entity in self._entities]
        return np.concatenate([[pose.p for pose in poses], [pose.q for pose in poses]], 1)

    def motion(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The joints' positions and speeds (D,), and the objects' velocities (O, 6), at their centres of mass."""
        velocities = np.array([(body.linear_velocity, body.angular_velocity) for body in self._bodies])
        return self._robot.qpos, self._robot.qvel, velocities.reshape(-1, 6)

    def place(self, positions: np.ndarray, speeds: np.ndarray, poses: np.ndarray, velocities: np.ndarray) -> None:
        self._robot.qpos, self._robot.qvel, self._placed = positions, speeds, True
        for entity, body, pose, velocity in zip(self._objects, self._bodies, poses, velocities):
            entity.pose = sapien.Pose(pose[:3], pose[3:])
            body.linear_velocity, body.angular_velocity = velocity[:3], velocity[3:]
        self._state = positions.copy(), speeds.copy(), poses.copy(), velocities.copy()

    def _forget_contacts(self) -> None:
        """Moves everything to a new scene, whose contacts and their order do not depend on the last episode."""
        for entity in self._everything:
            self._stage.remove_entity(entity)
        self._stage = self._builder.empty_stage()
        for entity in self._everything:
            self._stage.add_entity(entity)
        self.place(*self._state)
        self._placed = False


class PhysxSimulator:
    device = torch.device("cpu")

    def __init__(self, scene: Scene, settings: SimSettings, num_envs: int, placement: Placement) -> None:
        if not placement.headless:
            raise UserError("sim=physx has no viewer. Use headless=True with capture_video=True, or sim=mujoco.")
        check_memory(num_envs * BYTES_PER_WORLD, self.device, "Lower num_envs.")
        builder = WorldBuilder(scene, settings)
        self._scene, self._worlds = scene, [World(builder, props) for props in scene.props or [()] * num_envs]
        self._variation = Variation.none(scene, num_envs)
        self._camera = SceneCamera(scene, scene.lens, settings.threads_for(num_envs))
        first = self._worlds[0]
        frames = [joint.pose_in_child for joint in first.joints]  # each turns about its x axis
        self._joint_frames = _from_sapien(np.array([[*frame.p, *frame.q] for frame in frames], np.float32))
        self._joint_links = [scene.robot_links.index(joint.child_link.name) for joint in first.joints]
        link, above_hand = first.links[scene.hand_body], []
        while link:
            above_hand.append(link.joint.name)
            link = link.parent
        self._moves_hand = torch.tensor([joint.name in above_hand for joint in first.joints])
        self._poses = _poses_of(self._worlds)

    def get_state(self) -> SimState:
        motions = zip(*(world.motion() for world in self._worlds))
        positions, speeds, velocities = (torch.from_numpy(np.array(part)) for part in motions)
        return SimState(positions, speeds, self._poses[:, self._scene.first_object_body :].clone(), velocities)

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        poses = torch.cat([state.object_pose[..., :3], state.object_pose[..., 3:].roll(1, -1)], -1)
        rows = zip(*(part.numpy() for part in state._replace(object_pose=poses)))
        for env, row in zip(env_ids.tolist(), rows):
            self._worlds[env].place(*row)
        self._poses[env_ids] = _poses_of([self._worlds[env] for env in env_ids.tolist()])

    def set_props(self, props_by_env: PropsByEnv) -> None:
        for env, (world, props) in enumerate(zip(self._worlds, props_by_env)):
            if world.set_props(props):
                world.vary(float(self._variation.friction[env]), self._variation.masses[env].numpy())
        self._camera.set_props(props_by_env)

    def get_variation(self) -> Variation:
        return self._variation.copy()

    def set_variation(self, env_ids: Tensor, variation: Variation) -> None:
        if self._variation.put(env_ids, variation):
            for env, friction, masses in zip(env_ids.tolist(), variation.friction.tolist(), variation.masses.numpy()):
                self._worlds[env].vary(friction, masses)

    def advance(self, dof_targets: Tensor) -> None:
        for world, targets in zip(self._worlds, dof_targets.transpose(0, 1).tolist()):
            world.advance(targets)
        self._poses = _poses_of(self._worlds)

    def body_poses(self) -> Tensor:
        return self._poses.clone()

    def hand_jacobian(self) -> Tensor:
        frames = compose(self._poses[:, self._joint_links], self._joint_frames)
        axes = quat_rotate(frames[..., 3:], torch.tensor([1.0, 0.0, 0.0])) * self._moves_hand[:, None]  # hinges only
        levers = self._poses[:, self._scene.hand_body, None, :3] - frames[..., :3]
        return torch.cat([torch.linalg.cross(axes, levers), axes], -1).transpose(1, 2)

    def render(self) -> Frame:
        return self._camera.from_hand(self._poses, self._variation).frame

    def close(self) -> None:
        """Its scenes go when it does."""


def _poses_of(worlds: Sequence[World]) -> Tensor:
    return _from_sapien(np.array([world.poses() for world in worlds]))


def _from_sapien(poses: np.ndarray) -> Tensor:
    return torch.from_numpy(poses[..., [0, 1, 2, 4, 5, 6, 3]]).contiguous()  # wxyz to xyzw
