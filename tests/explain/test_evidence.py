"""The paired test has the error rates that the manual states, on simulated scores."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from isaac_maskppo.explain.evidence import PairedTest, Scale, play_until_decided, real_drops
from isaac_maskppo.explain.shortcuts.comparison import Judge
from isaac_maskppo.explain.trials import UNDISTURBED, Pairs

LOOKS = (16, 24, 32, 48, 64, 96, 128)


def of_drops(drops, highest=1.0):
    drops = np.array(drops, float)
    return PairedTest(drops.clip(min=0), -drops.clip(max=0), Scale(False, highest=highest))


class Drawn:
    """Stands in for `Trials`, with scores that were drawn beforehand."""

    exactly = None
    inspection = SimpleNamespace(subject=SimpleNamespace(budget=SimpleNamespace(distinct=None)))

    def __init__(self, control, changed, has_large_rewards):
        self.control, self.changed = control, changed
        self.has_large_rewards = has_large_rewards

    def pairs(self, control, changed, episodes):
        return Pairs(self.control[:episodes], self.changed[:episodes], np.zeros(episodes, bool))

    def test(self, control, changed, episodes, scale):
        return PairedTest(self.control[:episodes], self.changed[:episodes], scale)


def compared(control, changed, has_large_rewards=False):
    scale = Scale(set(control) <= {0, 1}).including(control[:16])
    return Judge(Drawn(control, changed, has_large_rewards), LOOKS, scale, 1).compare(UNDISTURBED)


@pytest.mark.filterwarnings("error")
def test_the_p_value_is_that_of_a_permutation_test():
    assert [of_drops(drops).p for drops in ([0], [0, 2], [1, 2, 0.5], [0.1, 0.2, -0.3, 1])] == [1, 0.5, 1 / 8, 5 / 16]
    assert of_drops([1] * 9 + [-1] * 3 + [0] * 50).p == pytest.approx(stats.binom.sf(8, 12, 0.5))
    drops = np.random.default_rng(0).normal(0.1, 1, 300)
    assert of_drops(drops).p == pytest.approx(stats.ttest_1samp(drops, 0, alternative="greater").pvalue, abs=0.01)
    assert of_drops([1] * 6).outcome(0.1) == "holds" and of_drops([1] * 5).outcome(0.1) == "undecided"


def test_false_alarms_are_held_over_all_the_comparisons():
    random = np.random.default_rng(0)
    assert sum(bool(real_drops(dict(enumerate(random.random(20))))) for _ in range(200)) <= 16
    assert real_drops({"a": 0.016, "b": 0.024, "c": 0.03}) == {"a", "b"}


@pytest.mark.parametrize("rare", [0.02, 0.3])
def test_the_bound_holds_however_often_one_looks(rare):
    """A drop of 1 in a rare episode, and a small rise in the others, so that their mean is zero."""
    runs = np.where(np.random.default_rng(0).random((200, 120)) < rare, 1, -rare / (1 - rare))
    wrong = [any(of_drops(run[:count]).rules_out(0) for count in range(8, 121, 8)) for run in runs]
    assert np.mean(wrong) <= 0.025


def test_tied_episodes_rule_out_only_as_much_as_their_number_can():
    exact = 1 - 0.025 ** (1 / 16)  # the chance of a full loss at which 16 ties happen one time in forty
    _, high = of_drops([0] * 16).estimate()["ci95"]
    assert exact < high < 1.5 * exact
    assert of_drops([0] * 16, highest=50).estimate()["ci95"] == pytest.approx([-50 * high, 50 * high])


@pytest.mark.parametrize("kind", ["a disaster", "a lost jackpot"])
@pytest.mark.parametrize("in_one_step", [True, False])
def test_a_rare_extreme_score_gives_no_false_all_clear(kind, in_one_step):
    """Either takes a third of the mean score. An all-clear says that a fifth is ruled out."""
    usual = np.full(128, 10.0)
    outcomes = []
    for draws in np.random.default_rng(0).random((60, 128)):
        if kind == "a disaster":
            found = compared(usual, np.where(draws < 0.03, -100, usual), in_one_step)
        else:
            found = compared(np.where(draws < 0.05, 110, usual), usual, in_one_step)
        outcomes.append(found["outcome"])
    assert outcomes.count("holds") <= 3
    assert compared(usual, usual)["outcome"] == "holds"


def test_an_early_stop_does_not_inflate_the_estimate():
    plain, weighted = [], []
    for draws in np.random.default_rng(0).random((300, 64)):
        test = play_until_decided(lambda count, lost=draws < 0.3: of_drops(lost[:count]), (8, 16, 32, 64), shows_drop)
        plain.append(test.drops.mean())
        weighted.append(test.mean(test.drops))
    assert np.mean(plain) > 0.32 and np.mean(weighted) == pytest.approx(0.3, abs=0.015)


def shows_drop(test):
    return test._replace(looks=1).shows_drop()


@pytest.mark.parametrize("kind", ["successes", "a small drop in a wide range"])
def test_a_flagged_drops_interval_starts_above_zero_and_covers_the_truth(kind):
    random = np.random.default_rng(0)
    found = []
    for _ in range(30):
        if kind == "successes":
            truth, control, changed = 0.25, 1.0 * (random.random(128) < 0.7), 1.0 * (random.random(128) < 0.45)
        else:
            truth, control = 0.01, random.random(128)
            changed = control - random.normal(truth, 0.01, 128)
        found.append(compared(control, changed))
    flagged = [one for one in found if one["flagged"]]
    assert len(flagged) > 15 and all(0 < one["ci95"][0] <= one["drop"] for one in flagged)
    assert sum(not one["ci95"][0] <= truth <= one["ci95"][1] for one in found) <= 2
