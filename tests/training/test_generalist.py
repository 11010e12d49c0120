"""`task=PandaGraspNovel recipe=robust`: its pool, and the lesson in shapes."""

import multiprocessing
import os
import pickle
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import SMALL_PICTURES, logged, maskppo

import isaac_maskppo
from isaac_maskppo.cli.main import main
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings
from isaac_maskppo.tasks.grasp.pools.awkward import SCENE, MixedPool
from isaac_maskppo.tasks.grasp.pools.procedural import draw_prop
from isaac_maskppo.training.config.compose import compose
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.ppo import demonstrations
from isaac_maskppo.training.ppo.demonstrations import Player, Workers
from isaac_maskppo.training.ppo.lessons import ShapeLesson, true_shapes
from isaac_maskppo.training.ppo.policy import how_trained
from isaac_maskppo.training.tensors import flattened


def network_of(side):
    torch.manual_seed(0)
    settings = NetworkSettings(size="fast", matching=True, shape_matching=True)
    return GraspNetwork(settings, {"camera": (side, side, 3), "target": (side, side, 3)}, 3)


def test_some_trays_have_the_dumbbell_scenes_objects_and_they_collide_as_they_look():
    pool, random = MixedPool(), np.random.default_rng(0)
    trays = [pool.draw(random, 3) for _ in range(60)]
    scenes = [tray for tray in trays if tuple(prop.kind for prop in tray) == SCENE]
    assert 10 <= len(scenes) <= 26
    for prop in scenes[0]:
        assert len(prop.hulls) <= pool.most_hulls
        assert np.abs(np.concatenate(prop.hulls)).max(0) == pytest.approx(prop.half_sizes, abs=0.003)


def test_traits_tell_a_box_from_a_ball_and_lie_in_their_objects_cells():
    random = np.random.default_rng(0)
    boxes, balls = ([draw_prop(random, kind).shape_traits[5] for _ in range(10)] for kind in ("box", "ball"))
    assert min(boxes) > max(balls)
    task = isaac_maskppo.make("PandaGraspNovel", 8, rl_device="cpu")
    task.reset()
    seen, wanted = true_shapes(task, network_of(128).grid)
    on_target = task.target_pixels()[:, 4::8, 4::8]
    assert on_target.any() and (seen == wanted[:, None, None]).all(3).equal(on_target)
    assert seen[:, 0, 0].isnan().all()


def test_the_lesson_teaches_both_readers_and_leaves_them_frozen():
    network, long = network_of(32), torch.arange(32) % 2 == 0
    pictures, cells = torch.zeros(32, 32, 32, 3, dtype=torch.uint8), torch.full((32, 4, 4, 4, 7), torch.nan)
    pictures[:, 12:20, 12:20], pictures[long, 12:20] = 200, 200
    traits = (2 * long.float() - 1)[:, None].expand(32, 7)
    cells[:, :, 1:3, 1:3] = traits[:, None, None, None]
    losses = ShapeLesson(network).learn(pictures[:, None].expand(-1, 4, -1, -1, -1), pictures, cells, traits, 360, 2e-3)
    assert max(losses.values()) < 0.2  # a constant has 0.85
    readers = network.shape_matching.camera, network.shape_matching.target
    assert not any(weight.requires_grad for reader in readers for weight in reader.parameters())


def test_targets_that_are_read_once_give_the_same_actions_and_are_then_forgotten():
    network = network_of(32)
    first, second = ({key: torch.randint(256, (3, 32, 32, 3)).byte() for key in ("camera", "target")} for _ in range(2))
    expected = [network(obs).policy.output for obs in (first, second)]
    with network.same_targets(first["target"]):
        assert network(first).policy.output.equal(expected[0])
    assert network(second).policy.output.equal(expected[1])


