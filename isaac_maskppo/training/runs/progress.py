"""What the user sees while training: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import time

from tqdm import tqdm

SECONDS_BEFORE_ESTIMATE = 5
SECONDS_BETWEEN_LINES = 15
LONG_RUN_SECONDS = 2 * 3600


class Progress:
    def __init__(self, step: int, total: int, recipe: str) -> None:
        self._first, self._total, self._recipe = (step, 0.0), total, recipe
        self._bar = tqdm(
            total=total,
            initial=step,
            unit=" steps",
            unit_scale=True,
            smoothing=0.05,
            disable=not sys.stderr.isatty(),
            bar_format="{percentage:3.0f}% |{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_noinv_fmt}, {remaining} left",
        )
        self._started, self._next_line, self._estimated = time.monotonic(), 0.0, False

    def update(self, step: int, score: str) -> None:
        elapsed = time.monotonic() - self._started
        first_step, first_time = self._first  # leaves out the start-up, once there is something after it
        rate = (step - first_step) / (elapsed - first_time)
        if not first_time:
            self._first = step, elapsed
        left = max(0, self._total - step) / rate
        if not self._estimated and first_time and elapsed - first_time > SECONDS_BEFORE_ESTIMATE:
            self._estimated = True
            slow = left > LONG_RUN_SECONDS and self._recipe == "paper"
            advice = " recipe=quick gives a working agent far sooner." if slow else ""
            self.say(f"Expected duration: {duration(elapsed + left)}, at {rate:,.0f} steps/s.{advice}")
        if not self._bar.disable:
            self._bar.set_postfix_str(score, refresh=False)
            self._bar.update(min(step, self._total) - self._bar.n)
        elif elapsed >= self._next_line or step >= self._total:
            self._next_line = elapsed + SECONDS_BETWEEN_LINES
            self.say(f"step {step:,} of {self._total:,}, {score}, {rate:,.0f} steps/s, {duration(left)} left")

    def say(self, text: str) -> None:
        tqdm.write(text)
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"
