"""The Atari task, its network, and the authors' checkpoints."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import maskppo, read_json
from torch.nn import functional

import isaac_maskppo
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.explain.evaluation import play
from isaac_maskppo.reports.overlay import overlay
from isaac_maskppo.tasks.atari.console import Resizer, Standardiser, rom_id
from isaac_maskppo.training.a3c.network import AtariNetwork, NetworkSettings, pool_and_relu


def make(game, num_envs=1, *overrides):
    return isaac_maskppo.make("Atari", num_envs, rl_device="cpu", overrides=[f"task.game={game}", *overrides])


@pytest.mark.parametrize(("masks", "count"), [(False, 343_909), (True, 344_039)])
def test_breakout_has_the_papers_parameter_counts(masks, count):
    network = AtariNetwork(NetworkSettings(policy_mask=masks, value_mask=masks), (1, 80, 80), 4)
    assert sum(weight.numel() for weight in network.parameters()) == count


def test_the_network_matches_the_authors_recorded_forward_pass(released, reference_data):
    recorded, network = (
        np.load(reference_data / "atari/breakout_forward.npz"),
        isaac_maskppo.load_policy(released, "cpu").network,
    )
    with torch.no_grad():
        policy, value, *_ = network(torch.from_numpy(recorded["inputs"]), steps=24)
    ours = {"logits": policy.output, "value": value.output[:, 0], "policy_mask": policy.mask, "value_mask": value.mask}
    for name, found in ours.items():
        np.testing.assert_allclose(found, recorded[name], atol=1e-4, rtol=0)


def test_the_authors_agent_plays_and_inversion_ruins_it(released, tmp_path):
    scores = []
    for inverted in (False, True):
        options = "episodes=2", "game_steps=700", f"invert_mask={inverted}", f"out={tmp_path}/out.json"
        maskppo("eval", f"checkpoint={released}", *options)
        scores.append(read_json(tmp_path / "out.json")["mean_score"])
    assert scores[0] > 20 and scores[1] < scores[0] / 2


def test_a_renamed_checkpoint_needs_its_game_and_the_right_one(released, refused, tmp_path):
    shutil.copyfile(released, tmp_path / "my agent.dat")
    assert "task.game" in refused("eval", "checkpoint=my agent.dat")
    assert "4 actions" in refused("eval", "checkpoint=my agent.dat", "task.game=Pong", "episodes=1")
    assert "task=Atari" in refused("eval", "checkpoint=my agent.dat", "task=PandaGraspDumbbell")
    assert "past the 400" in refused("audit", f"checkpoint={released}", "edit.kind=paste", "edit.step=500", "out=x")
    maskppo("eval", "checkpoint=my agent.dat", "task.game=breakout", "episodes=1", "game_steps=10")


@pytest.mark.parametrize("name", ["MsPacman", "ms_pacman", "MsPacmanNoFrameskip-v4", "ALE/MsPacman-v5", "Ms. Pac-Man"])
def test_games_are_found_as_people_spell_them(name):
    assert rom_id(name) == "ms_pacman"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["train", "task=Atari", "task.game=Brekout"], "Did you mean Breakout?"),
        (["train", "task=Atari", "task.game=Warlords"], "two players"),
        (["train", "task=Atari", "train=MaskPPO"], "does not go with"),
        (["train", "task=Atari", "train=A3C", "mask_loss.weight=1"], "no masks"),
        (["train", "task=Atari", "num_envs=31"], "multiple of train.workers"),
        (["eval", "task=Atari", "policy=teacher", "episodes=1"], "policy=random"),
    ],
)
def test_a_mistake_gets_one_line(refused, arguments, expected):
    assert expected in refused(*arguments)


@pytest.mark.parametrize(("rom", "top", "bottom", "middle"), [("pong", 34, 194, 80), ("space_invaders", 8, 196, 94)])
def test_frames_are_cropped_averaged_and_resized_twice(rom, top, bottom, middle):
    screen = torch.randint(256, (210, 160, 3), dtype=torch.uint8)
    grey = screen[top:bottom].float().mean(2)[None, None] / 255
    for size in ((middle, 80), (80, 80)):
        grey = functional.interpolate(grey, size, mode="bilinear")
    np.testing.assert_allclose(Resizer(rom)(screen.numpy()), grey[0, 0], atol=1e-5)


def test_frames_are_standardised_by_bias_corrected_running_averages():
    standardise = Standardiser()
    np.testing.assert_allclose(standardise(np.array([0.0, 2.0])), [-1, 1])
    np.testing.assert_allclose(standardise(np.array([0.0, 6.0])), [-1, 2], atol=1e-3)  # mean 2, deviation 2


@pytest.mark.parametrize("game", ["Breakout", "MsPacman", "SpaceInvaders"])
def test_an_overlay_lands_on_the_part_of_the_screen_that_the_cell_sees(game):
    task = make(game)
    task.reset()
    task.consoles[0].screen[:] = 0
    task.consoles[0].screen[150:153, 40:43] = 255
    mask = functional.avg_pool2d(task.observe()["obs"][0], 8)[0].numpy()
    sight = task.sight(0)
    drawn = (
        overlay(0 * sight.backdrop, (mask == mask.max()) * 1.0, sight.rows, Grid((10, 10), 8, 3.5)).astype(int).sum(2)
    )
    row, column = np.unravel_index(drawn.argmax(), drawn.shape)
    assert drawn.shape == (210, 160) and abs(row - 151) <= 10 and abs(column - 41) <= 8


def test_a_lost_life_is_a_done_and_only_the_last_ends_the_game():
    task, scores = make("Breakout"), []
    task.reset()
    while len(scores) < 5:
        _, _, done, info = task.step(torch.tensor([0]))
        scores += info["game_score"][done.bool()].tolist()
    assert np.isnan(scores).tolist() == [True] * 4 + [False]


def test_evaluation_is_unclipped_uses_every_start_and_ignores_the_number_of_consoles():
    few, many = (make("MsPacman", count, "task.step_limit=90") for count in (2, 5))
    records = [play(task, task.scripted_policy("random"), 5, 1) for task in (few, many)]
    assert records[0] == records[1] and min(record["score"] for record in records[0]) >= 10
    short = make("Breakout", 2, "task.step_limit=10")
    assert sorted(one["start"] for one in play(short, short.scripted_policy("still"), 30, 1)) == list(range(1, 31))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_our_pooling_is_torchs_with_ties_too(dtype):
    features = torch.randint(-3, 4, (2, 5, 6, 8)).to(dtype).requires_grad_()
    ours, theirs = pool_and_relu(features), functional.max_pool2d(features, 2).relu()
    weights = torch.randn_like(ours)
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(result, features, weights)[0] for result in (ours, theirs)))


def test_an_emulator_that_was_never_closed_leaves_no_complaint_at_exit():
    script = "import ale_py; from isaac_maskppo.cli.main import main; main(['eval', 'sede=1'])\n"
    script += "cycle = [ale_py.ALEInterface()]; cycle.append(cycle); del cycle"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Did you mean seed?" in ended.stderr and "leaked" not in ended.stderr


def test_a_stack_holds_the_latest_frames_and_none_of_the_game_before():
    task = make("Breakout", 1, "task.stack=4", "task.step_limit=12")
    stacks = [task.reset()["obs"][0], *(task.step(torch.tensor([2]))[0]["obs"][0] for _ in range(10))]
    assert stacks[5].dtype == torch.uint8 and stacks[5][:3].equal(stacks[4][1:])
    assert not stacks[5][3].equal(stacks[5][2]), "the ball moves"
    assert task.episode_numbers[0] == 1 and (stacks[10] == stacks[10][0]).all()
