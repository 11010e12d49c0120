"""Recordings of many episodes: as `record` writes them, as users save them, and as LeRobot lays them out."""

import numpy as np
import pytest
import torch
from helpers import maskppo, read_json
from signals import SIDE, SPOT, bright, sees_light

import isaac_maskppo
from isaac_maskppo import Inspector, UserError
from isaac_maskppo.contracts.observation import Camera
from isaac_maskppo.policies.lerobot.agent import Chunking
from isaac_maskppo.reports.outputs import Writer, output_tree
from isaac_maskppo.sources.recordings.fitting import Input
from isaac_maskppo.sources.recordings.recording import Recording, UnopenedRecording
from isaac_maskppo.sources.recordings.stores import open_store

LENGTHS = [3, 5, 2, 4]


def saved(path, **more):
    """The state is the frame's number, and the signal is on in the odd ones."""
    frames = np.arange(sum(LENGTHS))
    arrays = {
        "camera": np.stack([bright(frame % 2) for frame in frames]),
        "state": np.stack([frames, -frames], 1).astype(np.float64),
        "action": frames % 2,
        "episode": np.repeat([7, 3, 9, 4], LENGTHS),
    }
    np.savez_compressed(path, **{**arrays, **more})
    return path


def test_an_npz_keeps_its_state_and_its_episodes(tmp_path):
    seen = set()

    def policy(obs):
        assert list(obs) == ["camera", "state"]
        seen.update(obs["state"][:, 0].tolist())
        return sees_light(obs["camera"])

    inspector = Inspector(policy, saved(tmp_path / "a.npz"), inputs={"camera": {"range": (0, 255)}})
    assert [one["steps"] for one in inspector.explain(methods=["occlusion"])["episodes"]] == LENGTHS
    assert seen == set(range(14))
    seen.clear()
    inspector.explain(tmp_path / "out", episode=[3], methods=["occlusion"], video=None)
    assert seen == {0, 10, 11, 12, 13}, "only that episode is played, once the first frame has shown the setup"
    heat = np.load(tmp_path / "out/episode_3.npz")["policy_occlusion"]
    assert len(heat) == 4 and np.argmax(heat[1].sum(1)) * SIDE / 16 in np.arange(SPOT[0].start - 3, SPOT[0].stop, 0.5)
    assert inspector.audit(methods=["occlusion"], frames=3)["frames"] == 14
    with pytest.raises(UserError, match="episodes 0 to 3"):
        inspector.explain(episode=4)
    with pytest.raises(UserError, match="use `forecast`"):
        inspector.shortcuts()


def test_a_memory_and_a_stack_of_frames_begin_afresh_in_each_episode(tmp_path):
    shades = np.arange(14, dtype=np.uint8)[:, None, None, None] + np.zeros((14, 8, 8, 3), np.uint8)
    store = open_store(saved(tmp_path / "a.npz", camera=shades))
    stack = Input((3, 8, 8), np.dtype(np.uint8), Camera("image", (3, 8, 8), known_channels="grey"))
    rows = Recording(UnopenedRecording(store, {"image": stack})).rows({1: [0, 1, 4], 3: [3]})
    assert [row.obs[0, :, 0, 0].tolist() for row in rows] == [[3, 3, 3], [3, 3, 4], [5, 6, 7], [11, 12, 13]]

    def counting(obs, state):
        state = torch.zeros(len(obs["state"]), 1) if state is None else torch.as_tensor(state)
        return (state + 1).numpy(), (state + 1).numpy()

    Inspector(counting, store.path).explain(tmp_path, methods=["occlusion"], frames=3, video=None)
    assert np.load(tmp_path / "episode_2.npz")["action"].ravel().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("episode", "words"), [(np.arange(14) % 2, "do not lie together"), (np.array(LENGTHS), "a number for each frame")]
)
def test_episodes_that_could_be_misread_are_refused(episode, words, tmp_path):
    with pytest.raises(UserError, match=words):
        open_store(saved(tmp_path / "a.npz", episode=episode))


def test_what_is_recorded_is_what_the_policy_saw_and_did_and_no_episode_of_evaluation(tmp_path):
    out = tmp_path / "my run.NPZ"
    maskppo("record", "checkpoint=pretrained-ppo", "episodes=3", "num_envs=2", f"out={out}")
    arrays = np.load(out)
    assert arrays["episode"].tolist() == [0] * 12 + [1] * 12 + [2] * 12
    assert arrays["segmentation"].shape == (36, 128, 128) and arrays["segmentation"].any()
    maskppo(
        "explain", "checkpoint=pretrained-ppo", f"recording={out}", "methods=[mask]", "video=none", f"out={tmp_path}"
    )
    assert len(read_json(tmp_path / "explain.json")["episodes"]) == 3
    again = np.load(tmp_path / "episode_2.npz")["action"].clip(-1, 1)
    assert np.allclose(again, arrays["action"][24:], atol=1e-4)
    task = isaac_maskppo.make("PandaGraspDumbbell", 3)
    task.begin_evaluation(42, 3)
    evaluated = task.reset()["obs"]["camera"].cpu().numpy()
    assert not any(np.array_equal(one, other) for one in evaluated for other in arrays["camera"][::12])


def test_record_says_what_is_wrong_before_it_plays(refused):
    assert "out=FILE.npz" in refused("record", "policy=teacher")
    assert "does not suit" in refused("record", "policy=teacher", "out=a.npz", "format=LeRobot")


def test_a_dataset_replaces_only_a_dataset_and_only_when_told(tmp_path):
    def write(text, overwrite):
        with output_tree(tmp_path / "out", ["meta"], Writer("record", overwrite)) as draft:
            (draft / "meta").mkdir(parents=True)
            (draft / "meta/info").write_text(text)

    write("first", False)
    with pytest.raises(UserError, match="overwrite=true"):
        write("second", False)
    write("third", True)
    (tmp_path / "out/notes.txt").touch()
    with pytest.raises(UserError, match=r"notes\.txt"):
        write("fourth", True)
    assert (tmp_path / "out/meta/info").read_text() == "third" and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(("plays", "ensembling"), [(2, None), (1, np.log(2))])
def test_each_row_has_its_own_queue_of_actions_and_its_own_history(plays, ensembling):
    """At step t a row plans [10 t, 10 t + 1, 10 t + 2]. The second row's episode ends after one step."""
    chunking, state, played = Chunking(["image"], 2, plays, ensembling), None, []
    for step in range(4):
        obs = torch.full((2, 1), step)
        plans = chunking.recalled(obs, state)
        assert chunking.frames(obs, plans)[0][:, 0].tolist() == [max(0, step - 1), max(min(step, 1), step - 1)]
        rows = (plans.steps % plays == 0).nonzero().flatten()
        chunks = (10.0 * step + torch.arange(3))[None, :, None].expand(len(rows), -1, -1)
        action, plans = chunking.popped(chunking.with_chunks(plans, rows, chunks))
        played.append(action[:, 0].tolist())
        state = chunking.seen(obs, plans).memory
        for part in state if step == 0 else ():
            part[1] = 0
    queued = [[0, 0], [1, 10], [20, 11], [21, 30]]
    averaged = [[0, 0], [6 / 1.5, 10], [12.5 / 1.75, 21 / 1.5], [30 / 1.75, 30 / 1.75]]  # each newer plan counts half
    assert np.allclose(played, queued if ensembling is None else averaged)
