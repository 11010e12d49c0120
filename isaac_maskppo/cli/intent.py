"""`maskppo intent`: what the agent expects of its action, and why it does not take another."""

from __future__ import annotations

import math
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Optional, Sequence

import torch
from pydantic import Field, field_validator

from isaac_maskppo.cli.common import PlaySettings, read_command, subject_of
from isaac_maskppo.cli.explain import CriticOptions
from isaac_maskppo.contracts.agent import has_policy_mask
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.task import Branchable, Planning, Teachable
from isaac_maskppo.explain.episodes import explain_episodes, plan_episodes
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.explain.statewise.alongside import explain_choice
from isaac_maskppo.explain.statewise.critics import StateWiseCritics
from isaac_maskppo.explain.statewise.explanation import Contrast, Explanation, contrast
from isaac_maskppo.explain.statewise.transitions import check_ranges, read_groups
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.models.settings import uses_bf16
from isaac_maskppo.reports.explorer import EPISODE_FILES, explanation_files, write_explanation
from isaac_maskppo.reports.outputs import Writer, output_folder
from isaac_maskppo.reports.pages import figure_files, save_figure
from isaac_maskppo.reports.statewise import bar_charts
from isaac_maskppo.reports.tables import with_interval
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.ddpg.agent import DdpgAgent
from isaac_maskppo.training.intent.experience import Reading, collect, read
from isaac_maskppo.training.intent.fitted import OUTCOME, FittedCritics, critics_file
from isaac_maskppo.training.intent.validation import REPLAYS, check_calibration, check_contrasts, find_clear_pairs
from isaac_maskppo.training.ppo.policy import final_gamma, had_dense_reward
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.utils.files import user_path, write_json
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.tree import Tree
from isaac_maskppo.utils.validation import Settings, any_case

OWN_GROUPS = "your groups"
FIGURES = figure_files("intent", "intent_*")


class Sizes(Settings):
    fit_episodes: int = Field(ge=1, le=30_000)  # 0.4 MB each
    check_episodes: int = Field(ge=0, le=100_000)
    branch_states: int = Field(ge=0, le=10_000)
    step: int = Field(ge=0)


class IntentSettings(PlaySettings, CriticOptions):
    groups: Optional[str]
    intent: Sizes
    precision: Literal["auto", "bf16", "fp32"]
    policy: Optional[str]
    invert_mask: bool

    _lower_precision = field_validator("precision", mode="before")(any_case)


class Labelled(NamedTuple):
    label: str
    action: Sequence[float]
    explanation: Explanation


def main(arguments: Sequence[str]) -> None:
    settings, invocation = read_command("intent", IntentSettings, arguments)
    if settings.policy or settings.invert_mask:
        raise UserError("intent explains a checkpoint as it was trained. Leave out policy and invert_mask.")
    subject = subject_of(settings, invocation, needs_pictures=False)
    checkpoint = invocation.checkpoint
    assert checkpoint is not None
    if isinstance(subject.policy, DdpgAgent):
        _of_planner(settings, subject, checkpoint, subject.policy)
    elif isinstance(subject.policy, NetworkPolicy) and "target" in settings.task:
        _of_grasper(settings, subject, checkpoint, subject.policy)
    else:
        raise UserError("intent takes a grasping or outage agent. For others, see the library in docs/statewise.md.")


