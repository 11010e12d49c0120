import base64
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
import trimesh
from helpers import ROOT, TINY, maskppo, read_json
from PIL import Image
from sim.test_importer import textured_bar

import isaac_maskppo
from isaac_maskppo.sim.rotations import compose, quat_conjugate, quat_rotate
from isaac_maskppo.utils.files import digest_of


@pytest.mark.system
@pytest.mark.parametrize("name", ["pretrained", "pretrained-novel", "pretrained-robust", "pretrained-sealed", "Atari"])
def test_onnxruntime_matches_torch_over_a_whole_episode(name, request, tmp_path):
    task_name = "Atari" if name == "Atari" else "PandaGraspDumbbell"
    checkpoint = request.getfixturevalue("released") if name == "Atari" else name
    Image.new("RGB", (9, 9), "red").save(tmp_path / "photo.png")
    shown = [f"task.target_picture={tmp_path}/photo.png"] if name == "pretrained-novel" else []
    maskppo("export", f"checkpoint={checkpoint}", *shown, f"out={tmp_path}/agent.onnx")
    session, policy = (
        onnxruntime.InferenceSession(tmp_path / "agent.onnx"),
        isaac_maskppo.load_policy(checkpoint, "cpu"),
    )
    count = 1 if task_name == "Atari" else 3  # neither is the size that it was traced with
    task = isaac_maskppo.make(task_name, count, rl_device="cpu", overrides=["task.step_limit=150"] * (count == 1))
    obs, done = task.reset()["obs"], torch.zeros(1)
    hidden = cell = np.zeros((count, *policy.network.state_shape), np.float32)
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


def described(path):
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    facts = json.loads(metadata["isaac_maskppo"])
    files = {name: io.BytesIO(base64.b64decode(text)) for name, text in facts["target_pictures"].items()}
    return facts, {name: np.array(Image.open(file)) for name, file in files.items()}


def test_the_file_says_how_to_use_it_and_that_is_true(tmp_path):
    maskppo("export", "checkpoint=pretrained-ppo", f"out={tmp_path}/a.onnx")
    facts, pictures = described(tmp_path / "a.onnx")
    task = isaac_maskppo.make(
        num_envs=1, rl_device="cpu", overrides=["~task.objects.wrap", "~task.objects.tennis_case"]
    )
    assert (pictures["dumbbell"] == task.reset()["obs"]["target"][0].numpy()).all()
    assert facts["inputs"]["camera"]["layout"] == "NHWC" and facts["inputs"]["camera"]["range"] == [0, 255]
    assert facts["mask_grids"]["camera"] == {"shape": [16, 16], "stride": 8, "offset": 3.5}
    assert facts["checkpoint_sha256"] == digest_of(ROOT / "assets/policies/pretrained-ppo.pth")
    assert facts["version"] == isaac_maskppo.__version__ and facts["step_seconds"] == 0.15

    mount = torch.tensor([*facts["camera"]["position"], *facts["camera"]["quaternion_xyzw"]])
    camera = compose(task.sim.body_poses()[0, task.scene.hand_body], mount)
    ahead, left, up = quat_rotate(quat_conjugate(camera[3:]), task.target_pose()[0, :3] - camera[:3])
    column, row, _ = np.array(facts["camera"]["intrinsics"]) @ [-left / ahead, -up / ahead, 1]
    assert task.target_pixels()[0].nonzero().float().mean(0).tolist() == pytest.approx([row, column], abs=1)
    task.step(torch.tensor([[1.0, -1.0, 1.0]]))
    assert (task.arm.goal[0, [0, 1, 3]] * torch.tensor([1, -1, 1])).tolist() == pytest.approx(facts["action"]["scale"])


def check_that_a_run_from_it_needs_no_cache(name, tmp_path, monkeypatch, refused):
    def clear_cache(path):
        monkeypatch.setenv("MASKPPO_CACHE", str(tmp_path / f"{name} cache" / path))

    maskppo("train", f"checkpoint={name}.pth", "max_iterations=2", "run_dir=tuned")
    run = shutil.move("tuned", f"moved_{name}")
    clear_cache("a")
    shutil.rmtree(tmp_path / "another machine", ignore_errors=True)
    maskppo("eval", f"checkpoint={run}", "episodes=1")
    shutil.rmtree(tmp_path / run / "packed")  # as earlier releases stored it
    maskppo("eval", f"checkpoint={run}", "episodes=1")
    shutil.rmtree(tmp_path / f"{name} cache")
    complaint = refused("eval", f"checkpoint={run}", "episodes=1")
    assert f"checkpoint={name}.pth" in complaint
    assert {"run": "task.objects.bar.mesh=bar.obj", "pooled": "task.pool=FOLDER"}[name] in complaint
    isaac_maskppo.load_policy(f"{name}.pth")
    maskppo("export", f"checkpoint={run}", f"out={run}.pth")
    monkeypatch.setenv("MASKPPO_CACHE", str(tmp_path / "another machine"))


@pytest.mark.system
def test_a_packed_checkpoint_opens_after_its_meshes_have_gone(tmp_path, monkeypatch, refused):
    (tmp_path / "scans").mkdir()
    for name in ("b", "c"):
        trimesh.creation.box((0.08, 0.05, 0.04)).export(tmp_path / f"scans/{name}.stl")
    textured_bar(tmp_path / "scans")
    Image.new("RGB", (40, 30), (0, 90, 0)).save(tmp_path / "scans/photo.png")
    maskppo(
        "train", *TINY, "max_iterations=1", "+task.objects.bar.mesh=scans/bar.obj", "task.target=bar", "run_dir=run"
    )
    pool = "task=PandaGraspNovel", "task.pool=scans", "task.target=bar", "task.target_picture=scans/photo.png"
    maskppo("train", *TINY, "max_iterations=1", *pool, "run_dir=pooled")
    for run in ("run", "pooled", "pooled"):  # its own output may be replaced
        maskppo("export", f"checkpoint={run}", f"out={run}.pth")
    assert "is an input" in refused("export", "checkpoint=run", "out=run/nn/last.pth")
    shutil.rmtree(tmp_path / "scans")
    monkeypatch.setenv("MASKPPO_CACHE", str(tmp_path / "another machine"))
    assert "bar.obj" in refused("eval", "checkpoint=run", "episodes=1")
    for run in ("run", "pooled"):
        maskppo("eval", f"checkpoint={run}.pth", "episodes=1", f"out={run}.json")
        assert list(read_json(f"{run}.json")["targets"]) == ["bar"]
    for run in ("run", "pooled"):
        check_that_a_run_from_it_needs_no_cache(run, tmp_path, monkeypatch, refused)
    maskppo("export", "checkpoint=run.pth", "out=run.onnx")
    red, _, blue = described("run.onnx")[1]["bar"].reshape(-1, 3).T.astype(int)
    assert (red > blue + 100).any() and (blue > red + 100).any()  # its texture came along
