"""Folders and `.npz` files as people name them, and the limit on a picture's size."""

import datetime
import struct
import subprocess
import zipfile
import zlib

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces
from helpers import maskppo
from PIL import Image

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.sources.recordings.recording import Recording, UnopenedRecording
from isaac_maskppo.sources.recordings.stores import open_store
from isaac_maskppo.utils.pictures import check_picture_size, read_photograph

NEW_YEAR = [datetime.datetime(2026, 12, 31, 23, 59, 58) + datetime.timedelta(seconds=step) for step in range(4)]
PAST_NOON = [datetime.datetime(2026, 1, 2, hour, 30, 5) for hour in (0, 9, 11, 12, 13)]
LENGTHS = [3, 1, 4, 2]
ENDS = np.cumsum(LENGTHS)
LAST, FIRST = np.isin(range(10), ENDS - 1), np.isin(range(10), ENDS - LENGTHS)
STEPS = np.concatenate([range(length) for length in (3, 4, 3)])


def folder_of(path, stems):
    """Each picture's shade is its place in `stems`."""
    for place, stem in enumerate(stems):
        Image.new("L", (8, 8), place).save(path / f"{stem}.png")
    return open_store(path)


def shades(store):
    frames = range(store.episodes[-1].stop)
    return {name: [frame[0, 0, 0] for frame in column.read(frames)] for name, column in store.columns.items()}


@pytest.mark.parametrize(
    "stems",
    [
        [1700000000 + step / 8 for step in range(10)],
        ["0", "5e-05", "0.05", "0.1", "0.25", "1", "10.5"],
        ["t0,125s", "t0,25s", "t0,5s", "t1s"],
        ["1.8", "1.9", "1.10", "1.11", "2.0"],
        ["-10", "-2", "-0.5", "0", "3"],
        ["t_-3", "t_-2", "t_-1"],
        ["t-2", "t-1", "t0", "t+1"],
        ["frame-1", "frame-2", "frame-10"],
        ["Frame_1", "frame_002", "FRAME_03", "frame_10"],
        ["run_8", "run_9", "run_10"],
        ["cam0_9", "cam0_10"],
        ["1700000000_900000000", "1700000001_33000000", "1700000001_900000000"],
        ["8_reward0.9_action1", "9_reward0.2_action0", "10_reward0.5_action1"],
        ["9-59-59", "9-59-59.5", "10-00-00"],
        *([time.strftime(form) for time in NEW_YEAR] for form in ("%Y-%m-%dT%H-%M-%S", "IMG_%Y%m%d_%H%M%S_250")),
        *([time.strftime(form) for time in NEW_YEAR] for form in ("%d.%m.%Y %H.%M.%S", "%m-%d-%Y_%H_%M_%S")),
        [time.strftime("Screenshot %Y-%m-%d at %I.%M.%S %p") for time in PAST_NOON],
    ],
    ids=lambda stems: str(stems[0]),
)
def test_a_folders_frames_are_in_the_order_of_their_times(stems, tmp_path):
    assert shades(folder_of(tmp_path, stems)) == {"image": list(range(len(stems)))}


@pytest.mark.parametrize(
    ("form", "cameras"), [("{step:03}_{camera}", ["top", "wrist"]), ("{camera}-frame-{step}", ["cam0", "cam1"])]
)
def test_two_cameras_in_a_folder_are_two_inputs(form, cameras, tmp_path):
    store = folder_of(tmp_path, [form.format(step=step, camera=one) for step in (8, 9, 10) for one in cameras])
    assert shades(store) == dict(zip(cameras, [[0, 2, 4], [1, 3, 5]]))
    assert Inspector(lambda obs: obs[cameras[1]][:, 0, 0], tmp_path).cameras == cameras


