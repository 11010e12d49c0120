"""Learned from how the objects lie around the fingers: a grasp's chance of success, and the true critic's value."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.rotations import quat_rotate
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.tasks.grasp.scene import EPISODE_STEPS, FINGER_OPEN, TRAY_HALF_WIDTH

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

# Points of the hand, forward and left of its axis (m): the middle, each open finger, and each end of the palm.
PROBES = ((0.0, 0.0), (0.0, FINGER_OPEN + 0.01), (0.0, -FINGER_OPEN - 0.01), (0.0, 0.1), (0.0, -0.1))
SCALE = 0.04  # m: about the size of the gaps that matter
WIDTH = 256
FLAG = 3.0  # as large as the other inputs get


class SuccessModel(nn.Module):
    """Sees each object as a rod along its own x axis. `half_lengths` is (O,), and `candidates` may be the target."""

    half_lengths: Tensor
    probes: Tensor
    others: Tensor

    def __init__(self, half_lengths: Tensor, candidates: list[int], more_inputs: int = 0) -> None:
        super().__init__()
        self.register_buffer("half_lengths", half_lengths, persistent=False)
        self.register_buffer("probes", torch.tensor(PROBES), persistent=False)
        self.register_buffer("others", torch.tensor(candidates)[1:], persistent=False)  # the first needs no flag
        inputs = len(half_lengths) * (4 * len(PROBES) + 10) + len(PROBES) + len(self.others) + more_inputs
        self.layers = nn.Sequential(
            nn.Linear(inputs, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH // 2),
            nn.SiLU(),
            nn.Linear(WIDTH // 2, 1),
        )

    def forward(self, objects: Tensor, targets: Tensor, hands: Tensor, mirrors: Tensor | None = None) -> Tensor:
        """Log odds (N, K)."""
        return self.layers(self.features(objects, targets, hands, mirrors))[..., 0]

    def features(self, objects: Tensor, targets: Tensor, hands: Tensor, mirrors: Tensor | None = None) -> Tensor:
        """(N, K, inputs) for object poses (N, O, 7), targets (N,) and the hand's x, y and yaw (N, K, 3).

        The hand is symmetric, so `mirrors` (N, 2), each 1 or -1, may reflect its two axes without changing the answer.
        """
        signs = hands.new_ones(len(hands), 2) if mirrors is None else mirrors
        cos, sin = hands[..., 2].cos(), hands[..., 2].sin()
        forward = signs[:, None, :1] * torch.stack([cos, sin], -1)  # (N, K, 2)
        left = signs[:, None, 1:] * torch.stack([-sin, cos], -1)

        def in_hand_frame(flat: Tensor) -> list[Tensor]:
            return [flat[..., 0] * way[..., :1] + flat[..., 1] * way[..., 1:] for way in (forward, left)]

        axes = quat_rotate(objects[:, :, None, 3:], torch.eye(3, device=objects.device))  # (N, O, 3, 3)
        x, y = in_hand_frame(objects[:, None, :, :2] - hands[:, :, None, :2])  # (N, K, O)
        dx, dy = in_hand_frame(axes[:, None, :, 0, :2])
        z, dz = objects[:, None, :, 2].expand_as(x), axes[:, None, :, 0, 2].expand_as(x)
        roll = axes[:, None, :, 1:, 2].abs().amax(-1).expand_as(x)  # 1 on a flat side
        # Products of the axis with itself, since a rod is the same from either end.
        whole = [_squashed(x), _squashed(y), z / SCALE - 1, dx * dx, dx * dy, dx * dz, dy * dz, dz.abs(), roll]
        whole.append(_squashed(x.hypot(y)))

        x, y, z, dx, dy, dz = (part[..., None] for part in (x, y, z, dx, dy, dz))
        x, y, reach = x - self.probes[:, 0], y - self.probes[:, 1], self.half_lengths[:, None]
        along = (-(x * dx + y * dy) / (dx * dx + dy * dy + 1e-3)).clamp(-reach, reach)  # (N, K, O, probes)
        nearest = [_squashed(x + along * dx), _squashed(y + along * dy), (z + along * dz) / SCALE - 1]
        nearest.append(along.abs() / reach)

        points = (
            hands[:, :, None, :2] + self.probes[:, :1] * forward[:, :, None] + self.probes[:, 1:] * left[:, :, None]
        )
        walls = _squashed(TRAY_HALF_WIDTH - points.abs().amax(-1))
        flags = FLAG * (targets[:, None, None] == self.others).expand(*hands.shape[:2], -1)
        return torch.cat([*whole, *(part.flatten(2) for part in nearest), walls, flags], -1)


def rod_half_lengths(scene: Scene) -> list[float]:
    if scene.props:
        raise UserError(
            "train.true_critic and GraspPlanner learn a fixed set of objects, not a pool. Leave them out, or use "
            "task=PandaGraspAny with objects=FILE."
        )
    return [float(prop.half_sizes[0]) for prop in scene.shared_props]


def _squashed(metres: Tensor) -> Tensor:
    """Keeps millimetres visible nearby, and far things bounded."""
    return 3 * (metres / (2 * SCALE)).tanh()


class TrueValue(nn.Module):
    """The return to expect, from true poses. It judges actions in training, and is no part of the agent."""

    def __init__(self, task: PandaGrasp) -> None:
        super().__init__()
        self._task = task
        self.odds = SuccessModel(torch.tensor(rod_half_lengths(task.scene)), task.candidates, more_inputs=EPISODE_STEPS)

    def observe(self, actions: Tensor | None = None) -> Tensor:
        """(N, 7 * O + 5): the objects' poses, the target, the hand's x, y and yaw, and the step."""
        task = self._task
        objects = task.object_poses().flatten(1)
        goal, step = task.arm.goal, task.progress_buf
        if actions is not None:  # no value is learned for the state after the last step
            goal, step = task.goals_around(actions)[1], (step + 1).clamp(max=EPISODE_STEPS - 1)
        return torch.cat([objects, task.targets[:, None], goal[:, :2], goal[:, 3:], step[:, None]], 1)

    def forward(self, states: Tensor) -> Tensor:
        """(B,). In training each state is seen in a mirror half of the time."""
        mirrors = torch.ones_like(states[:, :2])
        if self.training:
            mirrors[:, 1] = torch.randint_like(states[:, 0], 2) * 2 - 1
        scene = self.odds.features(states[:, :-5].unflatten(1, (-1, 7)), states[:, -5], states[:, None, -4:-1], mirrors)
        steps_done = states[:, -1:] > torch.arange(EPISODE_STEPS, device=states.device)
        return self.odds.layers(torch.cat([scene[:, 0], FLAG * steps_done / 2], 1))[:, 0]
