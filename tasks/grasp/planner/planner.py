"""Tries grasps, learns their odds, and steers towards a good one that the hand can still reach.

A grasp is a place on the target: metres along it, metres across it, and radians turned from lining up with it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

import torch
from torch import Tensor, nn

from isaac_maskppo.sim.rotations import heading, quat_rotate, within_a_quarter_turn
from isaac_maskppo.tasks.grasp.arm import mirrored, moves_to
from isaac_maskppo.tasks.grasp.planner.odds import SuccessModel, rod_half_lengths
from isaac_maskppo.tasks.grasp.scene import EPISODE_STEPS, MAX_YAW

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

MOST_ACROSS, MOST_TURN = 0.02, 0.9  # m and rad: the edges of the grid of grasps
TRIES_PER_LAYOUT = 4
FIRST_TRIED_STEP = 6  # until then the hand is above every pile, so a try can start there
TREMOR = (0.005, 0.004, 0.07)  # added to each try, so that the odds are those of a hand that is guided by eye
REPLAYS, BATCH, RATE = 24, 512, 2e-3  # each try is learned from about REPLAYS times
MOST_TRIES_KEPT = 1_000_000

# What a choice costs, in chance of success.
COST_OF_LEAVING_THE_MIDDLE = 0.04  # at the edge of the grid, on each axis: a plain habit is easier to imitate
COST_PER_STEP_AWAY = 0.015  # a pupil that has set off for one good grasp is not called over to another
COST_PER_STEP_LATE = 0.3
ARRIVAL_STEP = 9  # the fingers go down among the objects after it
NEIGHBOURHOOD, TEMPERATURE = (0.02, 0.015, 0.35), 0.03  # for averaging around the best grasp, to aim at its middle


def grasp_grid(half_length: float) -> Tensor:
    """Lists grasps (K, 3) in an even grid."""
    along, across = torch.linspace(-half_length, half_length, 17), torch.linspace(-MOST_ACROSS, MOST_ACROSS, 5)
    return torch.cartesian_prod(along, across, torch.linspace(-MOST_TURN, MOST_TURN, 7))


def hand_poses(target: Tensor, grasps: Tensor, yaw: Tensor) -> Tensor:
    """The hand's x, y and yaw (N, K, 3) at `grasps` (N or 1, K, 3) of a target (N, 7), turning least from `yaw`."""
    along, across, turn = grasps.unbind(-1)
    axis = quat_rotate(target[:, 3:], target.new_tensor([1.0, 0.0, 0.0]))
    angle = heading(target[:, 3:])[:, None]
    x = target[:, :1] + along * axis[:, :1] - across * angle.sin()
    y = target[:, 1:2] + along * axis[:, 1:2] + across * angle.cos()
    change = within_a_quarter_turn(angle + turn - yaw[:, None])
    return torch.stack([x, y, yaw[:, None] + change], -1)


