"""`explain`: an offline page of episodes with their maps, and each as video, strip and arrays."""

from __future__ import annotations

import tempfile
from collections import Counter
from pathlib import Path
from typing import List, Literal, Optional, Sequence

from pydantic import Field, InstanceOf, NonNegativeInt, field_validator

from isaac_maskppo.contracts.agent import is_sealed
from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.contracts.files import write_json
from isaac_maskppo.contracts.method import Method
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.player import Player
from isaac_maskppo.contracts.privacy import without_private_paths
from isaac_maskppo.contracts.task import CUT_SHORT, Editable, Recorded, Result, Watchable
from isaac_maskppo.contracts.validation import MAX_EPISODES, one_or_many
from isaac_maskppo.contracts.wording import counted
from isaac_maskppo.explain.evaluation import episodes_of
from isaac_maskppo.explain.frames import Episode, Intent, Plan, record_episodes, succeeded
from isaac_maskppo.explain.maps.methods import METHODS, choose_methods, method_named
from isaac_maskppo.explain.subject import EditOptions, PlayOptions, Stage, Subject
from isaac_maskppo.reports.episode_files import write_arrays, write_strip, write_video
from isaac_maskppo.reports.explorer import Take, write_explorer
from isaac_maskppo.reports.outputs import output_folder

MOST_EPISODES = 500  # a grasp takes half a megabyte of the page
USUAL_STEP_SECONDS = 0.1
CUT_SHORT_NOTE = (
    "An episode that is “cut short” met a limit on its steps, the environment's own or game_steps, so how it would "
    "have ended is not known."
)
EPISODE_FILES = [f"episode_*.{kind}" for kind in ("npz", "png", "pdf", "mp4", "gif")]


class MapOptions(PlayOptions):
    methods: Optional[List[InstanceOf[Method]]] = Field(None, min_length=1)
    frames: int = Field(100, ge=3, le=10_000)
    edit: EditOptions = EditOptions()

    @field_validator("methods", mode="before")
    @classmethod
    def _looked_up(cls, value: object) -> object:
        names = one_or_many(value)
        return [method_named(name) for name in names] if isinstance(names, list) else names


class ExplainOptions(MapOptions):
    video: Optional[Literal["mp4", "gif"]] = "mp4"
    episode: Optional[List[NonNegativeInt]] = Field(None, min_length=1, max_length=MOST_EPISODES)
    outcome: Optional[str] = None

    _many_episodes = field_validator("episode", mode="before")(one_or_many)

    @field_validator("video", mode="before")
    @classmethod
    def _none_in_words(cls, value: object) -> object:
        word = str(value).lower()
        return None if word in ("none", "false", "no", "") else word

    def sizes(self, stage: Stage) -> tuple[int, int]:
        """How many episodes are shown at most, and how many they are among."""
        count = len(self.episode) if self.episode else self.episodes or stage.budget.explained
        if count > MOST_EPISODES:
            raise UserError(f"episodes={count} would make a page too large to open. The limit is {MOST_EPISODES}.")
        if self.episode and (self.outcome or self.episodes):
            raise UserError("episode names the episodes to show. Leave it out, or leave out episodes and outcome.")
        if stage.budget.distinct == 1 and (count > 1 or self.outcome or any(self.episode or ())):
            raise UserError("A recording is one episode. Leave out episodes, episode and outcome.")
        if self.episode and max(self.episode) >= MAX_EPISODES:
            raise UserError(f"Episodes are numbered from 0 to {MAX_EPISODES - 1:,}. Give one of those.")
        if self.episode or self.outcome:
            return count, max(stage.budget.evaluated, count, 1 + max(self.episode or [0]))
        return count, count


def explain(
    stage: Stage,
    subject: Subject,
    out: str | Path | None,
    options: ExplainOptions,
    against: Stage | None = None,
    intent: Intent | None = None,
) -> Record:
    """Returns what `explain.json` holds."""
    result = write_explanation(stage, subject, out, options, against, intent)
    print(f"Open {out}/index.html")
    return result


