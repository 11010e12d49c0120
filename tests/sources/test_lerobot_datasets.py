"""LeRobot's datasets as people have them: in each format, with other names, and partly downloaded."""

import json

import numpy as np
import pytest
from datasets_on_disk import write_dataset
from helpers import maskppo

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.contracts.recording import INSTRUCTION, text_of
from isaac_maskppo.sources.recordings.fitting import Input
from isaac_maskppo.sources.recordings.recording import Recording, UnopenedRecording
from isaac_maskppo.sources.recordings.stores import open_store

LENGTHS = [3, 5, 2, 4]
WRIST, STATE = "observation.images.wrist", "observation.state"
VERSIONS = pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])


def dataset(root, version, cameras=(WRIST,), state=STATE, action="action"):
    """The state is the frame's number, and the picture is 16 times that. The instruction changes at every frame."""
    episodes = [
        {
            **dict.fromkeys(cameras, (16 * frames[:, None, None, None] + np.zeros((24, 32, 3))).astype(np.uint8)),
            state: np.stack([frames, -frames], 1),
            action: np.stack([frames / 2, frames], 1),
            "next.reward": frames,
            "task_index": frames % 2,
        }
        for frames in np.split(np.arange(14), np.cumsum(LENGTHS)[:-1])
    ]
    return write_dataset(root / "my data", episodes, version, ["Push it", "Pull it"], ["pan", "grip"])


def panning(obs):
    """Only its first joint looks."""
    return np.stack([obs[WRIST][:, :8, :8].mean((1, 2, 3)) / 32, obs[STATE][:, 0]], 1).astype(np.float32)


@VERSIONS
def test_it_gives_cameras_state_actions_and_each_frames_text_by_the_policys_names(version, tmp_path):
    wanted = {"wrist": Input((24, 32, 3), np.dtype(np.uint8)), "joints": Input((2,))}
    recording = Recording(UnopenedRecording(open_store(dataset(tmp_path, version)), wanted))
    recording.give_instructions()
    rows = list(recording.rows({0: [2], 1: [0, 1], 3: [3]}))
    assert recording.lengths == LENGTHS and recording.joints == ["pan", "grip"]
    assert [row.obs["joints"][0, 0] for row in rows] == [row.action[1] for row in rows] == [2, 3, 4, 13]
    assert [round(row.obs["wrist"].float().mean().item() / 16) for row in rows] == [2, 3, 4, 13]
    assert [text_of(row.obs[INSTRUCTION][0]) for row in rows] == ["Push it", "Pull it", "Push it", "Pull it"]
    recording.give_instructions("Wave")
    assert text_of(recording.first_row().obs[INSTRUCTION][0]) == "Wave"


def test_openpis_names_are_read(tmp_path):
    store = open_store(dataset(tmp_path, "v2.0", ["image", "wrist_image"], "state", "actions"))
    recording = Recording(UnopenedRecording(store, {}))
    assert list(recording.observation_space) == ["image", "wrist_image", "state"]
    assert recording.has_actions and recording.joints == ["pan", "grip"]


@pytest.mark.parametrize(("version", "lost", "left"), [("v2.1", "0", [1, 2, 3]), ("v3.0", "0 to 1", [2, 3])])
def test_episodes_without_their_video_are_named_and_others_keep_their_numbers(version, lost, left, tmp_path, capsys):
    root = dataset(tmp_path, version)
    (root / f"videos/{WRIST}-0.mp4").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    inspector = Inspector(panning, root, inputs={WRIST: {"range": (0, 255)}})
    assert f"left out: {lost}." in capsys.readouterr().err
    assert [one["episode"] for one in inspector.explain(methods=["occlusion"])["episodes"]] == left
    inspector.explain(tmp_path / "out", episode=3, methods=["occlusion"], frames=3, video=None)
    assert np.load(tmp_path / "out/episode_3.npz")["action"][:, 1].tolist() == [10, 11, 12, 13]
    with pytest.raises(UserError, match=f"episodes {left[0]} to 3, and not 0"):
        inspector.explain(episode=0)


def test_a_camera_that_was_not_downloaded_costs_no_episode(tmp_path):
    root = dataset(tmp_path, "v2.1", [WRIST, "observation.images.top"])
    for video in root.glob("videos/*top*"):
        video.unlink()
    store = open_store(root)
    assert len(store.episodes) == 4 and WRIST in store.columns and "images.top is left out" in store.faults[0]


def test_a_dataset_that_cannot_be_read_says_why(tmp_path):
    root = dataset(tmp_path, "v3.0")
    for video in root.glob("videos/*"):
        video.unlink()
    with pytest.raises(UserError, match="Is all of it there"):
        open_store(root)
    (root / "meta/info.json").write_text(json.dumps({"codebase_version": "v9.0", "features": {}}))
    with pytest.raises(UserError, match="one of v2 or v3") as refusal:
        open_store(root)
    assert "convert" not in str(refusal.value).lower(), "LeRobot's converter uploads, and rewrites the dataset in place"


def test_an_audit_and_a_forecast_take_episodes_and_a_joint_by_its_name(tmp_path):
    inspector = Inspector(panning, dataset(tmp_path, "v3.0"), inputs={WRIST: {"range": (0, 255)}})
    keys = {"methods": ["occlusion"], "frames": 3, "checks": ["deletion"]}
    assert inspector.audit(episode=[0, "2-3"], **keys)["frames"] == 3 + 2 + 4
    assert inspector.forecast(episode=[1, 3], factors=["blur"])["frames"] == 5 + 4
    obs = {WRIST: np.random.default_rng(0).integers(0, 255, (1, 24, 32, 3), np.uint8), STATE: np.zeros((1, 2))}
    assert inspector.maps(obs, "occlusion", joint="Pan")["occlusion"][WRIST].any()
    assert not inspector.maps(obs, "occlusion", joint="grip")["occlusion"][WRIST].any()
    with pytest.raises(UserError, match="one of: pan, grip"):
        inspector.maps(obs, "occlusion", joint="grpi")


def test_game_steps_cuts_a_recording_without_a_warning(tmp_path, capsys):
    np.savez(tmp_path / "a.npz", camera=np.zeros((12, 128, 128, 3), np.uint8))
    keys = ["methods=[mask]", "video=none", "game_steps=10", "episode=0-0", f"out={tmp_path / 'out'}"]
    maskppo("explain", "checkpoint=pretrained-ppo", f"recording={tmp_path / 'a.npz'}", *keys)
    assert len(np.load(tmp_path / "out/episode_0.npz")["action"]) == 10 and "no effect" not in capsys.readouterr().err
