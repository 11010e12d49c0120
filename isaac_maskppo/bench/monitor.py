"""How well does a monitor warn, in scenes that it never saw? `maskppo bench monitor checkpoint=NAME factors=[...]`

With `recording=`, which has no scenes or failures, it only times the monitor.
"""

from __future__ import annotations

import statistics
import time
from functools import partial

import numpy as np

from isaac_maskppo.bench.timing import take_turns
from isaac_maskppo.cli.analyses import MonitorSettings
from isaac_maskppo.cli.common import read_command, subject_of
from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.observation import Observation, count_of, observation_rows
from isaac_maskppo.contracts.task import Branchable, step_seconds_of
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.monitor import procedure
from isaac_maskppo.explain.monitor.risk import SUCCEEDED, RiskModel, Track
from isaac_maskppo.explain.monitor.signals import FEATURES, VALUE, Rows, SignalReader
from isaac_maskppo.explain.options import FactorOptions
from isaac_maskppo.explain.shortcuts.factors import build_factors, named_factors
from isaac_maskppo.explain.trials import UNDISTURBED
from isaac_maskppo.monitor import Monitor
from isaac_maskppo.reports.tables import text_table, with_interval
from isaac_maskppo.utils.intervals import auroc, estimate
from isaac_maskppo.utils.player import Player

FITS, STEPS_TO_GO, PLAIN = 20, 3, "plain features"
TURNS, TURN_STEPS = 15, 30  # of timing. A turn is long enough for a chunked policy to plan


class BenchSettings(MonitorSettings, FactorOptions):
    """The monitor is fitted on `episodes`, and each scene has as many more."""


class WithBaseline(SignalReader):
    """Its first signal is the last feature map averaged over the whole picture, for plain nearest neighbours."""

    def _inside(self, response: Response, looking: Rows, steps: np.ndarray) -> dict[str, np.ndarray]:
        return {
            PLAIN: self._tapped[FEATURES][-1].mean((2, 3)).numpy(force=True),
            **super()._inside(response, looking, steps),
        }


def benchmark(*arguments: str) -> None:
    settings, invocation = read_command("bench monitor", BenchSettings, arguments)
    subject = subject_of(settings, invocation, settings.recording).only(settings.episode)
    episodes, _ = settings.sizes(subject.budget, tested=False)
    with Inspection.opened(subject, settings, episodes, procedure.STEP_LIMIT) as opened:
        if settings.recording:
            return _time(opened, procedure.fit_monitor(opened, settings, episodes))
        both = procedure.fit_monitor(opened, settings, episodes, WithBaseline)
        factors = build_factors(opened, named_factors(opened, settings.factors), True).ready
        scenes = {}
        for name, condition in {"usual": UNDISTURBED, **{name: one.condition for name, one in factors.items()}}.items():
            with condition.setting():
                scenes[name] = procedure.read_tracks(opened, both, episodes, edit=condition.edit())
    fit = partial(RiskModel.fit, false_alarms=settings.false_alarms, step_seconds=step_seconds_of(opened.task))
    plain = fit([PLAIN], [_only(track, slice(1)) for track in both.tracks], seed=settings.seed)
    known = [_only(track, slice(1, None)) for track in both.tracks]
    reader = SignalReader(opened.agent, opened.setup.cameras, both.example)
    fitted = both._replace(reader=reader, model=fit(reader.names, known, seed=settings.seed))
    rows = []
    scenes["mixed"] = [track for tracks in scenes.values() for track in tracks]
    for name, tracks in scenes.items():
        ours = [_only(track, slice(1, None)) for track in tracks]
        tested, watched = procedure.summarise(fitted, ours)
        # One step for all. Halfway through each episode would flatter, since failures tend to run longer.
        step = len(tracks[0].signals) - STEPS_TO_GO if isinstance(opened.task, Branchable) else tested["halfway"]
        going_on = [place for place, track in enumerate(tracks) if len(track.signals) > step]
        signals = np.stack([tracks[place].signals[step] for place in going_on])
        risks = {
            "monitor": np.array([watched[place].risks[step] for place in going_on]),
            "value": signals[:, both.model.names.index(VALUE), 0],
            "neighbours": plain.unusual(signals[:, :1], np.full(len(signals), step))[:, 0],
        }
        failed = [tracks[place].outcome != SUCCEEDED for place in going_on]
        figures = {key: auroc(list(one), failed) for key, one in risks.items()}
        figures.update({"caught": tested["caught"], "false alarms": tested["false_alarms"]})
        figures.update({"named": tested["named"], "commonest": tested["commonest"]})
        shown = {key: with_interval(one) for key, one in figures.items()}
        failures = f"{sum(failed)} of {len(failed)}"
        rows.append({"scene": name, "failures": failures, **shown, "steps to go": tested["steps_to_go"]})
    print(f"The AUROC and the failures are of the episodes still going on at step {step}.\n{text_table(rows)}")
    usual, shares = known + [_only(track, slice(1, None)) for track in scenes["usual"]], []
    for seed in range(FITS):
        shuffled = [usual[place] for place in np.random.default_rng(seed).permutation(len(usual))]
        model = fit(fitted.model.names, [one for one in shuffled[:episodes] if one.outcome == SUCCEEDED], seed=seed)
        held_out = [track for track in shuffled[episodes:] if track.outcome == SUCCEEDED]
        shares.append(statistics.fmean(model.risks(track).max() > model.threshold for track in held_out))
    print(
        f"False alarms over {FITS} fits: {with_interval(estimate(shares))}, from {min(shares):.2f} to {max(shares):.2f}"
    )
    _time(opened, fitted)


def _time(opened: Inspection, fitted: procedure.Fitted) -> None:
    monitor = Monitor.of_fitted(opened, fitted)

    def turn(player: Player | Monitor, obs: Observation) -> None:
        player.reset()
        for _ in range(TURN_STEPS):
            player.act(obs)

    for count, turns in ((1, TURNS), (count_of(fitted.example), TURNS // 3)):
        obs = observation_rows(fitted.example, slice(count))
        work = {"own": partial(turn, Player(opened.agent), obs), "both": partial(turn, monitor, obs)}
        own, both = take_turns(work, turns, time.thread_time).values()  # which other processes do not add to
        milliseconds, added = 1000 * statistics.median(own) / TURN_STEPS, np.median(np.divide(both, own)) - 1
        print(f"A step of {count} takes {milliseconds:.2f} ms, and the monitor adds {added:.0%}.")


def _only(track: Track, signals: slice) -> Track:
    return track._replace(signals=track.signals[:, signals], pictures={})
