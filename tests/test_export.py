import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, maskppo

import isaac_maskppo


@pytest.mark.parametrize("name", ["pretrained", "pretrained-ppo", "Atari"])
def test_onnxruntime_matches_torch_over_a_whole_episode(name, request, tmp_path):
    task_name = "Atari" if name == "Atari" else "PandaGraspDumbbell"
    checkpoint = request.getfixturevalue("released") if name == "Atari" else name
    maskppo("export", f"checkpoint={checkpoint}", f"out={tmp_path}/agent.onnx")
    session, policy = (
        onnxruntime.InferenceSession(tmp_path / "agent.onnx"),
        isaac_maskppo.load_policy(checkpoint, "cpu"),
    )
    count = 1 if task_name == "Atari" else 3  # neither is the size that it was traced with
    task = isaac_maskppo.make(task_name, count, rl_device="cpu", overrides=["task.step_limit=150"] * (count == 1))
    obs, done = task.reset()["obs"], torch.zeros(1)
    hidden = cell = np.zeros((count, policy.network.memory.hidden_channels, *policy.network.mask_shape), np.float32)
    while not done.any():
        images = {key: value.numpy() for key, value in (obs if isinstance(obs, dict) else {"obs": obs}).items()}
        *found, hidden, cell = session.run(None, {**images, "hidden": hidden, "cell": cell})
        output = policy.act(obs)
        for theirs, ours in zip(found, output):
            np.testing.assert_allclose(theirs, ours, atol=1e-4, rtol=0)
        result, _, done, _ = task.step(output.action)
        obs = result["obs"]
    assert [output.name for output in session.get_outputs()][:4] == list(output._fields)
    if task_name != "Atari":
        example = shutil.copy(ROOT / "docs/run_onnx.py", tmp_path)
        source = (tmp_path / "run_onnx.py").read_text()
        assert len(source.splitlines()) <= 10 and "import isaac" not in source and "torch" not in source
        assert subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True).stdout.count(b"\n") == 12
