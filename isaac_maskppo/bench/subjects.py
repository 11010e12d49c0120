"""Our own task and networks, for the benchmarks that reach inside them."""

from __future__ import annotations

from typing import Sequence

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.tasks.grasp.task import PandaGrasp
from isaac_maskppo.training.config.building import make
from isaac_maskppo.training.loading import load_policy


def grasping(
    num_envs: int,
    task: str = "PandaGraspDumbbell",
    seed: int = 0,
    rl_device: str = "auto",
    overrides: Sequence[str] = (),
) -> PandaGrasp:
    made = make(task, num_envs, seed, "mujoco", rl_device=rl_device, overrides=overrides)
    assert isinstance(made, PandaGrasp)
    return made


def network_policy(checkpoint: str) -> NetworkPolicy:
    policy = load_policy(checkpoint)
    if not isinstance(policy, NetworkPolicy):
        raise UserError(f"{checkpoint} is not an agent that sees images. Give one that does.")
    return policy
