"""`maskppo bench`: how fast each stage of training is on this machine, beside a plain baseline."""

from __future__ import annotations

import platform
import resource
import statistics
from contextlib import closing
from functools import partial
from typing import Optional

import psutil
import torch
from llvmlite import binding as llvm
from torch import Tensor

from isaac_maskppo.bench.learning import learning_stages
from isaac_maskppo.bench.simulation import play_episode, simulation_stages
from isaac_maskppo.bench.timing import take_turns
from isaac_maskppo.cli.common import load_config, settings_for
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings
from isaac_maskppo.models.settings import Precision, has_fast_bf16, uses_bf16
from isaac_maskppo.plugins.rl_games import microbatch_size
from isaac_maskppo.reports.outputs import Writer, output_file
from isaac_maskppo.reports.tables import text_table
from isaac_maskppo.tasks.grasp.task import PandaGrasp
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.settings import SetupSettings
from isaac_maskppo.training.ppo.settings import TrainSettings
from isaac_maskppo.utils.files import write_json
from isaac_maskppo.utils.machine import resolve_device, usable_cores
from isaac_maskppo.utils.tree import Tree


class StageSettings(SetupSettings):
    train: Tree
    network: str
    precision: Precision
    checkpoint: Optional[str]
    out: Optional[str]
    overwrite: bool


def benchmark(*arguments: str) -> None:
    cfg = settings_for("bench", StageSettings, load_config(arguments).config, also=["recipe"])
    section = cfg.train.get("params", {}).get("network", {})
    if not section.get("masks") or section.get("windows") or "target" not in cfg.task:
        raise UserError("bench times Mask PPO, with soft masks, on the grasping task. Leave out task and train.")
    if not cfg.out:
        _measure(cfg, section)
        return
    with output_file(cfg.out, Writer("bench", cfg.overwrite, cfg)) as draft:
        write_json(draft, _measure(cfg, section))


def _measure(cfg: StageSettings, section: Tree) -> Tree:
    device = resolve_device(cfg.rl_device, "rl_device")
    if device.type == "cuda":
        torch.cuda.set_device(device)  # the one that timing waits for
    sizes = TrainSettings.of(cfg.train)
    envs = cfg.num_envs or sizes.num_envs["cuda" if device.type == "cuda" else "cpu"]
    print("Timing each stage and its baseline, for about a minute. Keep the machine quiet.", flush=True)
    with closing(build_task(cfg, envs)) as task:
        assert isinstance(task, PandaGrasp)
        steps = task.max_episode_length
        seconds = take_turns({"": partial(play_episode, task)}, 3)[""]
        minibatch = min(envs // sizes.minibatches, microbatch_size(device.type) // steps)
        obs = _episodes(task, max(1, minibatch))
    settings = NetworkSettings.of_network(section)
    network = GraspNetwork(settings, {key: batch.shape[1:] for key, batch in obs.items()}, task.num_actions).to(device)
    network.calibrate(obs)
    network.bf16 = uses_bf16(cfg.precision, device)
    torch.set_float32_matmul_precision("high" if device.type == "cuda" else "highest")  # as in training
    stages = {**simulation_stages(), **learning_stages(network, obs, steps)}
    result = {
        "ratios": {name: stage["ratio"] for name, stage in stages.items()},
        "reasons": {name: stage["reason"] for name, stage in stages.items() if stage["ratio"] is None},
        "stages": stages,
        "simulator": {
            "name": task.backend,
            "envs": envs,
            "steps_per_second": envs * steps / statistics.median(seconds),
        },
        "network": cfg.network,
        "precision": "bf16" if network.bf16 else "fp32",
        "minibatch": len(obs["camera"]),
        "hardware": _hardware(device),
        "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "peak_gpu_memory_bytes": torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None,
    }
    _print(result)
    return result


def _episodes(task: PandaGrasp, count: int) -> dict[str, Tensor]:
    """Real pictures, episode by episode."""
    teacher, obs, seen = task.scripted_policy("teacher"), task.reset()["obs"], []
    for _ in range(task.max_episode_length):
        seen.append({key: batch[:count].clone() for key, batch in obs.items()})
        obs = task.step(teacher.act(obs).action)[0]["obs"]
    return {key: torch.stack([step[key] for step in seen], 1).flatten(0, 1) for key in obs}


def _hardware(device: torch.device) -> dict[str, object]:
    return {
        "cpu": f"{platform.machine()} {llvm.get_host_cpu_name()}",
        "cores": usable_cores(),
        "torch_threads": torch.get_num_threads(),
        "memory_bytes": psutil.virtual_memory().total,
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "bf16": has_fast_bf16(device),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }


def _print(result: Tree) -> None:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    rows = [
        {
            "stage": name,
            "unit": stage["unit"],
            **{key: shown(stage[key], ",.0f") for key in ("ours", "baseline")},
            "ratio": shown(stage["ratio"], ".2f"),
            "range": " to ".join(f"{end:.2f}" for end in stage["range"] or ()),
        }
        for name, stage in result["stages"].items()
    ]
    hardware, simulator = result["hardware"], result["simulator"]
    print(text_table(rows))
    for name, reason in result["reasons"].items():
        print(f"{name} has no baseline. {reason}")
    camera, env = (result["stages"][name].get("ratio_to_colour_only") for name in ("camera", "env"))
    if camera:
        print(f"If the baselines leave out segmentation, which ours draws: camera {camera:.2f}, env {env:.2f}.")
    print(
        f"camera and env are for one core; the whole of {simulator['name']} makes "
        f"{simulator['steps_per_second']:,.0f} steps/s.\n"
        f"{hardware['cores']} cores of {hardware['cpu']}, {hardware['gpu'] or 'no GPU'}, {result['precision']}, "
        f"network={result['network']}. Peak memory {result['peak_memory_bytes'] / 1e9:.1f} GB."
    )
