"""The analysis behind `explain`: chooses episodes, and plays them with their maps."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Dict, List, Literal, NamedTuple, Optional, Sequence, TypedDict, cast

import numpy as np
from pydantic import field_validator

from isaac_maskppo.contracts.agent import Chunked
from isaac_maskppo.contracts.checks import PAIRED, Check, check
from isaac_maskppo.contracts.errors import UserError, counted, suggestion, warn
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import CUT_SHORT, Budget, Result, step_seconds_of
from isaac_maskppo.explain.audit.checks import changes_outside
from isaac_maskppo.explain.audit.survey import Sample
from isaac_maskppo.explain.camera import requested_edit
from isaac_maskppo.explain.evaluation import episodes_of
from isaac_maskppo.explain.frames import Episode, EpisodePlan, Intent, record_episodes, succeeded
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import EMPTY, METHODS, choose_methods, method_titles
from isaac_maskppo.explain.options import MapOptions
from isaac_maskppo.explain.setup import SetupRecord
from isaac_maskppo.explain.subject import Provenance, Subject
from isaac_maskppo.explain.trials import Trials
from isaac_maskppo.sources.environments.task import EnvironmentTask
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.player import Player
from isaac_maskppo.utils.privacy import without_private_paths
from isaac_maskppo.utils.validation import MAX_EPISODES

MOST_EPISODES = 500  # a grasp takes half a megabyte of the page
CUT_SHORT_NOTE = (
    "An episode that is “cut short” met a limit on its steps, the environment's own or game_steps, so how it would "
    "have ended is not known."
)
UNPAIRED_NOTE = "A seed does not repeat its episode here, so episodes of one number are not the same."


class ExplainOptions(MapOptions):
    video: Optional[Literal["mp4", "gif"]] = "mp4"
    outcome: Optional[str] = None

    @field_validator("video", mode="before")
    @classmethod
    def _none_in_words(cls, value: object) -> object:
        word = str(value).lower()
        return None if word in ("none", "false", "no", "") else word

    def sizes(self, budget: Budget) -> tuple[int, int]:
        """How many episodes are shown at most, and how many they are among."""
        count = len(self.episode) if self.episode else self.episodes or budget.explained
        if count > MOST_EPISODES:
            raise UserError(f"{count:,} episodes would make a page too large to open. The limit is {MOST_EPISODES}.")
        if self.episode and (self.outcome or self.episodes):
            raise UserError("episode names the episodes to show. Leave it out, or leave out episodes and outcome.")
        if budget.is_recorded and (self.outcome or (count > budget.evaluated and not self.episode)):
            if budget.evaluated == 1:
                raise UserError("This recording is one episode. Leave out episodes, episode and outcome.")
            raise UserError(f"This recording has {budget.evaluated:,} episodes, and no outcomes. Use episode.")
        if self.episode and max(self.episode) >= MAX_EPISODES:
            raise UserError(f"Episodes are numbered from 0 to {MAX_EPISODES - 1:,}. Give one of those.")
        if self.episode or self.outcome:
            return count, max(budget.evaluated, count, 1 + max(self.episode or [0]))
        return count, count


class EpisodeSummary(TypedDict, total=False):
    """It also has whatever else the task's `Result` does."""

    episode: int
    steps: int
    score: float
    outcome: str
    success: Optional[bool]  # None: it was cut short
    steps_apart: List[int]  # at which its action is far from the one recorded


class ExplainResult(TypedDict, total=False):
    """What `explain.json` holds."""

    finding: str
    methods: List[str]
    empty: List[str]  # those of them whose maps are zero everywhere, and so are not drawn
    skipped: Dict[str, str]  # why, by method
    episodes: List[EpisodeSummary]
    against: List[EpisodeSummary]  # the second policy's, if there is one
    setup: SetupRecord
    checked: List[Check]
    provenance: Provenance


class PolicyEpisodes(NamedTuple):
    name: str  # of the policy
    episodes: Sequence[Episode]


class ExplainedEpisodes(NamedTuple):
    result: ExplainResult
    played: list[PolicyEpisodes]  # by the policy, and then by any that it is set against
    titles: dict[str, str]  # by method
    notes: list[str]  # what a reader must know of them
    step_seconds: float
    threshold: float | None = None  # of a monitor's risk


