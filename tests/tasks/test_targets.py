"""Tasks whose target is not the dumbbell, and the network that follows the target's picture."""

import gymnasium
import pytest
import torch
from helpers import maskppo, read_json

import isaac_maskppo
from isaac_maskppo.bench.target_swap import peaks_on_new_target
from isaac_maskppo.contracts.task import EditRequest
from isaac_maskppo.explain.evaluation import play
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings


@pytest.fixture(scope="module")
def task():
    return isaac_maskppo.make("PandaGraspAny", num_envs=12, rl_device="cpu")


def test_each_episode_shows_its_own_target_and_old_observations_stay(task):
    task.use_layouts(0)
    first, targets = task.reset()["obs"], task.targets
    pictures = task.target_choice.plain_pictures
    assert set(targets.tolist()) == {0, 1, 2} and len(pictures.unique(dim=0)) == 3
    for _ in range(12):
        obs, _, _, info = task.step(task.zero_actions())
    assert info["target"].equal(targets) and not task.targets.equal(targets)
    assert first["target"].equal(pictures[targets]) and obs["obs"]["target"].equal(pictures[task.targets])
    second = task.targets
    task.restore(task.snapshot().rows(torch.arange(12).flip(0)))
    assert task.look_again()["obs"]["target"].equal(pictures[second.flip(0)])


def test_an_episode_of_any_is_that_episode_of_its_targets_own_task(task):
    records = play(task, task.scripted_policy("teacher"), 12, 3)
    for name, target in (("PandaGraspWrap", "wrap"), ("PandaGraspTennisCase", "tennis_case")):
        fixed = isaac_maskppo.make(name, num_envs=6, rl_device="cpu")
        pairs = zip(records, play(fixed, fixed.scripted_policy("teacher"), 12, 3))
        pairs = [pair for pair in pairs if pair[0]["target"] == target]
        assert any(one["score"] for one, _ in pairs) and all(one == other for one, other in pairs)


def test_an_edit_removes_each_episodes_own_target(task):
    obs, targets = task.reset()["obs"], task.targets
    task.edit(EditRequest(kind="remove", step=0)).apply(obs, torch.zeros(12))
    gone = task.sim.get_state().object_pose[..., 0] > 1
    assert gone.equal(torch.nn.functional.one_hot(targets, 3).bool())


@pytest.mark.parametrize("modulation", [False, True])
def test_only_modulation_lets_the_picture_reach_the_masks(modulation):
    shapes = dict.fromkeys(("camera", "target"), (32, 32, 3))
    network = GraspNetwork(NetworkSettings(modulation=modulation), shapes, 3)
    camera, *targets = torch.randint(256, (3, 1, 32, 32, 3), dtype=torch.uint8)
    one, other = (network({"camera": camera, "target": target}) for target in targets)
    assert one.policy.mask.equal(other.policy.mask) == one.value.mask.equal(other.value.mask) != modulation


def test_the_shipped_agent_follows_the_picture(task, tmp_path):
    found = peaks_on_new_target(isaac_maskppo.load_policy("Pretrained-Any", "cpu"), task, rounds=3)
    assert found["after"]["mean"] >= 0.8 > 0.5 > found["before the swap"]["mean"]
    maskppo("eval", "checkpoint=pretrained-any", "task=PandaGraspWrap", "episodes=16", f"out={tmp_path}/eval.json")
    result = read_json(tmp_path / "eval.json")
    assert list(result["targets"]) == ["wrap"] and result["success_rate"] > 0.55


def test_gymnasium_has_them_too():
    env = gymnasium.make("isaac_maskppo:PandaGraspAny-v0")
    assert len({env.reset(seed=seed)[0]["target"].tobytes() for seed in range(10)}) == 3
