"""What a picture's channels are is read from play, and a recording reaches a policy as its environment would."""

import subprocess
import tracemalloc

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from helpers import maskppo, read_json
from PIL import Image
from signals import SIDE, SPOT, Signal, bright, checked, lies_on, sees_light, sees_red, tinted

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.contracts import checks
from isaac_maskppo.reports.film import write_film
from isaac_maskppo.vision.disturbances import DISTURBANCES

COLOUR_FACTORS = {"grey", "hue", "channel_order"}


def with_fourth(channel):
    return lambda on: np.dstack([tinted(on) / np.float32(255), channel.astype(np.float32)])


FOURTH = {
    "alpha": np.ones((SIDE, SIDE)),
    "depth": np.linspace(2, 30, SIDE * SIDE).reshape(SIDE, SIDE),
    "depth with a sky": np.where(np.arange(SIDE)[:, None] < 9, np.inf, np.full((SIDE, SIDE), 7.0)),
}


@pytest.mark.parametrize("fourth", FOURTH)
def test_colour_is_changed_and_a_fourth_channel_is_not(fourth):
    inspector = Inspector(sees_red, Signal(with_fourth(FOURTH[fourth])))
    obs = torch.from_numpy(with_fourth(FOURTH[fourth])(True)[None])
    for name in ("grey", "brightness", "jpeg"):
        changed = DISTURBANCES[name].on(inspector.setup.cameras)(obs, torch.zeros(1).long())
        assert torch.equal(changed[..., 3], obs[..., 3]) and not torch.equal(changed, obs)
    result = inspector.shortcuts(episodes=32, factors=["grey", "brightness"])
    assert result["factors"]["grey"]["flagged"] and result["factors"]["brightness"]["drop"] == 0
    assert f"colour with {fourth.split()[0]}, from 0 to 1" in checked(result, checks.CHANNELS)["detail"]


class Stacked(Signal):
    """Grey frames side by side in the last axis, by no wrapper. The spot brightens if it is on, and else darkens."""

    def __init__(self, frames, apart=1):
        self.frames, self.apart = frames, apart
        super().__init__(lambda on: np.zeros((SIDE, SIDE, frames), np.uint8), steps=4)

    def observe(self):
        stack = np.full((SIDE, SIDE, self.frames), 30, np.uint8)
        times = self.apart * self.time + np.arange(self.frames)
        stack[SPOT] = 128 + 4 * times * (1 if self.on else -1)
        return stack


def sees_change(obs):
    return obs[:, 28, 8, -1] > obs[:, 28, 8, 0]


@pytest.mark.parametrize("frames", [3, 4])
def test_frames_that_move_along_the_channels_are_no_colours(frames):
    result = Inspector(sees_change, Stacked(frames)).shortcuts(episodes=8)
    assert result["baseline"] == 1 and set(result["skipped"]) == COLOUR_FACTORS
    assert f"{frames} frames, each grey" in checked(result, checks.CHANNELS)["detail"]


def test_where_the_channels_cannot_be_told_one_keyword_is_asked_for(tmp_path):
    with pytest.raises(UserError, match=r"inputs\.image={channels:grey}"):
        Inspector(sees_change, Stacked(4, apart=5)).shortcuts(episodes=4)
    told = Inspector(sees_change, Stacked(4, apart=5)).shortcuts(episodes=4, channels="Gray")
    assert set(told["skipped"]) == COLOUR_FACTORS
    for channels, complaint in (
        ("rgb", "cannot be right"),
        ("cmyk", "one of rgb"),
        ({"eye": "rgb"}, "The cameras are"),
    ):
        with pytest.raises(UserError, match=complaint):
            Inspector(sees_change, Stacked(4), channels=channels)
    command = "task=Gym", "task.id=toy_envs:ToyBars-v0", "policy=toy_envs:by_tint", "factors=[hue,blur]", "episodes=2"
    maskppo("shortcuts", *command, "channels=grey", f"out={tmp_path}")
    assert list(read_json(tmp_path / "shortcuts.json")["skipped"]) == ["hue"]


def test_a_depth_picture_without_some_readings_is_mapped_and_has_no_light_to_change():
    def draw(on):
        metres = np.full((SIDE, SIDE), 3, np.float32)
        metres[:4], metres[-1], metres[SPOT] = np.inf, np.nan, 1 if on else 3
        return metres

    def policy(obs):
        return 2 - obs[(slice(None), *SPOT)].mean((1, 2))[:, None] - 1e-9 * np.isinf(obs).sum((1, 2))[:, None]

    inspector = Inspector(policy, Signal(draw, gymnasium.spaces.Box(-9, 9, (1,))))
    assert all(lies_on(maps["image"][0]) for maps in inspector.maps(draw(True)[None]).values())
    result = inspector.shortcuts(episodes=8)
    assert {"brightness", "jpeg"} < set(result["skipped"]) and result["factors"]["noise"]["drop"] == 0


