"""`maskppo train --multirun`: Hydra's sweep syntax and launchers, with a run folder for each job."""

from __future__ import annotations

import itertools
import re
import shlex
import sys
from pathlib import Path
from typing import Callable, Sequence

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from isaac_maskppo.cli.common import load_config
from isaac_maskppo.cli.sweep_job import run_job
from isaac_maskppo.cli.train import training_settings
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.training.config.inheritance import TO_RESUME
from isaac_maskppo.training.config.overrides import TEXT_KEYS, read_overrides
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.runs.folder import default_folder, unused_folder
from isaac_maskppo.utils.files import user_path, writable_folder, write_text
from isaac_maskppo.utils.importing import require
from isaac_maskppo.utils.privacy import public_argument

FLAGS = ("-m", "--multirun")
LAUNCHERS = ("basic", "joblib", "submitit_local", "submitit_slurm")
DEVICES = ("rl_device", "sim_device")
MOST_JOBS = 1000
HYDRAS = ".hydra"  # its folder in the sweep's, where it may overwrite what it likes


def main(arguments: Sequence[str]) -> None:
    for_hydra = [argument for argument in arguments if argument.lstrip("+").startswith(("hydra/", "hydra."))]
    for key, _, name in (argument.partition("=") for argument in for_hydra):
        if key == "hydra/launcher" and name not in LAUNCHERS:
            raise UserError(f"There is no hydra/launcher={name}. Choose from: {', '.join(LAUNCHERS)}.")
        if key == "hydra/launcher" and name != "basic":
            require(f"hydra_plugins.hydra_{name.partition('_')[0]}_launcher")
    jobs = expand([argument for argument in arguments if argument not in (*FLAGS, *for_hydra)])
    for job in jobs.values():  # a mistake should show now, and not in a cluster's log
        cfg = _checked(job)
        if cfg.test or cfg.multi_gpu:
            raise UserError("--multirun trains, with one process for each job. Leave out test and multi_gpu.")
    if cfg.resume and not cfg.run_dir:
        raise UserError("resume=true needs the sweep's folder. Add run_dir=DIR.")
    if cfg.run_dir:
        parent = writable_folder(user_path(cfg.run_dir))
    else:
        parent = unused_folder(default_folder(cfg.experiment or "sweep"))
    for name in jobs:
        if (parent / name / "nn/last.pth").exists() and not cfg.resume:
            raise UserError(f"{parent / name} already holds a run. Add resume=true, or choose another run_dir.")
    parent = parent.resolve()
    commands = [[*job, f"run_dir={parent / name}", "resume=true"] for name, job in jobs.items()]
    print(f"Sweeping {len(jobs)} jobs into {parent}: {', '.join(jobs)}", flush=True)
    statuses = [writable_folder(parent / ".status") / name for name in jobs]  # a job may run on another machine
    for status in statuses:
        write_text(status, "unfinished")
    _launch(lambda number: run_job(commands[number], statuses[number]), len(jobs), parent, for_hydra)
    if failed := [status.name for status in statuses if status.read_text() != "0"]:
        raise UserError(
            f"These jobs failed: {', '.join(failed)}. The reasons are above, or with submitit in "
            f"{parent / HYDRAS / '.submitit'}. Go on with resume=true {shlex.quote(f'run_dir={parent}')}"
        )


def expand(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Expands a sweep into each job's arguments, by its folder's name."""
    axes = [_options(argument) for argument in arguments]
    combinations = list(itertools.islice(itertools.product(*axes), MOST_JOBS + 1))
    if not 0 < len(combinations) <= MOST_JOBS:
        raise UserError(f"A sweep has 1 to {MOST_JOBS:,} jobs. Change its ranges, or split it.")
    jobs = {}
    for job in combinations:
        name = "-".join(_name_of(option, axis) for option, axis in zip(job, axes) if len(axis) > 1) or "job"
        name = re.sub(r"[^\w.-]+", "_", name)[:200]
        if name in jobs:
            raise UserError(f"Two jobs of this sweep would both be called {name}. Give each value once.")
        read_overrides(job)
        jobs[name] = list(job)
    return jobs


def _name_of(option: str, axis: Sequence[str]) -> str:
    """Names a swept value by itself if it is plain words and numbers, and else by its place, since pages show it."""
    key, _, value = option.partition("=")
    is_plain = re.fullmatch(r"[][\w.,%+-]*", value) or public_argument(option) == option
    return f"{key.split('.')[-1]}_{value if is_plain else axis.index(option) + 1}"


def _checked(job: Sequence[str]) -> TrainingSettings:
    """Returns a job's settings as on a CPU, since its GPUs may be elsewhere."""
    config = load_config([*job, *(f"{key}=cpu" for key in DEVICES)], TO_RESUME)[0]
    ours = set(DEVICES) - set(read_overrides(job).keys)  # the user is not warned of these
    return training_settings(config._replace(typed=[key for key in config.typed if key not in ours]))


def _options(argument: str) -> list[str]:
    key = argument.partition("=")[0]
    if key.lstrip("+") in set(TEXT_KEYS) - {"task.game", "task.id"} or key.endswith(".mesh") or "=" not in argument:
        return [argument]  # a comma in a path or a name is no sweep
    try:
        override = OverridesParser.create().parse_override(argument)
        if not override.is_sweep_override():
            return [argument]
        return [f"{key}={value}" for value in itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1)]
    except HydraException:
        raise UserError(f"Cannot sweep {argument}. Write values as seed=1,2,3 or 'seed=range(1,4)'.") from None


def _launch(run: Callable[[int], None], count: int, parent: Path, for_hydra: Sequence[str]) -> None:
    """Hydra sweeps over the jobs' numbers. Their own configurations are composed where they run."""
    OmegaConf.register_new_resolver("sweep_folder", lambda: str(parent / HYDRAS), replace=True)  # whatever its letters
    outputs = ["hydra.sweep.dir=${sweep_folder:}", "hydra.sweep.subdir=.", "hydra.output_subdir=null"]
    numbers = f"+job=range(0,{count})"
    original, sys.argv = sys.argv, ["maskppo", "--multirun", numbers, *outputs, "hydra/job_logging=none", *for_hydra]
    try:
        hydra.main(config_path=None, version_base="1.3")(lambda cfg: run(cfg.job))()
    except SystemExit:
        raise UserError(
            f"The sweep stopped for the reason above. Go on with resume=true {shlex.quote(f'run_dir={parent}')}"
        ) from None
    finally:
        sys.argv = original
