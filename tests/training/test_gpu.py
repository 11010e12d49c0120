"""`make gpu-check` runs these."""

import pytest
import torch
from helpers import logged, maskppo, read_json

import isaac_maskppo

pytestmark = pytest.mark.gpu


def test_the_gpu_is_the_default_and_plays_like_the_cpu():
    obs = isaac_maskppo.make(num_envs=8, sim="mujoco").reset()["obs"]
    assert obs["camera"].is_cuda and obs["camera"].dtype == torch.uint8
    on_gpu, on_cpu = (isaac_maskppo.load_policy("pretrained", device).act(obs) for device in ("auto", "cpu"))
    assert on_gpu.action.is_cuda
    for one, other in zip(on_gpu, on_cpu):
        torch.testing.assert_close(one.cpu(), other, atol=0.02, rtol=0)  # TF32 convolutions


def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(tmp_path):
    maskppo(
        "train", "sim=mujoco", "recipe=quick", "num_envs=8", "max_iterations=2", "episodes=8", f"run_dir={tmp_path}"
    )
    for iterations, device in ((3, "cpu"), (4, "cuda:0")):
        maskppo("train", "sim=mujoco", f"checkpoint={tmp_path}", f"max_iterations={iterations}", f"rl_device={device}")
    assert len(logged(tmp_path)) == 4 and read_json(tmp_path / "eval.json")["step"] == 384


def test_a3c_workers_use_the_gpu(tmp_path):
    sizes = "train.workers=2", "max_steps=2000", "episodes=1", "task.step_limit=50"
    maskppo("train", "task=Atari", "recipe=quick", "rl_device=cuda:0", *sizes, f"run_dir={tmp_path}")
    assert logged(tmp_path)[-1]["step"] >= 2000


@pytest.mark.parametrize("command", ["explain", "audit"])
def test_explanations_run_on_the_gpu(command, tmp_path):
    maskppo(command, "checkpoint=pretrained", "sim=mujoco", "episodes=2", "frames=3", f"out={tmp_path}")
    assert list(tmp_path.glob("*.html"))
