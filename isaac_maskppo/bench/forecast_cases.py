"""One policy's cases for the forecast's record: what each change does to a replay, and what it really costs in play."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Mapping

import numpy as np
from scipy.special import softmax

from isaac_maskppo.bench.forecast_subjects import SUBJECTS
from isaac_maskppo.cli.common import AnyPolicySettings, read_command, subject_of
from isaac_maskppo.explain.evaluation import collect
from isaac_maskppo.explain.forecast.calls import Case
from isaac_maskppo.explain.forecast.moments import STRETCHES
from isaac_maskppo.explain.forecast.replay import UNCHANGED, Replayed, replay
from isaac_maskppo.explain.forecast.result import Shift
from isaac_maskppo.explain.forecast.setting import Setting, set_up
from isaac_maskppo.explain.forecast.shift import Yardstick
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.shortcuts.factors import build_factors
from isaac_maskppo.explain.shortcuts.inputs import InputWatcher
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.explain.trials import UNDISTURBED, Trials
from isaac_maskppo.reports.recording_files import write_npz
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.files import write_json
from isaac_maskppo.utils.player import Player
from isaac_maskppo.vision.disturbances import DISTURBANCES

SHIPPED = "shift"
DIGITS = 4


class Regret(Yardstick):
    """Of choices: how much less likely the other is than the policy's own, on the unchanged frame."""

    def __init__(self, replayed: Replayed, outputs: Mapping[str, np.ndarray]) -> None:
        super().__init__(replayed, outputs, by_stage=False)
        self._chances = softmax(replayed.answers[UNCHANGED].scores, 1)

    def distances(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        return self._chances.max(1) - np.take_along_axis(self._chances, other, 1)[:, 0]


def cases_of(folder: Path, name: str) -> list[Case]:
    """The forecast is the default one, of other episodes than those that are scored."""
    scores = played(folder, name)
    loaded, _ = _loaded(folder, name)
    with Inspection.opened(loaded.watching(folder / f"{name}.npz"), PlayOptions(), 1) as opened:
        assert isinstance(opened.task, Recording)
        setting = set_up(opened, None, None, None, None)
        replayed = replay(opened.steady_agent, opened.task, setting.stretches, setting.changes)
        shipped = Yardstick.of(replayed, opened.agent)
        others = _other_measures(replayed, shipped)
        return [
            {
                "family": SUBJECTS[name].family,
                "policy": name,
                "factor": factor,
                "kept": round(scores[factor] / scores[UNDISTURBED.name], DIGITS),
                **_rounded(shipped.shift(factor)),
                "pixels": round(_pixels_moved(opened, setting, factor), DIGITS),
                "others": {measure: _rounded(other.shift(factor)) for measure, other in others.items()},
            }
            for factor in setting.factors
        ]


def played(folder: Path, name: str) -> dict[str, float]:
    """Its mean score `undisturbed`, and with each change. It also records other episodes. Both stay in `folder`."""
    subject, file = SUBJECTS[name], folder / f"{name}.json"
    if not file.exists():
        if subject.train and not (folder / f"{name}.zip").exists():
            subject.train(folder / f"{name}.zip")
        loaded, settings = _loaded(folder, name)
        with Inspection.opened(loaded, settings, subject.episodes) as opened, tempfile.TemporaryDirectory() as scratch:
            episodes = collect(opened.playable, Player(opened.agent), STRETCHES, settings.seed, Path(scratch))
            write_npz(folder / f"{name}.npz", episodes)
            write_json(file, _scores(opened, subject.episodes))
    scores: dict[str, float] = json.loads(file.read_bytes())
    print(f"{name} scores {scores[UNDISTURBED.name]:.2f}.", flush=True)
    return scores


def _other_measures(replayed: Replayed, shipped: Yardstick) -> dict[str, Yardstick]:
    """The last two differ from the shipped one only for choices."""
    chances = {name: softmax(answers.scores, 1) for name, answers in replayed.answers.items()}
    return {
        "always by stage": Yardstick(replayed, shipped.outputs, by_stage=True),
        "never by stage": Yardstick(replayed, shipped.outputs, by_stage=False),
        "chances": Yardstick(replayed, chances, by_stage=False) if shipped.are_choices else shipped,
        "regret": Regret(replayed, shipped.outputs) if shipped.are_choices else shipped,
    }


def _rounded(found: Shift) -> Shift:
    assert found["shift"] is not None and found["ci95"]
    return {"shift": round(found["shift"], DIGITS), "ci95": [round(end, DIGITS) for end in found["ci95"]]}


def _pixels_moved(inspection: Inspection, setting: Setting, factor: str) -> float:
    assert isinstance(inspection.task, Recording)
    edit, moves = setting.changes[factor](), []
    for row in inspection.task.rows({one.episode: range(one.steps[-1] + 1) for one in setting.stretches[:4]}):
        changed = edit(row, row.step)
        moves += [np.abs(one.shown(changed, 0) / 255 - one.shown(row.obs, 0) / 255).mean() for one in inspection.grids]
    return float(np.mean(moves))


def _loaded(folder: Path, name: str) -> tuple[Subject, AnyPolicySettings]:
    keys = [key.replace("{}", str(folder)) for key in SUBJECTS[name].keys]
    settings, invocation = read_command("shortcuts", AnyPolicySettings, keys)
    return subject_of(settings, invocation), settings


def _scores(inspection: Inspection, episodes: int) -> dict[str, float]:
    trials = Trials(inspection, episodes)
    watcher = InputWatcher(inspection.task.observation_space, inspection.seed)
    trials.records(UNDISTURBED, episodes, watcher)
    inspection.observe(watcher.footage)
    factors, _ = build_factors(inspection, [*DISTURBANCES, "delay"], False)
    conditions = [UNDISTURBED, *(factor.condition for factor in factors.values())]
    return {one.name: float(np.mean([r["score"] for r in trials.records(one, episodes)])) for one in conditions}
