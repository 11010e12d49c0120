"""A verdict holds, fails or is undecided, and its error rates are as stated."""

import numpy as np
import pytest
import torch
from signals import Detector, Signal, bright, sees_light, sees_red, tinted

from isaac_maskppo import Inspector
from isaac_maskppo.contracts.task import Budget
from isaac_maskppo.explain.subject import Subject


def test_tied_episodes_rule_out_only_as_much_as_their_number_can():
    exact = 1 - 0.025 ** (1 / 16)  # the chance of a full loss at which 16 ties happen one time in forty
    few = Inspector(sees_light, Signal).shortcuts(episodes=16, factors=["blur"])
    assert few["outcome"] == "undecided" and not few["passed"] and few["factors"]["blur"]["ci95"][1] > exact


class Counting(Signal):
    played = 0

    def prize(self):
        Counting.played += 1
        return 1.0


def test_play_stops_when_it_is_decided_unless_episodes_is_given():
    inspector = Inspector(sees_red, Counting(tinted))
    factors = inspector.shortcuts(factors=["grey", "blur"], fail_under=0.8)["factors"]
    assert (factors["grey"]["outcome"], factors["blur"]["outcome"]) == ("fails", "holds")
    assert factors["grey"]["episodes"] <= 64 and factors["blur"]["episodes"] == 24
    counts = []
    for episodes in (20, 50):
        Counting.played = 0
        assert inspector.shortcuts(factors=["grey"], episodes=episodes)["factors"]["grey"]["episodes"] == episodes
        counts.append(Counting.played)
    assert counts[1] - counts[0] == 6 * 30  # undisturbed, grey at three strengths, blanked and swapped


def test_the_whole_score_is_never_shown_to_be_kept():
    result = Inspector(sees_light, Signal).shortcuts(factors=["blur"], fail_under=1)
    assert result["outcome"] == "undecided" and result["episodes"] == 128 and "undecided whether" in result["verdict"]


class Shaped(Signal):
    """Pays a little at each step for seeing the light, and much at its last."""

    def step(self, action):
        obs, reward, *others = super().step(action)
        return obs, reward + 0.001 * (action == self.on), *others


@pytest.mark.parametrize(("kind", "limit"), [(Signal, 200), (Shaped, 20)])
def test_episodes_that_are_cut_before_their_reward_give_no_all_clear(kind, limit, monkeypatch):
    if kind is Shaped:  # one case with the true limit is enough
        monkeypatch.setattr(Subject, "budget", Budget(watched_steps=limit))
    inspector = Inspector(sees_light, lambda: kind(steps=limit + 1))
    result = inspector.shortcuts(episodes=24, factors=["delay"], fail_under=0.5)
    assert result["outcome"] == "undecided" and f"100% of its episodes were cut at {limit} steps" in result["verdict"]


def test_a_policy_with_nothing_to_lose_gets_no_all_clear():
    result = Inspector(lambda obs: np.ones(len(obs), int), Signal).shortcuts(factors=["blur"], fail_under=0.5)
    assert result["outcome"] == "undecided" and result["verdict"].startswith("This policy hardly uses its camera")


def test_an_audit_decides_each_method_with_the_episodes_that_it_needs():
    def edge(probe):
        return torch.arange(40.0).expand(len(probe.image), 40, 40)

    inspector = Inspector(Detector(), Signal)
    verdict = inspector.audit(methods=["gradcam", edge], checks=["deletion"])["verdict"]
    assert [(row["method"], row["outcome"]) for row in verdict["ranking"]] == [("gradcam", "holds"), ("edge", "fails")]
    assert verdict["outcome"] == "holds" and all(row["count"] <= 64 for row in verdict["ranking"])
    assert inspector.audit(methods=[edge], checks=["deletion"], episodes=6)["verdict"]["outcome"] == "undecided"


def test_the_verdict_says_when_keeping_the_top_regions_is_worse_than_keeping_random_ones():
    """The policy needs the signal, and any part of a white wall. The map has the signal first and the wall last."""

    def walled(on):
        picture = bright(on)
        picture[:, 28:] = 255
        return picture

    def policy(obs):
        return ((obs[:, 28, 8, 0] > 200) & (obs[:, :, 28:].max((1, 2, 3)) > 250)).astype(int)

    def signal_only(probe):
        heat = torch.zeros(len(probe.image), 40, 40)
        heat[:, :, :20], heat[:, 24:32, 4:12] = 0.5, 1
        return heat

    result = Inspector(policy, lambda: Signal(walled)).audit(methods=[signal_only], checks=["deletion"], episodes=64)
    assert result["verdict"]["outcome"] == "holds" and "worse than keeping random ones" in result["verdict"]["summary"]


def test_a_map_that_is_zero_everywhere_is_neither_shown_nor_judged(tmp_path, capsys):
    """The policy returns only its choice, and goes by a picture's whole brightness, which no small region turns."""
    env = Signal(lambda on: np.full((40, 40, 3), 200 if on else 30, np.uint8))
    inspector = Inspector(lambda obs: (obs.mean((1, 2, 3)) > 100).astype(int), env)
    explained = inspector.explain(tmp_path, methods=["occlusion"], episodes=2)
    assert explained["empty"] == ["occlusion"] and "occlusion, policy" not in (tmp_path / "index.html").read_text()
    assert "There is no occlusion map: it is zero everywhere" in (tmp_path / "index.html").read_text()
    audited = inspector.audit(tmp_path, methods=["occlusion"], episodes=2)
    assert not audited["verdict"]["ranking"] and "zero everywhere: occlusion" in audited["verdict"]["summary"]
    capsys.readouterr()
    inspector.maps(env.observation_space.high[None], "occlusion")
    assert "zero everywhere" in capsys.readouterr().err


SLIPS = 0.1  # the share of wrong answers, by a sampling policy's own noise


class Rare(Signal):
    """The signal is on so often that never seeing it costs such a policy 30 points."""

    def toss(self):
        return bool(self.np_random.random() < 0.3 / (1 - 2 * SLIPS))


@pytest.mark.parametrize("trials", [12, pytest.param(200, marks=pytest.mark.slow)])
def test_false_alarms_are_rare_and_a_drop_of_30_points_is_found(trials):
    def searches(policy, draw):
        inspector = Inspector(lambda obs: policy(obs) ^ (np.random.random(len(obs)) < SLIPS), lambda: Rare(draw))
        for seed in range(trials):
            factors = inspector.shortcuts(factors=["grey", "noise"], seed=seed)["factors"]
            yield {name for name, factor in factors.items() if factor["flagged"]}, factors["grey"]

    sound, _ = zip(*searches(lambda obs: sees_light(obs).argmax(1), bright))
    brittle, greys = zip(*searches(sees_red, tinted))
    alarms, found = np.mean([bool(one) for one in sound]), np.mean(["grey" in one for one in brittle])
    print(f"false alarms {alarms:.1%}, found {found:.1%}, mean drop {np.mean([one['drop'] for one in greys]):.3f}")
    assert alarms <= 0.05 and found >= 0.95
