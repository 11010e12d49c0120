"""What the recipes add to PPO: hurried physics, retried failures, the dense baseline and the true critic."""

import pytest
import torch
from helpers import SMALL_PICTURES, TINY, logged, maskppo

import isaac_maskppo
from isaac_maskppo.cli.common import load_config
from isaac_maskppo.explain.evaluation import evaluate
from isaac_maskppo.tasks.grasp.layouts import stack_height
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.ppo.learner import PpoLearner
from isaac_maskppo.training.ppo.policy import how_trained
from isaac_maskppo.training.ppo.rollout import lambda_returns
from isaac_maskppo.training.ppo.settings import TrueCriticSettings
from isaac_maskppo.training.ppo.true_critic import TrueCritic

LONG = "recipe=long", "num_envs=4", "train.minibatches=1", "episodes=1", "rl_device=cpu", SMALL_PICTURES


def pair(num_envs, retry=False):
    hurried, plain = (isaac_maskppo.make(num_envs=num_envs, rl_device="cpu") for _ in range(2))
    hurried.hurry(retry)
    hurried.reset(), plain.reset()
    return hurried, plain


def rollout(*keys):
    torch.manual_seed(0)
    agent = PpoLearner(TrainingSettings.picked(load_config([*keys, SMALL_PICTURES]).config.values), None).agent
    agent.begin()
    return agent.play_steps_rnn()


def test_gliding_leaves_the_hand_where_physics_would_and_stops_above_the_pile():
    hurried, plain = pair(8)
    glided = hurried.glide_steps
    for _ in range(glided):
        actions = torch.rand(8, 3) * 2 - 1
        hurried.step(actions), plain.step(actions)
        error = (hurried.arm.fingertips() - plain.arm.fingertips()).abs().amax(0)
        assert error[:3].max() < 0.002 and error[3] < 0.02
    assert glided == 6 and hurried.arm.goal[0, 2] > stack_height(hurried.scene)


def test_held_out_episodes_are_never_hurried():
    results = [evaluate(task, task.scripted_policy("teacher"), 8, 42) for task in pair(4, retry=True)]
    assert results[0] == results[1]


def test_a_layout_comes_back_turned_and_a_failed_one_most_often():
    task, _ = pair(8, retry=True)
    radii = task.target_pose()[:, :2].norm(dim=1)
    start = task.target_pose()[:, :2]
    task.layout_cache.note(torch.ones(8), (torch.arange(8) != 5).float())
    task.reset()
    source = (task.target_pose()[:, :2].norm(dim=1)[:, None] - radii).abs().argmin(1)
    assert (source == 5).sum() == 4
    assert task.target_pose()[:, :2] == pytest.approx(start[source].flip(1) * torch.tensor([-1, 1]), abs=1e-5)


def test_lambda_returns_stop_at_an_episodes_end():
    rewards, values, discounts = torch.tensor([1.0, 2, 3]), torch.tensor([9.0, 10, 20, 30]), torch.tensor([0.5, 0, 0.5])
    assert lambda_returns(rewards, values, discounts, 0.25).tolist() == [1 + 0.5 * (0.75 * 10 + 0.25 * 2), 2, 18]


def test_the_dense_baseline_leaves_no_noise_in_the_advantage_and_nothing_in_the_return():
    sparse, dense = rollout(*TINY, "task.reward.dense_weight=0"), rollout(*TINY)
    torch.testing.assert_close(dense["returns"], sparse["returns"])
    assert (dense["advantages"] - sparse["advantages"]).abs().mean() > 0.1
    timid = "train.params.network.initial_sigma=1e-6"  # every action is the mean one
    sparse, dense = rollout(*TINY, timid, "task.reward.dense_weight=0"), rollout(*TINY, timid)
    torch.testing.assert_close(dense["advantages"], sparse["advantages"], atol=1e-3, rtol=0)


