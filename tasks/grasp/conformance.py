"""What every back end must get right. The tests run these checks, and so does `maskppo doctor`.

Expected values come from geometry, never from another back end.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Callable, Sequence

import torch
from torch import Tensor

from isaac_maskppo.sim.rotations import heading
from isaac_maskppo.sim.scene import FIRST_OBJECT, FIXTURE
from isaac_maskppo.tasks.grasp import scene
from isaac_maskppo.tasks.grasp.arm import ARM_JOINTS

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

TEACHER_EPISODES, TEACHER_AT_LEAST = 100, 0.5
SMALL_TURN = 0.02  # rad


class NonConformance(Exception):
    pass


def poses_and_quaternion_order(task: PandaGrasp) -> None:
    _arrange(task, (0.05, -0.03), yaw=0.6)
    wanted = [0.05, -0.03, 0.026, 0, 0, math.sin(0.3), math.cos(0.3)]
    _expect("the target's body pose", task.target_pose(), wanted, 0.004)
    _expect("the target's state", task.sim.get_state().object_pose[:, task.candidates[0]], wanted, 0.004)
    _expect("the fingertips' start", task.arm.fingertips(), [0, 0, scene.START_HEIGHT, 0], 0.004)


def hand_reaches_its_target(task: PandaGrasp) -> None:
    _arrange(task, (0.0, 0.0))
    goal = [0.1, -0.08, 0.2, 0.7]
    for _ in range(2):
        task.arm.move(torch.tensor(goal, device=task.device).repeat(task.num_envs, 1), scene.FINGER_OPEN, 0.6)
    _expect("the fingertips' position and yaw", task.arm.fingertips(), goal, 0.005)


def jacobian_is_of_the_hands_origin(task: PandaGrasp) -> None:
    """Compares the Jacobian with the motion that a small turn of each joint brings."""
    _arrange(task, (0.0, 0.0))
    start, jacobian = task.sim.get_state(), task.sim.hand_jacobian()
    for joint in range(ARM_JOINTS):
        ends = []
        for turn in (-SMALL_TURN, SMALL_TURN):
            angles = start.dof_pos.clone()
            angles[:, joint] += turn
            task.sim.set_state(task.all_envs, start._replace(dof_pos=angles))
            ends.append(task.sim.body_poses()[:, task.scene.hand_body, :3])
        error = (ends[1] - ends[0]) / (2 * SMALL_TURN) - jacobian[:, :3, joint]
        _expect(f"the Jacobian's column {joint}", error, 0, 0.003)


def known_point_lands_on_its_pixel(task: PandaGrasp) -> None:
    """The hand is moved first, so that a picture left over from before the reset would show."""
    focal = scene.HAND_LENS.size / 2 / math.tan(math.radians(scene.HAND_LENS.fov) / 2)
    sin, cos = math.sin(scene.CAMERA_TILT), math.cos(scene.CAMERA_TILT)
    for x, y in ((0.08, 0.06), (-0.05, -0.1)):
        task.step(task.zero_actions() + 1)
        _arrange(task, (x, y))
        ahead, below = x - 0.07, scene.START_HEIGHT + 0.085 - 0.026
        depth = below * cos - ahead * sin
        wanted = [63.5 - focal * (ahead * cos + below * sin) / depth, 63.5 - focal * y / depth]
        frame = task.sim.render()
        on_target = frame.segmentation == FIRST_OBJECT + task.candidates[0]
        if not (on_target.any() and (frame.segmentation == FIXTURE).any()):
            raise NonConformance("the target or the tray is not in the picture")
        centres = torch.stack([pixels.nonzero().float().mean(0) for pixels in on_target])
        _expect("the target's row and column", centres, wanted, 3.0)
        red, green, blue = frame.rgb[on_target].float().mean(0).tolist()
        if not red < 0.7 * min(green, blue):
            raise NonConformance(f"the teal dumbbell has the colour {red:.0f}, {green:.0f}, {blue:.0f}")


def spin_dies_away(task: PandaGrasp) -> None:
    """In free fall, spin must decay at the scene's rate. Without that, a can would roll on and on."""
    _arrange(task, (0.0, 0.0))
    state = task.sim.get_state()
    state.object_pose[..., 2] += 2.0
    state.object_vel[..., 5] = 1.0
    task.sim.set_state(task.all_envs, state)
    task.arm.hold(0.25)
    left = math.exp(-0.25 * task.scene.angular_damping)
    _expect("the objects' spin", task.sim.get_state().object_vel[..., 5], left, 0.15)


def objects_come_to_rest(task: PandaGrasp) -> None:
    task.begin_evaluation(0, task.num_envs)
    task.reset()
    before = task.sim.get_state().object_pose
    task.arm.hold(0.5)
    after = task.sim.get_state().object_pose
    _expect("the objects' median drift", (after - before)[..., :3].norm(dim=-1).median(), 0, 0.002)
    _expect("the objects' median turn", (heading(after[..., 3:]) - heading(before[..., 3:])).abs().median(), 0, 0.02)
    _expect("the objects' heights", after[..., 2], 0.11, 0.095)


def teacher_grasps(task: PandaGrasp) -> None:
    task.begin_evaluation(42, TEACHER_EPISODES)
    teacher = task.scripted_policy("teacher")
    obs = task.reset()
    successes: list[float] = []
    while len(successes) < TEACHER_EPISODES:
        obs, _, done, extras = task.step(teacher.act(obs["obs"]).action)
        if done.any():  # episodes run in step
            successes += extras["success"].tolist()
    rate = sum(successes[:TEACHER_EPISODES]) / TEACHER_EPISODES
    if rate < TEACHER_AT_LEAST:
        raise NonConformance(f"the teacher grasps {rate:.0%} of {TEACHER_EPISODES}, under {TEACHER_AT_LEAST:.0%}")


CHECKS: Sequence[Callable[[PandaGrasp], None]] = (
    poses_and_quaternion_order,
    hand_reaches_its_target,
    known_point_lands_on_its_pixel,
    jacobian_is_of_the_hands_origin,
    spin_dies_away,
    objects_come_to_rest,
    teacher_grasps,
)


def _arrange(task: PandaGrasp, position: tuple[float, float], yaw: float = 0.0) -> None:
    """The arm at its start, the target lying at `position`, and the other objects along the tray's sides."""
    rows = [[0, 0.19, 0.024, 0, 0, 0, 1], [0, -0.19, 0.037, 0, 0, 0, 1]]
    rows.insert(task.candidates[0], [*position, 0.026, 0, 0, math.sin(yaw / 2), math.cos(yaw / 2)])
    task.arm.reset(task.all_envs)
    task.place_objects(task.all_envs, torch.tensor(rows, device=task.device).repeat(task.num_envs, 1, 1))


def _expect(what: str, found: Tensor, wanted: float | Sequence[float], tolerance: float) -> None:
    error = (found.cpu() - torch.tensor(wanted)).abs().max()
    if not error <= tolerance:
        raise NonConformance(f"{what} is off by {error:.3g}, where {tolerance:g} is allowed")
