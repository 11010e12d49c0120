"""IsaacGymEnvs' real launcher, over the double. `.ci/python38` runs these."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
import yaml
from helpers import DOUBLES, ROOT, maskppo

needs_gym = pytest.mark.skipif(
    sys.version_info >= (3, 9) or not find_spec("gym"), reason="the launcher needs Python 3.8"
)
ON_A_CPU = "sim_device=cpu", "rl_device=cpu", "pipeline=cpu", "headless=True", "num_envs=4"


@pytest.fixture
def launcher(reference_data, tmp_path):
    """Its own tasks need the real Isaac Gym, so the copy has none."""
    shutil.copytree(reference_data / "isaacgymenvs/isaacgymenvs", tmp_path / "clone/isaacgymenvs")
    (tmp_path / "clone/isaacgymenvs/tasks.py").write_text("isaacgym_task_map = {}\n")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (DOUBLES, ROOT, tmp_path / "clone")))}

    def run(*arguments):
        command = [sys.executable, "-m", "isaac_maskppo", "isaacgymenvs", *ON_A_CPU, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
        return result.stdout

    return run


@needs_gym
def test_it_trains_records_and_tests_with_the_launchers_own_keys(launcher, tmp_path, request):
    launcher("seed=7", "max_iterations=2", "experiment=mine", "capture_video=True", "capture_video_len=5")
    (saved,) = tmp_path.glob("runs/mine_*/nn/last_*.pth")
    (video,) = tmp_path.glob("videos/*/*.mp4")
    assert torch.load(saved, weights_only=False)["epoch"] == 2 and video.stat().st_size > 5000
    said = launcher("test=True", f"checkpoint={saved}", "train.params.config.player.games_num=4", "seed=7")
    assert "av reward" in said and "use_gpu_pipeline: False" in said and said.count("seed: 7") >= 3
    request.getfixturevalue("gymapi")
    maskppo("eval", f"checkpoint={saved}", "episodes=1", "sim=isaacgym", "sim_device=cpu")


def test_the_task_takes_what_multi_gpu_adds(gymapi, tmp_path):
    from isaac_maskppo.cli.isaacgymenvs import LaunchedGrasp

    section = yaml.safe_load((ROOT / "cfg/task/PandaGraspDumbbell.yaml").read_text())
    section["env"]["numEnvs"] = 2
    LaunchedGrasp({**section, "rank": 0, "rl_device": "cpu"}, "cpu", "cpu", 1, True, False, True)
    assert gymapi.LIVE_SIMS[0].devices == (0, 0)  # it draws where it simulates, whatever it was given


@pytest.mark.skipif(bool(find_spec("isaacgymenvs")), reason="IsaacGymEnvs is installed")
def test_without_it_the_message_says_how_to_install_it(refused):
    assert "pip install -e" in refused("isaacgymenvs")
