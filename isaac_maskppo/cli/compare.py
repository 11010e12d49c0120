"""`maskppo compare RUN ...`: plays runs on the same held-out episodes, and tabulates them by variant."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Sequence

from isaac_maskppo.cli.common import PlaySettings, policy_on, read_command, with_task
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.explain.audit.procedure import CheckOptions
from isaac_maskppo.explain.comparison import CompareResult, Measured, Run, audit_figures, summarise_variants
from isaac_maskppo.explain.evaluation import are_successes, play
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.reports.comparison import FILES, conclusion, tables, variant_labels, write_comparison
from isaac_maskppo.reports.outputs import Writer, output_folder
from isaac_maskppo.reports.tables import as_text
from isaac_maskppo.training.config.building import task_class
from isaac_maskppo.training.config.compose import Config, compose
from isaac_maskppo.training.config.overrides import check_text, read_overrides
from isaac_maskppo.training.config.registry import class_named, key_of
from isaac_maskppo.training.inspecting import checkpoint_subject
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.runs.checkpoint import Checkpoint, run_of
from isaac_maskppo.training.runs.differences import variant_names
from isaac_maskppo.training.runs.metrics import read_thinned
from isaac_maskppo.utils.files import user_path, write_json
from isaac_maskppo.utils.intervals import score_estimate
from isaac_maskppo.utils.privacy import public_names

MOST_RUNS, AUDITED_EPISODES = 200, 16  # the second where the task names no number


class CompareSettings(PlaySettings, CheckOptions):
    pass


def main(arguments: Sequence[str]) -> None:
    given = [word for word in arguments if os.path.exists(word) or not ("=" in word or word.startswith("-"))]
    overrides = [word for word in arguments if word not in given]
    if {"checkpoint", "policy"} & set(read_overrides(overrides).keys) or not given:
        raise UserError("Name the runs themselves, as in `maskppo compare runs/one runs/other out=DIR`.")
    typed = _expanded(given)
    runs = _open_runs([path for path, _ in typed], overrides)
    names = public_names(list(dict.fromkeys([*runs, *given])))
    variants = variant_names(list(runs.values()))
    labels = variant_labels(variants, [names[path] for path in runs], [names[word] for _, word in typed])
    settings, invocation = read_command("compare", CompareSettings, [f"checkpoint={next(iter(runs))}", *overrides])
    subjects = [
        checkpoint_subject(checkpoint, name, settings.rl_device, needs_pictures=False)
        for name, checkpoint in runs.items()
    ]
    first = with_task(subjects[0], settings, invocation)
    episodes = settings.episodes or first.budget.evaluated
    sees = isinstance(first.policy, NetworkPolicy)
    audited = min(episodes, first.budget.audited or AUDITED_EPISODES) if sees else 0
    writer = Writer("compare", settings.overwrite, settings, list(runs))
    with ExitStack() as stack:
        out = stack.enter_context(output_folder(settings.out, FILES, writer)) if settings.out else None
        task = stack.enter_context(first.built_task(settings, episodes))
        figures: list[Run] = []
        binary = True
        for (path, checkpoint), subject, variant in zip(runs.items(), subjects, variants):
            print(f"Playing {counted(episodes, 'held-out episode')} with {subject.given}.", flush=True)
            measured, is_binary = _measure(task, subject, episodes, audited, settings)
            binary &= is_binary
            run: Run = {
                "run": names[path],
                "name": names[path],
                "variant": variant,
                "seed": checkpoint.config.get("seed"),
                "step": checkpoint.step,
                **measured,
            }
            figures.append(run)
        result: CompareResult = {
            "task": invocation.task_name,
            "simulator": task.backend,
            "episodes": episodes,
            "seed": settings.seed,
            "audited_episodes": audited,
            "measure": "success" if binary else "score",
            "runs": figures,
        }
        result.update(summarise_variants(figures, binary))
        for variant, label in labels.items():
            result["variants"][variant]["label"] = label
        policies = [{"policy": names[path], "sha256": one.sha256} for path, one in zip(runs, subjects)]
        result["conclusion"] = conclusion(result)
        result["provenance"] = {**first.provenance(task, settings.seed), "policies": policies}
        print(f"\n{as_text(tables(result))}\n\n{result['conclusion']}")
        if out:
            score = class_named(invocation.config.values["train"]["_target_"]).score_for(task_class(settings))  # type: ignore[attr-defined]
            write_json(out / "compare.json", result)
            write_comparison(out, result, score, [_training_log(checkpoint) for checkpoint in runs.values()])
    if out:
        print(f"\nWrote {settings.out}/compare.html, curves.png and compare.json")


def _measure(
    task: Task, subject: Subject, episodes: int, audited: int, settings: CompareSettings
) -> tuple[Measured, bool]:
    """A run's figures, and whether its scores are successes."""
    records = play(task, policy_on(task, subject, settings.seed), episodes, settings.seed)
    scores, binary, audit = [record["score"] for record in records], are_successes(records), None
    if audited:
        checks = settings.checks or ("localisation", "deletion")
        audit = audit_figures(Inspection(subject, task, settings.seed), audited, checks, settings.fill)
    return {"score": score_estimate(scores, binary), "scores": scores, "audit": audit}, binary


def _expanded(given: Sequence[str]) -> list[tuple[str, str]]:
    """Each run's path, and the word that was typed for it. A folder of runs, such as a sweep's, stands for them all."""
    found = []
    for word in given:
        check_text(word)
        folder = user_path(word)
        inside = [] if (folder / "nn").is_dir() else sorted(folder.glob("*/nn/last.pth"))
        found += [(str(file.parent.parent), word) for file in inside] or [(word, word)]
    if len(found) > MOST_RUNS:
        raise UserError(f"That is {len(found):,} runs, and the limit is {MOST_RUNS}. Name fewer.")
    return found


def _open_runs(names: Sequence[str], overrides: Sequence[str]) -> dict[str, Checkpoint]:
    runs: dict[str, Checkpoint] = {}
    played = _played(open_checkpoint(names[0]), overrides)
    for name in names:
        run = open_checkpoint(name)
        run.check_task_is_known([key_of(one) for one in overrides])
        if any(run.path.samefile(other.path) for other in runs.values()):
            raise UserError(f"{name} is given twice, and would count as two seeds. Name it once.")
        if _played(run, overrides) != played:
            raise UserError(f"{name} and {names[0]} play different tasks. Compare runs of one task.")
        runs[name] = run
    return runs


def _played(run: Checkpoint, overrides: Sequence[str]) -> tuple[str, object]:
    own_code = [one for one in overrides if one.startswith(("task.id=", "task.wrappers=", "task._target_="))]
    section = compose(own_code, Config(run.config, run.choices)).values["task"]
    if "id" in section:
        section["id"] = run.config["task"]["id"]  # the one typed only lets its module be imported
    identity = getattr(class_named(section["_target_"]), "identity", None)
    return run.choices["task"], identity and identity(section)


def _training_log(run: Checkpoint) -> list[dict[str, float]]:
    """Without what it took along from an earlier run."""
    rows = read_thinned(folder / "metrics.jsonl", run.step) if (folder := run_of(run.path)) else []
    return [row for row in rows if row["step"] > run.progress.get("first_step", 0)]