def _of_planner(settings: IntentSettings, subject: Subject, checkpoint: Checkpoint, agent: DdpgAgent) -> None:
    if not checkpoint.state["statewise"]:
        raise UserError(f"{checkpoint.path} has no state-wise critics. Train with train=DDPG_StateWise.")
    if settings.groups or settings.critics or isinstance(settings.alternative, str):
        raise UserError("Here the critics come from training, and alternative is an allocation, such as [20,15,10].")
    critics, task = StateWiseCritics.from_state_dict(checkpoint.state["statewise"]), build_task(settings, 1)
    assert isinstance(task, Planning)
    own = task.allocation_of(agent.act(task.first_observation()[None]).action[0].tolist())
    choices: list[Sequence[float]] = [own, *([settings.alternative] if settings.alternative else [])]
    found = [explain_choice(critics, agent, task, choice) for choice in choices]
    allocations, train = [tuple(map(int, choice)) for choice in choices], checkpoint.config["train"]
    actions = [Labelled(str(allocation), allocation, one) for allocation, one in zip(allocations, found)]
    difference = contrast(found[0], found[1])._replace(alternative=actions[1].label) if len(found) > 1 else None
    result = _compare(actions, difference)
    if list(train["statewise"]["groups"].values()) == [{"type": kind} for kind in range(1, 5)]:
        for action, allocation in zip(result["actions"], allocations):
            action["exact"] = task.exact_q(allocation, train["gamma"])
    writer = Writer("intent", settings.overwrite, settings)
    with output_folder(settings.out, ["intent.json", *figure_files("intent")], writer, FIGURES) as out:
        _present(out / "intent", result)
        if difference:
            print(f"  {difference}")
        write_json(out / "intent.json", {**result, "provenance": subject.provenance(task, settings.seed)})
    print(f"Wrote {settings.out}/intent.png and intent.json")


def _of_grasper(settings: IntentSettings, subject: Subject, checkpoint: Checkpoint, policy: NetworkPolicy) -> None:
    network = policy.network
    sizes = settings.intent
    shown, among = settings.sizes(subject.budget)
    envs = settings.num_envs or 4 * REPLAYS
    if sizes.branch_states and envs % (2 * REPLAYS):
        raise UserError(f"Each action is replayed {REPLAYS} times side by side. Use num_envs=32, 64, 96 and so on.")
    methods = settings.methods or [METHODS["mask" if has_policy_mask(policy) else "gradcam"]]
    settings = settings.model_copy(update={"num_envs": envs, "methods": methods})
    with Inspection.opened(subject, settings, envs) as opened:
        task = opened.task
        assert isinstance(task, Branchable)
        alternatives, groups = task.alternatives_with(settings.alternative), _groupings(settings, task)
        critics = FittedCritics.load(user_path(settings.critics), network) if settings.critics else None
        stems = {name: f"intent_{name.replace(' ', '_')}" for name in (critics.groupings if critics else groups)}
        files = ["intent.json", *([] if critics else ["critics.pth"]), *figure_files(*stems.values())]
        page_files = explanation_files(settings.episode or range(shown), settings.video)
        patterns = ["critics.pth", *FIGURES, *EPISODE_FILES]
        read_from = settings.critics and critics_file(user_path(settings.critics))  # the rest of its folder is no input
        writer = Writer("intent", settings.overwrite, settings.model_copy(update={"critics": read_from}))
        with output_folder(settings.out, [*page_files, *files], writer, patterns) as out:
            checks: Tree = {"simulator": task.backend}
            if critics is None:
                started = time.monotonic()
                critics = _fit(settings, checkpoint, task, network, groups)
                checks["fitting_seconds"] = time.monotonic() - started
            checks.update(_check(task, network, critics, sizes, settings.seed))
            if not settings.critics:
                critics.save(out / "critics.pth")
            reading = _in_first_episode(opened, network, among, sizes.step, critics.length)
            name, other = next(iter(alternatives.items()))
            print(f"\nEpisode 0, step {sizes.step}: why not {name}?")
            results, difference = {}, critics.contrast(reading, torch.tensor(other).float(), name)
            for grouping, stem in stems.items():
                own = Labelled("the agent's action", reading.action[0].tolist(), critics.explain(grouping, reading))
                instead = Labelled(name, other, critics.explain(grouping, reading, torch.tensor(other).float()))
                results[grouping] = _compare([own, instead], difference)
                print(f"By {grouping}:")
                _present(out / stem, results[grouping])
            print(difference)
            details = {
                "step": sizes.step,
                "groupings": results,
                **checks,
                "provenance": subject.provenance(task, settings.seed),
            }
            write_json(out / "intent.json", {**results[OUTCOME], **details})
            _report_checks(checks)
            plan = plan_episodes(opened, settings, partial(critics.for_page, network, alternatives))
            with tempfile.TemporaryDirectory(dir=out) as scratch:
                write_explanation(out, explain_episodes(opened, plan, Path(scratch)), settings.video)
    print(f"Open {settings.out}/index.html")


