"""Checks fitted critics against the simulator, on held-out episodes."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from isaac_maskppo.contracts.observation import Rows
from isaac_maskppo.contracts.task import Branchable
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.training.intent.experience import Reading, Turn, play_from, play_through, read
from isaac_maskppo.training.intent.fitted import OUTCOME, FittedCritics
from isaac_maskppo.utils.intervals import SHARE, Estimate, estimate
from isaac_maskppo.utils.tree import Tree

BINS = 10
REPLAYS, JITTER = 16, 0.1  # the simulator and the agent are deterministic, so replays differ by noise on each action
CLEAR = 0.01  # p of Fisher's exact test
RIGHT, RIGHT_AGAINST_THE_AGENT, LUCK = 0.9, 0.75, 0.05  # what contrasts must reach to be stated. The last is a p


def calibration_error(chances: np.ndarray, outcomes: np.ndarray) -> float:
    """The mean gap between promised and real success, over ten bins of equal width."""
    bins = np.minimum((chances * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, chances - outcomes)).sum() / len(chances))


def check_calibration(
    task: Branchable, network: MaskedActorCritic, critics: FittedCritics, episodes: int, seed: int
) -> Tree:
    """Compares the predicted chance of success with the outcome, at every step of undisturbed episodes."""
    task.begin_evaluation(seed, episodes)
    obs, rounds = task.reset()["obs"], []
    for _ in range(-(-episodes // task.num_envs)):
        state, steps = None, []
        for time in range(critics.length):
            reading = read(network, obs, state, time, critics.length)
            gaps = [_weighted(critics, name, reading) for name in critics.groupings]
            chance = critics.predict(OUTCOME, reading)[1][:, 0]
            steps.append(torch.stack([chance, critics.values(reading.features), *gaps]))
            result, reward, _, _ = task.step(reading.action)
            obs, state = result["obs"], reading.state
        rounds.append(torch.cat([reward.cpu().expand(critics.length, 1, -1), torch.stack(steps)], 1))
    outcomes, chances, values, *sums = torch.cat(rounds, 2)[..., :episodes].transpose(0, 1).numpy()  # (time, episode)
    squared, base = np.square(chances - outcomes).mean(0), np.square(outcomes.mean() - outcomes).mean(0)
    resamples = np.random.default_rng(seed).integers(episodes, size=(200, episodes))
    errors = [calibration_error(chances[:, rows].ravel(), outcomes[:, rows].ravel()) for rows in resamples]
    return {
        "episodes": episodes,
        "success_rate": float(outcomes.mean()),
        "calibration_error": calibration_error(chances.ravel(), outcomes.ravel()),
        "calibration_error_ci95": np.quantile(errors, [0.025, 0.975]).tolist(),
        "brier": estimate(squared, within=SHARE),
        "brier_of_base_rate": estimate(base, within=SHARE),
        "brier_of_agents_value": estimate(np.square(values.clip(0, 1) - outcomes).mean(0), within=SHARE),
        "mean_gap": {
            name: float(np.abs(total - values).mean())
            for name, total in zip(critics.groupings, sums)
            if np.isfinite(total).all()
        },
    }


class Pair(NamedTuple):
    """A state in which another action clearly does better or worse than the agent's."""

    reading: Reading  # of one row
    time: int
    episode: int
    alternative: Tensor  # (1, A)
    gain: float  # in the chance of success


def find_clear_pairs(
    task: Branchable, network: MaskedActorCritic, alternatives: Mapping[str, Sequence[float]], states: int, seed: int
) -> list[Pair]:
    """Plays every alternative once from each state. Where the ending changes, both actions are replayed many times."""
    torch.manual_seed(seed)
    task.begin_evaluation(seed, states)
    count, pairs = task.num_envs, []
    choices = torch.tensor(list(alternatives.values())).float()
    for number, first in enumerate(range(0, states, count)):
        turns, _, won = play_through(task, network)
        turn = turns[-1 - number % len(turns)]
        changed = torch.stack([play_from(task, network, turn, one.expand(count, -1))[2] != won for one in choices], 1)
        for batch in changed[: states - first].nonzero().split(count // (2 * REPLAYS)):
            if not len(batch):
                continue
            envs, which = batch[torch.arange(count) // (2 * REPLAYS) % len(batch)].T  # each fills 2 x REPLAYS rows
            again = Turn(turn.snapshot.rows(envs), _rows(turn.reading, envs), turn.time)
            actions = torch.where(
                torch.arange(count)[:, None] // REPLAYS % 2 == 0, again.reading.action, choices[which]
            )
            wins = play_from(task, network, again, actions, JITTER)[2].view(-1, 2, REPLAYS).sum(2).int().tolist()
            for (env, choice), (own, other) in zip(batch.tolist(), wins):
                if stats.fisher_exact([[own, REPLAYS - own], [other, REPLAYS - other]])[1] < CLEAR:
                    gain = (other - own) / REPLAYS
                    pairs.append(Pair(_rows(turn.reading, [env]), turn.time, first + env, choices[[choice]], gain))
    return pairs


def check_contrasts(leanings: Sequence[int], pairs: Sequence[Pair], length: int) -> Tree:
    """Scores the critics' `leanings`, one for each pair. They are `proven` if they beat siding with the agent."""
    leaning, truth = np.array(leanings, int), np.sign([pair.gain for pair in pairs])
    episodes = np.array([pair.episode for pair in pairs], int)
    stated, is_right = leaning != 0, leaning == truth

    def share(of: np.ndarray, among: np.ndarray) -> Estimate:
        return estimate(of[among], episodes[among].tolist(), binary=True)

    # They differ from the agent only where they call an alternative better. An episode's pairs have one vote.
    votes = np.sign(np.bincount(episodes[leaning > 0], truth[leaning > 0], minlength=1))
    luck = float(stats.binom.sf((votes > 0).sum() - 1, (votes != 0).sum(), 0.5))
    right, against = share(is_right, stated), share(is_right, stated & (truth > 0))
    return {
        "clear_pairs": len(pairs),
        "clear_pairs_by_step": np.bincount(np.array([pair.time for pair in pairs], int), minlength=length).tolist(),
        "stated": share(stated, truth != 0),
        "right_sign_where_stated": right,
        "right_sign_where_the_alternative_wins": against,
        "right_sign_of_always_the_agent": share(truth < 0, truth != 0),
        "right_sign_of_always_the_agent_where_stated": share(truth < 0, stated),
        "proven": luck < LUCK and (right["mean"] or 0) >= RIGHT and (against["mean"] or 0) >= RIGHT_AGAINST_THE_AGENT,
    }


def _weighted(critics: FittedCritics, grouping: str, reading: Reading) -> Tensor:
    q, probability = critics.predict(grouping, reading)
    partition = critics.groupings[grouping].partition
    return (q * probability)[:, partition].sum(1) if partition else torch.full((len(q),), torch.nan)


def _rows(reading: Reading, rows: Rows) -> Reading:
    return Reading(reading.features[rows], reading.action[rows], tuple(part[rows] for part in reading.state))
