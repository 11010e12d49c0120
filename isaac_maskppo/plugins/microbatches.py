"""Cuts a large batch into parts that stay in a CPU's cache. Memory and time per step then stop growing with it."""

from __future__ import annotations

import math
from typing import Any, Iterator, Mapping

from isaac_maskppo.contracts.observation import observation_rows

CPU_MICROBATCH, GPU_MICROBATCH = 96, 3072  # steps


def microbatch_size(device_type: str) -> int:
    return CPU_MICROBATCH if device_type == "cpu" else GPU_MICROBATCH


def microbatches(batch: Mapping[str, Any], sequence: int) -> Iterator[tuple[float, dict[str, Any]]]:
    """Splits one of rl-games' batches into whole sequences, and yields each part with its share of the whole."""
    state = batch["rnn_states"][0]  # (1, sequences, features)
    total = state.shape[1]
    count = min(total, math.ceil(total * sequence / microbatch_size(state.device.type)))
    for number in range(count):
        first, end = total * number // count, total * (number + 1) // count
        rows = slice(first * sequence, end * sequence)
        microbatch = {
            key: observation_rows(value, rows)
            for key, value in batch.items()
            if key != "rnn_states" and value is not None
        }
        yield (end - first) / total, {**microbatch, "rnn_states": [part[:, first:end] for part in batch["rnn_states"]]}
