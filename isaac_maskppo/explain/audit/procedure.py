"""Runs the chosen checks, and gathers what `audit.json` holds."""

from __future__ import annotations

from functools import partial
from typing import Callable, List, Literal, NamedTuple, Optional, Sequence, get_args

import numpy as np
from pydantic import Field, field_validator

from isaac_maskppo.contracts.agent import Masked, Weighted, has_ability, has_policy_mask, invert, is_sealed
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.method import Method
from isaac_maskppo.contracts.task import Editable, Segmented
from isaac_maskppo.explain.audit.checks import blanked_play, changes_outside, counterfactual, randomisation
from isaac_maskppo.explain.audit.deletion import (
    TOP_FIFTH,
    DeletionPlan,
    Fill,
    deletion,
    elsewhere,
    open_loop_deletion,
    painted_over,
    point_at,
    policy_maps,
)
from isaac_maskppo.explain.audit.result import AuditResult, method_figures
from isaac_maskppo.explain.audit.survey import Survey, survey, time_per_map
from isaac_maskppo.explain.audit.verdict import judge
from isaac_maskppo.explain.camera import requested_edit
from isaac_maskppo.explain.evaluation import are_successes
from isaac_maskppo.explain.evidence import LEAST_TO_JUDGE
from isaac_maskppo.explain.inspection import Inspection, progress_printer
from isaac_maskppo.explain.maps.methods import EMPTY, METHODS, choose_methods, method_titles
from isaac_maskppo.explain.options import MapOptions, PlayOptions
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.explain.trials import BLOCK, Trials
from isaac_maskppo.sources.environments.opening import may_be_hardware
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.intervals import score_estimate
from isaac_maskppo.utils.validation import any_case, one_or_many
from isaac_maskppo.vision.reading import doubts_in_words

Check = Literal["localisation", "deletion", "inversion", "randomisation", "counterfactual", "seal"]
CHECKS: tuple[Check, ...] = get_args(Check)
GAME_STEPS = 400  # for Atari
STEPS = 1600  # of each condition, where the task names no number of episodes
LEAST_EPISODES = 16
MOST_EPISODES = 200
LOOKS = (8, 16, 32, 64, 128)
WATCHED_EPISODES = 32  # for the checks that measure, and decide nothing
WATCHED_FRAMES = 36  # that the slow methods get for those, unless `episodes` or `frames` is given
EDITED_EPISODES = 16
SLOW_DELETION_FRAMES = 3  # for each of `frames`
NOT_ALTERED = "an altered policy is never played on your own environment: give an id or a function"


class CheckOptions(PlayOptions):
    checks: Optional[List[Check]] = Field(None, min_length=1)
    fill: Fill = "mean"

    _lower_fill = field_validator("fill", mode="before")(any_case)

    @field_validator("checks", mode="before")
    @classmethod
    def _any_spelling(cls, value: object) -> object:
        names = one_or_many(value)
        return [str(name).lower().replace("ization", "isation") for name in names] if isinstance(names, list) else names


class AuditOptions(CheckOptions, MapOptions):
    slow_deletion: bool = False


class Glimpse(NamedTuple):
    """One frame of one camera with a method's map, and as the deletion test paints it over. Pictures are uint8."""

    picture: np.ndarray  # (H, W, 3)
    values: np.ndarray  # (h, w)
    grid: Grid
    without_top: np.ndarray
    without_random: np.ndarray


class Audit(NamedTuple):
    result: AuditResult
    glimpses: dict[str, Glimpse]  # by method

    @property
    def best(self) -> str:
        """The method that the verdict is of: the policy's mask, or else the most faithful."""
        ranked = sorted(self.result["verdict"]["ranking"], key=lambda one: not one["beats_random"])
        names = [*(one["method"] for one in ranked), *self.result["methods"], *self.result["skipped"]]
        own = [name for name in names if name in self.result["titles"] and name not in self.result["baselines"]]
        return "mask" if "mask" in self.glimpses else next(iter([*own, *names]))


def audit(subject: Subject, options: AuditOptions) -> Audit:
    """Opens `subject`, and tests its policy's maps with the checks of `options`. It prints its progress."""
    say = progress_printer("Measuring ")
    subject = subject.only(options.episode)
    budget = subject.budget
    subject.check_distinct(options.episodes)
    episodes = options.episodes or (budget.distinct if options.episode else None)
    steps = GAME_STEPS if budget.distinct and not budget.is_recorded else None
    with Inspection.opened(subject, options, options.episodes or options.num_envs or BLOCK, steps) as opened:
        return run_checks(opened.explaining(options.part), episodes, options, say)