def _groupings(settings: IntentSettings, task: Branchable) -> Tree:
    if settings.intent.step >= task.max_episode_length:
        raise UserError(
            f"intent.step={settings.intent.step} is past the episode. Use {task.max_episode_length - 1} at most."
        )
    if not settings.groups:
        return dict(task.event_groups)
    if settings.critics:
        raise UserError("New groups need new critics. Leave out critics, or groups.")
    own = read_groups(user_path(settings.groups))
    check_ranges(own, task.event_fields)
    return {**task.event_groups, OWN_GROUPS: own}


def _in_first_episode(
    inspection: Inspection, network: MaskedActorCritic, among: int, step: int, length: int
) -> Reading:
    """Reads a step of episode 0, played in the page's own batch: another would round differently, and drift."""
    moments: list[Moment] = []
    inspection.play(min(among, inspection.task.num_envs), watch=moments.append)
    probe = inspection.probes(moments[step].obs, moments[step].state)[0].rows([0])
    return read(network, probe.obs, probe.state, step, length)


def _fit(
    settings: IntentSettings, checkpoint: Checkpoint, task: Branchable, network: MaskedActorCritic, groups: Tree
) -> FittedCritics:
    episodes, gamma, dense = settings.intent.fit_episodes, final_gamma(checkpoint), had_dense_reward(checkpoint)
    if isinstance(task, Teachable):
        task.dense_weight = 0.0
    print(f"Playing {counted(episodes, 'training episode')} on {task.backend}, and branches off them.", flush=True)
    network.bf16 = uses_bf16(settings.precision, resolve_device(settings.rl_device, "rl_device"))
    experience = collect(task, network, math.ceil(episodes / task.num_envs), gamma, settings.seed)
    network.bf16 = False
    print("Fitting critics, and first a value for the sparse reward." if dense else "Fitting critics.", flush=True)
    return FittedCritics.fit(network, experience, groups, task.max_episode_length, gamma, dense, settings.seed)


def _check(task: Branchable, network: MaskedActorCritic, critics: FittedCritics, sizes: Sizes, seed: int) -> Tree:
    checks: Tree = {}
    if sizes.check_episodes:
        print(f"Checking calibration on {counted(sizes.check_episodes, 'held-out episode')}.", flush=True)
        checks["calibration"] = check_calibration(task, network, critics, sizes.check_episodes, seed)
    if sizes.branch_states:
        print(f"Replaying alternatives from {counted(sizes.branch_states, 'restored state')}.", flush=True)
        pairs = find_clear_pairs(task, network, task.alternatives_with(None), sizes.branch_states, seed)
        leanings = [critics.leaning(pair.reading, pair.alternative[0]) for pair in pairs]
        checks["contrasts"] = {"states": sizes.branch_states, **check_contrasts(leanings, pairs, critics.length)}
        critics.is_proven = checks["contrasts"]["proven"]
    return checks


def _compare(actions: Sequence[Labelled], difference: Contrast | None) -> Tree:
    return {
        "actions": [{"label": one.label, "action": list(one.action), **one.explanation.as_dict()} for one in actions],
        "contrast": difference and difference.as_dict(),
    }


def _present(stem: Path, result: Tree) -> None:
    for action in result["actions"]:
        print(f"  {action['label']}: {action['sentence']}")
    save_figure(stem, bar_charts([action for action in result["actions"] if action["groups"]]), dpi=150)


def _report_checks(checks: Tree) -> None:
    if "calibration" in checks:
        found = checks["calibration"]
        print(
            f"\nChance of success: calibration error {found['calibration_error']:.3f}; Brier score "
            f"{found['brier']['mean']:.3f}, against {found['brier_of_base_rate']['mean']:.3f} for the base rate."
        )
    if found := checks.get("contrasts"):
        right, against = found["right_sign_where_stated"], found["right_sign_where_the_alternative_wins"]
        print(
            f"Of {counted(found['clear_pairs'], 'pair')} of actions that clearly differ, the critics lean one way in "
            f"{right['count']}. The share that is right is {with_interval(right)}, and {with_interval(against)} in the "
            f"{against['count']} where the alternative is better."
        )
        shown = "beats siding with the agent" if found["proven"] else "is too little proof, so no contrast is stated"
        print(f"That {shown}.")