def plan_episodes(inspection: Inspection, options: ExplainOptions, intent: Intent | None = None) -> EpisodePlan:
    """Which episodes of an opened `inspection` to explain, and how. Under `options.outcome` it plays to find them."""
    task = inspection.task
    count, among = options.sizes(inspection.subject.budget)
    methods, skipped = choose_methods(options.methods, inspection.agent, baselines=False)
    edit = requested_edit(inspection, options.edit.request) if options.edit.request else None
    numbers = sorted(set(options.episode or range(count)))
    if isinstance(task, Recording):
        numbers = numbers if options.episode else list(task.episode_numbers[:count])
        inspection.subject.only(numbers)  # which refuses any that it lacks
    plan = EpisodePlan(numbers, among, methods, options.slow_frames, edit and edit.apply, intent, skipped)
    if isinstance(task, Recording):
        notes = [f"The agent watches {without_private_paths(task.source)}, and its actions change nothing in it."]
        if (total := inspection.subject.budget.evaluated) > len(numbers):
            notes.append(f"This page has {len(numbers)} of its {total:,} episodes. `episode` names others.")
    else:
        notes = [f"Held-out episodes of {inspection.subject.task_name}."]
    if options.outcome:
        numbers, played = _find(inspection, plan, options.outcome.lower().replace(" ", "_"), count)
        notes.append(f"Of {counted(played, 'episode')} played, outcome={options.outcome} picked {len(numbers)}.")
    if isinstance(agent := inspection.agent, Chunked) and agent.plays > 1:
        notes.append(
            f"This policy plans every {agent.plays} steps, and its maps are of {options.part.in_words} that it plans. "
            "At the steps between it plays on without looking, and its last plan's maps are shown."
        )
    elif not options.part.is_whole:
        notes.append(f"The maps are of {options.part.in_words}.")
    if edit:
        notes.append(f"Edited at step {edit.step}: {edit.name}.")
    notes += [f"There is no {METHODS[name].label} map: {reason}." for name, reason in skipped.items()]
    return plan._replace(numbers=numbers, notes=notes, were_sought=bool(options.outcome or options.episode))


def explain_episodes(
    inspection: Inspection, plan: EpisodePlan, scratch: Path, against: Subject | None = None
) -> ExplainedEpisodes:
    """Plays `plan` with an opened `inspection`, and with the policy of `against` on the same episodes.

    Their frames are kept in the empty folder `scratch`, and can be read for as long as that lasts.
    """
    task = inspection.task
    names = [method.name for method in plan.methods]
    held_out = f"{counted(len(plan.numbers), 'held-out episode')} on {task.backend}"
    print(f"Explaining {task.source if isinstance(task, Recording) else held_out} with {', '.join(names)}.", flush=True)
    episodes = record_episodes(inspection, plan, scratch)
    played = [PolicyEpisodes(inspection.subject.name, episodes)]
    provenance = inspection.provenance
    lit = {method for episode in episodes for method, _ in episode.lit}
    empty = [method for method in plan.methods if method.name not in lit]
    result = ExplainResult(methods=names, skipped=dict(plan.skipped), episodes=_listed(episodes))
    result["empty"] = [method.name for method in empty]
    result["setup"], result["checked"] = inspection.setup.as_record(), inspection.checked(plan.methods, plan.skipped)
    of_empty = [f"There is no {method.label} map: {EMPTY}." for method in empty]
    for note in of_empty:
        warn(note)
    notes = [*plan.notes, *of_empty]
    if samples := [sample for episode in episodes for sample in episode.samples]:
        notes.append(_of_the_seal(inspection, samples))
    if against:
        other = inspection.beside(against)
        allowed = choose_methods(None, other.agent, baselines=False).methods
        # A quick method, which has every frame; and of those, one that the first policy is shown with too.
        shared = min(allowed, key=lambda method: (method.slow, method not in plan.methods))
        (scratch / "other").mkdir()
        theirs = record_episodes(other, plan._replace(methods=[shared], intent=None, monitor=None), scratch / "other")
        played.append(PolicyEpisodes(against.name, theirs))
        provenance["against"] = against.identity
        result["against"] = _listed(theirs)
    if (against or plan.were_sought) and isinstance(task, EnvironmentTask):
        if Trials(inspection, None).are_paired:
            result["checked"].append(check(PAIRED, "holds", "Some episodes were replayed, and repeated exactly."))
        else:
            notes.append(UNPAIRED_NOTE)
            result["checked"].append(check(PAIRED, "left out", UNPAIRED_NOTE))
    result["provenance"] = provenance
    findings = [_finding(one.episodes, inspection.setup.action.joints) for one in played]
    result["finding"] = " ".join(f"{one.name if against else 'It'} {text}" for one, text in zip(played, findings))
    if any(episode.record.get("outcome") == CUT_SHORT for one in played for episode in one.episodes):
        notes.append(CUT_SHORT_NOTE)
    threshold = plan.monitor.threshold if plan.monitor else None
    return ExplainedEpisodes(result, played, method_titles(plan.methods), notes, step_seconds_of(task), threshold)


