"""Sorts runs into variants: those that differ in nothing but their seed."""

from __future__ import annotations

from typing import Any, Sequence

from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.utils.privacy import public_value
from isaac_maskppo.utils.tree import is_under, leaves

SHAPES_LEARNING = ("task", "train", "network", "num_envs", "max_steps", "mask_loss", "augment")
MOST_KEYS_NAMED = 2


def variant_names(runs: Sequence[Checkpoint]) -> list[str]:
    """One for each run: its `train`, then whatever tells it from other runs with that `train`."""
    settings, names = [_settings(run) for run in runs], []
    for run, own in zip(runs, settings):
        peers = [other for other in settings if other["train"] == own["train"]]
        keys = dict.fromkeys(key for other in peers for key in other)
        differing = [key for key in keys if any(other.get(key) != own.get(key) for other in peers)]
        shown = {key: public_value(key, own.get(key)) for key in differing[:MOST_KEYS_NAMED]}
        alike = [other for other in peers if all(public_value(key, other.get(key)) == shown[key] for key in shown)]
        distinct = [other for index, other in enumerate(alike) if other not in alike[:index]]
        number = [f"#{distinct.index(own) + 1}"] if len(distinct) > 1 else []
        names.append(" ".join([run.choices["train"], *(f"{key}={shown[key]}" for key in shown), *number]))
    return names


def _settings(run: Checkpoint) -> dict[str, Any]:
    """The most telling keys come first."""
    own = {
        key: value for key, value in leaves(run.config, whole=["task.kwargs"]).items() if is_under(key, SHAPES_LEARNING)
    }
    return {**run.choices, "network": own.get("network", "paper"), "step": run.step, **own}
