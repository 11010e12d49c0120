"""Every shipped policy has a floor close under its measured rate."""

import pytest

import isaac_maskppo
from isaac_maskppo.assets import GRASPERS
from isaac_maskppo.explain.evaluation import evaluate

EPISODES = 200
# The task, its overrides, and the successes in the first 200 held-out episodes.
MEASURED = {
    "pretrained": ("PandaGraspDumbbell", [], 192),
    "pretrained-ppo": ("PandaGraspDumbbell", [], 187),
    "pretrained-sealed": ("PandaGraspDumbbell", [], 178),
    "pretrained-robust": ("PandaGraspDumbbell", ["task.randomize.all=1"], 170),
    "pretrained-any": ("PandaGraspAny", [], 180),
    "pretrained-general": ("PandaGraspNovel", [], 185),
}
SLACK = 7  # episodes. Another processor rounds differently, and contacts amplify that


@pytest.mark.system
@pytest.mark.parametrize("name", [*GRASPERS, "pretrained-any"])
def test_it_keeps_its_rate(name):
    task_name, overrides, successes = MEASURED[name]
    task = isaac_maskppo.make(task_name, 50, overrides=overrides)
    rate = evaluate(task, isaac_maskppo.load_policy(name), EPISODES, 42)["success_rate"]
    assert round(rate * EPISODES) >= successes - SLACK


def test_the_breakout_agent_plays_only_with_its_mask():
    pytest.importorskip("ale_py")
    task = isaac_maskppo.make("Atari", 4, rl_device="cpu", overrides=["task.stack=4", "task.step_limit=400"])
    policy = isaac_maskppo.load_policy("pretrained-breakout", "cpu")
    own, inverted = (
        evaluate(task, one, 4, 42)["mean_score"] for one in (policy, policy.with_policy_mask(lambda mask: 1 - mask))
    )
    assert own >= 8 and inverted < own / 3, (own, inverted)
