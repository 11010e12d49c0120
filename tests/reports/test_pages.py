"""The explain and quiz pages, in headless Chromium."""

import hashlib
import json
import re
import shutil
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from cheap_pictures import small_films_and_strips
from helpers import maskppo, read_json
from PIL import Image

import isaac_maskppo
from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.explain.audit.survey import localisation
from isaac_maskppo.explain.episodes import ExplainedEpisodes, PolicyEpisodes
from isaac_maskppo.explain.frames import EpisodePlan, record_episodes
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.inspector import load_subject
from isaac_maskppo.reports.explorer import write_arrays, write_explorer, write_video
from isaac_maskppo.reports.quiz import _collect
from isaac_maskppo.reports.quiz_scores import score_answers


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
    maskppo("explain", f"checkpoint={named_agent}", "episodes=5", "frames=3", some_failures, f"out={out}")
    return out


@pytest.fixture(scope="module")
def quiz(named_agent, tmp_path_factory):
    out = tmp_path_factory.mktemp("quiz")
    maskppo("quiz", f"checkpoint={named_agent}", "episodes=12", "experiment=<i>y</i>", f"out={out}")
    return out


def shown(page, episode, step):
    page.wait_for_selector(f"body[data-shown='{episode}:{step}']")
    return page.evaluate("document.getElementById('mask-policy').toDataURL()")


def test_the_explain_page_scrubs_plays_filters_and_rescales(explained, open_page):
    page, arrays = open_page(explained / "index.html"), np.load(explained / "episode_0.npz")
    assert page.inner_text("h1") == "<b>x</b>" and page.title() == "Episodes: <b>x</b>"
    assert not page.locator("b").count()
    first, sentence = shown(page, 0, 0), page.inner_text("#sentence")
    assert (
        re.match("The policy mask is brightest on|It is unclear", sentence)
        and page.locator("#others canvas").count() == 12
    )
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
        "The policy mask is brightest on the tennis case: 0.25 on average, against 0.01 on the background. The hand "
        "moves 15 mm forward and 30 mm right, turning 2° anticlockwise."
    )
    assert (remark.arrow, remark.choice) == ((1, -0.5), "move right")


def test_a_small_bright_object_is_named_before_a_large_faint_one_and_a_tie_is_called_unclear():
    task, grid = isaac_maskppo.make(num_envs=1, rl_device="cpu"), Grid((16, 16), 8, 3.5)
    task.segmentation[:] = 0
    task.segmentation[0, :8, :8], task.segmentation[0, 64:] = 3, 4

    def caption(dumbbell, wrap):
        mask = torch.full((1, 16, 16), 0.1)
        mask[0, 0, 0], mask[0, 8:] = dumbbell, wrap
        return task.commentary.remark(0, PolicyOutput(torch.zeros(1, 3), None, mask), grid).sentence

    assert caption(0.9, 0.3).startswith("The policy mask is brightest on the dumbbell: 0.90 on average, against 0.30")
    assert "the dumbbell and the wrap are about as bright" in caption(0.9, 0.85)
    assert "no object stands out" in caption(0.1, 0.1)


def test_the_caption_names_the_dumbbell_where_the_mask_peaks_on_it():
    task, policy = isaac_maskppo.make(num_envs=100, rl_device="cpu"), isaac_maskppo.load_policy("pretrained", "cpu")
    task.begin_evaluation(42, 100)
    output, grid = policy.act(task.reset()["obs"]), policy.network.grid
    on_target = localisation(output.policy_mask, grid.pool(task.target_pixels()))["strict_pointing"].nonzero()
    named = [
        "brightest on the dumbbell" in task.commentary.remark(int(env), output, grid).sentence for env in on_target
    ]
    assert len(named) > 80 and np.mean(named) >= 0.95


def test_a_skipped_frame_leads_to_one_with_every_method_and_they_stand_side_by_side(explained, open_page):
    page = open_page(explained / "index.html")
    page.set_viewport_size({"width": 1400, "height": 900})
    page.select_option("#episode", "4")
    shown(page, 4, 0)
    assert "(skipped)" in page.inner_text("#others")
    page.click("#nearest")
    shown(page, 0, 2)
    assert page.is_hidden("#skipped") and "(skipped)" not in page.inner_text("#others")
    assert page.inner_text("#otherMethods h2") == "Methods side by side"
    row = page.locator("#others .panels").first.locator("canvas").all()
    assert len(row) == 6 and len({canvas.bounding_box()["y"] for canvas in row}) == 1


