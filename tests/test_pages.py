"""The explain and quiz pages, in headless Chromium."""

import json
import re
import shutil
import tracemalloc

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from helpers import maskppo, read_json
from PIL import Image

import isaac_maskppo
from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.core.grid import Grid
from isaac_maskppo.core.policy import PolicyOutput
from isaac_maskppo.explain.episode_files import write_arrays, write_video
from isaac_maskppo.explain.explorer import write_explorer
from isaac_maskppo.explain.frames import record_episodes
from isaac_maskppo.explain.quiz_scores import score_answers


@pytest.fixture(scope="module")
def named_agent(tmp_path_factory):
    contents, path = torch.load(ASSET_ROOT / "policies/pretrained.pth"), tmp_path_factory.mktemp("agent") / "agent.pth"
    contents["config"]["experiment"] = "<b>x</b>"
    torch.save(contents, path)
    return path


@pytest.fixture(scope="module")
def explained(named_agent, tmp_path_factory):
    out = tmp_path_factory.mktemp("explained") / "my page (1)"
    some_failures = "task.randomize.target_colour=1"
    maskppo("explain", f"checkpoint={named_agent}", "episodes=7", "frames=3", some_failures, f"out={out}")
    return out


@pytest.fixture(scope="module")
def quiz(named_agent, tmp_path_factory):
    out = tmp_path_factory.mktemp("quiz")
    maskppo("quiz", f"checkpoint={named_agent}", "episodes=12", f"out={out}")
    return out


def shown(page, episode, step):
    page.wait_for_selector(f"body[data-shown='{episode}:{step}']")
    return page.evaluate("document.getElementById('mask-policy').toDataURL()")


def test_the_explain_page_scrubs_plays_filters_and_rescales(explained, open_page):
    page, arrays = open_page(explained / "index.html"), np.load(explained / "episode_0.npz")
    assert page.inner_text("h1") == page.title() == "<b>x</b>" and not page.locator("b").count()
    first, sentence = shown(page, 0, 0), page.inner_text("#sentence")
    assert re.match(r"The [a-z ]+ holds \d+%", sentence) and page.locator("#others canvas").count() == 6
    page.fill("#step", "7")
    assert shown(page, 0, 7) != first and page.inner_text("#sentence") != sentence
    assert page.inner_text("#position") == f"step 7, value {arrays['value'][7]:.2f}"
    marked = [int(ring.get_attribute("data-step")) for ring in page.locator("#curve circle").all()]
    assert marked == (1 + np.argsort(-np.abs(np.diff(arrays["value"])))[:3]).tolist()
    page.click("#play")
    shown(page, 0, 11)
    fixed = page.evaluate("document.getElementById('mask-value').toDataURL()")
    page.check("#perFrame")
    page.wait_for_function("old => document.getElementById('mask-value').toDataURL() !== old", arg=fixed)
    assert page.inner_text("#high") == "peak"
    everything, outcomes = (
        page.locator("#episode option").all_inner_texts(),
        page.locator("#outcome option").all_inner_texts(),
    )
    assert len(outcomes) > 2
    for outcome in outcomes[1:]:
        page.select_option("#outcome", outcome)
        left = page.locator("#episode option").all_inner_texts()
        assert left == [one for one in everything if one.endswith(outcome)]
        shown(page, left[0].split(":")[0], 0)


def test_the_arrays_are_what_the_policy_gives_and_each_episode_has_its_files(explained):
    arrays, policy = np.load(explained / "episode_0.npz"), isaac_maskppo.load_policy("pretrained", "cpu")
    target = isaac_maskppo.make(num_envs=1, rl_device="cpu").reset()["obs"]["target"]
    for step, view in enumerate(arrays["view"]):
        output = policy.act({"camera": torch.from_numpy(view[None]), "target": target})
        np.testing.assert_allclose(arrays["policy_mask"][step], output.policy_mask[0], atol=1e-2)
    assert arrays["action"].shape == (12, 3) and arrays["policy_greydanus"].shape == (3, 16, 16)
    assert imageio_ffmpeg.count_frames_and_secs(explained / "episode_3.mp4")[0] == 12
    assert Image.open(explained / "episode_3.png").width > 1500


def test_the_sentence_is_computed_from_the_mask_and_the_action():
    task = isaac_maskppo.make(num_envs=1, rl_device="cpu")
    task.segmentation[:] = 0
    task.segmentation[0, :32, :64], mask = 5, torch.zeros(1, 16, 16)
    mask[0, 0, :10] = 1
    remark = task.commentary.remark(
        0, PolicyOutput(torch.tensor([[0.5, -1.0, 0.1]]), None, mask), Grid((16, 16), 8, 3.5)
    )
    assert remark.sentence == (
        "The tennis case holds 80% of the policy mask on 12% of the picture, and the hand moves 15 mm forward and "
        "30 mm right, turning 2° anticlockwise."
    )
    assert (remark.arrow, remark.choice) == ((1, -0.5), "move right")


