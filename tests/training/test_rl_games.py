"""Mask PPO inside the real rl-games, and each way in which rl-games would silently spoil it."""

import numpy as np
import pytest
import torch
from toy import Squares, toy_agent, toy_runner

from isaac_maskppo import UserError
from isaac_maskppo.training.ppo.agent import TrainingObserver


class Recorder(TrainingObserver):
    def __init__(self):
        self.rows = []

    def after_epoch(self, agent, metrics):
        self.rows.append(metrics)


def test_it_learns_a_toy_task_through_the_runner_and_the_player_agrees(tmp_path):
    loss = {"mask_loss": {"weight": 0.1, "reference": "learned", "start_step": 1280}}
    toy_runner(tmp_path, network=loss, max_epochs=25).run({"train": True})
    player = toy_runner(tmp_path, network=loss, player={"games_num": 50}).create_player()
    player.run()
    assert np.mean(player.episode_rewards) < 0.7  # chance is 0.5
    player.restore(str(tmp_path / "toy/nn/last_toy.pth"))
    player.run()
    assert np.mean(player.episode_rewards) > 0.95


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.05)])
def test_the_update_sees_the_rollouts_log_probabilities_across_episode_ends(tmp_path, precision, tolerance):
    agent, gaps = toy_agent(tmp_path, network={"precision": precision}, max_epochs=3), []
    agent.masked.agent.policy.output_layer.weight.data *= 50  # so that a wrong state or statistic would show
    agent.optimizer.step = lambda *arguments, **options: None
    calc_gradients = agent.calc_gradients

    def watched(batch):
        hook = agent.model.register_forward_hook(
            lambda module, inputs, result: gaps.append((result["prev_neglogp"] - batch["old_logp_actions"]).abs().max())
        )
        assert batch["dones"].view(-1, 4)[:, 1:].any() and agent.model.training
        calc_gradients(batch)
        hook.remove()

    agent.calc_gradients = watched
    agent.train()
    assert len(gaps) == 12 and max(gaps) < tolerance


def test_batch_norm_is_calibrated_once_and_then_fixed(tmp_path):
    variances = []
    for epochs in (0, 3):
        agent = toy_agent(tmp_path, max_epochs=epochs)
        agent.train()
        variances.append(agent.masked.agent.camera_extractor[0].norm.running_var)
    assert torch.equal(*variances) and not torch.allclose(variances[0], torch.ones(16), atol=0.1)


def test_images_declared_as_floats_are_refused(tmp_path):
    with pytest.raises(UserError, match="observation_space"):
        toy_agent(tmp_path, task=Squares(declared=np.float32)).train()


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"seq_len": 8}, "use seq_length"),
        ({"max_steps": 100}, "max_frames"),
        ({"normalize_input": True}, "scales its images"),
        ({"normalize_rms_advantage": True}, "normalize_advantage"),
        ({"mixed_precision": True}, "precision"),
        ({"torch_compile": True}, "renames"),
        ({"seq_length": 3}, "must divide horizon_length"),
        ({"minibatch_size": 60}, "minibatch_size=64"),
        ({"zero_rnn_on_done": False}, "zero_rnn_on_done"),
    ],
)
def test_settings_that_rl_games_ignores_or_crashes_on_are_refused(tmp_path, config, advice):
    with pytest.raises(UserError, match=advice):
        toy_agent(tmp_path, **config)


def test_no_value_is_added_beyond_an_episodes_end(tmp_path):
    task = Squares()
    task.reward = torch.zeros_like
    agent = toy_agent(tmp_path, task=task, max_epochs=1)
    agent.train()
    assert not agent.experience_buffer.tensor_dict["rewards"].any()


def test_the_linear_rate_decays_with_only_max_frames(tmp_path):
    recorder = Recorder()
    toy_agent(tmp_path, observer=recorder, lr_schedule="linear", max_epochs=-1, max_frames=512).train()
    assert [row["info/last_lr"] for row in recorder.rows] == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4], rel=0.01)


def test_the_mask_loss_is_weighted_and_keeps_its_schedule_on_resume(tmp_path):
    network = {"mask_loss": {"weight": 0.25, "threshold": 1e9, "start_step": 256}}
    toy_agent(tmp_path, network=network, max_epochs=1).train()
    recorder = Recorder()
    agent = toy_agent(tmp_path, network=network, observer=recorder, max_epochs=3)
    agent.restore(tmp_path / "toy/nn/last_toy.pth")
    agent.train()
    assert ["losses/mask_attention" in row for row in recorder.rows] == [False, True]
    each = [noted["losses/mask_attention"].item() for noted in agent.masked.statistics]
    assert agent.masked.get_aux_loss()["mask_attention"].item() == pytest.approx(0.25 * each[-1])
    assert recorder.rows[-1]["losses/mask_attention"] == pytest.approx(np.mean(each))  # not only the last minibatch