def test_the_controls_agree_with_the_frame_after_back(explained, open_page):
    page = open_page(explained / "index.html")
    page.select_option("#episode", "3")
    page.fill("#step", "6")
    shown(page, 3, 6)
    page.goto("data:text/html,elsewhere")
    page.go_back()
    page.wait_for_selector("body[data-shown]")
    shown(page, page.input_value("#episode"), page.input_value("#step"))
    assert page.inner_text("#position").startswith(f"step {page.input_value('#step')},")


def test_on_a_phone_nothing_overflows_and_the_charts_labels_keep_their_size(explained, open_page):
    page = open_page(explained / "index.html")
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("Math.max(...[...document.querySelectorAll('#curve text')].map(t => t.getBBox().x)) < 400")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert min(label.bounding_box()["height"] for label in page.locator("#curve text").all()) >= 12


def test_the_page_groups_failures_by_cause_and_records_where_it_came_from(explained, named_agent, open_page):
    page, result = open_page(explained / "index.html"), read_json(explained / "explain.json")
    failed = [one for one in result["episodes"] if not one["success"]]
    assert len(page.locator("#failures li").all()) == len({one["outcome"] for one in failed}) > 0
    page.click(f"#failures button:text-is('{failed[-1]['episode']}')")
    shown(page, failed[-1]["episode"], 0)
    assert result["provenance"]["sha256"] == hashlib.sha256(named_agent.read_bytes()).hexdigest()
    for fact in (isaac_maskppo.__version__, result["provenance"]["sha256"][:16], "seed 42", "target_colour=1"):
        assert fact in page.inner_text("#provenance")
    assert (explained / "episode_0.pdf").read_bytes().startswith(b"%PDF")


@small_films_and_strips()
def test_failed_episodes_are_replayed_exactly_and_beside_another_agent(tmp_path, open_page):
    agent, brief = ("checkpoint=pretrained-ppo", "num_envs=16"), ("methods=mask", "video=none")
    maskppo("eval", *agent, "episodes=80", f"out={tmp_path}/eval.json")
    failed = [one for one in read_json(tmp_path / "eval.json")["results"] if not one["success"]][:2]
    maskppo("explain", *agent, *brief, "outcome=Failed", "episodes=2", "against=pretrained", f"out={tmp_path}/a")
    maskppo("explain", *agent, *brief, f"episode={failed[1]['episode']}", f"out={tmp_path}/b")
    assert read_json(tmp_path / "a/explain.json")["episodes"] == [{**one, "steps": 12} for one in failed]
    found, named = (np.load(tmp_path / f"{out}/episode_{failed[1]['episode']}.npz")["view"] for out in "ab")
    assert np.array_equal(found, named)
    page = open_page(tmp_path / "a/index.html")
    shown(page, failed[0]["episode"], 0)
    assert [text.split(":")[0] for text in page.locator("#takes h2").all_inner_texts()] == [
        "pretrained-ppo",
        "pretrained",
    ]
    views = (page.evaluate(f"document.getElementById('{name}').toDataURL()") for name in ("outside", "other-outside"))
    assert len(set(views)) == 1  # the same layout
    assert page.locator("#endings figcaption").all_inner_texts() == page.locator("#takes h2").all_inner_texts()
    assert page.inner_text("#failures strong") == "Failures, by cause (pretrained-ppo)"


def test_the_quiz_keeps_its_answers_through_a_reload_a_save_and_a_double_click(quiz, open_page):
    page = open_page(quiz / "quiz_c.html")
    page.dblclick("input[name=q1][value=unknown]")
    page.reload()
    assert page.locator("input:checked").count() == 1 and page.is_checked("input[name=q1][value=unknown]")
    page.dblclick("#next")
    assert page.locator("input:checked").count() == 1
    for choice in page.locator(".action input[value=unknown]").all():
        choice.check()
    downloads = []
    page.on("download", lambda download: downloads.append(download.suggested_filename))
    with page.expect_download():
        page.dblclick("#save")
    assert page.locator("input:checked").count() == 11 and downloads == [page.inner_text("#saved strong")]
    assert "dumbbell" not in page.inner_text("h1").lower() and "was asked to save" in page.inner_text("#saved")
    page.on("dialog", lambda dialog: dialog.accept())
    page.click("#clear")
    assert page.locator("input:checked").count() == 0 and page.locator("fieldset:visible").count() == 1
    assert page.evaluate("document.activeElement.name") == "q1"