def run_checks(
    inspection: Inspection, episodes: int | None, options: AuditOptions, say: Callable[[str], None]
) -> Audit:
    """The audit of an opened `inspection`. `say` is told of each step.

    Each condition has exactly `episodes`. With None, each test plays until it is decided.
    """
    budget = inspection.subject.budget
    trials = Trials(inspection, episodes or (budget.audited if budget.is_recorded else None))
    return trials.run(partial(_checks, trials, options, say))


def _checks(trials: Trials, options: AuditOptions, say: Callable[[str], None]) -> Audit:
    inspection = trials.inspection
    task = inspection.task
    agent = inspection.steady_agent
    recorded = isinstance(task, Recording)
    methods, skipped_methods = choose_methods(options.methods, agent, baselines=True)
    of_policy = [method for method in methods if method.name != "mask" or has_policy_mask(agent)]
    wanted = options.checks or [check for check in CHECKS if check != "seal" or is_sealed(agent)]
    impossible = _impossible(inspection, of_policy, wanted)
    if options.edit.kind:
        if recorded:
            raise UserError("An edit is audited by its scores, and a recording has none. Give the edit to explain.")
        impossible.pop("counterfactual", None)
    checks = [check for check in wanted if check not in impossible]
    edits = []
    if "counterfactual" in checks and options.edit.request:
        edits = [requested_edit(inspection, options.edit.request)]
    elif "counterfactual" in checks and isinstance(task, Editable):
        edits = [task.edit(one) for one in task.default_edits()]

    affordable = trials.exactly or inspection.subject.budget.audited
    usual = affordable or inspection.episodes_within(STEPS, BLOCK, MOST_EPISODES)
    episodes = trials.exactly or min(usual, WATCHED_EPISODES)
    played = f"{counted(episodes, 'undisturbed episode')} on {task.backend}"
    say(f"maps in {'the recording' if recorded else played}")
    sampled = options.slow_frames if options.frames or trials.exactly else WATCHED_FRAMES
    seen = survey(trials, methods, episodes, sampled, "localisation" in checks)
    of_policy = [method for method in of_policy if method.name not in seen.empty]
    skipped_methods.update(dict.fromkeys(seen.empty, EMPTY))
    binary = are_successes(seen.records)
    times = time_per_map(methods, seen.samples[0].probes)
    measure = "success" if binary else "score"
    provenance = inspection.provenance
    result: AuditResult = {
        "checkpoint": provenance["policy"],
        "simulator": task.backend,
        "episodes": episodes,
        "frames": seen.frames,
        "seed": inspection.seed,
        "checks": list(checks),
        "skipped": {**{check: impossible[check] for check in wanted if check in impossible}, **skipped_methods},
        "measure": measure,
        "undisturbed": None if recorded else score_estimate([record["score"] for record in seen.records], binary),
        "seconds_per_plain_forward": times["plain"],
        "titles": method_titles(methods),
        "baselines": [method.name for method in (METHODS["random"], *methods) if method.baseline],
    }
    if "deletion" in checks:
        result["fill"] = options.fill
    if "deletion" in checks and recorded:
        say("how far deletion moves the outputs")
        result["unit"] = "episodes" if episodes >= LEAST_TO_JUDGE else "stretches"
        cache = inspection.map_cache  # which has the survey's maps of these frames
        result["open_loop"] = open_loop_deletion(seen.samples, of_policy, options.fill, inspection.seed, cache)
    elif "deletion" in checks:
        plan = _planned(trials, of_policy, options, usual, seen)
        too_slow = [method for method in of_policy if method.slow and plan.slow_looks == []]
        if too_slow:
            labels = ", ".join(method.label for method in too_slow)
            result["skipped"][f"deletion for {labels}"] = "episodes this long need more frames, or slow_deletion=true"
        result["deletion"] = deletion(trials, [one for one in of_policy if one not in too_slow], plan, say)
        for name, curves in result["deletion"].get("cells", {}).items():
            seen.methods["mask"][f"{measure}_drop_{'top' if name == 'mask' else name}20"] = point_at(curves, TOP_FIFTH)
        if not plan.shuts_cells and any(method.name == "mask" for method in of_policy):
            result["skipped"]["deletion of the mask's cells"] = NOT_ALTERED
    shown = [name for name in seen.methods if name not in seen.empty]
    result["methods"] = {name: method_figures(seen.methods[name], times[name]) for name in shown}
    if "inversion" in checks and isinstance(agent, Masked):
        say("inversion")
        result["inversion"] = score_estimate(inspection.scores(episodes, agent.with_policy_mask(invert)), binary)
    if "randomisation" in checks and isinstance(agent, Weighted):
        say("weight randomisation")
        result["randomisation"] = randomisation(agent, seen.samples, of_policy, inspection.seed)
    if "seal" in checks:
        say("the seal")
        blank: Fill = "mean" if options.fill == "blur" else options.fill  # a blurred picture still shows the rest
        result["seal"] = changes_outside(seen.samples, blank)
        if not recorded:
            result["seal"].update(blanked_play(trials, episodes, blank, binary))
    if edits:
        say("counterfactual edits")
        edited = trials.exactly or min(episodes, EDITED_EPISODES)
        result["counterfactual"] = [counterfactual(inspection, edited, edit, binary) for edit in edits]
    # A map is judged in the same way whatever its picture's role and channels are.
    inputs = (one.without_doubt("role").without_doubt("channels") for one in inspection.setup.inputs.values())
    result["verdict"] = judge(result, doubts_in_words(inputs))
    result["setup"] = inspection.setup.as_record()
    result["checked"] = [*inspection.checked(methods, skipped_methods.keys() - seen.empty), *trials.checked()]
    result["provenance"] = provenance
    return Audit(result, {method.name: _glimpse(seen, method, options.fill, recorded) for method in of_policy})