def test_atari_is_explained_with_a_pasted_patch(released, tmp_path, open_page):
    Image.new("RGB", (10, 10), "white").save(tmp_path / "My patch.PNG")
    edit = "edit.kind=paste", "edit.step=5", f"edit.image={tmp_path}/My patch.PNG", "edit.to=[80,134]"
    maskppo("explain", f"checkpoint={released}", "game_steps=14", "frames=3", "video=gif", *edit, f"out={tmp_path}")
    patch = np.load(tmp_path / "episode_0.npz")["view"][:, 50:55, 40:45].min((1, 2, 3))
    assert patch.tolist() == [0] * 5 + [255] * 7 and Image.open(tmp_path / "episode_0.gif").n_frames == 12
    page = open_page(tmp_path / "index.html")
    assert shown(page, 0, 0) and "The agent plays" in page.inner_text("#sentence")


def test_memory_does_not_grow_with_an_episode(released, tmp_path):
    policy, peaks = isaac_maskppo.load_policy(released), []
    for steps in (12, 30, 200):  # the first warms the caches
        task = isaac_maskppo.make("Atari", 1, overrides=[f"task.step_limit={steps}"])
        out = tmp_path / str(steps)
        out.mkdir()
        tracemalloc.start()
        (episode,) = record_episodes(task, policy, 1, 0, out, ["mask"], 0)
        write_explorer(out / "index.html", "", "", [episode], 0.1)
        write_arrays(out / "arrays.npz", episode)
        write_video(out / "video.mp4", episode, 0.1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert episode.length == 198 and peaks[2] - peaks[1] < 500_000  # keeping the frames would take 20 MB


def test_the_quiz_is_answered_saved_and_scored(quiz, open_page, tmp_path, capsys):
    questions = read_json(quiz / "key.json")["questions"]
    assert len({question["answer"] for question in questions[:10]}) >= 4
    for file, pictures, known in (("quiz_a.html", 14, 0), ("quiz_b.html", 27, 5), ("quiz_c.html", 27, 11)):
        page = open_page(quiz / file)
        assert page.inner_text("h1") == "<b>x</b>" and page.locator("img").count() == pictures
        page.click("button")
        assert page.is_hidden("#saved")  # not before every question is answered
        for number, question in enumerate(questions, 1):
            page.check(f"input[name=q{number}][value='{question['answer'] if number <= known else 'unknown'}']")
        with page.expect_download() as download:
            page.click("button")
        download.value.save_as(tmp_path / f"{file}.json")
    again = (tmp_path / "quiz_c.html.json").read_text().replace("\n", "\r\n")
    (tmp_path / "saved again (1).JSON").write_text(again, encoding="utf-8-sig")
    capsys.readouterr()
    maskppo("quiz", f"answers={tmp_path}", f"out={quiz}")
    assert [line.replace("|", "").split()[-6:] for line in capsys.readouterr().out.splitlines()[3:]] == [
        ["1", "-", "0.00", "0.00", "100.00", "0.00"],
        ["1", "-", "50.00", "50.00", "50.00", "0.00"],
        ["1", "-", "100.00", "100.00", "0.00", "100.00"],
    ]


def test_the_scorer_pools_quizzes_and_names_a_file_that_does_not_fit(quiz, released, refused, tmp_path):
    shutil.copytree(quiz, tmp_path / "study/robot")
    maskppo("quiz", f"checkpoint={released}", "episodes=1", "game_steps=40", "out=study/breakout")
    for name, right in (("robot", True), ("breakout", False)):
        key = read_json(tmp_path / f"study/{name}/key.json")
        answers = [question["answer"] if right else "unknown" for question in key["questions"]]
        sheet = {"quiz": key["quiz"], "condition": "mask", "sitting": name, "answers": answers}
        (tmp_path / f"{name}.json").write_text(json.dumps(sheet))
    last = score_answers(tmp_path / "study", tmp_path).splitlines()[-1]
    assert last.replace("|", "").split() == ["mask", "2", "0.00", "100.00", "50.00", "50.00", "100.00"]
    assert "not in study/robot" in refused("quiz", "answers=.", "out=study/robot")
    assert "holds a quiz already" in refused("quiz", "checkpoint=pretrained", "out=study/robot")
    (tmp_path / "cut.json").write_text('{"quiz": ')
    assert "cut.json is not a file that the quiz saved" in refused("quiz", "answers=.", "out=study")