def test_whoever_reloads_a_saved_quiz_starts_afresh(quiz, open_page):
    page = open_page(quiz / "quiz_c.html")
    assert page.title() == "Quiz: <i>y</i>" and page.locator(".conclusion + img").count() == 1
    page.check("input[name=q1][value=unknown]")
    page.click("#next")
    page.evaluate("document.querySelectorAll('.action input[value=unknown]').forEach((one) => one.click())")
    page.fill("#participant", "Ann")
    with page.expect_download():
        page.click("#save")
    sitting = page.evaluate("draft.sitting")
    page.reload()
    assert page.locator("input:checked").count() == 0 and page.input_value("#participant") == ""
    assert page.is_visible("fieldset.target") and page.evaluate("draft.sitting") != sitting


def test_no_two_questions_show_the_same_moment(monkeypatch):
    """Every episode is played twice, and every frame has a clear action, so that repeats cannot be missed by luck."""
    subject = replace(load_subject("pretrained-ppo"), env=isaac_maskppo.make(num_envs=1))
    with Inspection.opened(subject, PlayOptions(), 1) as opened:
        commentary, play = opened.task.commentary, Inspection.play
        clear = lambda self, env, output, grid: SimpleNamespace(choice=commentary.choices[0])  # noqa: E731
        monkeypatch.setattr(type(commentary), "remark", clear)
        monkeypatch.setattr(Inspection, "play", lambda *given, **keys: [play(*given, **keys) for _ in range(2)])
        monkeypatch.setattr("isaac_maskppo.reports.quiz.ACTION_QUESTIONS", 100)
        by_choice, _, openings = _collect(opened, 1)
    pictures = [frame.sight.view.tobytes() for frame in (*openings, *by_choice[commentary.choices[0]])]
    assert len(openings) == 1 and len(pictures) == len(set(pictures)) == 12


def test_the_target_is_named_for_good_before_any_picture_of_the_hand_closing_in(quiz, open_page):
    page = open_page(quiz / "quiz_a.html")
    page.click("#next")  # not before it is answered
    assert page.locator("legend:visible").all_inner_texts() == ["1. Which object is the robot trying to grasp?"]
    assert page.locator("fieldset img:visible").count() == 3 and page.is_hidden("#save")
    firsts = "Array.from({length: 99}, () => (shuffleObjects(), form.querySelector('input').value))"
    assert set(page.evaluate(firsts)) == {"dumbbell", "wrap", "tennis case"}
    page.check("input[value=wrap]")
    page.click("#next")
    assert page.evaluate("document.activeElement.name") == "q2"
    page.reload()
    assert page.locator("fieldset:visible").count() == 10 and page.is_hidden("fieldset.target")


@small_films_and_strips()
def test_atari_is_explained_with_a_pasted_patch(released, tmp_path, open_page):
    Image.new("RGB", (10, 10), "white").save(tmp_path / "My patch.PNG")
    edit = "edit.kind=paste", "edit.step=5", f"edit.image={tmp_path}/My patch.PNG", "edit.to=[80,134]"
    maskppo("explain", f"checkpoint={released}", "game_steps=14", "frames=3", "video=gif", *edit, f"out={tmp_path}")
    patch = np.load(tmp_path / "episode_0.npz")["view"][:, 50:55, 40:45].min((1, 2, 3))
    assert patch.tolist() == [0] * 5 + [255] * 7 and Image.open(tmp_path / "episode_0.gif").n_frames == 12
    page = open_page(tmp_path / "index.html")
    assert shown(page, 0, 0) and "The agent plays" in page.inner_text("#sentence")
    assert "1 was cut short" in page.inner_text(".conclusion") and "0: cut short, score" in page.inner_text("#episode")
    drawn = """arrow => {
        const context = new OffscreenCanvas(440, 440).getContext("2d");
        paintAction(context, {arrow, turn: 0});
        return context.getImageData(0, 0, 440, 440).data.some(Boolean);
    }"""
    assert page.evaluate(drawn, [1, 0]) and not page.evaluate(drawn, [0, 0])  # a dot would look like the ball


