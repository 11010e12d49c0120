"""One policy's cases for the forecast's record: what each change does to a replay, and what it really costs in play."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import numpy as np

from isaac_maskppo.bench.forecast_subjects import SUBJECTS
from isaac_maskppo.cli.common import AnyPolicySettings, inspection_of, read_command
from isaac_maskppo.contracts.files import write_json
from isaac_maskppo.contracts.player import Player
from isaac_maskppo.explain.collection import collect
from isaac_maskppo.explain.forecast.moments import STRETCHES
from isaac_maskppo.explain.forecast.replay import Replayed, replay
from isaac_maskppo.explain.forecast.setting import Setting, set_up
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.shortcuts.disturbances import DISTURBANCES
from isaac_maskppo.explain.shortcuts.factors import build_factors
from isaac_maskppo.explain.shortcuts.inputs import InputWatcher
from isaac_maskppo.explain.trials import UNDISTURBED, Trials
from isaac_maskppo.reports.recording_files import write_npz


def played(folder: Path, name: str) -> dict[str, float]:
    """Its mean score `undisturbed`, and with each change. It also records other episodes. Both stay in `folder`."""
    subject, file = SUBJECTS[name], folder / f"{name}.json"
    if not file.exists():
        if subject.train and not (folder / f"{name}.zip").exists():
            subject.train(folder / f"{name}.zip")
        inspection, settings = _loaded(folder, name)
        with inspection.opened(settings, subject.episodes) as opened, tempfile.TemporaryDirectory() as scratch:
            episodes = collect(opened.task, Player(opened.agent), STRETCHES, settings.seed, Path(scratch))
            write_npz(folder / f"{name}.npz", episodes)
            write_json(file, _scores(opened, subject.episodes))
    return json.loads(file.read_bytes())


def replayed(folder: Path, name: str) -> tuple[Inspection, Setting, Replayed]:
    """As by default in `maskppo forecast`, of the recording that `played` made."""
    inspection, _ = _loaded(folder, name)
    with inspection.watching(folder / f"{name}.npz").opened(PlayOptions(), 1) as opened:
        setting = set_up(opened, None, None, None, None)
        return opened, setting, replay(opened.steady_agent, opened.task, setting.stretches, setting.changes)


def _loaded(folder: Path, name: str) -> tuple[Inspection, AnyPolicySettings]:
    keys = [key.replace("{}", str(folder)) for key in SUBJECTS[name].keys]
    settings, invocation = read_command("shortcuts", AnyPolicySettings, keys)
    return inspection_of(settings, invocation), settings


def _scores(inspection: Inspection, episodes: int) -> dict[str, float]:
    trials = Trials(inspection, episodes)
    watcher = InputWatcher(inspection.seed)
    trials.records(UNDISTURBED, episodes, watcher)
    inspection.read_cameras(watcher.footage)
    factors, _ = build_factors(inspection, [*DISTURBANCES, "delay"], False)
    conditions = [UNDISTURBED, *(factor.condition for factor in factors.values())]
    return {one.name: float(np.mean([r["score"] for r in trials.records(one, episodes)])) for one in conditions}
