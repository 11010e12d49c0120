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
from isaac_maskppo.explain.statewise.explanation import Contrast, Explanation, contrast
from isaac_maskppo.explain.statewise.transitions import Group, Transitions
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.training.intent.effect import ActionEffect
from isaac_maskppo.training.intent.experience import Experience, Reading, read
from isaac_maskppo.training.runs.checkpoint import read_tensors
from isaac_maskppo.utils.files import write_atomically

FORMAT, VERSION = "isaac_maskppo critics", 1
NEXT_STEP, OUTCOME = "next step", "final outcome"
HIDDEN, BATCH, EPOCHS, RATE, WEIGHT_DECAY = 64, 256, 4, 2e-3, 0.3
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
        fitted = cls(digest(network), length, raw.state.mean(0), raw.state.std(0).clamp(min=1e-3), None, {}, effect)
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
        fitted.groupings = {name: trained(one, whole if name == OUTCOME else data) for name, one in groups.items()}
        chances = fitted.groupings[OUTCOME].predict(whole.state, whole.action)[1][:, 0]
        effect.fit(data.state[branch], raw.action[branch], experience.gain[branch], chances)
        return fitted

    def inputs(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def values(self, features: Tensor) -> Tensor:
        if self.value is None:
            return features[:, -1]
        return self.value.predict(self.inputs(features), torch.zeros(len(features), 3))[0][:, 0]

    def predict(self, grouping: str, reading: Reading, actions: Tensor) -> tuple[Tensor, Tensor]:
        states, change = self.inputs(reading.features), actions - reading.action
        if grouping != OUTCOME:
            return self.groupings[grouping].predict(states, ACTION_GAIN * change)
        q, probability = self.groupings[grouping].predict(states, 0 * change)
        return q, self.effect.applied(probability, states, change)

    def explain(self, grouping: str, reading: Reading, action: Tensor | None = None) -> Explanation:
        """Explains an action, by default the agent's own, in the reading's first row."""
        own, state = reading.action[0], self.inputs(reading.features[0])
        if action is None:
            return self.groupings[grouping].explain(state, 0 * own, float(self.values(reading.features)[0]))
        if grouping != OUTCOME:
            return self.groupings[grouping].explain(state, ACTION_GAIN * (action - own))
        usual = self.groupings[grouping].explain(state, 0 * own).futures
        chances = self.predict(grouping, reading, action)[1][0].tolist()
        futures = [one._replace(probability=p) if one.q is not None else one for one, p in zip(usual, chances)]
        return Explanation(futures, None, self.explain(NEXT_STEP, reading, action).far_from_data)

    def leaning(self, reading: Reading, action: Tensor) -> float:
        """Positive if the ensemble is sure that this action is better than the agent's, negative if worse, else 0."""
        return float(self.effect.sureness(self.inputs(reading.features[:1]), action - reading.action[:1]))

    def contrast(self, grouping: str, reading: Reading, action: Tensor, name: str = "") -> Contrast:
        """Contrasts an action with the agent's own. It is stated only if the ensemble is sure of its sign."""
        knows_size = grouping != OUTCOME  # `effect` moves the odds equally far for every action that it is sure of
        found = contrast(self.explain(grouping, reading), self.explain(grouping, reading, action), knows_size)
        leaning = self.leaning(reading, action)
        can_tell = bool(leaning) if found.difference is None else leaning * found.difference > 0
        return found._replace(can_tell=can_tell, alternative=name)

    def for_page(
        self, network: MaskedActorCritic, alternatives: Mapping[str, Sequence[float]], probe: Probe, time: int
    ) -> Record:
        reading = read(network, probe.obs, probe.state, time, self.length)
        result: Record = {}
        for grouping in self.groupings:
            others = {
                name: {
                    "groups": self.explain(grouping, reading, torch.tensor(action)).as_dict()["groups"],
                    "contrast": str(self.contrast(grouping, reading, torch.tensor(action), name)),
                }
                for name, action in alternatives.items()
            }
            result[f"By {grouping}"] = {"own": self.explain(grouping, reading).as_dict(), "alternatives": others}
        return result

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
        if not isinstance(saved, dict) or (saved.get("format"), saved.get("version")) != (FORMAT, VERSION):
            raise UserError(f"critics={path} is not a critics.pth that this version of `maskppo intent` writes.")
        if saved["agent"] != digest(network):
            raise UserError(f"{path} was fitted to another agent. Run `maskppo intent` on this checkpoint.")
        value = saved["value"] and StateWiseCritics.from_state_dict(saved["value"])
        groupings = {name: StateWiseCritics.from_state_dict(one) for name, one in saved["groupings"].items()}
        effect = ActionEffect(len(saved["mean"]), network.policy.output_layer.out_features)
        effect.load_state_dict(saved["effect"])
        return cls(saved["agent"], saved["length"], saved["mean"], saved["scale"], value, groupings, effect)


def critics_file(path: Path) -> Path:
    return path / "critics.pth" if path.is_dir() else path


def digest(network: MaskedActorCritic) -> str:
    weights = torch.cat([weight.detach().cpu().reshape(-1) for weight in network.parameters()])
    return hashlib.sha256(weights.numpy().tobytes()).hexdigest()
