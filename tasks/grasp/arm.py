"""The hand's way down, and the damped least squares that steer the Panda's fingertips along it."""

from __future__ import annotations

import math
from typing import Callable, Mapping, Sequence

import torch
from torch import Tensor

from isaac_maskppo.sim.rotations import heading, quat_conjugate, quat_mul, quat_rotate
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Simulator
from isaac_maskppo.tasks.grasp.scene import (
    EPISODE_STEPS,
    FINGER_OPEN,
    FINGERTIP_OFFSET,
    GRASP_HEIGHT,
    MAX_MOVE,
    MAX_TURN,
    MAX_YAW,
    SERVO_LAG,
    START_HEIGHT,
    TRAY_HALF_WIDTH,
)

ARM_JOINTS = 7
# Puts the fingertips at their start, over the tray's centre, with the hand facing along x.
HOME = (0.0, -0.18284, 0.0, -2.11562, 0.0, 1.93278, math.pi / 4, FINGER_OPEN, FINGER_OPEN)
START = (0.0, 0.0, START_HEIGHT, 0.0)
SOLVE_EVERY = 0.075  # s
DAMPING = 0.02
POSTURE_GAIN = 0.1  # draws the spare degree of freedom back towards HOME


class Arm:
    """A goal is (N, 4): the fingertips' x, y and z (m) and the hand's yaw (rad)."""

    def __init__(self, sim: Simulator, scene: Scene, num_envs: int, dt: float) -> None:
        self._sim, self._dt, self._hand = sim, dt, scene.hand_body
        limits = torch.tensor([(dof.lower, dof.upper, dof.velocity) for dof in scene.robot.dofs], device=sim.device)
        self._lower, self._upper, self._speed = limits.unbind(1)
        self._tip = torch.tensor([0, 0, FINGERTIP_OFFSET], device=sim.device)
        self._start = torch.tensor(START, device=sim.device)
        self.home = torch.tensor(HOME, device=sim.device)
        self.goal = self._start.repeat(num_envs, 1)
        self.dof_targets = self.home.repeat(num_envs, 1)

    def reset(self, env_ids: Tensor) -> None:
        self.goal[env_ids] = self._start
        self.dof_targets[env_ids] = self.home

    def fingertips(self) -> Tensor:
        """(N, 4): where they really are, in the form of a goal."""
        pose = self._sim.body_poses()[:, self._hand]
        return torch.cat([pose[:, :3] + quat_rotate(pose[:, 3:], self._tip), heading(pose[:, 3:])[:, None]], 1)

    def hold(self, seconds: float) -> None:
        self._sim.advance(self.dof_targets.expand(round(seconds / self._dt), -1, -1))

    def move(self, goal: Tensor, opening: float, seconds: float) -> None:
        """Follows a straight line to `goal`, as far as the joints' ranges and speeds allow. `opening` is a finger's."""
        total = round(seconds / self._dt)
        legs = max(1, round(seconds / SOLVE_EVERY))
        done = 0
        for leg in range(1, legs + 1):
            steps = total * leg // legs - done
            done += steps
            wanted = torch.full_like(self.dof_targets, opening)
            wanted[:, :ARM_JOINTS] = self._solve(torch.lerp(self.goal, goal, done / total))
            reach = self._speed * steps * self._dt
            change = (wanted.clamp(self._lower, self._upper) - self.dof_targets).clamp(-reach, reach)
            ramp = torch.arange(1, steps + 1, device=goal.device)[:, None, None] / steps
            self._sim.advance(self.dof_targets + ramp * change)
            self.dof_targets = self.dof_targets + change
        self.goal = goal.clone()

    def jump(self, goal: Tensor, place: Callable[[], None]) -> None:
        """Gets to `goal` in no time. `place` puts the simulated arm at `dof_targets`."""
        self._teleport(goal, (0.5, 1.0, 1.0, 1.0), place)

    def glide(self, goal: Tensor, seconds: float, place: Callable[[], None]) -> None:
        """Without physics, ends where `move` would in free air: the servos' lag short of `goal`."""
        lag = SERVO_LAG - self._dt  # a physics step is given the target for its end
        self._teleport(goal, [1 - lag / seconds] * 2, place)

    def _teleport(self, goal: Tensor, shares: Sequence[float], place: Callable[[], None]) -> None:
        """One Newton step towards each of these shares of the way to `goal`."""
        for share in shares:
            self.dof_targets[:, :ARM_JOINTS] = self._solve(torch.lerp(self.goal, goal, share))
            self.dof_targets = self.dof_targets.clamp(self._lower, self._upper)
            place()
        self.goal = goal.clone()

    def _solve(self, goal: Tensor) -> Tensor:
        """Joint angles (N, 7) one Newton step from the present ones towards `goal`."""
        pose = self._sim.body_poses()[:, self._hand]
        angles = self._sim.get_state().dof_pos[:, :ARM_JOINTS]
        jacobian = self._sim.hand_jacobian()[:, :, :ARM_JOINTS]

        half_yaw, zero = goal[:, 3] / 2, torch.zeros_like(goal[:, 3])
        pointing_down = torch.stack([half_yaw.cos(), half_yaw.sin(), zero, zero], 1)
        turn = quat_mul(pointing_down, quat_conjugate(pose[:, 3:]))
        error = torch.cat([goal[:, :3] + self._tip - pose[:, :3], 2 * turn[:, :3] * turn[:, 3:].sign()], 1)

        posture = POSTURE_GAIN * (self.home[:ARM_JOINTS] - angles)
        posture[:, -1] = 0  # the wrist is meant to turn
        # Products are written out because a batched matmul rounds differently for different numbers of environments.
        error = error - (jacobian * posture[:, None]).sum(2)
        gram = (jacobian[:, :, None] * jacobian[:, None]).sum(3) + DAMPING**2 * torch.eye(6, device=goal.device)
        weights = torch.linalg.solve_ex(gram, error[:, :, None]).result
        return angles + posture + (jacobian * weights).sum(1)


