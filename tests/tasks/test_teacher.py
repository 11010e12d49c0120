"""`recipe=best`: the planner, and the stages before PPO."""

from unittest import mock

import pytest
import torch
from helpers import logged, maskppo, read_json

import isaac_maskppo
from isaac_maskppo.tasks.grasp.arm import moves_to
from isaac_maskppo.tasks.grasp.planner.planner import GraspPlanner, hand_poses
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.runs.checkpoint import read_checkpoint

SMALL = ("recipe=best", "num_envs=2", "train.minibatches=1", "episodes=1", "rl_device=cpu", "mask_loss.start_step=0")
STAGES = ("train.teacher.practice_until_step=96", "train.teacher.imitation_until_step=144")
FEW_KEPT = ("train.teacher.replay_episodes=4", "train.teacher.batch_episodes=2")


@pytest.mark.system
def test_one_command_practises_imitates_and_goes_on_with_ppo_and_resumes_in_each(tmp_path):
    teachers = []
    for steps in (48, 120, 168, 192):
        maskppo("train", *SMALL, *STAGES, *FEW_KEPT, f"max_steps={steps}", f"run_dir={tmp_path}", "resume=true")
        teachers.append(read_checkpoint(tmp_path / "nn/last.pth").state["teacher"])
    marks = "teacher/loss", "losses/imitation", "losses/a_loss"
    stages = [(row["step"], [mark in row for mark in marks].index(True)) for row in logged(tmp_path)]
    assert stages == [(48, 0), (96, 0), (120, 1), (144, 1), (168, 2), (192, 2)]
    assert len(teachers[0]["tries"]) == 8 and "tries" not in teachers[1]
    for later in teachers[2:]:
        assert all(weight.equal(later["odds"][name]) for name, weight in teachers[1]["odds"].items())
    assert read_json(tmp_path / "eval.json")["step"] == 192


def test_a_mirrored_lesson_is_the_lesson_of_the_mirrored_scene():
    task = isaac_maskppo.make(num_envs=8, rl_device="cpu")
    everywhere, middle = torch.arange(8), torch.zeros(1, 1, 3)

    def lesson():
        task.look_again()
        moves = moves_to(hand_poses(task.target_pose(), middle, task.arm.goal[:, 3]), task.arm.goal)[:, 0]
        return {"camera": task.target_pixels()[..., None]}, moves

    task.reset()
    obs, moves = GraspPlanner.mirrored(*lesson())
    task.place_objects(everywhere, task.sim.get_state().object_pose * torch.tensor([1, -1, 1, -1, 1, -1, 1]))
    seen, expected = lesson()
    assert moves == pytest.approx(expected, abs=1e-3)
    assert (obs["camera"] & seen["camera"]).sum() > 0.9 * (obs["camera"] | seen["camera"]).sum()


def test_skipping_puts_the_hand_where_playing_would():
    task = isaac_maskppo.make(num_envs=4, rl_device="cpu")
    task.reset()
    start = task.snapshot()
    for _ in range(6):
        task.step(torch.tensor([[0.8, -0.5, 0.7]]).expand(4, -1))
    goal, hand = task.arm.goal.clone(), task.sim.body_poses()[:, task.scene.hand_body, :3]
    task.restore(start)
    task.skip_to(6, goal[:, [0, 1, 3]])
    assert task.arm.goal == pytest.approx(goal) and (task.progress_buf == 6).all()
    assert task.sim.body_poses()[:, task.scene.hand_body, :3] == pytest.approx(hand, abs=0.006)


def test_following_the_shipped_teacher_beats_the_scripted_one():
    task = isaac_maskppo.make(num_envs=64, rl_device="cpu")
    planner, scripted, rates = GraspPlanner(task), task.scripted_policy("teacher"), []
    planner.load_state_dict(open_checkpoint("pretrained").state["teacher"])
    for advise in (planner.advise, lambda: scripted.act(None).action):
        task.use_layouts(0)
        with task.without_rendering():
            task.reset()
            rates.append([task.step(advise())[1] for _ in range(12)][-1].mean())
    assert rates[0] >= 0.85 and rates[0] > rates[1] + 0.1


def test_a_teacher_needs_its_recipe(refused):
    assert "recipe=best" in refused("train", "recipe=quick", "+train.teacher.noise=0.1")
    assert "recipe" in refused("train", "task=Atari", "recipe=best")


@pytest.mark.system
def test_imitation_learns(tmp_path):
    """The first steps of `recipe=imitation`, from the shipped teacher."""
    start = "recipe=imitation", "train.teacher.practice_until_step=0", "max_steps=11520", "mask_loss.weight=0"
    with mock.patch.object(GraspPlanner, "__init__", with_the_shipped_odds(GraspPlanner.__init__)):
        maskppo("train", *start, "episodes=64", "rl_device=cpu", f"run_dir={tmp_path}")
    first, *_, last = logged(tmp_path)
    assert last["losses/imitation"] < 0.6 * first["losses/imitation"]
    assert read_json(tmp_path / "eval.json")["success_rate"] >= 0.5  # random play has 0.04


def with_the_shipped_odds(start):
    def started(planner, task):
        start(planner, task)
        planner.load_state_dict(open_checkpoint("pretrained").state["teacher"])

    return started