def test_the_true_critic_weighs_an_action_by_where_it_takes_the_hand():
    task = isaac_maskppo.make(num_envs=4, rl_device="cpu")
    task.reset()
    network, actions, means = task.true_value().eval(), torch.rand(4, 3) * 2 - 1, torch.zeros(4, 3)
    critic = TrueCritic(network, TrueCriticSettings(lead_weight=1000), torch.device("cpu"))
    lead, start = critic.lead(actions, means), task.snapshot()

    def value_after(played):
        task.restore(start)
        task.step(played)
        return network(torch.cat([objects, network.observe()[:, -5:]], 1)).detach()

    objects = network.observe()[:, :-5]
    assert lead.abs().min() > 0.01
    torch.testing.assert_close(lead[:, 0], 1000 * (value_after(actions) - value_after(means)), atol=1e-3, rtol=0)


def test_the_true_critics_lead_changes_the_advantages_and_not_the_returns():
    plain, led = (rollout(*LONG, f"train.true_critic.lead_weight={weight}") for weight in (0, 1000))
    torch.testing.assert_close(led["returns"], plain["returns"])
    assert (led["advantages"] - plain["advantages"]).abs().mean() > 0.1


@pytest.mark.parametrize(("first", "second"), [("soap", "adam"), ("adam", "soap")])
def test_a_run_goes_on_with_the_other_optimiser(tmp_path, first, second):
    for iterations, name in enumerate((first, second), 1):
        keys = f"train.params.config.optimiser={name}", f"max_iterations={iterations}", SMALL_PICTURES
        maskppo("train", *TINY, *keys, f"run_dir={tmp_path}", "resume=true")
    kept = open_checkpoint(tmp_path).state["optimizer"]["state"][0]
    assert ("exp_avg" in kept, "squares" in kept) == (second == "adam", second == "soap")


def test_it_resumes_exactly_and_scores_only_fair_episodes(tmp_path):
    constant = "train.params.config.lr_schedule=null", "mask_loss.start_step=96"
    constant += "task.reward.fade_start_step=48", "task.reward.fade_end_step=192"  # and not shares of each run
    maskppo("train", *LONG, *constant, "max_iterations=5", f"run_dir={tmp_path}/whole")
    for iterations in (2, 5):
        maskppo("train", *LONG, *constant, f"max_iterations={iterations}", f"run_dir={tmp_path}/parts", "resume=true")
    whole, parts = (open_checkpoint(tmp_path / name) for name in ("whole", "parts"))
    assert all(weight.equal(parts.state["model"][name]) for name, weight in whole.state["model"].items())
    assert len(whole.progress["recent"]) == 4  # of 20 episodes, after the rollout that calibrates
    keys = {"info/clip_fraction", "info/explained_variance", "info/grad_norm", "losses/true_critic"}
    assert keys <= set(logged(tmp_path / "whole")[-1])
    assert "Clip fraction" in (tmp_path / "whole/report.html").read_text()


def test_the_policy_waits_while_the_true_critic_learns_alone(tmp_path):
    maskppo("train", *LONG, "train.true_critic.alone_until_step=48", "max_iterations=2", f"run_dir={tmp_path}")
    assert [("losses/true_critic" in row, "losses/a_loss" in row) for row in logged(tmp_path)] == [
        (True, False),
        (True, True),
    ]


@pytest.mark.parametrize(
    ("name", "said", "unsaid"),
    [
        ("pretrained", "imitating a teacher that reads true poses, then 1,152,000 steps of Mask PPO", "no teacher"),
        ("pretrained-ppo", "It had no teacher", "imitating"),
        ("pretrained-sealed", "It is sealed, and reads 28 windows", "Mask PPO"),
        ("pretrained-sealed", "no reinforcement learning", "rollouts of PPO"),
        ("pretrained-any", "60 rollouts of PPO, after which imitation began again", "no reinforcement learning"),
        ("pretrained-general", "A head beside the masks was taught the target's pixels", "no teacher"),
        ("pretrained-general", "readers of shape were taught every object's pixels", "no reinforcement learning"),
        ("pretrained-robust", "307,200 steps of imitating a teacher", "Mask PPO"),
    ],
)
def test_each_shipped_policy_says_how_it_was_trained(name, said, unsaid):
    assert said in how_trained(open_checkpoint(name)) and unsaid not in how_trained(open_checkpoint(name))