def steered(goal: Tensor, actions: Tensor, steps: Tensor) -> Tensor:
    """The goal for step `steps` (N,), after an action in the hand's frame."""
    x, y, _, yaw = goal.unbind(1)
    forward, left = MAX_MOVE * actions[:, 0], MAX_MOVE * actions[:, 1]
    x, y = x + yaw.cos() * forward - yaw.sin() * left, y + yaw.sin() * forward + yaw.cos() * left
    return within_reach(x, y, yaw + MAX_TURN * actions[:, 2], steps)


def moves_to(hands: Tensor, goal: Tensor) -> Tensor:
    """(N, K, 3): the actions, not yet clipped, that would take the arm from its `goal` (N, 4) to `hands` (N, K, 3)."""
    x, y, turn = (hands - goal[:, None, [0, 1, 3]]).unbind(-1)
    return as_actions(x, y, turn, goal[:, 3:])


def as_actions(x: Tensor, y: Tensor, turn: Tensor, yaw: Tensor) -> Tensor:
    """Converts a move along the tray's axes and a turn into actions (..., 3), not yet clipped, for a hand at `yaw`."""
    cos, sin = yaw.cos(), yaw.sin()
    return torch.stack([(cos * x + sin * y) / MAX_MOVE, (cos * y - sin * x) / MAX_MOVE, turn / MAX_TURN], -1)


def mirrored(obs: Mapping[str, Tensor], moves: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """Exchanges left and right, in observations and in the actions that go with them."""
    return {**obs, "camera": obs["camera"].flip(-2)}, moves * moves.new_tensor([1, -1, -1])


def within_reach(x: Tensor, y: Tensor, yaw: Tensor, steps: Tensor) -> Tensor:
    """The goal after this many steps of the descent."""
    edge = TRAY_HALF_WIDTH
    height = START_HEIGHT + steps / EPISODE_STEPS * (GRASP_HEIGHT - START_HEIGHT)
    yaw = yaw.clamp(-MAX_YAW, MAX_YAW)
    return torch.stack([x.clamp(-edge, edge), y.clamp(-edge, edge), height, yaw], 1)


def steps_above(height: float) -> int:
    """How many steps end with the fingertips above this height (m)."""
    descent = (START_HEIGHT - GRASP_HEIGHT) / EPISODE_STEPS
    return math.floor((START_HEIGHT - height) / descent)
