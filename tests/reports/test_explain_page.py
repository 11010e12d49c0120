"""What the explain page says of two policies whose episodes, actions and values are known."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import read_json

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.contracts.agent import Response

BRIEF = {"methods": ["occlusion"], "frames": 3, "episodes": 1, "game_steps": 12, "video": None}


class Walk(gymnasium.Env):
    """Succeeds on reaching 4, by at most 1 a step. The picture's brightness counts the steps."""

    metadata = {"render_fps": 50}
    observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, own_limit=100):
        self.own_limit = own_limit

    def reset(self, *, seed=None, options=None):
        self.steps, self.place = 0, 0.0
        return self.picture(), {}

    def picture(self):
        """Its last row is white, since nothing can be hidden in a flat picture."""
        return np.uint8([self.steps] * 15 + [255])[:, None, None] + np.zeros((16, 16, 3), np.uint8)

    def step(self, action):
        self.steps += 1
        self.place += action[0]
        won = self.place >= 4
        return self.picture(), float(won), won, self.steps == self.own_limit, {"is_success": won}


def hasty(obs):
    steps = obs[:, 0, 0, 0].astype(float)
    return np.stack([5 + steps, 0 * steps - 0.001], 1), -12345.0 + 10 * steps**2


def idle(obs):
    steps = obs[:, 0, 0, 0].astype(float)
    return np.stack([0 * steps, steps / 100], 1), 0.0001 * (1 + steps)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """`hasty` succeeds in 4 steps, and `idle` is stopped after 12."""
    out = tmp_path_factory.mktemp("both")
    Inspector(hasty, Walk).explain(out, against=idle, **BRIEF)
    return out


@pytest.fixture
def page(both, open_page):
    page = open_page(both / "index.html")
    at_step(page, 0)
    return page


def at_step(page, step):
    page.wait_for_selector(f"body[data-shown='0:{step}']")


def slow_down(page, milliseconds):
    page.evaluate(
        """wait => {
            const decode = HTMLImageElement.prototype.decode;
            HTMLImageElement.prototype.decode = async function () {
                await new Promise((go) => setTimeout(go, wait));
                return decode.call(this);
            };
        }""",
        milliseconds,
    )


def test_play_shows_every_step_of_the_longer_episode_although_drawing_is_slower_than_the_beat(page):
    slow_down(page, 40)
    page.evaluate(
        """() => {
            window.seen = new Set();
            const sentence = document.getElementById("other-sentence");
            new MutationObserver(() => seen.add(sentence.textContent)).observe(sentence, { childList: true });
        }"""
    )
    page.click("#play")
    at_step(page, 11)
    assert page.evaluate("[...seen]") == [f"The agent's action is 0.00, {step / 100:.2f}." for step in range(12)]
    assert page.inner_text("#play") == "Play"
    assert page.locator("#takes h2").all_inner_texts() == [
        "hasty: succeeded (its last step was 3)",
        "idle: cut short",
    ]


def test_each_policys_figures_stand_under_its_own_name(page):
    page.fill("#step", "7")
    at_step(page, 7)
    headings = [text for text in page.locator("h2:visible").all_inner_texts() if ":" not in text]
    assert headings == ["Reading the maps (hasty)", "Value (hasty)", "Value (idle)", "Setup"]
    first, second = page.locator("#values section").all_inner_texts()
    assert "At step 3 it is -12255.00." in first and "At step 7 it is 0.00080." in second
    assert page.inner_text("#position") == "step 7" and page.inner_text("h1") == "hasty against idle"
    assert page.inner_text("#takes").count("occlusion, policy") == 2 and not page.locator("#others canvas").count()
    assert "Played here: Walk on" in page.inner_text("#provenance") and "Policy: idle." in page.inner_text(
        "#provenance"
    )


def test_what_a_terminal_shows_in_backticks_is_set_as_code(both, page):
    assert "`actions`" in " ".join(read_json(both / "explain.json")["setup"]["text"])
    assert "`" not in page.inner_text("body") and "actions" in page.locator("li code").all_inner_texts()