class GraspPlanner:
    mirrored = staticmethod(mirrored)

    def __init__(self, task: PandaGrasp) -> None:
        self._task = task
        half_lengths = rod_half_lengths(task.scene)
        self._odds = SuccessModel(torch.tensor(half_lengths), task.candidates).to(task.device)
        self._optimiser = torch.optim.AdamW(self._odds.parameters(), RATE, weight_decay=0.05)
        self._grids = torch.stack([grasp_grid(half) for half in half_lengths]).to(task.device)  # (O, K, 3)
        self._oddness = COST_OF_LEAVING_THE_MIDDLE * (self._grids[0] / self._grids[0].amax(0)).abs().sum(1)
        # A row has the objects' poses, the target, the hand's x, y and yaw, and the success.
        self._tries = self._grids.new_zeros(0, 7 * len(half_lengths) + 5)

    def practise(self, progress: float) -> tuple[int, dict[str, float]]:
        """Tries some grasps on new layouts, and learns. Returns the steps taken, and metrics. `progress` is 0 to 1."""
        task = self._task
        with task.without_rendering():
            task.reset()
            start, chances = task.snapshot(), self._chances()
            # The first try is the best known grasp. The others range wider, and the last is nearly anything.
            greed = [1e3, 20.0, 8.0, 2.0] if len(self._tries) else [0.0] * TRIES_PER_LAYOUT
            tries = []
            for weight in greed:
                task.restore(start)
                chosen = torch.multinomial((weight * (chances - self._oddness)).softmax(1), 1)
                tries.append(self._try(self._grids[task.targets[:, None], chosen]))
        self._tries = torch.cat([self._tries, *tries])[-MOST_TRIES_KEPT:]
        loss = self._learn(max(1, REPLAYS * TRIES_PER_LAYOUT * task.num_envs // BATCH), RATE * (1 - progress))
        steps = TRIES_PER_LAYOUT * task.num_envs * (EPISODE_STEPS - FIRST_TRIED_STEP)
        return steps, {"teacher/success_rate": tries[0][:, -1].mean().item(), "teacher/loss": loss}

    @torch.no_grad()
    def advise(self) -> Tensor:
        """(N, 3): the way to the chosen grasp, in units of a full action and not clipped. Call it at every step."""
        task = self._task
        if not task.progress_buf.all():
            self._worth = self._chances() - self._oddness
        grasps = self._grids[task.targets]
        hands = self._hands(grasps)
        away = moves_to(hands, task.arm.goal).abs().amax(-1)  # steps
        late = (away - (ARRIVAL_STEP - task.progress_buf[:, None]).clamp(min=0.5)).relu()
        worth = self._worth - COST_PER_STEP_AWAY * away - COST_PER_STEP_LATE * late
        worth = worth - (hands[..., 2].abs() > MAX_YAW).float()
        best = worth.argmax(1, keepdim=True)
        apart = (grasps - self._grids[task.targets[:, None], best]) / worth.new_tensor(NEIGHBOURHOOD)
        as_good = self._worth.minimum(self._worth.gather(1, best))
        weights = (as_good / TEMPERATURE - apart.square().sum(-1) / 2).softmax(1)
        return moves_to(self._hands(weights[:, None] @ grasps), task.arm.goal)[:, 0]

    def state_dict(self, practising: bool) -> dict[str, Any]:
        more = {"optimiser": self._optimiser.state_dict(), "tries": self._tries} if practising else {}
        return {"odds": self._odds.state_dict(), **more}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._odds.load_state_dict(state["odds"])
        if "tries" in state:
            self._optimiser.load_state_dict(state["optimiser"])
            self._tries = state["tries"].to(self._task.device)

    def _hands(self, grasps: Tensor) -> Tensor:
        return hand_poses(self._task.target_pose(), grasps, self._task.arm.goal[:, 3])

    @torch.no_grad()
    def _chances(self) -> Tensor:
        """Returns each grasp's chance of success (N, K), a few layouts at a time to stay in the cache."""
        targets = self._task.targets
        pieces = zip(self._task.object_poses().split(4), targets.split(4), self._hands(self._grids[targets]).split(4))
        return torch.cat([self._odds(*piece) for piece in pieces]).sigmoid()

    def _try(self, grasps: Tensor) -> Tensor:
        """Plays `grasps` (N, 1, 3) out, and returns a row of `_tries` for each."""
        task = self._task
        intended = torch.cat([task.object_poses().flatten(1), task.targets[:, None], self._hands(grasps)[:, 0]], 1)
        grasps = grasps + torch.randn_like(grasps) * grasps.new_tensor(TREMOR)
        task.skip_to(FIRST_TRIED_STEP, self._hands(grasps)[:, 0])
        with task.replaying():
            for _ in range(FIRST_TRIED_STEP, EPISODE_STEPS):
                info = task.step(moves_to(self._hands(grasps), task.arm.goal)[:, 0])[3]
        return torch.cat([intended, info["success"][:, None]], 1)

    def _learn(self, updates: int, rate: float) -> float:
        self._optimiser.param_groups[0]["lr"] = rate
        total = 0.0
        for _ in range(updates):
            rows = self._tries[torch.randint(len(self._tries), (BATCH,), device=self._tries.device)]
            mirrors = torch.randint_like(rows[:, :2], 2) * 2 - 1
            odds = self._odds(rows[:, :-5].unflatten(1, (-1, 7)), rows[:, -5], rows[:, None, -4:-1], mirrors)
            loss = nn.functional.binary_cross_entropy_with_logits(odds, rows[:, -1:])
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
            total += loss.item()
        return total / updates
