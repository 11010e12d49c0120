import math

import pytest
import torch
from helpers import maskppo, read_json
from scipy import stats

import isaac_maskppo
from isaac_maskppo import UserError
from isaac_maskppo.explain.evaluation import evaluate, play
from isaac_maskppo.sim.rotations import heading
from isaac_maskppo.tasks.grasp.layouts import LayoutIds, drop_poses
from isaac_maskppo.tasks.grasp.planner.survey import Grasps
from isaac_maskppo.tasks.grasp.results import Outcome, judge
from isaac_maskppo.utils.intervals import mean_interval, wilson_interval


def make(num_envs, **options):
    return isaac_maskppo.make(num_envs=num_envs, sim="mujoco", rl_device="cpu", **options)


def test_an_episode_lasts_12_steps_with_two_pictures_and_a_sparse_reward():
    task = make(8)
    first = task.reset()["obs"]
    kept = first["camera"].clone()
    assert {key: (value.shape, value.dtype) for key, value in first.items()} == dict.fromkeys(
        ("camera", "target"), ((8, 128, 128, 3), torch.uint8)
    )
    teacher = task.scripted_policy("teacher")
    for step in range(1, 13):
        obs, reward, done, info = task.step(teacher.act(None).action)
        assert done.tolist() == [step == 12] * 8 and not info["time_outs"].any()
        assert step == 12 or not reward.any()
    assert reward.any() and torch.equal(reward, (info["outcome"] == Outcome.GRASPED).float())
    assert torch.equal(first["camera"], kept)
    assert task.arm.fingertips()[:, 2].tolist() == pytest.approx([0.38] * 8, abs=1e-3)  # the next episode's start
    assert torch.equal(obs["obs"]["camera"], task.sim.render().rgb) and not task.progress_buf.any()


def test_reset_idx_and_reset_done_leave_the_other_environments_alone():
    task = make(3)
    assert task.reset_done()[1].tolist() == [0, 1, 2]
    before = task.step(torch.ones(3, 3))[0]["obs"]["camera"]
    task.reset_buf[1] = 1
    obs, env_ids = task.reset_done()
    assert env_ids.tolist() == [1] and task.progress_buf.tolist() == [1, 0, 1]
    changed = (obs["obs"]["camera"] != before).float().mean((1, 2, 3))
    assert changed[1] > 0.1 and changed[[0, 2]].max() < 1e-3
    dones = torch.stack([task.step(task.zero_actions())[2] for _ in range(12)])
    assert dones.argmax(0).tolist() == [10, 11, 10]


def test_actions_move_the_hand_in_its_own_frame():
    task = make(1)
    for action in ([0, 0, 9], [0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0]):  # 9 is clipped to 1
        task.step(torch.tensor([action]))
    cos, sin = math.cos(0.6), math.sin(0.6)
    x, y, _, yaw = task.arm.fingertips()[0].tolist()
    assert (x, y, yaw) == pytest.approx((0.03 * (cos - sin), 0.03 * (sin + cos), 0.6), abs=3e-3)


def test_the_scene_is_as_hard_as_the_benchmark_says():
    task = make(64)
    results = {name: evaluate(task, task.scripted_policy(name), 256, 42) for name in ("random", "still", "teacher")}
    assert results["random"]["success_rate"] <= 0.08 and results["still"]["success_rate"] <= 0.08
    assert results["teacher"]["success_rate"] >= 0.6 and results["teacher"]["covered_share"] >= 0.18
    assert results["teacher"]["success_when_covered"] < results["teacher"]["success_when_clear"] - 0.2


def test_the_planner_gets_the_dumbbell_from_under_the_clutter(tmp_path):
    """It plays two rounds, so a survey that was kept from the first would fail in the second."""
    maskppo("eval", "policy=Planner", "episodes=64", "num_envs=32", "sim=mujoco", f"out={tmp_path}/eval.json")
    assert read_json(tmp_path / "eval.json")["success_rate"] >= 0.82  # the scripted teacher has 0.7


def test_the_planner_rates_the_grasps_of_a_restored_moment_anew():
    task = make(4)
    task.reset()
    planner, order = task.scripted_policy("planner"), torch.tensor([3, 2, 1, 0])
    before = planner.act(None).action
    task.restore(task.snapshot().rows(order))
    assert torch.allclose(planner.act(None).action, before[order], atol=1e-3)


@pytest.fixture(scope="module")
def small_and_large():
    return make(3), make(16, seed=5)


@pytest.mark.parametrize("name", ["teacher", "planner", "random"])
def test_evaluation_plays_the_same_episodes_with_any_number_of_environments(name, small_and_large):
    few, many = (play(task, task.scripted_policy(name), 10, 3) for task in small_and_large)
    assert few == many and len(few) == 10


def test_the_teachers_motion_is_the_same_to_the_last_bit_with_any_number_of_environments():
    """Contacts turn one bit into another outcome, but only now and then."""

    def path(task):
        seen = []
        play(task, task.scripted_policy("teacher"), 3, 3, lambda _: seen.append(task.sim.body_poses()[:3]))
        return torch.stack(seen)

    assert torch.equal(path(make(3)), path(make(37)))


def test_a_heading_does_not_depend_on_its_batch():
    quats = torch.nn.functional.normalize(torch.randn(256, 4, generator=torch.Generator().manual_seed(0)))
    assert torch.equal(heading(quats), torch.stack([heading(quat) for quat in quats]))


def test_training_never_draws_a_held_out_layout():
    half_heights = make(1).objects.half_sizes([0] * 50)[..., 2]
    held_out = drop_poses(half_heights, LayoutIds(range(50), 42, True))
    assert held_out[..., :2].abs().max() <= 0.13
    for seed in (0, 1, 42, 43):
        trained = drop_poses(half_heights, LayoutIds(range(50), seed, False))
        assert torch.cdist(trained.flatten(1), held_out.flatten(1)).min() > 0.01


