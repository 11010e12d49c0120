"""A recording in place of an environment."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import maskppo, read_json
from PIL import Image
from toy_envs import Patch
from wrapped_policies import as_onnx

from isaac_maskppo import Inspector
from isaac_maskppo.contracts.observation import Camera
from isaac_maskppo.reports.film import write_film
from isaac_maskppo.sources.recordings.fitting import Input
from isaac_maskppo.sources.recordings.recording import Recording, UnopenedRecording
from isaac_maskppo.sources.recordings.stores import open_store


@pytest.fixture(scope="module")
def patch_reader(tmp_path_factory):
    return as_onnx(Patch(), tmp_path_factory.mktemp("onnx"), batch=8)


@pytest.mark.parametrize("kind", ["video", "folder", "arrays"])
def test_a_recording_gets_the_page_and_the_open_loop_checks(kind, patch_reader, tmp_path, open_page):
    env = Patch()
    frames, infos = zip(*(env.reset(seed=seed) for seed in range(30)))  # six stretches, the fewest for a verdict
    large = np.array(frames).repeat(2, 1).repeat(2, 2)
    path = tmp_path / {"video": "my robot.MP4", "folder": "frames", "arrays": "run.npz"}[kind]
    if kind == "video":
        write_film(tmp_path / "a.mp4", large, 0.05)
        (tmp_path / "a.mp4").rename(path)
    elif kind == "folder":
        path.mkdir()
        for number, frame in enumerate(large):
            Image.fromarray(frame).save(path / f"frame_{number}.PNG")
    else:
        np.savez(path, pictures=large, segmentation=[info["patch"] for info in infos])
    agent = f"policy={patch_reader}", f"recording={path}", "methods=occlusion"
    maskppo("explain", *agent, "frames=3", f"out={tmp_path}")
    arrays = np.load(tmp_path / "episode_0.npz")
    assert np.abs(arrays["view"].astype(int) - frames).mean() < (8 if kind == "video" else 1e-9)
    assert "its actions change nothing" in open_page(tmp_path / "index.html").inner_text("body")
    maskppo("audit", *agent, "frames=27", f"out={tmp_path}")
    result = read_json(tmp_path / "audit.json")
    assert result["verdict"]["ranking"][0]["beats_random"] and result["undisturbed"] is None
    best = result["open_loop"][result["verdict"]["ranking"][0]["method"]]  # what the page shows is what decided
    leads = [own["mean"] - other["mean"] for own, other in zip(best["drop"], best["elsewhere"])]
    assert sum(leads) / len(leads) == pytest.approx(best["lead_over_random"]["mean"], rel=1e-4)
    assert result["methods"]["occlusion"]["pointing"] == (1 if kind == "arrays" else None)
    assert "frames of a recording" in open_page(tmp_path / "audit.html").inner_text("body")


def test_a_recording_is_stacked_and_made_grey_for_a_policy_that_wants_that(tmp_path):
    np.savez(
        tmp_path / "a.npz",
        frames=np.arange(10, 60, 10, np.uint8)[:, None, None, None].repeat(3, 3) + np.zeros((9, 9, 1), np.uint8),
    )
    recording = Recording(UnopenedRecording(open_store(tmp_path / "a.npz"), {"image": Input((4, 6, 6))}))
    seen = [row.obs for row in recording.episode(0)]
    assert [Camera("image", (4, 6, 6)).read(obs)[0, :, 0, 0].tolist() for obs in seen[1::3]] == [
        [10, 10, 10, 20],
        [20, 30, 40, 50],
    ]


def test_our_grasper_is_inspected_on_its_gymnasium_environment_and_on_a_video_of_it(tmp_path):
    env = gymnasium.make("PandaGraspDumbbell-v0")
    inspector, obs = Inspector("pretrained-ppo", env), env.reset(seed=3)[0]
    (mask,) = inspector.maps({key: one[None] for key, one in obs.items()}, "mask")["mask"]["camera"]
    assert mask.shape == (128, 128) and mask.max() > 0.5
    write_film(tmp_path / "a.mp4", [obs["camera"]] * 3, 0.1)
    maskppo("explain", "checkpoint=pretrained-ppo", f"recording={tmp_path}/a.mp4", "methods=mask", f"out={tmp_path}")
    first = np.load(tmp_path / "episode_0.npz")["policy_mask"][0]
    assert mask[tuple(8 * np.array(np.unravel_index(first.argmax(), first.shape)) + 4)] > 0.4


@pytest.mark.parametrize("is_flat", [False, True])
def test_an_onnx_files_inputs_find_their_arrays_by_shape(is_flat, tmp_path):
    class Sums(torch.nn.Module):
        def forward(self, picture, joints, force):
            return torch.stack([picture.flatten(1)[:, 5], joints.sum(1), force.sum(1)], 1)

    random = np.random.default_rng(0)
    log = {"cam": random.random((4, 8, 8, 3), "f"), "q": random.random((4, 3), "f"), "f": random.random((4, 2), "f")}
    np.savez(tmp_path / "log.npz", **log)
    example = tuple(torch.tensor(part[:1]).flatten(1 if is_flat else -1) for part in log.values())
    torch.onnx.export(Sums(), example, str(tmp_path / "p.onnx"), dynamo=False, input_names=["a", "b", "c"])
    inspector = Inspector(str(tmp_path / "p.onnx"), tmp_path / "log.npz", outputs=["action"])
    inspector.explain(tmp_path / "out", methods=["centre"], video=None)
    assert np.allclose(np.load(tmp_path / "out/episode_0.npz")["action"], Sums()(*map(torch.tensor, log.values())))


def test_a_map_is_not_judged_by_how_many_edges_its_regions_have(tmp_path):
    """The policy reacts to edges anywhere, and to one block's brightness. Scattered cells make the most edges."""
    frames = np.zeros((40, 32, 32, 3), np.uint8)
    frames[:, :, :16] = 200
    np.savez(tmp_path / "a.npz", frames=frames, episode=np.arange(40) // 5)

    def policy(obs):
        edges = np.abs(np.diff(obs / 255, axis=1)).sum((1, 2, 3)) / 200
        return np.stack([edges, obs[:, 8:24, :12].mean((1, 2, 3)) / 255], 1).astype("f")

    def block(probe):
        distance = (torch.arange(16) - 7.5).abs()[:, None].maximum((torch.arange(16) - 2.5).abs() * 4 / 3)
        return (20 - distance).expand(len(probe.image), -1, -1)

    inspector = Inspector(policy, tmp_path / "a.npz", inputs={"image": {"range": (0, 255)}})
    tested = inspector.audit(methods=[block], checks=["deletion"])["open_loop"]
    own, scattered = (np.mean([point["mean"] for point in tested[name]["drop"]]) for name in ("block", "random"))
    assert own < scattered and tested["block"]["outcome"] == "holds"
