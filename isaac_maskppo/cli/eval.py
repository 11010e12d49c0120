"""`maskppo eval`: scores a checkpoint or a scripted policy on held-out episodes."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Sequence

from isaac_maskppo.cli.common import episode_count, load_config, task_to_play, trained_policy
from isaac_maskppo.core.policy import shift_of
from isaac_maskppo.errors import UserError
from isaac_maskppo.explain.video import VideoCapture
from isaac_maskppo.ppo.history import how_trained
from isaac_maskppo.runs.evaluation import play, summarise
from isaac_maskppo.runs.files import writable_file, write_json


def main(arguments: Sequence[str]) -> None:
    config, checkpoint = load_config(arguments)
    cfg = config.values
    if bool(checkpoint) == bool(cfg["policy"]):
        raise UserError("Give one of checkpoint=FILE, checkpoint=pretrained and policy=random|still|teacher.")
    if cfg["policy"] and cfg["invert_mask"]:
        raise UserError(f"policy={cfg['policy']} has no mask to invert. Give a checkpoint.")
    out = writable_file(cfg["out"]) if cfg["out"] else None
    if out and checkpoint and out.resolve() == checkpoint.path.resolve():
        raise UserError(f"out={out} would overwrite the checkpoint. Name a .json file.")
    agent = trained_policy(cfg, checkpoint) if checkpoint else None
    training = how_trained(checkpoint) if checkpoint else None
    episodes, seed = episode_count(cfg), cfg["seed"]
    video = VideoCapture(cfg, (out.parent if out else Path()) / "videos") if cfg["capture_video"] else None
    with closing(task_to_play(cfg, episodes, checkpoint)) as task:
        if video and not task.commentary:
            raise UserError(f"task={config.choices['task']} has no pictures. Leave out capture_video.")
        if training:
            print(training)
        print(f"Playing {episodes:,} held-out episodes of {config.choices['task']} on {task.backend}.", flush=True)
        policy = agent or task.scripted_policy(cfg["policy"], seed)
        film = (lambda moment: video(task, moment.output, shift_of(policy))) if video else None
        records = play(task, policy, episodes, seed, film)
        summary = {**summarise(task, records, seed), "simulator": task.backend}
        print(f"{cfg['policy'] or cfg['checkpoint']}: {task.describe(summary)}")
    if video:
        video.close()
    if out:
        played = {key: cfg[key] for key in ("checkpoint", "policy", "invert_mask")}
        write_json(out, {**summary, "task": config.choices["task"], **played, "training": training})
