"""How well does a monitor warn, in scenes that it never saw? `maskppo bench monitor checkpoint=NAME factors=[...]`"""

from __future__ import annotations

import statistics
from functools import partial

import numpy as np
from torch import Tensor

from isaac_maskppo.bench.timing import take_turns
from isaac_maskppo.cli.common import read_command, subject_of
from isaac_maskppo.cli.monitor import MonitorSettings
from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.observation import observation_rows
from isaac_maskppo.contracts.task import Branchable, step_seconds_of
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.monitor import procedure
from isaac_maskppo.explain.monitor.risk import SUCCEEDED, RiskModel, Track
from isaac_maskppo.explain.monitor.signals import FEATURES, VALUE, SignalReader
from isaac_maskppo.explain.options import FactorOptions
from isaac_maskppo.explain.shortcuts.factors import build_factors, named_factors
from isaac_maskppo.explain.trials import UNDISTURBED
from isaac_maskppo.monitor import Monitor
from isaac_maskppo.reports.tables import text_table, with_interval
from isaac_maskppo.utils.intervals import auroc, estimate
from isaac_maskppo.utils.player import Player

FITS, STEPS_TO_GO, PLAIN = 20, 3, "plain features"


class BenchSettings(MonitorSettings, FactorOptions):
    """The monitor is fitted on `episodes`, and each scene has as many more."""


class WithBaseline(SignalReader):
    """Its first signal is the last feature map averaged over the whole picture, for plain nearest neighbours."""

    def _inside(self, response: Response, looking: np.ndarray, steps: np.ndarray) -> dict[str, Tensor]:
        return {PLAIN: self._tapped[FEATURES][-1].mean((2, 3)), **super()._inside(response, looking, steps)}


def benchmark(*arguments: str) -> None:
    settings, invocation = read_command("bench monitor", BenchSettings, arguments)
    subject = subject_of(settings, invocation)
    episodes, _ = settings.sizes(subject.budget, tested=False)
    with Inspection.opened(subject, settings, episodes, procedure.STEP_LIMIT) as opened:
        both = procedure.fit_monitor(opened, settings, episodes, WithBaseline)
        factors = build_factors(opened, named_factors(opened, settings.factors), True).ready
        scenes = {}
        for name, condition in {"usual": UNDISTURBED, **{name: one.condition for name, one in factors.items()}}.items():
            with condition.setting():
                scenes[name] = procedure.read_tracks(opened, both, episodes, edit=condition.edit())
        obs = opened.playable.reset()["obs"]
    fit = partial(RiskModel.fit, false_alarms=settings.false_alarms, step_seconds=step_seconds_of(opened.task))
    plain = fit([PLAIN], [_only(track, slice(1)) for track in both.tracks], seed=settings.seed)
    known = [_only(track, slice(1, None)) for track in both.tracks]
    reader = SignalReader(opened.agent, opened.setup.cameras, both.example)
    fitted = both._replace(reader=reader, model=fit(reader.names, known, seed=settings.seed))
    monitor = Monitor.of_fitted(opened, fitted)
    rows = []
    scenes["mixed"] = [track for tracks in scenes.values() for track in tracks]
    for name, tracks in scenes.items():
        ours = [_only(track, slice(1, None)) for track in tracks]
        tested, watched = procedure.summarise(fitted, ours)
        curves = {
            "monitor": [one.risks for one in watched],
            "value": [track.signals[:, fitted.model.names.index(VALUE), 0] for track in ours],
            "neighbours": [plain.risks(_only(track, slice(1))) for track in tracks],
        }
        is_grasp, failed = isinstance(opened.task, Branchable), [track.outcome != SUCCEEDED for track in tracks]
        at = {key: [one[-STEPS_TO_GO if is_grasp else len(one) // 2] for one in all_] for key, all_ in curves.items()}
        figures = {key: auroc(risks, failed) for key, risks in at.items()}
        figures.update({f"at step {tested['halfway']}": tested["auroc"], "caught": tested["caught"]})
        figures.update(
            {"false alarms": tested["false_alarms"], "named": tested["named"], "commonest": tested["commonest"]}
        )
        shown = {key: with_interval(one) if one else "-" for key, one in figures.items()}
        rows.append({"scene": name, "failures": sum(failed), **shown, "steps to go": tested["steps_to_go"]})
    print(
        f"AUROC with {STEPS_TO_GO} steps to go for grasping, and else halfway through each episode\n{text_table(rows)}"
    )
    usual, shares = known + [_only(track, slice(1, None)) for track in scenes["usual"]], []
    for seed in range(FITS):
        shuffled = [usual[place] for place in np.random.default_rng(seed).permutation(len(usual))]
        model = fit(fitted.model.names, [one for one in shuffled[:episodes] if one.outcome == SUCCEEDED], seed=seed)
        held_out = [track for track in shuffled[episodes:] if track.outcome == SUCCEEDED]
        shares.append(statistics.fmean(model.risks(track).max() > model.threshold for track in held_out))
    print(
        f"False alarms over {FITS} fits: {with_interval(estimate(shares))}, from {min(shares):.2f} to {max(shares):.2f}"
    )
    for count in (1, opened.playable.num_envs):
        batch = observation_rows(obs, slice(count))
        monitor.reset()
        seconds = take_turns({"own": partial(Player(opened.agent).act, batch), "both": partial(monitor.act, batch)}, 60)
        own, monitored = map(min, seconds.values())  # a busy machine interrupts the longer one more often
        print(f"A step of {count} takes {1000 * own:.2f} ms, and the monitor adds {monitored / own - 1:.0%}.")


def _only(track: Track, signals: slice) -> Track:
    return track._replace(signals=track.signals[:, signals], pictures={})