@pytest.mark.system
def test_ppo_finishes_it_and_leaves_the_shapes_as_they_were_taught(tmp_path):
    small = (
        "num_envs=2",
        "train.minibatches=1",
        "train.teacher.replay_episodes=2",
        "episodes=1",
        "mask_loss.start_step=0",
        SMALL_PICTURES,
    )
    arguments = "task=PandaGraspNovel", "recipe=robust", *small, "train.teacher.imitation_until_step=24", "resume=true"
    stages = []
    for steps in (24, 48):
        maskppo("train", *arguments, f"max_steps={steps}", f"run_dir={tmp_path}")
        stages.append(isaac_maskppo.load_policy(tmp_path).network.shape_matching)
    assert "losses/seen_shape" in logged(tmp_path)[0] and "losses/a_loss" in logged(tmp_path)[1]
    taught, finished = (stage.state_dict() for stage in stages)
    assert {name.split(".")[0] for name in taught if not taught[name].equal(finished[name])} == {"modulation"}
    assert "true shapes" in how_trained(open_checkpoint(tmp_path))


@pytest.mark.system
def test_a_worker_plays_in_the_learners_place(tmp_path, monkeypatch, refused):
    play, rounds, shared = Workers.play, [], []

    def watched(workers, noise):
        rounds.append(play(workers, noise))
        shared.append(workers.weights.clone())
        return rounds[-1]

    monkeypatch.setattr(Workers, "play", watched)
    monkeypatch.setattr(Player, "play", None)  # in this process only
    small = "num_envs=2", "train.minibatches=1", "train.teacher.replay_episodes=2", "episodes=1", "max_steps=72"
    arguments = "task=PandaGraspNovel", "recipe=robust", *small, SMALL_PICTURES, "train.teacher.workers=1"
    maskppo("train", *arguments, f"run_dir={tmp_path / 'run'}")
    assert len(logged(tmp_path / "run")) == 3 and not rounds[0].camera.equal(rounds[2].camera)
    assert not shared[0].equal(shared[1])
    assert not multiprocessing.active_children()
    assert "no video" in refused("train", *arguments, "capture_video=true", f"run_dir={tmp_path / 'filmed'}")


@pytest.mark.parametrize(
    ("stop", "status", "said"), [(signal.SIGTERM, 143, "Stopped at step 48"), (signal.SIGKILL, 1, "Step 24 is saved")]
)
def test_a_signal_that_reaches_a_worker_loses_no_training(stop, status, said, tmp_path, monkeypatch, capsys):
    play, rounds = Workers.play, []

    def signalled(workers, noise):
        if rounds:
            (worker,) = multiprocessing.active_children()
            os.kill(worker.pid, stop)
            if stop == signal.SIGTERM:  # a scheduler signals the whole group
                signal.raise_signal(stop)
            play(workers, noise)  # a round that it may have finished by then
        rounds.append(play(workers, noise))
        return rounds[-1]

    monkeypatch.setattr(Workers, "play", signalled)
    small = "num_envs=2", "train.minibatches=1", "train.teacher.replay_episodes=2", SMALL_PICTURES
    arguments = "task=PandaGraspNovel", "recipe=robust", *small, "train.teacher.workers=1", f"run_dir={tmp_path}"
    assert main(["train", *arguments]) == status and said in capsys.readouterr().err
    assert open_checkpoint(tmp_path).step == 24 * len(rounds) and not multiprocessing.active_children()


def test_a_worker_takes_up_the_latest_weights(monkeypatch):
    cfg = TrainingSettings.picked(
        compose(["task=PandaGraspNovel", "recipe=robust", "num_envs=1", "rl_device=cpu"]).values
    )
    cfg.fix_schedule(12)
    first, later = network_of(128), network_of(128)
    for weight in later.parameters():
        weight.data.add_(1)
    weights, played_with = flattened(first.state_dict().values()), []

    def between_rounds(episodes):
        weights.copy_(flattened(later.state_dict().values()))
        if len(played_with) == 2:
            raise EOFError

    learner = SimpleNamespace(recv=lambda: 0.0, send=between_rounds)
    monkeypatch.setattr(Player, "play", lambda player, noise: played_with.append(player._network) or torch.zeros(1))
    with pytest.raises(EOFError):
        demonstrations._serve(learner, cfg, 1, pickle.dumps((first, {})), weights)
    torch.testing.assert_close(played_with[1].state_dict(), later.state_dict(), rtol=0, atol=0)


def test_shapes_that_nobody_would_teach_are_refused(refused):
    untaught = "task=PandaGraspNovel", "recipe=long", "train.params.network.shape_matching=true"
    assert "beside a teacher" in refused("train", *untaught)