def test_memory_does_not_grow_with_an_episode(released, tmp_path):
    policy, peaks = isaac_maskppo.load_policy(released), []
    for steps in (12, 30, 200):  # the first warms the caches
        task = isaac_maskppo.make("Atari", 1, overrides=[f"task.step_limit={steps}"])
        out = tmp_path / str(steps)
        out.mkdir()
        inspection = Inspection(Subject(policy), task)
        result = {"finding": "", "setup": inspection.setup.as_record(), "provenance": {}, "checked": []}
        tracemalloc.start()
        (episode,) = record_episodes(inspection, EpisodePlan([0], 1, [METHODS["mask"]], 0), out)
        write_explorer(
            out / "index.html",
            ExplainedEpisodes(result, [PolicyEpisodes("", [episode])], {}, [], 0.1),
        )
        write_arrays(out / "arrays.npz", episode)
        write_video(out / "video.mp4", episode, {}, 0.1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert episode.length == 198 and peaks[2] - peaks[1] < 500_000  # keeping the frames would take 20 MB


def test_the_quiz_is_answered_saved_and_scored(quiz, open_page, tmp_path, capsys):
    questions = read_json(quiz / "key.json")["questions"]
    assert len({question["answer"] for question in questions[1:]}) >= 4
    for file, pictures, known in (("quiz_a.html", 14, 0), ("quiz_b.html", 27, 5), ("quiz_c.html", 27, 11)):
        page = open_page(quiz / file)
        assert page.inner_text("h1") == "<i>y</i>" and page.locator("img").count() == pictures
        page.check(f"input[name=q1][value='{questions[0]['answer'] if known == 11 else 'unknown'}']")
        page.click("#next")
        page.click("#save")
        assert page.is_hidden("#saved")  # not before every question is answered
        for number, question in enumerate(questions[1:], 1):
            page.check(f"input[name=q{number + 1}][value='{question['answer'] if number <= known else 'unknown'}']")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / f"{file}.json")
    again = (tmp_path / "quiz_c.html.json").read_text().replace("\n", "\r\n")
    (tmp_path / "saved again (1).JSON").write_text(again, encoding="utf-8-sig")
    assert read_json(tmp_path / "quiz_b.html.json")["saved_ms"] < read_json(tmp_path / "quiz_c.html.json")["saved_ms"]
    capsys.readouterr()
    maskppo("quiz", f"answers={tmp_path}", f"out={quiz}")
    assert [line.replace("|", "").split()[-6:] for line in capsys.readouterr().out.splitlines()[3:]] == [
        ["1", "-", "0.00", "0.00", "100.00", "0.00"],
        ["1", "-", "50.00", "50.00", "50.00", "0.00"],
        ["1", "-", "100.00", "100.00", "0.00", "100.00"],
    ]


@small_films_and_strips()
def test_the_scorer_pools_quizzes_and_names_a_file_that_does_not_fit(quiz, released, refused, tmp_path):
    shutil.copytree(quiz, tmp_path / "study/robot")
    maskppo("quiz", f"checkpoint={released}", "episodes=1", "game_steps=40", "out=study/breakout")
    for name, right in (("robot", True), ("breakout", False)):
        key = read_json(tmp_path / f"study/{name}/key.json")
        answers = [question["answer"] if right else "unknown" for question in key["questions"]]
        sheet = {"quiz": key["quiz"], "condition": "mask", "sitting": name, "answers": answers}
        (tmp_path / f"saved/{name}").mkdir(parents=True)
        (tmp_path / f"saved/{name}/{name}.json").write_text(json.dumps(sheet))
    assert "What will the agent do?" in (tmp_path / "study/breakout/quiz_a.html").read_text()
    last = score_answers(tmp_path / "study", tmp_path / "saved").splitlines()[-1]
    assert last.replace("|", "").split() == ["mask", "2", "0.00", "100.00", "50.00", "50.00", "100.00"]
    assert "not in study/robot" in refused("quiz", "answers=saved", "out=study/robot")
    assert "holds a quiz already" in refused("quiz", "checkpoint=pretrained", "out=study/robot")
    (tmp_path / "cut.json").write_text('{"quiz": ')
    assert "cut.json is not a file that the quiz saved" in refused("quiz", "answers=.", "out=study")
