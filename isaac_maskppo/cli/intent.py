"""`maskppo intent`: what the agent expects of its action, and why it does not take another."""

from __future__ import annotations

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Sequence

import torch

from isaac_maskppo.cli.common import agent_name, load_config, output_folder, task_to_play, trained_policy
from isaac_maskppo.cli.explain import episodes_to_show, explain
from isaac_maskppo.config.building import build_task
from isaac_maskppo.errors import UserError
from isaac_maskppo.explain.probe import Probe
from isaac_maskppo.explain.statewise.alongside import explain_choice
from isaac_maskppo.explain.statewise.critics import StateWiseCritics
from isaac_maskppo.explain.statewise.experience import collect, read
from isaac_maskppo.explain.statewise.explanation import Explanation, contrast
from isaac_maskppo.explain.statewise.figures import bar_charts
from isaac_maskppo.explain.statewise.fitted import OUTCOME, FittedCritics
from isaac_maskppo.explain.statewise.transitions import check_ranges, read_groups
from isaac_maskppo.explain.statewise.validation import REPLAYS, check_calibration, check_contrasts, find_clear_pairs
from isaac_maskppo.machine import uses_bf16
from isaac_maskppo.ppo.policy import final_gamma
from isaac_maskppo.runs.checkpoint import Checkpoint
from isaac_maskppo.runs.evaluation import Moment, play
from isaac_maskppo.runs.files import write_atomically, write_json

Labelled = Sequence[Any]  # (label, action, Explanation), the agent's own first


def main(arguments: Sequence[str]) -> None:
    config, checkpoint = load_config(arguments)
    cfg = config.values
    if cfg["policy"] or cfg["invert_mask"]:
        raise UserError("intent explains a checkpoint as it was trained. Leave out policy and invert_mask.")
    policy = trained_policy(cfg, checkpoint)
    assert checkpoint is not None
    if checkpoint.algorithm == "a3c":
        raise UserError("intent takes a grasping or outage agent. For others, see the library in docs/statewise.md.")
    (_of_planner if checkpoint.algorithm == "ddpg" else _of_grasper)(cfg, checkpoint, policy)


def _of_planner(cfg: dict[str, Any], checkpoint: Checkpoint, agent: Any) -> None:
    if not checkpoint.state["statewise"]:
        raise UserError(f"{checkpoint.path} has no state-wise critics. Train with train=DDPG_StateWise.")
    if cfg["groups"] or cfg["critics"] or isinstance(cfg["alternative"], str):
        raise UserError("Here the critics come from training, and alternative is an allocation, such as [20,15,10].")
    critics, task = StateWiseCritics.from_state_dict(checkpoint.state["statewise"]), build_task(cfg, 1)
    own = task.allocation_of(agent.act(task.first_observation()[None]).action[0].tolist())
    choices = [own, *([cfg["alternative"]] if cfg["alternative"] else [])]
    found = [explain_choice(critics, agent, task, choice) for choice in choices]
    choices = [tuple(map(int, choice)) for choice in choices]
    out = output_folder(cfg)
    result = _compare([(str(choice), list(choice), one) for choice, one in zip(choices, found)])
    if list(cfg["train"]["statewise"]["groups"].values()) == [{"type": kind} for kind in range(1, 5)]:
        for action, choice in zip(result["actions"], choices):
            action["exact"] = task.exact_q(choice, cfg["train"]["gamma"])
    _present(out, "intent", result)
    write_json(out / "intent.json", result)
    print(f"Wrote {out / 'intent.png'} and intent.json")


