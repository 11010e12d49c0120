"""What one other action does to the chance of success.

Layouts differ far more than actions do, so a classifier of outcomes all but ignores the action. This learns from
matched pairs instead: a branch and the episode that it left, wherever their endings differ.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from isaac_maskppo.explain.statewise.critics import Ensemble

MEMBERS, HIDDEN, BATCH, STEPS, RATE, DROPOUT = 8, 128, 96, 1200, 2e-3, 0.6
LEAST_ODDS = 0.5  # in the log, beyond the members' spread, for an effect to be stated


class ActionEffect(nn.Module):
    """An ensemble that predicts which way a change to the agent's action moves its odds. No change has no effect."""

    def __init__(self, state_size: int, action_size: int, seed: int = 0) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        self.network = Ensemble(MEMBERS, state_size, HIDDEN, 3 * action_size, self._generator)

    @torch.enable_grad()
    def fit(self, states: Tensor, actions: Tensor, gains: Tensor) -> ActionEffect:
        """A branch's gain is +1 if only it succeeded, and -1 if only its episode did."""
        differing = gains.nonzero().flatten()
        optimiser = torch.optim.AdamW(self.parameters(), weight_decay=1.0, fused=True)
        for step in range(min(STEPS, len(differing))):
            rows = differing[torch.randint(len(differing), (MEMBERS, BATCH), generator=self._generator)]
            kept = torch.rand(MEMBERS, 1, states.shape[1], generator=self._generator) > DROPOUT
            odds = self._log_odds_of_better(states[rows] * kept / (1 - DROPOUT), actions[rows])
            optimiser.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
            optimiser.zero_grad()
            nn.functional.softplus(-odds * gains[rows]).mean().backward()
            optimiser.step()
        return self

    @torch.no_grad()
    def sureness(self, states: Tensor, actions: Tensor) -> Tensor:
        """(B,): positive where the members are sure that the action is better, negative where worse, and else 0."""
        odds = self._log_odds_of_better(states.expand(MEMBERS, -1, -1), actions)
        return odds.mean(0).sign() * (odds.mean(0).abs() - odds.std(0) - LEAST_ODDS).clamp(min=0)

    def _log_odds_of_better(self, states: Tensor, actions: Tensor) -> Tensor:
        ways = torch.cat([actions.relu(), (-actions).relu(), actions * actions.roll(1, -1)], -1)
        return (self.network(states) * ways).sum(-1)
