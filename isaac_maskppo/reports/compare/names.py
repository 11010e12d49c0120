"""What a comparison calls its runs and variants: as far as it can, what the user typed."""

from __future__ import annotations

from typing import Sequence

MOST_JOINED = 3


def variant_labels(variants: Sequence[str], names: Sequence[str], typed: Sequence[str]) -> dict[str, str]:
    """Given each run's variant, its name, and the word that led to it, which may be a whole folder of runs."""
    labels = {}
    for variant in dict.fromkeys(variants):
        members = [run for run, own in enumerate(variants) if own == variant]
        words = list(dict.fromkeys(typed[run] for run in members))
        if len(members) == 1:
            labels[variant] = names[members[0]]
        elif any(word in words and own != variant for word, own in zip(typed, variants)):
            labels[variant] = variant  # no word stands for just these runs
        elif len(words) <= MOST_JOINED:
            labels[variant] = " + ".join(words)
        else:
            labels[variant] = f"{words[0]} + {len(words) - 1} more"
    return labels
