"""What the explain page says of two policies whose episodes, actions and values are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import read_json

from isaac_maskppo import Inspector, UserError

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
        return np.zeros((16, 16, 3), np.uint8), {}

    def step(self, action):
        self.steps += 1
        self.place += action[0]
        won = self.place >= 4
        picture = np.full((16, 16, 3), self.steps, np.uint8)
        return picture, float(won), won, self.steps == self.own_limit, {"is_success": won}


def hasty(obs):
    return np.tile([5.0, -0.001], (len(obs), 1)), -12345.0 + 10 * obs[:, 0, 0, 0].astype(float) ** 2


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
    assert headings == ["Methods side by side (hasty)", "Value (hasty)", "Value (idle)", "What was checked"]
    first, second = page.locator("#values section").all_inner_texts()
    assert "At step 3 it is -12255.00." in first and "At step 7 it is 0.00080." in second
    assert page.inner_text("#position") == "step 7" and page.inner_text("h1") == "hasty against idle"
    assert page.inner_text("#takes").count("occlusion, policy") == 2
    assert "Played here: Walk on" in page.inner_text("#provenance") and "Policy: idle." in page.inner_text(
        "#provenance"
    )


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