def test_two_policies_of_one_name_are_told_apart(tmp_path, open_page):
    Inspector(hasty, Walk).explain(tmp_path, against=hasty, **BRIEF)
    assert open_page(tmp_path / "index.html").inner_text("h1") == "hasty (first) against hasty (second)"


def test_an_episode_that_we_stopped_has_not_failed_and_one_that_ran_out_of_its_own_time_has(both, tmp_path, open_page):
    assert [read_json(both / "explain.json")["against"][0][key] for key in ("outcome", "success")] == [
        "cut short",
        None,
    ]
    inspector = Inspector(idle, Walk)
    inspector.explain(tmp_path / "cut", outcome="cut short", **BRIEF)
    page = open_page(tmp_path / "cut/index.html")
    assert page.is_hidden("#failures") and "failed" not in page.inner_text("body")
    assert "how it would have ended is not known" in page.inner_text("body")
    with pytest.raises(UserError, match="They have: cut_short"):
        inspector.explain(tmp_path / "none", outcome="failed", **BRIEF)
    Inspector(idle, lambda: Walk(own_limit=5)).explain(tmp_path / "late", **BRIEF)
    assert "failed (1)" in open_page(tmp_path / "late/index.html").inner_text("#failures")


def test_the_action_shown_and_saved_is_the_one_that_was_played(both, page):
    assert page.inner_text("#sentence") == "The agent's action is 1.00, 0.00."
    assert np.load(both / "episode_0.npz")["action"][0] == pytest.approx([1, -0.001])


