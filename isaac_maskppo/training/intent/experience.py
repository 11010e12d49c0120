"""Experience of a frozen image agent, in the agent's own terms, for fitting critics afterwards."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.observation import Memory, Observation, named
from isaac_maskppo.contracts.task import Branchable, Snapshot
from isaac_maskppo.explain.statewise.transitions import Transitions
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.models.masked_branch import BranchOutput, MaskedBranch

# Other actions tried from each of an episode's last steps, the very last first, and one from any step before those.
# One action seldom changes the ending, least of all an early one, which is also the dearest to play out.
BRANCHES = (6, 5, 3, 2, 1, 1)
THUMBNAIL = 8  # cells across. The branches' layers know little of the clutter, which their masks shut out


class Reading(NamedTuple):
    """What critics know of a moment: nothing but what the agent sees and computes, and the step's number."""

    features: Tensor  # (N, F): a thumbnail, both branches' hidden layers, the time, the agent's action and its value
    action: Tensor
    state: Memory


class Turn(NamedTuple):
    """A step of every environment, to come back to."""

    snapshot: Snapshot
    reading: Reading
    time: int


class Experience(NamedTuple):
    data: Transitions  # its rewards are the sparse ones, and its actions are less the agent's own
    returns: Tensor
    branch: Tensor  # bool
    gain: Tensor  # a branch's success, less that of the episode that it left


@torch.no_grad()
def read(network: MaskedActorCritic, obs: Observation, state: Memory | None, time: int, length: int) -> Reading:
    output, image = network(obs, state), named(obs)[next(iter(network.grids))].permute(0, 3, 1, 2) / 255
    hidden = [_first_layer(network.policy, output.policy), _first_layer(network.value, output.value)]
    action = network.head.mode(output.policy.output)
    thumbnail = nn.functional.adaptive_avg_pool2d(image, THUMBNAIL).flatten(1).to(action.device)
    clock = nn.functional.one_hot(torch.full_like(action[:, 0], time).long(), length)
    features = torch.cat([thumbnail, *hidden, clock, action, output.value.output], 1)
    return Reading(features.cpu(), action.cpu(), output.state)


def _first_layer(branch: nn.Module, result: BranchOutput) -> Tensor:
    if isinstance(branch, MaskedBranch):
        return branch.first_layer(result.features, result.mask, result.context)
    assert result.hidden is not None
    return result.hidden


def play_through(task: Branchable, network: MaskedActorCritic) -> tuple[list[Turn], dict[str, Tensor], Tensor]:
    """Plays new episodes undisturbed, and returns their turns, their events (steps, N) and their final rewards."""
    obs, state, turns = task.reset()["obs"], None, []
    with task.replaying(), task.watch_events() as events:
        for time in range(task.max_episode_length):
            reading = read(network, obs, state, time, task.max_episode_length)
            turns.append(Turn(task.snapshot(), reading, time))
            result, reward, _, _ = task.step(reading.action)
            obs, state = result["obs"], reading.state
    return turns, events.fields(), reward.cpu()


def play_from(
    task: Branchable, network: MaskedActorCritic, turn: Turn, action: Tensor, jitter: float = 0.0
) -> tuple[Tensor, dict[str, Tensor], Tensor]:
    """Takes `action` at that turn, then lets the agent play on, with noise of `jitter` on every action.

    Returns the features and events (1, N) of the next step, and the final rewards.
    """
    task.restore(turn.snapshot)
    readings, length = [turn.reading], task.max_episode_length
    with task.replaying():
        with task.watch_events() as events:
            result, reward, _, _ = task.step(action + jitter * torch.randn_like(action))
        for time in range(turn.time + 1, length):
            readings.append(read(network, result["obs"], readings[-1].state, time, length))
            result, reward, _, _ = task.step(readings[-1].action + jitter * torch.randn_like(action))
    return readings[:2][-1].features, events.fields(), reward.cpu()


def collect(task: Branchable, network: MaskedActorCritic, rounds: int, gamma: float, seed: int) -> Experience:
    """Plays episodes on training layouts, and branches off them, so that critics meet what the agent avoids."""
    generator, last = torch.Generator().manual_seed(seed), task.max_episode_length - 1
    parts: list[dict[str, Tensor]] = []

    def keep(turn: Turn, action: Tensor, following: Tensor, events: dict[str, Tensor], won: Tensor) -> None:
        compared = {"branch": torch.full((len(won),), won is not usual), "gain": won - usual}
        done = torch.full_like(won, turn.time == last)
        core = turn.reading.features, action - turn.reading.action, won * done, following, done
        returns = won * gamma ** (last - turn.time)
        parts.append({**dict(zip(Transitions._fields, core)), "returns": returns, **compared, **events})

    task.use_layouts(seed)
    for number in range(rounds):
        turns, events, usual = play_through(task, network)
        for turn, after in zip(turns, [*turns[1:], turns[-1]]):
            now = {key: values[turn.time] for key, values in events.items()}
            keep(turn, turn.reading.action, after.reading.features, now, usual)
        late = [turns[last - back] for back, count in enumerate(BRANCHES) for _ in range(count)]
        for turn in [*late, turns[number % (len(turns) - len(BRANCHES))]]:
            action = _stray(turn.reading.action, generator)
            following, events, won = play_from(task, network, turn, action)
            keep(turn, action, following, {key: values[0] for key, values in events.items()}, won)
    joined = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
    core, rest = ([joined.pop(key) for key in keys] for keys in (Transitions._fields[:5], Experience._fields[1:]))
    return Experience(Transitions._make([*core, joined]), *rest)


def _stray(own: Tensor, generator: torch.Generator) -> Tensor:
    """Draws other actions: half anywhere, and half a plain move along one axis, as a user would propose."""
    anywhere = 2 * torch.rand(own.shape, generator=generator) - 1
    axis = nn.functional.one_hot(anywhere.abs().argmax(1), own.shape[1])
    return torch.where(torch.rand(len(own), 1, generator=generator) < 0.5, anywhere, axis * anywhere.sign())
