"""Gymnasium, plain rl-games, wandb and the doctor."""

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium.utils.env_checker import check_env
from helpers import DOUBLES, ROOT, SMALL_PICTURES, TINY, logged, maskppo
from rl_games.torch_runner import Runner
from toy import Squares, toy_agent

import isaac_maskppo
from isaac_maskppo.cli.common import load_config
from isaac_maskppo.cli.main import main
from isaac_maskppo.training.loading import open_checkpoint


def test_the_gymnasium_environment_passes_its_checker_and_shows_the_episodes_end():
    env = gymnasium.make("isaac_maskppo:PandaGraspDumbbell-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    policy, (obs, _) = isaac_maskppo.load_policy("pretrained", "cpu"), env.reset(seed=1)
    for step in range(1, 13):
        action = policy.act({key: torch.from_numpy(image[None]) for key, image in obs.items()}).action[0].numpy()
        obs, reward, terminated, truncated, info = env.step(action)
        assert (terminated, truncated) == (step == 12, False)
    assert reward == info["is_success"] and env.render().shape == (512, 512, 3)
    assert not np.array_equal(obs["camera"], env.unwrapped._task.obs_buf["camera"][0])  # that is the next episode's


@pytest.mark.parametrize("size", ["lite", "fast"])
def test_the_documented_rl_games_yaml_trains_and_plays_there_and_here(tmp_path, capsys, refused, size):
    config = yaml.safe_load((ROOT / "docs/mask.yaml").read_text())
    config["params"]["config"].update(train_dir=str(tmp_path), num_actors=2, minibatch_size=24, max_epochs=1)
    config["params"]["config"]["player"]["games_num"] = 1
    config["params"]["network"]["size"] = size
    isaac_maskppo.register()
    runner = Runner()
    runner.load(config)
    runner.run({"train": True})
    (saved,) = tmp_path.glob("*/nn/last_*.pth")
    runner.run({"train": False, "play": True, "checkpoint": str(saved)})
    assert "av reward" in capsys.readouterr().out

    contents = torch.load(saved, weights_only=False)
    compiled = {f"_orig_mod.{key}": value for key, value in contents["model"].items()}
    torch.save({**contents, "model": compiled, "last_mean_rewards": np.float32(0.5)}, tmp_path / "compiled.pth")
    for path in (saved, tmp_path / "compiled.pth"):
        attention = isaac_maskppo.load_policy(path, "cpu").network.policy.attention.weight
        assert attention.equal(contents["model"]["a2c_network.agent.policy.attention.weight"])
    assert "task=PandaGraspDumbbell" in refused("eval", f"checkpoint={saved}", "episodes=1")
    given = f"checkpoint={saved}", "task=PandaGraspDumbbell", "episodes=1"
    maskppo("eval", *given)
    assert "rl-games' own PPO for 24 steps" in capsys.readouterr().out
    maskppo("explain", *given, "methods=[mask]", "video=null", f"out={tmp_path}/page")
    assert "Resume it there" in refused("train", f"checkpoint={saved}")


@pytest.mark.parametrize("launcher", ["IsaacGymEnvs", "Isaac Lab"])
def test_an_rl_games_checkpoint_plays_the_task_in_its_runs_files(launcher, tmp_path, refused):
    files = {"run.json": '{"library": "rl_games", "task": "Isaac-PandaGraspWrap"}'}
    files["params/env.yaml"] = (
        "overrides: [task.sensors.size=64, 'task=their_module:Theirs']\nsize: !!python/tuple [1, 2]"
    )
    if launcher == "IsaacGymEnvs":
        files = {"config.yaml": "task: {name: PandaGraspWrap, seed: '${..seed}', sensors: {size: 64}}"}
    for name in ("params", "nn"):
        (tmp_path / name).mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    weights = {"model": open_checkpoint("pretrained").state["model"]}
    for name in ("nn/agent.pth", "copy.pth"):
        torch.save(weights, tmp_path / name)
    task = load_config([f"checkpoint={tmp_path}/nn/agent.pth"]).config.values["task"]
    assert (task["name"], task["target"], task["sensors"]["size"]) == ("PandaGraspWrap", "wrap", 64)
    assert "which task" in refused("eval", f"checkpoint={tmp_path}/copy.pth")
    assert "which task" in refused("compare", "pretrained", tmp_path / "copy.pth")


class BareImages(Squares):
    """No dictionary, floats, and a picture that is not square."""

    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.spaces.Box(0, 1, (12, 16, 3), np.float32)

    def _observe(self):
        return {"obs": super()._observe()["obs"]["camera"][:, :12] / 255}


@pytest.mark.slow
def test_stock_ppo_learns_someone_elses_image_task_with_the_mask_network(tmp_path):
    stock = {"normalize_advantage": True, "normalize_input": False, "bounds_loss_coef": 0, "entropy_coef": 0}
    stock.update(lr_schedule=None, clip_value=False, truncate_grads=True, value_bootstrap=False, max_epochs=25)
    agent = toy_agent(
        tmp_path, task=BareImages(), algo="a2c_continuous", network={"mask_loss": {"weight": 0.01}}, **stock
    )
    agent.train()
    assert agent.game_rewards.get_mean() > 0.8 and agent.model.a2c_network.masks[0].shape == (16, 2, 2)


@pytest.fixture
def offline_wandb(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    import wandb

    yield wandb
    wandb.teardown()


def test_wandb_gets_config_curves_videos_and_the_result_and_resumes_its_run(offline_wandb, tmp_path):
    run, video = tmp_path / "run", ("capture_video=True", "capture_video_len=2", SMALL_PICTURES)
    maskppo("train", *TINY, *video, "max_iterations=1", "wandb_activate=True", "wandb_group=g 1", f"run_dir={run}")
    maskppo("train", f"checkpoint={run}", "max_iterations=2")
    first, second = sorted(run.glob("wandb/offline-run-*/run-*.wandb"))
    assert first.name == second.name
    for expected in (
        b"success_rate",
        b"mask/policy_mean",
        b"eval/success_rate",
        b"g 1",
        b"max_steps",
        b"masks/training",
    ):
        assert expected in first.read_bytes()
    assert b"eval/success_rate" in second.read_bytes()
    assert len(list(first.parent.glob("files/media/videos/masks/*.gif"))) == 2


@pytest.mark.parametrize("broken", ["init", "log"])
def test_a_wandb_failure_does_not_stop_training(offline_wandb, broken, tmp_path, monkeypatch, capsys):
    def fail(*arguments, **options):
        raise ConnectionError("no network")

    monkeypatch.setattr(offline_wandb if broken == "init" else offline_wandb.Run, broken, fail)
    maskppo("train", *TINY, SMALL_PICTURES, "max_iterations=2", "wandb_activate=True", f"run_dir={tmp_path}/run")
    assert len(logged(tmp_path / "run")) == 2 and capsys.readouterr().err.count("wandb failed") == 1


@pytest.mark.system
def test_the_doctor_passes_a_sound_installation(capfd, monkeypatch):
    monkeypatch.setattr("isaac_maskppo.cli.doctor.BACKENDS", ["mujoco"])  # test_conformance.py checks the others
    assert main(["doctor"]) == 0
    printed = capfd.readouterr().out
    assert "ok      teacher grasps" in printed and "np.float" in printed and "rl-games" in printed


def test_the_doctor_survives_a_simulator_that_crashes(capfd, tmp_path, monkeypatch):
    (tmp_path / "isaacgym").mkdir()
    (tmp_path / "isaacgym/__init__.py").write_text((DOUBLES / "isaacgym/__init__.py").read_text())
    (tmp_path / "isaacgym/gymapi.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("isaac_maskppo.cli.doctor.BACKENDS", ["isaacgym"])
    assert main(["doctor"]) == 1
    assert "crashed with signal 9" in capfd.readouterr().out
