"""Training on `task=Gym`: large pictures, wrappers with arguments, and time-outs."""

import shlex

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import maskppo
from toy import toy_agent
from toy_envs import Patch

import isaac_maskppo
from isaac_maskppo.models.network import NetworkSettings
from isaac_maskppo.models.sealed import build_network
from isaac_maskppo.sources.environments.task import SeparateEnvironments

PATCH = ["task=Gym", "task.id=toy_envs:ToyPatch-v0", "num_envs=2", "max_iterations=1", "episodes=1", "run_dir=run"]


def test_a_large_picture_is_shrunk_inside_the_network(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    maskppo("train", *PATCH, "+task.kwargs.size=[330,500]")
    assert "shrunk from 330 x 500 to 83 x 125" in capsys.readouterr().out
    policy = isaac_maskppo.load_policy("run")
    assert policy.act(Patch((330, 500)).reset()[0]).policy_mask.shape == (10, 15)


def test_a_pedal_starts_released(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    maskppo("train", *PATCH, "task.id=toy_envs:ToyPedals-v0", "train.params.config.learning_rate=1e-9", "recipe=quick")
    action = isaac_maskppo.load_policy("run").act(Patch().reset(seed=0)[0]).action
    assert action.tolist() == pytest.approx([0, 0], abs=0.1)


def test_a_shrunk_pictures_cells_lie_where_they_are_drawn():
    network = build_network(NetworkSettings(size="fast", most_side=160), {"camera": (330, 500, 3)}, 2)
    pictures = torch.rand(16, 330, 500, 3, requires_grad=True)
    network.eval().encode({"camera": pictures})[0][:, :, 4, 9].sum().backward()
    reached = pictures.grad.abs().sum((0, 3)).nonzero().float()
    middle = (reached.amin(0) + reached.amax(0)) / 2
    assert middle.tolist() == [network.grid.centres(0)[4], network.grid.centres(1)[9]]


def test_a_wrapper_takes_arguments_and_a_checkpoint_says_how_to_name_it_again(refused):
    wrapper = "{_target_: gymnasium.wrappers:FrameStackObservation, stack_size: 2, padding_type: zero}"
    maskppo("train", *PATCH, f"task.wrappers=[{wrapper}]")
    assert isaac_maskppo.load_policy("run").network.interface.shapes == {"image": (2, 84, 84, 3)}
    advice = refused("eval", "checkpoint=run").partition(" add ")[2]
    maskppo("eval", "checkpoint=run", "episodes=1", *shlex.split(advice))
    assert "names no class" in refused("eval", "policy=random", *PATCH[:2], "task.wrappers=[{stack_size: 2}]")
    assert "stak" in refused(
        "eval", "policy=random", *PATCH[:2], f"task.wrappers=[{wrapper.replace('stack_', 'stak_')}]"
    )


class Counting(gymnasium.Env):
    """Its picture brightens with each step, and time runs out after the second."""

    observation_space, action_space = spaces.Box(0, 255, (16, 16, 3), np.uint8), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros((16, 16, 3), np.uint8), {}

    def step(self, action):
        self.steps += 1
        return np.full((16, 16, 3), 100 * self.steps, np.uint8), 0.0, False, self.steps == 2, {}


def test_a_time_out_is_worth_the_value_of_its_final_observation(tmp_path):
    task = SeparateEnvironments([Counting() for _ in range(8)], 0, 100)
    agent = toy_agent(tmp_path, task=task, value_bootstrap=True)
    agent.begin()
    agent.set_eval()
    agent.play_steps_rnn()
    episode = {"camera": torch.tensor([0, 100, 200], dtype=torch.uint8).view(3, 1, 1, 1).repeat(1, 16, 16, 3)}
    _, before, final = agent.masked.agent(episode, steps=3).value.output[:, 0].tolist()
    rewards = agent.experience_buffer.tensor_dict["rewards"][:2, 0, 0].tolist()
    assert rewards == pytest.approx([0, agent.gamma * final], abs=1e-6) and abs(final - before) > 1e-4