def _of_grasper(cfg: dict[str, Any], checkpoint: Checkpoint, policy: Any) -> None:
    network, seed, sizes, shown = policy.network, cfg["seed"], cfg["intent"], episodes_to_show(cfg)
    envs = cfg["num_envs"] = cfg["num_envs"] or 4 * REPLAYS
    if sizes["branch_states"] and envs % (2 * REPLAYS):
        raise UserError(f"Each action is replayed {REPLAYS} times side by side. Use num_envs=32, 64, 96 and so on.")
    with closing(task_to_play(cfg, envs, checkpoint)) as task:
        alternatives = task.alternatives_with(cfg["alternative"])
        if sizes["step"] >= task.max_episode_length:
            raise UserError(
                f"intent.step={sizes['step']} is past the episode. Use {task.max_episode_length - 1} at most."
            )
        groups = dict(task.event_groups)
        if cfg["groups"]:
            if cfg["critics"]:
                raise UserError("New groups need new critics. Leave out critics, or groups.")
            groups["your groups"] = read_groups(Path(cfg["groups"]).expanduser())
            check_ranges(groups["your groups"], task.event_fields)
        critics = FittedCritics.load(Path(cfg["critics"]).expanduser(), network) if cfg["critics"] else None
        out = output_folder(cfg)
        checks: dict[str, Any] = {"simulator": task.backend}
        if critics is None:
            critics, checks["fitting_seconds"] = _fit(cfg, checkpoint, task, network, groups)
            critics.save(out / "critics.pth")
        if sizes["check_episodes"]:
            print(f"Checking calibration on {sizes['check_episodes']:,} held-out episodes.", flush=True)
            checks["calibration"] = check_calibration(task, network, critics, sizes["check_episodes"], seed)
        if sizes["branch_states"]:
            print(f"Replaying alternatives from {sizes['branch_states']} restored states.", flush=True)
            pairs = find_clear_pairs(task, network, task.alternatives, sizes["branch_states"], seed)
            checks["contrasts"] = {"states": sizes["branch_states"], **check_contrasts(critics, pairs)}

        reading = read(_in_first_episode(task, policy, shown, seed, sizes["step"]), sizes["step"], critics.length)
        name, other = next(iter(alternatives.items()))
        print(f"\nEpisode 0, step {sizes['step']}: why not {name}?")
        results = {}
        for grouping in critics.groupings:
            own = "the agent's action", reading.action[0].tolist(), critics.explain(grouping, reading)
            results[grouping] = _compare([own, (name, other, critics.explain(grouping, reading, torch.tensor(other)))])
            print(f"By {grouping}:")
            _present(out, f"intent_{grouping.replace(' ', '_')}", results[grouping])
        write_json(out / "intent.json", {**results[OUTCOME], "step": sizes["step"], "groupings": results, **checks})
        _report_checks(checks)
        cfg["methods"] = cfg["methods"] or ["mask" if network.policy.attention is not None else "gradcam"]
        explain(cfg, agent_name(checkpoint), task, policy, shown, partial(critics.for_page, alternatives))


def _in_first_episode(task: Any, policy: Any, shown: int, seed: int, step: int) -> Probe:
    """Plays it beside the same episodes as the page does: another batch would round differently, and drift apart."""
    moments: list[Moment] = []
    play(task, policy, min(shown, task.num_envs), seed, moments.append)
    return Probe(policy.network, moments[step].obs, moments[step].state).rows([0])


def _fit(
    cfg: dict[str, Any], checkpoint: Checkpoint, task: Any, network: Any, groups: Any
) -> tuple[FittedCritics, float]:
    started, episodes = time.monotonic(), cfg["intent"]["fit_episodes"]
    gamma = final_gamma(checkpoint)
    dense = task.settings.reward.weight_at(checkpoint.step - 1) > 0
    task.dense_weight = 0.0
    print(f"Playing {episodes:,} training episodes on {task.backend}, and branches off them.", flush=True)
    network.bf16 = uses_bf16(cfg["precision"], task.rl_device)
    experience = collect(task, network, -(-episodes // task.num_envs), gamma, cfg["seed"])
    network.bf16 = False
    print("Fitting critics" + ", and first a value for the sparse reward." * dense + "." * (not dense), flush=True)
    critics = FittedCritics.fit(network, experience, groups, task.max_episode_length, gamma, dense, cfg["seed"])
    return critics, time.monotonic() - started


def _compare(actions: Labelled) -> dict[str, Any]:
    explanations: list[Explanation] = [one for _, _, one in actions]
    return {
        "actions": [{"label": label, "action": action, **one.as_dict()} for label, action, one in actions],
        "contrast": contrast(*explanations).as_dict() if len(actions) > 1 else None,
    }


def _present(out: Path, stem: str, result: dict[str, Any]) -> None:
    for action in result["actions"]:
        print(f"  {action['label']}: {action['sentence']}")
    if result["contrast"]:
        print(f"  {result['contrast']['sentence']}")
    figure = bar_charts(result["actions"])
    write_atomically(out / f"{stem}.png", lambda file: figure.savefig(file, format="png", dpi=150))


def _report_checks(checks: dict[str, Any]) -> None:
    if "calibration" in checks:
        found = checks["calibration"]
        print(
            f"\nChance of success: calibration error {found['calibration_error']:.3f}; Brier score "
            f"{found['brier']['mean']:.3f}, against {found['brier_of_base_rate']['mean']:.3f} for the base rate."
        )
    if checks.get("contrasts", {}).get("clear_pairs"):
        found = checks["contrasts"]
        print(
            f"Of {found['clear_pairs']} pairs of actions that clearly differ, the contrast has the right sign in "
            f"{found['right_sign'][OUTCOME]['mean']:.0%}. Always backing the agent would score "
            f"{found['right_sign_of_always_the_agent']['mean']:.0%}."
        )
        mistakes = found["right_sign_where_the_alternative_wins"]
        if mistakes["count"]:
            print(f"In the {mistakes['count']} where the alternative is better, it is right in {mistakes['mean']:.0%}.")