def test_twelve_bits_in_sixteen_get_noise_of_their_own_range():
    env = Signal(lambda on: bright(on).astype(np.uint16) * 16)
    result = Inspector(lambda obs: obs[:, 28, 8, 0] > 2000, env).shortcuts(episodes=32, factors=["noise"])
    assert result["factors"]["noise"]["drop"] == 0 and "to 4095" in checked(result, checks.CHANNELS)["detail"]


def given_by(recording, env, **keys):
    """What a policy is given for each frame, and the result."""
    seen = []

    def policy(obs):
        seen.append(obs[0])
        return np.zeros(len(obs), int)

    result = Inspector(policy, env, **keys).explain(recording=recording, methods=["centre"])
    return np.array(seen[-result["episodes"][0]["steps"] :]), result


ENVIRONMENTS = {
    "floats": lambda picture: picture / np.float32(255),
    "floats to 255": lambda picture: picture.astype(np.float32),
    "channels first, 16 bits": lambda picture: picture.transpose(2, 0, 1).astype(np.uint16) * 257,
    "with alpha": lambda picture: np.dstack([picture, np.full((SIDE, SIDE), 255, np.uint8)]),
}


@pytest.mark.parametrize("source", ["frames", "run.npz"])
@pytest.mark.parametrize("kind", ENVIRONMENTS)
def test_a_recording_gives_what_the_environment_would(kind, source, tmp_path):
    frames = [tinted(on) for on in (True, False, True)]
    np.savez_compressed(tmp_path / "run.npz", pictures=frames)
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"frames/{number}.png")
    convert = ENVIRONMENTS[kind]
    seen, _ = given_by(tmp_path / source, Signal(lambda on: convert(tinted(on))))
    np.testing.assert_allclose(seen, [convert(frame) for frame in frames], rtol=1e-6)
    assert seen.dtype == convert(frames[0]).dtype


def test_frames_of_twelve_bits_reach_an_environment_of_twelve_bits_unchanged(tmp_path):
    def draw(on):
        return tinted(on)[..., 0].astype(np.uint16) * 16 + 2000 * (np.arange(SIDE) == 0).astype(np.uint16)

    Image.fromarray(draw(True)).save(tmp_path / "0.png")
    np.testing.assert_array_equal(given_by(tmp_path, Signal(draw))[0], [draw(True)])


def test_a_recording_that_cannot_be_made_so_is_refused(tmp_path):
    np.savez(tmp_path / "bytes.npz", image=[tinted(True)])
    np.savez(tmp_path / "floats.npz", image=[tinted(True) / 255])
    standardised = Signal(lambda on: (tinted(on) - np.float32(50)) / 20)
    with pytest.raises(UserError, match="a scale of its own"):
        given_by(tmp_path / "bytes.npz", standardised)
    with pytest.raises(UserError, match="takes uint8 from 0 to 255"):
        given_by(tmp_path / "floats.npz", Signal())


@pytest.mark.parametrize(("fit", "height", "width"), [(None, 20, 20), ("pad", 10, 10), ("stretch", 20, 10)])
def test_a_wide_recording_is_squashed_only_if_that_is_asked_for(fit, height, width, tmp_path, capsys):
    wide = np.zeros((1, 80, 160, 3), np.uint8)
    wide[:, 20:60, 60:100] = 255
    np.savez(tmp_path / "wide.npz", pictures=wide)
    square = given_by(tmp_path / "wide.npz", Signal(), fit=fit)[0][0, ..., 0] > 128
    assert (square.any(1).sum(), square.any(0).sum()) == (height, width)
    assert ("cropped to their middle" in capsys.readouterr().err) == (fit is None)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_video_that_was_cut_off_says_so(suffix, tmp_path, capsys):
    path = tmp_path / f"robot{suffix}"
    noise = "-f", "lavfi", "-i", "color=gray:size=40x40,noise=alls=90:allf=t", "-frames:v", "60"
    subprocess.run(
        [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *noise, "-movflags", "+faststart", path], check=True
    )
    assert len(given_by(path, Signal())[0]) == 60 and not capsys.readouterr().err
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    seen, result = given_by(path, Signal())
    assert len(seen) < 60 and "cut off" in capsys.readouterr().err and "cut off" in str(result["checked"])


def test_each_frame_of_a_gif_is_read_once_however_long_it_lasts(tmp_path):
    first, *others = (Image.fromarray(bright(number % 2)) for number in range(5))
    first.save(tmp_path / "theirs.gif", save_all=True, append_images=others, duration=[20, 500, 20, 70, 1000])
    write_film(tmp_path / "ours.gif", [bright(True)] * 5, 0.1)
    assert sees_light(given_by(tmp_path / "theirs.gif", Signal())[0]).argmax(1).tolist() == [0, 1, 0, 1, 0]
    assert len(given_by(tmp_path / "ours.gif", Signal())[0]) == 5


def test_an_npz_is_read_a_frame_at_a_time(tmp_path):
    np.savez_compressed(tmp_path / "long.npz", pictures=np.zeros((200, 400, 400, 3), np.uint8))  # 96 MB
    inspector = Inspector(sees_light, Signal())
    tracemalloc.start()
    result = inspector.explain(recording=tmp_path / "long.npz", methods=["centre"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result["episodes"][0]["steps"] == 200 and peak < 20e6
