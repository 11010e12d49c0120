"""What an analysis assumes, and what came of testing that on the user's own policy and environment."""

from __future__ import annotations

from typing import Literal, TypedDict

REPEATABLE = "The same input gives the same output"
UNCHANGED = "Nothing of yours is changed"
PAIRED = "The same seed gives the same episode"
GRADIENTS = "Gradients follow the policy's outputs"
PLACED = "A cell lies where it is drawn"
CHANNELS = "A picture's channels are known"
OUTPUTS = "The output's meaning is known"
AS_DEPLOYED = "The policy is played as it is deployed"
OWN_BEHAVIOUR = "The recording is like the policy's own play"
SOUND = "The recording's cameras and actions are sound"
AS_IN_PLAY = "A recording reaches the policy as its environment would"

Finding = Literal["holds", "repaired", "assumed", "left out"]
Outcome = Literal["holds", "fails", "undecided"]  # of a verdict


class Check(TypedDict):
    assumption: str
    outcome: Finding
    detail: str


def check(assumption: str, outcome: Finding, detail: str) -> Check:
    return {"assumption": assumption, "outcome": outcome, "detail": detail}