def _glimpse(seen: Survey, method: Method, fill: Fill, recorded: bool) -> Glimpse:
    """Of the first sampled frame whose map is not blank, in the camera that has most of that map."""
    for sample in seen.samples:
        probes = sample.probes
        maps = policy_maps(method, probes)
        if any(one.any() for one in maps):
            break
    probe, values = max(zip(probes, maps), key=lambda pair: float(pair[1].sum()))
    chance = elsewhere(maps) if recorded else policy_maps(METHODS["random"], probes)
    top, other = (probe.camera.shown(painted_over(probes, one, TOP_FIFTH, fill), 0) for one in (maps, chance))
    return Glimpse(probe.camera.shown(probe.obs, 0), values[0].cpu().numpy(), probe.grid, top, other)


def _planned(
    trials: Trials, methods: Sequence[Method], options: AuditOptions, usual: int, seen: Survey
) -> DeletionPlan:
    """`usual` is how many episodes the task can afford. The slow methods get no looks where theirs would be too few."""
    inspection = trials.inspection
    most = trials.exactly or inspection.subject.budget.distinct or max(usual, LEAST_EPISODES)
    looks = trials.looks(LOOKS[1:] if usual > WATCHED_EPISODES else LOOKS, most)  # cheap episodes buy better curves
    slow_looks = None
    if any(method.slow for method in methods) and not options.slow_deletion:
        steps = seen.frames / len(seen.records) if inspection.subject.budget.audited else inspection.episode_steps
        affordable = int(SLOW_DELETION_FRAMES * options.slow_frames / steps)
        if all(method.slow or method.baseline for method in methods):  # then the verdict rests on those
            affordable = trials.exactly or max(affordable, LEAST_EPISODES)
        is_enough = affordable >= min(most, LEAST_TO_JUDGE)
        slow_looks = trials.looks(LOOKS, min(most, affordable)) if is_enough else []
    scores = np.array([record["score"] for record in seen.records])
    shuts_cells = not may_be_hardware(inspection.subject.env, inspection.task)
    return DeletionPlan(looks, slow_looks, options.fill, are_successes(seen.records), scores, shuts_cells)


def _impossible(inspection: Inspection, methods: Sequence[Method], wanted: Sequence[Check]) -> dict[str, str]:
    """The checks that lack an ability, and why."""
    task, reasons = inspection.task, {}
    if not isinstance(task, Segmented):
        reasons["localisation"] = "no segmentation says where the target is"
    if not any(method.name == "mask" for method in methods):
        reasons["inversion"] = "no policy mask is being audited"
    elif isinstance(task, Recording):
        reasons["inversion"] = "a recording has no score"
    elif may_be_hardware(inspection.subject.env, inspection.task):
        reasons["inversion"] = NOT_ALTERED
    if "randomisation" in wanted and not has_ability(inspection.agent, Weighted):
        reasons["randomisation"] = "this policy's weights are out of reach"
    if not isinstance(task, Editable):
        reasons["counterfactual"] = "this task has no edits of its own: ask for one with edit.kind=paste"
    if not is_sealed(inspection.agent):
        reasons["seal"] = "this policy is not sealed"
    return reasons
