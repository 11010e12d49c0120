"""How often is a forecast right? `maskppo bench forecast_record FOLDER [OUT.csv]`

FOLDER holds the authors' three Atari agents (see docs/results.md). It keeps what is trained, recorded and played, so an
interrupted run goes on from there. OUT.csv is the record that `maskppo forecast` makes its calls by, which ships as
explain/forecast/record.csv.
"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Sequence

import numpy as np

from isaac_maskppo.bench.forecast_subjects import ATARI_FILE, GAMES, SUBJECTS
from isaac_maskppo.cli.common import AnyPolicySettings, read_command, subject_of
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.explain.evaluation import collect
from isaac_maskppo.explain.forecast.calls import Case, held_out, sizes_of
from isaac_maskppo.explain.forecast.plan import ForecastOptions, plan_replay
from isaac_maskppo.explain.forecast.procedure import forecast
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.shortcuts.factors import build_factors, named_factors
from isaac_maskppo.explain.shortcuts.inputs import InputWatcher
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.explain.trials import UNDISTURBED, Trials
from isaac_maskppo.reports.forecast import record_table
from isaac_maskppo.reports.outputs import Writer, output_file
from isaac_maskppo.reports.recording_files import write_npz
from isaac_maskppo.reports.tables import text_table
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.files import user_path, write_json, write_text
from isaac_maskppo.utils.player import Player
from isaac_maskppo.vision.disturbances import DELAY, OF_THE_PICTURE

FACTORS = [*OF_THE_PICTURE, DELAY]
OPTIONS = ForecastOptions(factors=list(FACTORS))
DIGITS = 3
PIXEL_FRAMES = 32  # of each of the first episodes, on which a change's size in pixels is measured


def benchmark(folder: str, out: str | None = None) -> None:
    root = user_path(folder)
    for name in (ATARI_FILE.format(game) for game in GAMES):
        if not (root / name).exists():
            raise UserError(f"{root} lacks {name}. docs/results.md says where it comes from.")
    cases = tuple(case for name in SUBJECTS for case in cases_of(root, name))
    write_record(out or root / "record.csv", cases)
    print(text_table(record_table(held_out(cases)).rows))


def write_record(file: str | Path, cases: Sequence[Case]) -> None:
    with output_file(file, Writer("bench", False)) as draft:
        write_text(draft, "".join(",".join(map(str, row)) + "\n" for row in (Case._fields, *cases)))


def cases_of(folder: Path, name: str) -> list[Case]:
    """One policy's rows of the record. The forecast is the default one, from other episodes than those scored."""
    scores = true_scores(folder, name)
    watching = loaded(folder, name)[0].watching(record(folder, name))
    found = forecast(watching, OPTIONS).result
    if found["doubts"]:
        raise UserError(f"{name} cannot be in the record. {found['verdict']}")
    pixels = pixels_moved(watching, OPTIONS)
    kept = {factor: scores[factor] / scores[UNDISTURBED.name] for factor in FACTORS if factor in found["factors"]}
    return [case_of(name, watching, one, kept[one], *sizes_of(found["factors"][one]), pixels[one]) for one in kept]


def case_of(name: str, subject: Subject, factor: str, *figures: float) -> Case:
    """A row of the record, for one of `SUBJECTS`. `figures` are the rest of the fields of a `Case`."""
    rounded = (round(figure, DIGITS) for figure in figures)
    return Case._make([SUBJECTS[name].family, name, (subject.sha256 or "")[:12], factor, *rounded])


def record(folder: Path, name: str) -> Path:
    """Records some episodes of a policy into `folder`, unless they are there."""
    file, count = folder / f"{name}.npz", SUBJECTS[name].recorded
    if not file.exists():
        subject, settings = loaded(folder, name)
        with Inspection.opened(subject, settings, count) as opened, tempfile.TemporaryDirectory() as scratch:
            write_npz(file, collect(opened.playable, Player(opened.agent), count, settings.seed, Path(scratch)))
    return file


def true_scores(folder: Path, name: str) -> dict[str, float]:
    """A policy's mean score `undisturbed` and with each change. It is trained and played unless `folder` has those."""
    chosen, file = SUBJECTS[name], folder / f"{name}.json"
    if chosen.train and not (folder / f"{name}.zip").exists():
        chosen.train(folder / f"{name}.zip")
    if not file.exists():
        with Inspection.opened(*loaded(folder, name), chosen.episodes) as opened:
            trials, watcher = Trials(opened, chosen.episodes), InputWatcher(opened.task.observation_space, opened.seed)
            trials.records(UNDISTURBED, chosen.episodes, watcher)
            opened.observe(watcher.footage)
            changes = build_factors(opened, named_factors(opened, FACTORS), False).ready
            conditions = [UNDISTURBED, *(one.condition for one in changes.values())]
            played = {one.name: trials.records(one, chosen.episodes) for one in conditions}
        write_json(file, {key: float(np.mean([one["score"] for one in records])) for key, records in played.items()})
    scores: dict[str, float] = json.loads(file.read_bytes())
    return scores


def pixels_moved(watching: Subject, options: ForecastOptions) -> dict[str, float]:
    """By factor: the mean change of the cameras' pixels, as a share of their range."""
    with Inspection.opened(watching, options, 1) as opened:
        assert isinstance(opened.task, Recording)
        steps = {episode: range(min(length, PIXEL_FRAMES)) for episode, length in enumerate(opened.task.lengths[:4])}
        moved = {}
        for name, factor in plan_replay(opened, options).changes.ready.items():
            variant = factor.variant()
            pairs = [(row.obs, variant(row, row.step)) for row in opened.task.rows(steps)]
            shown = np.array([[one.shown(obs, 0) for obs in pair] for pair in pairs for one in opened.setup.cameras])
            moved[name] = float(np.abs(np.diff(shown / 255, axis=1)).mean())
    return moved


def loaded(folder: Path, name: str) -> tuple[Subject, AnyPolicySettings]:
    keys = [key.replace("{}", str(folder)) for key in SUBJECTS[name].keys]
    settings, invocation = read_command("shortcuts", AnyPolicySettings, keys)
    return subject_of(settings, invocation), settings