def _finding(episodes: Sequence[Episode], joints: Sequence[str]) -> str:
    """Says how these episodes went, in sentences that follow the policy's name."""
    if trackings := {one.number: one.tracking for one in episodes if one.tracking}:
        frames = counted(sum(one.length for one in episodes), "frame")
        if any(one.recorded is None for one in trackings.values()):
            return f"was shown {frames}, with no recorded actions like its own to compare with."
        apart = np.concatenate([one.apart for one in trackings.values()])
        if not apart.any():
            return f"stays near the recorded actions in all {frames}."
        worst = max(trackings, key=lambda number: trackings[number].apart.any(1).sum())
        joint = f", most often in {joints[apart.sum(0).argmax()]}" if len(joints) == apart.shape[1] > 1 else ""
        where = f" of episode {worst}, which has the most" if len(trackings) > 1 else ""
        first = f"That begins at step {trackings[worst].apart.any(1).argmax()}{where}."
        return f"parts from the recorded actions in {apart.any(1).sum():,} of {frames}{joint}. {first}"
    records = [one.record for one in episodes]
    shown = f"{counted(len(records), 'episode')} shown"
    cut = sum(record.get("outcome") == CUT_SHORT for record in records)
    of_cut = f" {cut} {'was' if cut == 1 else 'were'} cut short by a limit on steps, and did not finish." if cut else ""
    if not any("success" in record for record in records):
        return f"scored {np.mean([record['score'] for record in records]):.4g} on average in the {shown}.{of_cut}"
    causes = Counter(record.get("outcome", "failed") for record in records if succeeded(record) is False)
    causes.pop("failed", None)
    of_cause = "".join(f" The commonest failure is “{cause.replace('_', ' ')}”." for cause, _ in causes.most_common(1))
    return f"succeeded in {sum(bool(succeeded(record)) for record in records)} of the {shown}.{of_cause}{of_cut}"


def _of_the_seal(inspection: Inspection, samples: Sequence[Sample]) -> str:
    """Says all that a sealed policy's action can depend on, and tests that on these frames."""
    seal = changes_outside(samples, "mean")
    cameras = [camera.name for camera in inspection.grids]
    others = [f"reads “{name}”" for name in inspection.setup.inputs if name not in cameras]
    others += ["remembers earlier windows"] if any(sample.probes[0].state for sample in samples) else []
    also = f" It also {' and '.join(others)}." if others else ""
    tried = f"{counted(seal['unmoved'], 'change')} outside the windows that left them in place"
    if seal["leaks"]:
        test = f"The seal leaks: {seal['leaks']} of {tried} moved its outputs."
    elif seal["unmoved"]:
        test = f"The seal was tested here: none of {tried} moved its outputs."
    else:
        test = "The seal could not be tested here, since every change moved the windows. Run `maskppo audit`."
    return (
        f"This policy is sealed: of the camera's picture, its action reads only some windows.{also} The choice of "
        f"windows does look at the whole picture. {test}"
    )


def _find(inspection: Inspection, plan: EpisodePlan, outcome: str, count: int) -> tuple[list[int], int]:
    """The first `count` episodes with that outcome, and how many had to be played."""
    print(f"Looking for {counted(count, 'episode')} with outcome={outcome} among {plan.among:,}.", flush=True)
    records: dict[int, Result] = {}
    found: list[int] = []
    settled = 0  # all before this one have ended
    for number, record in episodes_of(
        inspection.playable, Player(inspection.agent), plan.among, inspection.seed, None, plan.edit
    ):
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
        played = counted(settled, "episode")
        raise UserError(f"None of {played} has outcome={outcome}.{suggestion(outcome, seen)} They have: {counts}.")
    return found, settled


def _words(record: Result) -> set[str]:
    words = {record.get("outcome", "ended").replace(" ", "_")}
    success = succeeded(record)
    return words if success is None else words | {"succeeded" if success else "failed"}


def _listed(episodes: Sequence[Episode]) -> list[EpisodeSummary]:
    listed = []
    for episode in episodes:
        entry: Record = {"episode": episode.number, "steps": episode.length, **episode.record}
        if "success" in entry:
            entry["success"] = succeeded(episode.record)
        if episode.tracking and episode.tracking.recorded is not None:
            entry["steps_apart"] = np.flatnonzero(episode.tracking.apart.any(1)).tolist()
        listed.append(entry)
    return cast(List[EpisodeSummary], listed)
