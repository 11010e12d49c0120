"""State-wise critics as a library piece, and on the grasper."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, maskppo, read_json

import isaac_maskppo
from isaac_maskppo import UserError
from isaac_maskppo.explain.statewise import StateWiseCritics, Transitions
from isaac_maskppo.explain.statewise.explanation import Explanation, Future, contrast
from isaac_maskppo.explain.statewise.transitions import check_ranges, membership, read_groups
from isaac_maskppo.training.intent.effect import ActionEffect
from isaac_maskppo.training.intent.fitted import FittedCritics
from isaac_maskppo.training.intent.validation import Pair, calibration_error, check_contrasts

STATE = torch.zeros(1)


def weather(count=4000):
    """Rain, 2% of the time, costs 2 - 4a. Otherwise the reward is -a. The next state is worth 1 unless done."""
    action, rain = torch.rand(count, 1), torch.rand(count) < 0.02
    reward = torch.where(rain, 4 * action[:, 0] - 2, -action[:, 0])
    return Transitions(torch.zeros(count, 1), action, reward, torch.ones(count, 1), rain, {"rain": rain})


def fitted(groups):
    return StateWiseCritics(groups, 1, 1, hidden=32).fit(
        weather(), lambda states: states[..., 0], 0.5, steps=400, rate=0.01
    )


def test_rare_overlapping_and_empty_groups():
    groups = {
        "losing": lambda t: t.reward < -0.5,
        "rain": {"rain": 1},
        "dry": {"rain": 0},
        "rich": {"reward": [9, None]},
    }
    critics, before = fitted(groups), torch.get_rng_state()
    found = critics.explain(STATE, torch.tensor([0.25]), agent_q=0.2)
    losing, rain, dry, rich = found.futures
    assert (rain.q, dry.q) == pytest.approx((-1, 0.25), abs=0.06) and rain.probability == pytest.approx(0.02, abs=0.01)
    assert (
        not losing.in_sum and found.weighted_q == pytest.approx(0.225, abs=0.05) and found.gap == found.weighted_q - 0.2
    )
    assert (rich.q, rich.probability) == (None, None) and "Never seen, so not estimated: rich" in str(found)
    critics.update(lambda states: states[..., 0], 0.5)
    assert torch.equal(before, torch.get_rng_state())


def test_a_contrast_names_its_cause_and_warns_far_from_the_data():
    critics = fitted({"rain": {"rain": 1}, "dry": {"rain": 0}})
    near, far = (critics.contrast(STATE, torch.tensor([0.2]), torch.tensor([other])) for other in (0.9, 1.5))
    assert near.because == ["dry"] and near.contributions["rain"] > 0 and "worse" in str(near)
    assert not near.far_from_data and far.far_from_data and "Warning" in str(far)


def test_what_is_far_from_the_data_depends_on_the_state_and_on_the_latest_data():
    state = torch.arange(2.0).repeat(500)[:, None]
    data = Transitions(state, state, torch.zeros(1000), state, torch.ones(1000), {})
    critics, here, there = StateWiseCritics({"all": {"done": 1}}, 1, 1), torch.zeros(1), torch.ones(1)
    critics.observe(data)
    assert [critics.explain(one, here).far_from_data for one in (here, there, here)] == [False, True, False]
    critics.observe(data._replace(action=1 - state))
    assert critics.explain(here, here).far_from_data


def test_an_agents_own_tensors_and_value_head_are_used_without_being_trained():
    agent, data = torch.nn.Linear(1, 1), weather(200)
    critics = StateWiseCritics({"all": {"reward": [None, None]}}, 1, 1)
    critics.fit(data._replace(action=agent(data.state), reward=0 * data.reward, done=0 * data.reward), agent, 1.0, 200)
    assert agent.weight.grad is None
    assert critics.explain(STATE, agent(STATE)).weighted_q == pytest.approx(agent(torch.ones(1)).item(), abs=0.02)


def test_groups_that_do_not_split_the_future_have_no_sum():
    critics = fitted({"rain": {"rain": 1}, "all but the best": {"reward": [None, -0.1]}})
    assert critics.explain(STATE, torch.tensor([0.5])).weighted_q is None
    assert critics.contrast(STATE, torch.tensor([0.2]), torch.tensor([0.9])).difference is None


def test_sums_and_contributions_match_numbers_worked_out_on_paper():
    own, other = (
        Explanation([Future("win", 1.0, chance, 9, True), Future("lose", 0.0, 1 - chance, 9, True)], None, False)
        for chance in (0.9, 0.5)
    )
    found = contrast(own, other)
    assert (own.best, own.riskiest, found.difference) == ("win", "lose", pytest.approx(-0.4))
    assert found.contributions == pytest.approx({"win": -0.4 * 0.3, "lose": 0.4 * -0.7})
    assert calibration_error(np.array([0.25] * 4 + [0.95] * 4), np.array([1, 0, 0, 0, 1, 1, 1, 0])) == pytest.approx(
        0.1
    )


def test_a_contrast_names_its_alternative_and_shows_each_change_that_it_cites():
    def futures(chance, win, lose):
        return Explanation(
            [Future("win", win, chance, 9, True), Future("lose", lose, 1 - chance, 9, True)], None, False
        )

    own = futures(0.6, 0.868, 0.1)
    small = contrast(own, futures(0.6, 0.874, 0.1))
    assert small.changes == {"win": "“win” would be worth more (Q 0.868 to 0.874)", "lose": "“lose” hardly changes"}
    assert "(60.0% to 60.3%)" in contrast(own, futures(0.603, 0.868, 0.1)).changes["win"]
    worse = futures(0.6, 0.7, 0.1)
    assert str(contrast(own, worse)._replace(alternative="move left")) == (
        "The alternative, “move left”, is worse by 0.10, mainly because “win” would be worth less (Q 0.87 to 0.70)."
    )
    for found in (small, small._replace(can_tell=False), small._replace(difference=None)):
        assert "“move right”" in str(found._replace(alternative="move right"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_groups_file_is_read_as_people_save_it(tmp_path, encoding):
    (tmp_path / "g.yaml").write_bytes("no: {Reward: [-5e-1, null]}\r\nwet: {rain: true}\r\n".encode(encoding))
    groups, data = read_groups(tmp_path / "g.yaml"), weather()
    assert list(groups) == ["no", "wet"]
    assert torch.equal(membership(groups, data), torch.stack([data.reward >= -0.5, data.info["rain"]], 1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: {rian: 1}", "Did you mean rain?"),
        ("a: {rain: [2, 1]}", "low first"),
        ("a: {rain: [1]}", "low first"),
        ("a: 3", "must be like"),
        ("a: {rain: 1}\na: {rain: 0}", "the key a is repeated"),
        ("a: {rain: [", "Cannot read"),
        ("", "must hold lines"),
    ],
)
def test_a_bad_groups_file_is_explained(tmp_path, text, expected):
    (tmp_path / "g.yaml").write_text(text)
    with pytest.raises(UserError, match=expected):
        check_ranges(read_groups(tmp_path / "g.yaml"), ["rain"])


def test_the_documented_example_runs(capsys):
    example = (ROOT / "docs/statewise.md").read_text().split("```python\n")[1].split("```")[0]
    assert len(example.splitlines()) < 20
    exec(example, {})
    printed = capsys.readouterr().out
    assert (
        "Riskiest: storm" in printed
        and "worse by" in printed
        and "mainly because “storm” would be worth less" in printed
    )


def test_a_restored_state_plays_out_as_the_original_did():
    task = isaac_maskppo.make(num_envs=3, rl_device="cpu")
    actions = 2 * torch.rand(4, 3, 3) - 1
    task.step(actions[0])
    snapshot = task.snapshot().rows([1, 1, 1])
    for action in actions:
        task.step(action)
    original = task.arm.fingertips()[1], task.target_pose()[1]
    task.restore(snapshot)
    for action in actions:
        task.step(action[[1, 1, 1]])
    for found, wanted in zip((task.arm.fingertips(), task.target_pose()), original):
        torch.testing.assert_close(found, wanted.expand_as(found), atol=1e-3, rtol=0)
    assert task.progress_buf.tolist() == [5] * 3


@pytest.mark.system
def test_intent_on_the_grasper_answers_on_the_page_and_its_critics_are_reused(
    tmp_path, open_page, refused, monkeypatch
):
    (tmp_path / "mine.yaml").write_text("<b>late</b>: {step: [6, null]}\nearly: {step: [null, 6]}\nnever: {step: 99}")
    sizes = "num_envs=32", "intent.fit_episodes=32", "intent.check_episodes=8", "intent.branch_states=32", "episodes=1"
    maskppo("intent", "checkpoint=pretrained", *sizes, "groups=mine.yaml", "alternative=Right", "video=null", "out=fit")
    result = read_json(tmp_path / "fit/intent.json")
    assert [action["label"] for action in result["actions"]] == ["the agent's action", "move right"]
    assert result["actions"][0]["action"] == np.load(tmp_path / "fit/episode_0.npz")["action"][11].tolist()
    assert sum(group["probability"] or 0 for group in result["actions"][0]["groups"]) == pytest.approx(1)
    assert result["groupings"]["your groups"]["actions"][0]["groups"][0]["probability"] > 0.9
    assert result["calibration"]["episodes"] == 8 and result["contrasts"]["states"] == 32
    maskppo("explain", "checkpoint=pretrained", "critics=fit", "episodes=1", "methods=mask", "video=null", "out=again")
    page = open_page(tmp_path / "again/index.html")
    page.fill("#step", "11")
    page.select_option("#alternative", "move right")
    page.evaluate("show()")  # waits for the drawing
    assert page.inner_text("#contrast") == result["contrast"]["sentence"] and page.is_visible("#unproven")
    assert not result["contrasts"]["proven"] and "instead" not in page.inner_text("#groupings")
    assert all(one["actions"][1]["groups"] == [] for one in result["groupings"].values())
    assert "“move right”" in result["contrast"]["sentence"] and not result["contrast"]["knows_size"]
    assert "chance of success" not in page.inner_text("#intent") and "no probability" in page.inner_text("#intent")
    assert "Best future: grasped. Riskiest: grasped" not in page.inner_text("#groupings")
    assert "Its Q is the reward to be expected" in page.inner_text("#intent") and "Figure" not in page.inner_text(
        "body"
    )
    assert "target hidden" in page.inner_text(".overlap") or "bumped" in page.inner_text(".overlap")
    assert "cannot tell" in result["contrast"]["sentence"] and result["contrast"]["difference"] is None
    assert "<b>late</b>" in page.inner_text("#groupings") and "never seen" in page.inner_text("#groupings")
    page.evaluate("Object.assign(document.querySelector('#groupings .scroll'), {tabIndex: 0}).focus()")
    page.evaluate("slider.value = 4; show()")
    assert page.evaluate("document.activeElement.className") == "scroll"  # a narrow window makes it a stop for Tab

    policy = isaac_maskppo.load_policy("pretrained")
    critics = FittedCritics.load(tmp_path / "fit", policy.network)
    replace(critics, is_proven=True).save(tmp_path / "proven.pth")
    monkeypatch.setattr(FittedCritics, "leaning", lambda self, reading, action: -1 if action[1] else 0)
    maskppo(
        "explain", "checkpoint=pretrained", "critics=proven.pth", "episodes=1", "methods=mask", "video=null", "out=p"
    )
    page = open_page(tmp_path / "p/index.html")
    page.evaluate("show()")
    assert "“move left”, is worse" in page.inner_text("#contrast") and not page.is_visible("#unproven")

    maskppo("train", *TINY, "max_iterations=1", "train.dense_baseline=false", "run_dir=dense")
    assert "another agent" in refused("explain", "checkpoint=dense", "critics=fit", "out=x", "episodes=1")
    brief = "num_envs=4", "intent.fit_episodes=4", "intent.check_episodes=0", "intent.branch_states=0", "episodes=1"
    maskppo("intent", "checkpoint=dense", *brief, "video=null", "out=refit")
    values = [torch.load(tmp_path / name / "critics.pth", weights_only=True)["value"] for name in ("fit", "refit")]
    assert values[0] is None and values[1] is not None  # refitted only where the dense reward is still in it


def test_an_actions_effect_is_learnt_from_pairs_although_layouts_differ_far_more():
    states, actions = torch.randn(4000, 8), 2 * torch.rand(4000, 3) - 1
    better = (states[:, 0] * actions[:, 1]).sign()
    effect = ActionEffect(8, 3).fit(states, actions, better * (torch.rand(4000) < 0.1))
    signs = effect.sureness(states, actions).sign()
    assert (signs == better).float().mean() > 0.6 and (signs == -better).float().mean() < 0.05
    assert not effect.sureness(states, 0 * actions).any()


@pytest.mark.parametrize(
    ("cases", "proven"),
    [  # (the critics' leaning, the truth, in how many episodes)
        ([(-1, -1, 40), (1, 1, 5), (0, 1, 20)], True),
        ([(-1, -1, 40), (1, 1, 4)], False),  # four in a row can be luck
        ([(-1, -1, 95), (-1, 1, 5)], False),  # 95% right, by siding with the agent
        ([(-1, -1, 90), (1, 1, 8), (-1, 1, 4)], False),  # it backs a third of the agent's mistakes
        ([(1, 1, 20), (1, -1, 5)], False),
        ([], False),
    ],
)
def test_contrasts_are_proven_only_by_beating_the_agent(cases, proven):
    pairs = [(leaning, truth) for leaning, truth, count in cases for _ in range(count)]
    found = [Pair(None, 0, episode, None, truth) for episode, (_, truth) in enumerate(pairs)]
    assert check_contrasts([leaning for leaning, _ in pairs], found, 1)["proven"] is proven


def test_one_episodes_alternatives_count_as_one_proof():
    assert not check_contrasts([1] * 7, [Pair(None, 0, 3, None, 1.0)] * 7, 1)["proven"]


def test_futures_are_ranked_only_among_separate_cases_and_beyond_the_critics_error():
    def ranked(*qs):
        names = ("closer", "farther", "same", "bump")
        found = Explanation([Future(name, q, 0.3, 9, name != "bump") for name, q in zip(names, qs)], None, False, 0.1)
        return found.best, found.riskiest, str(found).split(" Weighted")[0]

    assert ranked(0.8, 0.75, 0.82, 2.0) == (None, None, "No future is clearly better or worse than the others.")
    assert ranked(0.8, 0.5, 0.82, 2.0) == (None, "farther", "Riskiest: farther.")
    assert ranked(0.8, 0.5, 0.65, 0.0)[:2] == ("closer", "farther")


def test_an_effect_that_was_never_seen_cannot_be_told_from_zero_and_a_clear_one_can(monkeypatch):
    monkeypatch.setattr("isaac_maskppo.training.intent.effect.STEPS", 300)
    states, actions = torch.randn(4000, 4), torch.eye(3)[torch.randint(2, (4000,))]
    gains = torch.where(actions[:, 0] > 0, -1.0, torch.randint(2, (4000,)) * 2.0 - 1)  # the second is a coin toss
    effect = ActionEffect(4, 3).fit(states, actions, gains)
    harmful, useless = (effect.sureness(states[:200], one.expand(200, 3)) for one in torch.eye(3)[:2])
    assert (harmful < 0).all() and (useless == 0).float().mean() > 0.9
    unsure = Explanation([Future("grasped", 1.0, 0.99, 9, True), Future("missed", 0.0, 0.01, 9, True)], None, False)
    assert "cannot tell" in str(contrast(unsure, unsure)._replace(can_tell=False)) and "Riskiest" not in str(unsure)