def test_resuming_keeps_the_best_score_and_adaptive_rate_and_a_finished_run_stays_finished(tmp_path):
    first = toy_agent(tmp_path, lr_schedule="adaptive")
    first.train()
    saved = torch.load(tmp_path / "toy/nn/last_toy.pth", weights_only=True)
    assert not any("_orig_mod" in key for key in saved["model"])
    assert (tmp_path / "toy/nn/toy.pth").exists()  # rl-games would wait 100 epochs for a best file
    second = toy_agent(tmp_path, lr_schedule="adaptive")
    second.restore(tmp_path / "toy/nn/last_toy.pth")
    second.train()
    assert second.last_lr == first.last_lr != 1e-3
    assert (second.epoch_num, second.last_mean_rewards) == (2, first.last_mean_rewards)


def test_a_failed_save_keeps_the_previous_file(tmp_path, monkeypatch):
    agent = toy_agent(tmp_path)
    agent.save(tmp_path / "agent")
    before = (tmp_path / "agent.pth").read_bytes()

    def disk_full(contents, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", disk_full)
    with pytest.raises(UserError, match="No space left"):
        agent.save(tmp_path / "agent")
    assert (tmp_path / "agent.pth").read_bytes() == before
    assert not list(tmp_path.glob(".*partial"))


def test_a_file_that_holds_python_objects_is_not_opened(tmp_path):
    torch.save({"model": {}, "extra": Squares(2)}, tmp_path / "objects.pth")
    for loader in (toy_agent(tmp_path), toy_runner(tmp_path).create_player()):
        with pytest.raises(UserError, match="Python objects"):
            loader.restore(str(tmp_path / "objects.pth"))


def test_the_player_does_not_favour_short_episodes(tmp_path):
    task = Squares(2)
    task.lengths = torch.tensor([1, 9])
    task.reward = lambda push: torch.tensor([1.0, 0.0])
    player = toy_runner(tmp_path, task=task, player={"games_num": 8}).create_player()
    player.run()
    assert sorted(player.episode_rewards) == [0] * 4 + [1] * 4
    assert toy_runner(tmp_path).create_player().games_num == 1000


def test_deterministic_play_is_the_tanh_of_the_output(tmp_path):
    player = toy_runner(tmp_path).create_player()
    layer = player.model.a2c_network.agent.policy.output_layer
    layer.weight.data.zero_(), layer.bias.data.fill_(1.5)
    obs = player.env_reset(player.env)
    player.get_batch_size(obs, 1)
    player.init_rnn()
    assert player.get_action(obs, True).flatten().tolist() == pytest.approx([np.tanh(1.5)] * 16)


def test_a_diverged_loss_stops_training_and_spares_the_checkpoint(tmp_path):
    toy_agent(tmp_path, max_epochs=1).train()
    before = (tmp_path / "toy/nn/last_toy.pth").read_bytes()
    task = Squares()
    task.reward = lambda push: push * float("nan")
    with pytest.raises(UserError, match="diverged"):
        toy_agent(tmp_path, task=task).train()
    assert (tmp_path / "toy/nn/last_toy.pth").read_bytes() == before


def test_a_minibatch_in_uneven_pieces_gives_the_same_update(tmp_path, monkeypatch):
    found = []
    for size in (1000, 12):
        monkeypatch.setattr("isaac_maskppo.plugins.rl_games.CPU_MICROBATCH", size)
        recorder, batches = Recorder(), []
        network = {"precision": "fp32", "mask_loss": {"weight": 0.1, "threshold": 1e9}}
        agent = toy_agent(tmp_path, network=network, observer=recorder, max_epochs=1)
        agent.optimizer = torch.optim.SGD(agent.model.parameters())  # Adam would blow up the rounding errors
        agent.masked.agent.memory.register_forward_hook(lambda _, inputs, __, to=batches: to.append(inputs[0].shape))
        agent.train()
        gradients = [weight.grad for weight in agent.model.parameters()]
        found.append((gradients, recorder.rows[0]["losses/c_loss"], max(shape[0] * shape[1] for shape in batches)))
    torch.testing.assert_close(found[0][:2], found[1][:2], atol=1e-5, rtol=1e-3)
    assert found[1][2] <= 12 < found[0][2]