def test_episodes_in_a_folder_are_kept_apart(tmp_path):
    store = folder_of(tmp_path, ["ep9_0", "ep9_1", "ep9_2", "ep10_0", "ep10_1"])
    assert store.episodes == [range(3), range(3, 5)] and shades(store) == {"image": [0, 1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("stems", "words"),
    [
        (["0", "1", "2", "calibration"], "calibration.png is not named like"),
        (["f0", "f1", "f1 (copy)"], "stray"),
        (["top_0", "top_1", "top_2", "wrist_0", "wrist_1"], "second camera"),
        (["0_0", "0_1", "1_0", "1_1"], "a number of its own"),
        (["0_17.01", "1_17.02", "0_17.11", "1_17.12"], "a number of its own"),
        (["1", "01", "2"], "a number of its own"),
        (["01-02-2026", "02-01-2026"], "the day or the month"),
    ],
)
def test_a_folder_that_could_be_misread_is_refused(stems, words, tmp_path):
    with pytest.raises(UserError, match=words):
        folder_of(tmp_path, stems)


def test_a_picture_of_another_size_is_no_frame_of_the_film(tmp_path):
    Image.new("L", (9, 8)).save(tmp_path / "2.png")
    with pytest.raises(UserError, match=r"2\.png has another size"):
        shades(folder_of(tmp_path, [0, 1]))


def npz_of(path, **arrays):
    np.savez(path / "a.npz", image=np.zeros((10, 8, 8, 3), np.uint8), **arrays)
    return Recording(UnopenedRecording(open_store(path / "a.npz"), {}))


@pytest.mark.parametrize(
    "marks",
    [
        {"episode": np.repeat(["demo_9", "demo_10", "b", "a"], LENGTHS)},
        {"Episode_Index": np.repeat([4, 2, 7, 0], LENGTHS)[:, None], "dones": np.ones(10)},
        {"traj_ids": np.repeat([b"a", b"b", b"c", b"d"], LENGTHS)},
        {"dones": LAST.astype(np.float32), "rewards": np.ones(10), "next_obs": np.zeros((10, 8, 8, 3), np.uint8)},
        {"terminated": LAST & (np.arange(10) < 3), "truncated": LAST & (np.arange(10) >= 3)},
        {"terminals": np.zeros(10), "timeouts": LAST},
        {"is_first": FIRST, "is_last": LAST, "is_terminal": np.zeros(10, bool)},
        {"episode_starts": FIRST},
        {"episode_starts": ENDS - LENGTHS},
        {"meta/episode_ends": ENDS},
        {"episode_ends": ENDS - 1},
        {"episode_lengths": LENGTHS},
    ],
    ids=lambda marks: "+".join(marks),
)
def test_episodes_are_kept_apart_however_they_are_marked(marks, tmp_path):
    recording = npz_of(tmp_path, **marks)
    assert recording.lengths == LENGTHS
    assert isinstance(recording.observation_space, spaces.Box), "the marks are no inputs"


@pytest.mark.parametrize("name", ["episode_starts", "episode_ends"])
def test_a_log_in_which_no_episode_has_ended_is_one_episode(name, tmp_path):
    assert npz_of(tmp_path, **{name: []}).lengths == [10]


def test_a_counter_that_starts_again_begins_an_episode_and_a_countdown_does_not(tmp_path):
    assert npz_of(tmp_path, timestep=STEPS).lengths == [3, 4, 3]
    assert npz_of(tmp_path, time=np.arange(10)[::-1]).lengths == [10]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"dones": np.zeros((10, 4))}, "a number for each frame"),
        ({"dones": LAST[:7]}, "a number for each frame"),
        ({"episode_ends": [3, 40]}, "rising numbers of frames"),
        ({"episode_lengths": [3, 4]}, "adds up to 7"),
        ({"episode_lengths": []}, "adds up to 0"),
        ({"episode_lengths": [-2, 12]}, "negative length"),
        ({"episode": np.array(["a"] * 10, object)}, "plain arrays"),
        ({"actions": np.zeros(4)}, "an action for each"),
        ({"actions": np.zeros(10), "acts": np.ones(10)}, "both actions and acts"),
    ],
)
def test_an_npz_that_could_be_misread_is_refused(arrays, words, tmp_path):
    with pytest.raises(UserError, match=words):
        npz_of(tmp_path, **arrays)


@pytest.mark.parametrize(("name", "count"), [("actions", 10), ("Action", 10), ("acts", 10), ("acs", 9)])
def test_the_recorded_action_is_found_by_its_usual_names(name, count, tmp_path):
    """With one action fewer than frames, the last frame is the one that the episode ended in."""
    recording = npz_of(tmp_path, **{name: np.arange(count)})
    assert recording.lengths == [count] and isinstance(recording.observation_space, spaces.Box)
    assert [row.action for row in recording.rows({0: [2, 8]})] == [2, 8]