def test_outcomes():
    heights = torch.tensor([[0.2, 0.2], [0.02, 0.2], [0.02, 0.02], [0.02, 0.02]])
    assert judge(heights, torch.zeros(4).long(), torch.tensor([0.2, 0.1, 0.1, 0.0])).tolist() == list(Outcome)


def test_the_dense_reward_counts_distance_and_yaw_modulo_a_half_turn():
    grasp = Grasps(shifts=torch.zeros(1, 1), yaws=torch.tensor([[math.pi - 0.5]]), costs=torch.ones(1, 1))
    target = torch.tensor([[0.03, 0.04, 0, 0, 0, 0, 1]])
    assert grasp.potential(torch.zeros(1, 4), target).item() == pytest.approx(-5 * 0.05 - 0.4 * 0.5)


@pytest.mark.parametrize("side", [1, -1])
def test_the_dense_reward_leads_away_from_what_lies_on_the_handle(side):
    """The dumbbell lies along x under the hand, and the wrap lies across it, a little to one side."""
    task, across = make(2, overrides=["task.reward.dense_weight=1"]), math.sqrt(0.5)
    task.reset()
    poses = [[0, 0, 0.026, 0, 0, 0, 1], [0.02 * side, 0, 0.06, 0, 0, across, across], [0, 0.2, 0.036, 0, 0, 0, 1]]
    task.place_objects(task.all_envs, torch.tensor([poses] * 2))
    away, onto = task.dense_reward(torch.tensor([[-side, 0.0, 0.0], [side, 0.0, 0.0]]))
    assert away > 0.1 and onto < 0


@pytest.mark.parametrize("delay", [0, 1])
def test_a_step_pays_the_dense_reward_that_was_foretold_for_the_action_chosen(delay):
    task = make(4, overrides=["task.reward.dense_weight=2", f"task.randomize.action_delay={delay}"])
    task.reset()
    for _ in range(12):
        actions = torch.randn(4, 3)
        foretold = task.dense_reward(actions)
        _, reward, _, info = task.step(actions)
        assert foretold.any() and torch.allclose(reward, foretold + info.get("success", 0))


def test_held_out_layouts_that_were_kept_play_as_fresh_ones_do():
    task = make(4)
    results = []
    for _ in range(2):
        results.append((play(task, task.scripted_policy("random"), 8, 3), task.sim.body_poses()))
    assert task.settled and results[0][0] == results[1][0] and results[0][1].equal(results[1][1])
    with task.varying("friction", 1.0):
        task.begin_evaluation(3, 4)
        task.reset()
        assert not task.sim.get_state().object_pose.equal(task.settled[3, 0, 1, 2, 3])


def test_bad_actions_and_a_diverged_simulation_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo leaves a log there
    task = make(2)
    with pytest.raises(UserError, match="shape"):
        task.step(torch.zeros(3))
    with pytest.raises(UserError, match="NaN"):
        task.step(torch.full((2, 3), math.nan))
    with pytest.raises(UserError, match="simulation diverged"):
        make(2, overrides=["task.sim.gravity=[0,0,-1e12]"]).step(torch.zeros(2, 3))


@pytest.mark.parametrize("trials", [1, 2, 17, 1000])
def test_wilsons_interval_is_scipys_and_ends_exactly_at_zero_and_one(trials):
    for successes in {0, 1, trials // 3, trials - 1, trials}:
        theirs = stats.binomtest(successes, trials).proportion_ci(method="wilson")
        assert wilson_interval(successes, trials) == pytest.approx(list(theirs), abs=1e-12)
    assert (wilson_interval(0, trials)[0], wilson_interval(trials, trials)[1]) == (0, 1)


def test_intervals_match_values_worked_out_on_paper():
    assert wilson_interval(8, 10) == pytest.approx([0.4902, 0.9433], abs=1e-4)
    assert wilson_interval(0, 10) == pytest.approx([0, 0.2775], abs=1e-4)
    assert mean_interval([1, 2, 3]) == pytest.approx([2 - 2.4841, 2 + 2.4841], abs=1e-4)
    assert mean_interval([1, 2, 3] * 5, [0, 1, 2] * 5) == pytest.approx(mean_interval([1, 2, 3]))  # copies add nothing
    assert mean_interval([1]) is None


def test_a_task_can_be_made_and_played_in_inference_mode():
    with torch.inference_mode():
        task = isaac_maskppo.make("PandaGraspAny", num_envs=2, rl_device="cpu")
        task.reset()
        dones = [task.step(task.zero_actions())[2].tolist() for _ in range(12)]
    assert dones == [[0, 0]] * 11 + [[1, 1]]


def test_an_inner_block_leaves_rendering_off_and_replaying_on():
    task = make(1)
    picture = task.reset()["obs"]["camera"]
    with task.without_rendering(), task.replaying():
        with task.without_rendering(), task.replaying():
            pass
        assert task.reset()["obs"]["camera"] is picture and task.layout_numbers.tolist() == [0]
    assert not task.reset()["obs"]["camera"].equal(picture)


def test_an_empty_tray_and_an_unknown_script_are_named():
    with pytest.raises(UserError, match="nothing to grasp"):
        make(1, task="PandaGraspAny", overrides=[f"~task.objects.{one}" for one in ("dumbbell", "wrap", "tennis_case")])
    with pytest.raises(UserError, match=r"policy=random\|still\|teacher\|planner"):
        make(1).scripted_policy("techer")
