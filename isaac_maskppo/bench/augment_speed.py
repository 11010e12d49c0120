"""What `augment=` costs `recipe=quick`, in turns with and without it."""

from __future__ import annotations

import statistics

from isaac_maskppo.bench.subjects import training_rate

ROUNDS = 3
BRIEFLY = ("recipe=quick", "max_iterations=6")


def benchmark(*lists: str) -> None:
    """Each argument is a list, such as [hue,blur]."""
    rates: dict[str, list[float]] = {factors: [] for factors in ("[]", *(lists or ["[hue,blur]"]))}
    for _ in range(ROUNDS):
        for factors, found in rates.items():
            found.append(training_rate(*BRIEFLY, f"augment={factors}"))
    for factors, found in rates.items():
        kept = [rate / plain for rate, plain in zip(found, rates["[]"])]
        spread = f"{statistics.median(kept):.2f} ({min(kept):.2f} to {max(kept):.2f})"
        print(f"augment={factors}: {statistics.median(found):.0f} steps/s, or {spread} of the speed without it")