PICTURE = spaces.Box(0, 255, (8, 8, 3), np.uint8)
NESTINGS = {
    "dictionaries": spaces.Dict(sensors=spaces.Dict(rgb=PICTURE), done=spaces.Box(0, 1, (1,))),
    "tuples": spaces.Tuple([spaces.Dict(eyes=spaces.Tuple([PICTURE, PICTURE])), spaces.Text(3), spaces.Discrete(3)]),
    "one_key": spaces.Dict(image=PICTURE),
    "slashes": spaces.Dict({"observation/image": PICTURE, "0": spaces.Box(0, 1, (2,))}),
    "bare": PICTURE,
}


class Sampled(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, kind):
        self.observation_space = NESTINGS[kind]

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


gymnasium.register("Sampled-v0", Sampled, disable_env_checker=True)


def outline(obs):
    if isinstance(obs, dict):
        return {key: outline(part) for key, part in obs.items()}
    return tuple(map(outline, obs)) if isinstance(obs, tuple) else obs if obs is None else str(obs.shape[1:])


def noting(obs):
    print("Given", outline(obs))
    while isinstance(obs, (dict, tuple)):
        obs = next(iter(obs.values() if isinstance(obs, dict) else obs))
    return np.zeros(len(obs), int)


@pytest.mark.parametrize("kind", NESTINGS)
def test_a_policy_gets_a_recorded_observation_in_the_structure_that_it_played_on(kind, tmp_path, capsys):
    out = tmp_path / "a.npz"
    task = "task=Gym", "task.id=Sampled-v0", f"+task.kwargs.kind={kind}"
    maskppo("record", f"policy={__name__}:noting", *task, "episodes=2", f"out={out}")
    (played,) = {line for line in capsys.readouterr().out.splitlines() if line.startswith("Given")}
    Inspector(noting, out)
    assert {line for line in capsys.readouterr().out.splitlines() if line.startswith("Given")} == {played}


def test_an_npz_that_states_no_nesting_gives_its_arrays_by_their_names(tmp_path):
    """As `record` wrote them before it kept the nesting."""
    arrays = {"sensors/rgb": np.zeros((10, 8, 8, 3), np.uint8), "is_first": FIRST, "action": np.zeros(10)}
    recording = npz_of(tmp_path, episode=np.repeat(range(4), LENGTHS), **arrays)
    assert list(recording.native_space) == ["image", "sensors/rgb", "is_first"] and recording.lengths == LENGTHS


def png_header(side):
    """A square picture with no pixels, so that decoding it would fail in another way."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


@pytest.mark.parametrize("side", [9_000, 12_000, 40_000])
def test_a_picture_over_the_limit_is_refused_from_its_header(side, tmp_path):
    (tmp_path / "0.png").write_bytes(png_header(side))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("image.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (2, 3, side, side)}
        np.lib.format.write_array_header_1_0(member, header)
    env = Sampled("bare")
    env.observation_space = spaces.Box(0, 255, (1, 1, 3), np.uint8)
    env.observation_space._shape = side, side, 3  # its real bounds would take gigabytes
    for attempt in (
        lambda: open_store(tmp_path),
        lambda: open_store(tmp_path / "a.npz"),
        lambda: read_photograph(str(tmp_path / "0.png"), 8),
        lambda: Inspector(noting, env),
    ):
        with pytest.raises(UserError, match="over 80 megapixels"):
            attempt()


def test_a_video_over_the_limit_is_refused_and_8k_is_within_it(tmp_path):
    (tmp_path / "0.png").write_bytes(png_header(12_000))
    source = "-v", "error", "-f", "image2", "-c:v", "png", "-video_size", "12000x12000", "-i", tmp_path / "%d.png"
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *source, "-c", "copy", tmp_path / "a.mov"], check=True)
    with pytest.raises(UserError, match="over 80 megapixels"):
        open_store(tmp_path / "a.mov")
    check_picture_size((4320, 7680, 4), "8K")
