"""Critics fitted to a frozen grasper: by what the next step brings, and by how the episode ends."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.method import Probe
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.explain.statewise.critics import StateWiseCritics
from isaac_maskppo.explain.statewise.explanation import Contrast, Explanation
from isaac_maskppo.explain.statewise.transitions import Group, Transitions, membership
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.training.intent.effect import ActionEffect
from isaac_maskppo.training.intent.experience import Experience, Reading, read
from isaac_maskppo.training.runs.checkpoint import read_tensors
from isaac_maskppo.utils.files import write_atomically

FORMAT, VERSION = "isaac_maskppo critics", 2
OUTCOME = "final outcome"
HIDDEN, BATCH, EPOCHS, RATE, WEIGHT_DECAY = 64, 256, 4, 2e-3, 0.3
UNMEASURED_ERROR = 0.5  # of a Q, in a file of version 1: half of a grasp's reward
LIKELY = 0.95  # the chance of success from which another action may be called worse
ACTION_GAIN = 3.0  # three numbers among some 460 would otherwise be slow to be noticed


@dataclass
class FittedCritics:
    agent: str  # a digest of its weights
    length: int  # of an episode
    mean: Tensor  # this and `scale` standardise the features
    scale: Tensor
    value: StateWiseCritics | None  # one group: a value for the sparse reward, where the agent's own is not that
    groupings: dict[str, StateWiseCritics]
    effect: ActionEffect  # on the final outcome, whose critics learn from the agent's own actions only
    errors: dict[str, float]  # by grouping: the root mean square by which its critics miss their targets
    is_proven: bool = False  # whether `leaning` has beaten siding with the agent, on replayed branches

    @classmethod
    def fit(
        cls,
        network: MaskedActorCritic,
        experience: Experience,
        groups: Mapping[str, Mapping[str, Group]],
        length: int,
        gamma: float,
        refit_value: bool,
        seed: int,
    ) -> FittedCritics:
        raw = experience.data
        effect = ActionEffect(raw.state.shape[1], raw.action.shape[1], seed)
        fitted = cls(digest(network), length, raw.state.mean(0), raw.state.std(0).clamp(min=1e-3), None, {}, effect, {})
        data = raw._replace(state=fitted.inputs(raw.state), action=ACTION_GAIN * raw.action)
        usual, branch = ~experience.branch, experience.branch
        ended, info = torch.ones_like(data.done[usual]), {key: values[usual] for key, values in data.info.items()}
        whole = Transitions(
            data.state[usual], data.action[usual], experience.returns[usual], ended[:, None], ended, info
        )

        def trained(groups: Mapping[str, Group], data: Transitions) -> StateWiseCritics:
            critics = StateWiseCritics(groups, data.state.shape[1], data.action.shape[1], HIDDEN, seed)
            steps = max(200, EPOCHS * len(data.reward) // BATCH)
            return critics.fit(data, lambda value: value[..., 0], gamma, steps, RATE, BATCH, WEIGHT_DECAY)

        if refit_value:
            fitted.value = trained({"all": {"done": 1}}, whole)
        data = data._replace(next_state=fitted.values(raw.next_state)[:, None])  # the agent is frozen: ask it once
        for name, grouping in groups.items():
            fitted.groupings[name] = trained(grouping, whole if name == OUTCOME else data)
            own = whole if name == OUTCOME else data.rows(usual)
            targets = own.reward + gamma * own.next_state[:, 0] * (own.done == 0)
            misses = fitted.groupings[name].predict(own.state, own.action)[0] - targets[:, None]
            fitted.errors[name] = float(misses[membership(grouping, own)].square().mean().sqrt())
        effect.fit(data.state[branch], raw.action[branch], experience.gain[branch])
        return fitted

    def inputs(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def values(self, features: Tensor) -> Tensor:
        if self.value is None:
            return features[:, -1]
        return self.value.predict(self.inputs(features), torch.zeros(len(features), 3))[0][:, 0]

    def predict(self, grouping: str, reading: Reading) -> tuple[Tensor, Tensor]:
        """Q and probability, each (N, groups), of the agent's own action."""
        return self.groupings[grouping].predict(self.inputs(reading.features), 0 * reading.action)

    def explain(self, grouping: str, reading: Reading, action: Tensor | None = None) -> Explanation:
        """Explains an action, by default the agent's own, in the reading's first row.

        Another action has no figures unless a contrast is stated, and they agree with it.
        """
        critics, own, state = self.groupings[grouping], reading.action[0], self.inputs(reading.features[0])
        usual = critics.explain(state, 0 * own, float(self.values(reading.features)[0]))
        if action is None:
            return usual._replace(margin=self.errors[grouping])
        sign = self.contrast(reading, action).difference
        if sign and grouping != OUTCOME:  # by outcome, only that sign is learnt
            other = critics.explain(state, ACTION_GAIN * (action - own))
            if other.weighted_q is None or usual.weighted_q is None or sign * (other.weighted_q - usual.weighted_q) > 0:
                return other._replace(margin=self.errors[grouping])
        return Explanation([], None, False)

    def leaning(self, reading: Reading, action: Tensor) -> int:
        """1 if the critics take `action` (A,) for better than the agent's, -1 if for worse, and 0 if they are unsure.

        Nothing is called worse than an action that may well fail, or better together with its own opposite.
        """
        states, chance = self.inputs(reading.features[:1]), self.predict(OUTCOME, reading)[1][0, 0]
        sure, of_opposite = self.effect.sureness(
            states.expand(2, -1), torch.stack([action, -action]) - reading.action[0]
        )
        if sure < 0:
            return -1 if chance >= LIKELY else 0
        return 1 if sure > 0 and (of_opposite <= 0 or not action.any()) else 0

    def contrast(self, reading: Reading, action: Tensor, name: str = "") -> Contrast:
        """The one verdict on an action beside the agent's own. Critics that are not proven state none."""
        sign = self.leaning(reading, action) if self.is_proven else 0
        if not sign:
            return Contrast(None, {}, False, can_tell=False, alternative=name, knows_size=False)
        success = self.groupings[OUTCOME].names[0]
        changes = {success: f"“{success}” becomes {'more' if sign > 0 else 'less'} likely"}
        return Contrast(sign, {success: sign}, False, changes, alternative=name, knows_size=False)

    def for_page(
        self, network: MaskedActorCritic, alternatives: Mapping[str, Sequence[float]], probe: Probe, time: int
    ) -> Record:
        reading = read(network, probe.obs, probe.state, time, self.length)
        actions = {name: torch.tensor(action).float() for name, action in alternatives.items()}
        groupings = {
            f"By {grouping}": {
                "own": self.explain(grouping, reading).as_dict(),
                "instead": {
                    name: self.explain(grouping, reading, one).as_dict()["groups"] for name, one in actions.items()
                },
            }
            for grouping in self.groupings
        }
        contrasts = {name: str(self.contrast(reading, action, name)) for name, action in actions.items()}
        return {"groupings": groupings, "contrasts": contrasts, "proven": self.is_proven}

    def save(self, path: Path) -> None:
        contents = {
            **vars(self),
            "format": FORMAT,
            "version": VERSION,
            "value": self.value and self.value.state_dict(),
            "effect": self.effect.state_dict(),
            "groupings": {name: critics.state_dict() for name, critics in self.groupings.items()},
        }
        write_atomically(path, lambda file: torch.save(contents, file))

    @classmethod
    def load(cls, path: Path, network: MaskedActorCritic) -> FittedCritics:
        path = critics_file(path)
        saved = read_tensors(path) if path.is_file() else None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT or saved.get("version") not in (1, VERSION):
            raise UserError(f"critics={path} is not a critics.pth that this version of `maskppo intent` writes.")
        if saved["agent"] != digest(network):
            raise UserError(f"{path} was fitted to another agent. Run `maskppo intent` on this checkpoint.")
        value = saved["value"] and StateWiseCritics.from_state_dict(saved["value"])
        groupings = {name: StateWiseCritics.from_state_dict(one) for name, one in saved["groupings"].items()}
        effect = ActionEffect(len(saved["mean"]), network.policy.output_layer.out_features)
        effect.load_state_dict({key: one for key, one in saved["effect"].items() if key != "scale"})  # version 1's
        tested = saved.get("errors", dict.fromkeys(groupings, UNMEASURED_ERROR)), saved.get("is_proven", False)
        return cls(saved["agent"], saved["length"], saved["mean"], saved["scale"], value, groupings, effect, *tested)


def critics_file(path: Path) -> Path:
    return path / "critics.pth" if path.is_dir() else path


def digest(network: MaskedActorCritic) -> str:
    weights = torch.cat([weight.detach().cpu().reshape(-1) for weight in network.parameters()])
    return hashlib.sha256(weights.numpy().tobytes()).hexdigest()