@pytest.mark.parametrize("width", [400, 1400])
def test_a_value_chart_is_readable_at_any_scale(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    for values in ([-12345, -12335, -12255], [0.0001, 0.0012], [3e7, -2e7, 5], [-0.12, 1.24], [7, 7], [0], [0.3, 0.9]):
        chart = page.evaluate(
            """values => {
                const svg = document.getElementById("curve");
                drawValues(svg, values, values.length - 1);
                const box = (element) => element.getBoundingClientRect().toJSON();
                const texts = [...svg.querySelectorAll("text")].map(box);
                const ticks = [...svg.querySelectorAll(".tick")].map((tick) => Number(tick.textContent));
                return { frame: box(svg), texts, ticks, line: box(svg.querySelector("polyline")) };
            }""",
            values,
        )
        frame, ticks = chart["frame"], chart["ticks"]
        for text in chart["texts"]:
            assert frame["left"] <= text["left"] and text["right"] <= frame["right"], values
            assert frame["top"] <= text["top"] and text["bottom"] <= frame["bottom"], values
        assert ticks == sorted(set(ticks)) and ticks[0] <= min(values) and max(values) <= ticks[-1], values
        assert chart["line"]["height"] > 30 or len(set(values)) == 1, values


def test_resizing_leaves_play_running_and_redraws_the_chart(page):
    page.evaluate("setup.stepSeconds = 60")
    page.click("#play")
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("document.querySelector('#other-curve polyline').getBoundingClientRect().right < 400")
    assert page.inner_text("#play") == "Pause"
    assert page.locator("#step").bounding_box()["width"] > 350
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_button_that_goes_away_hands_the_keyboard_to_the_slider(page):
    page.fill("#step", "3")
    at_step(page, 3)
    page.focus("#nearest")
    page.keyboard.press("Enter")
    at_step(page, 2)
    page.keyboard.press("ArrowLeft")
    at_step(page, 1)


def test_it_starts_with_its_finding_and_a_picture(page):
    assert page.inner_text(".conclusion") == (
        "hasty succeeded in 1 of the 1 episode shown. idle succeeded in 0 of the 1 episode shown. "
        "1 was cut short by a limit on steps, and did not finish."
    )
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.locator(".conclusion").bounding_box()["y"] < page.locator("#view").bounding_box()["y"] < 600


def test_it_keeps_its_place_on_reload_and_links_to_a_frame(page):
    page.fill("#step", "7")
    page.wait_for_url("**#episode=0&step=7")
    page.reload()
    at_step(page, 7)
    assert page.evaluate("link.href") == page.url and page.input_value("#step") == "7"
    for place, step in (("episode=0&step=2", 2), ("episode=0&step=99", 11), ("episode=8&step=x&outcome=y", 0)):
        page.evaluate("place => location.hash = place", place)
        at_step(page, step)


class Uneven(Walk):
    """About half its episodes are too short for a slow walker."""

    def reset(self, *, seed=None, options=None):
        self.own_limit = 5 if np.random.default_rng(seed).random() < 0.5 else 11
        return super().reset()


def test_episodes_can_be_filtered_by_the_second_policys_failures(tmp_path, open_page):
    def slow(obs):
        return np.tile([0.5, 0], (len(obs), 1))

    result = Inspector(hasty, Uneven).explain(tmp_path, against=slow, **{**BRIEF, "episodes": 4})
    failed = [one["episode"] for one in result["against"] if not one["success"]]
    page = open_page(tmp_path / "index.html")
    assert 0 < len(failed) < 4 and page.is_hidden("#failures") and "(slow)" in page.inner_text("#other-failures")
    page.select_option("#other-outcome", "any failure")
    page.wait_for_url("**other-outcome=any+failure")
    page.reload()
    assert page.locator("#episode option").all_inner_texts() == [f"{one}: succeeded against failed" for one in failed]


def test_on_a_recording_each_named_joint_is_plotted_and_marked_where_it_parts(tmp_path, open_page):
    steps = np.arange(20)
    recorded = np.stack([steps / 10, -steps / 10], 1)
    recorded[8:11, 1] += 0.9
    np.savez(tmp_path / "a.npz", camera=np.uint8(steps[:, None, None, None] + np.zeros((16, 16, 3))), action=recorded)

    def ramp(obs):
        return obs.mean((1, 2, 3))[:, None] * np.array([0.1, -0.1])

    told = {"inputs": {"image": {"range": (0, 255)}}, "actions": {"joints": ["pan", "<b>grip"]}}
    result = Inspector(ramp, tmp_path / "a.npz", **told).explain(tmp_path, methods=["occlusion"], frames=3, video=None)
    assert result["episodes"][0]["steps_apart"] == [8, 9, 10]
    page = open_page(tmp_path / "index.html")
    assert "in 3 of 20 frames, most often in <b>grip" in page.inner_text(".conclusion")
    page.click("#partings button:text-is('steps 8 to 10 (<b>grip)')")
    at_step(page, 8)
    captions = page.locator(".joints figcaption").all_inner_texts()
    assert captions == ["<b>grip: -0.80, recorded 0.10", "pan: 0.80, recorded 0.80"]
    assert [chart.locator(".apart").count() for chart in page.locator(".joints svg").all()] == [1, 0]
    assert page.locator(".joints .recorded").count() == 2
    assert page.inner_text("#sentence") == "The agent's action is pan 0.80, <b>grip -0.80."


class Planning:
    """Looks at every third step, as a policy with chunks does."""

    history, plays = 1, 3

    def with_seed(self, seed):
        return self

    def steps_into_chunk(self, state, count):
        return torch.zeros(count, dtype=torch.long) if state is None else state[0] % self.plays

    def remember(self, obs, state):
        return (torch.ones(len(obs), dtype=torch.long) + (state[0] if state else 0),)

    def respond(self, obs, state):
        return Response.moving(obs.float()[:, :4, :4].mean((1, 2))[:, :2], state=self.remember(obs, state))


def test_between_two_plans_the_last_plans_map_stays_and_says_so(tmp_path, open_page):
    np.savez(tmp_path / "a.npz", camera=np.random.default_rng(0).integers(0, 255, (6, 16, 16, 3), np.uint8))
    Inspector(Planning(), tmp_path / "a.npz").explain(tmp_path, methods=["occlusion"], video=None)
    page = open_page(tmp_path / "index.html")
    page.fill("#step", "4")
    at_step(page, 4)
    assert page.locator("#takes figcaption").last.inner_text() == "occlusion, policy, from the plan at step 3"
    maps = page.evaluate("own.episode.frames.map((frame) => frame.maps['occlusion-policy'])")
    assert maps[3] == maps[4] == maps[5] != maps[2] and maps[4]["peak"] > 0