def write_explanation(
    stage: Stage,
    subject: Subject,
    out: str | Path | None,
    options: ExplainOptions,
    against: Stage | None,
    intent: Intent | None,
) -> Record:
    task, (count, among) = subject.task, options.sizes(stage)
    methods, skipped = choose_methods(options.methods, subject.agent, baselines=False)
    request, edit = options.edit.request, None
    if request:
        if not isinstance(task, Editable):
            raise UserError("This task cannot be edited. Leave out edit.")
        edit = task.edit(request)
    if not out:
        raise UserError("Say where to write: out=DIR.")
    plan = Plan(
        sorted(set(options.episode or range(count))), among, methods, options.frames, edit and edit.apply, intent
    )
    source = task.source if isinstance(task, Recorded) else None
    notes = [
        f"The agent watches {without_private_paths(source)}, and its actions change nothing in it."
        if source
        else f"Held-out episodes of {stage.task_name}."
    ]
    if options.outcome:
        numbers, played = _find(subject, plan, options.outcome.lower().replace(" ", "_"), count)
        plan = plan._replace(numbers=numbers)
        notes.append(f"Of {counted(played, 'episode')} played, outcome={options.outcome} picked {len(numbers)}.")
    if is_sealed(subject.agent):
        notes.append(
            "This policy is sealed: its action comes from the windows that it is shown, and from no other pixel of "
            "the camera. The choice of windows does look at the whole picture."
        )
    if edit:
        notes.append(f"Edited at step {edit.step}: {edit.name}.")
    notes += [f"There is no {METHODS[name].label} map: {reason}." for name, reason in skipped.items()]
    titles = {method.name: method.label for method in (*METHODS.values(), *methods)}
    seconds = task.step_seconds if isinstance(task, Watchable) else USUAL_STEP_SECONDS
    inputs = [Path(source)] if source else []
    output = output_folder(out, files_of(plan.numbers, options), options.overwrite, EPISODE_FILES, inputs)
    with output as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        what = source or f"{counted(len(plan.numbers), 'held-out episode')} on {task.backend}"
        print(f"Explaining {what} with {', '.join(method.name for method in methods)}.", flush=True)
        episodes = record_episodes(subject, plan, Path(scratch))
        takes, provenance = [Take(stage.name, episodes)], stage.provenance(subject.task, subject.seed)
        result: Record = {
            "methods": [method.name for method in methods],
            "skipped": skipped,
            "episodes": _listed(episodes),
        }
        if against:
            other = Subject(task, against.agent_for(task), subject.seed)
            first = choose_methods(None, other.agent, baselines=False).methods
            # A quick method, which has every frame; and of those, one that the first policy is shown with too.
            shared = sorted(first, key=lambda method: (method.slow, method not in methods))[:1]
            (Path(scratch) / "other").mkdir()
            theirs = record_episodes(other, plan._replace(methods=shared, intent=None), Path(scratch, "other"))
            takes.append(Take(against.name, theirs))
            provenance["against"] = {key: against.origin[key] for key in ("policy", "sha256")}
            result["against"] = _listed(theirs)
        if any(episode.record.get("outcome") == CUT_SHORT for take in takes for episode in take.episodes):
            notes.append(CUT_SHORT_NOTE)
        write_explorer(folder / "index.html", takes, titles, notes, seconds, provenance)
        for episode in episodes:
            stem = folder / f"episode_{episode.number}"
            write_arrays(stem.with_suffix(".npz"), episode)
            write_strip(stem, episode, titles)
            if options.video:
                write_video(stem.with_suffix(f".{options.video}"), episode, titles, seconds)
        result["provenance"] = provenance
        write_json(folder / "explain.json", result)
    return result


def files_of(numbers: Sequence[int], options: ExplainOptions) -> list[str]:
    kinds = ("npz", "png", "pdf", *filter(None, [options.video]))
    return ["index.html", "explain.json", *(f"episode_{number}.{kind}" for number in numbers for kind in kinds)]


def _find(subject: Subject, plan: Plan, outcome: str, count: int) -> tuple[list[int], int]:
    """The first `count` episodes with that outcome, and how many had to be played."""
    print(f"Looking for {counted(count, 'episode')} with outcome={outcome} among {plan.among:,}.", flush=True)
    records: dict[int, Result] = {}
    found: list[int] = []
    settled = 0  # all before this one have ended
    for number, record in episodes_of(subject.task, Player(subject.agent), plan.among, subject.seed, None, plan.edit):
        records[number] = record
        while settled in records and len(found) < count:
            if outcome in _words(records[settled]):
                found.append(settled)
            settled += 1
        if len(found) == count:
            break
    if not found:
        seen = Counter(word for record in records.values() for word in _words(record))
        counts = ", ".join(f"{word} ({times})" for word, times in seen.most_common(8))
        raise UserError(
            f"None of {settled:,} episodes has outcome={outcome}.{suggestion(outcome, seen)} They have: {counts}."
        )
    return found, settled


def _words(record: Result) -> set[str]:
    words = {record.get("outcome", "ended").replace(" ", "_")}
    success = succeeded(record)
    return words if success is None else words | {"succeeded" if success else "failed"}


def _listed(episodes: Sequence[Episode]) -> list[Record]:
    listed = []
    for episode in episodes:
        entry: Record = {"episode": episode.number, "steps": episode.length, **episode.record}
        if "success" in entry:
            entry["success"] = succeeded(episode.record)
        listed.append(entry)
    return listed
