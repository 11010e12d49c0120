"""Mirrors a run to Weights & Biases. Whatever goes wrong there, training goes on."""

from __future__ import annotations

import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Mapping

from isaac_maskppo.contracts.errors import warn
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.utils.tree import leaves

SECONDS_TO_CONNECT = 30


class WandbLog:
    def __init__(self, cfg: TrainingSettings, folder: Path, continued: bool) -> None:
        """Notes the run's id in `cfg`, from where checkpoints hand it to a resumed run."""
        self._run, self._warned, self._step = None, False, 0
        if not (continued and cfg.wandb_id):
            cfg.wandb_id = uuid.uuid4().hex[:12]
        with self._forgiving():
            import wandb

            self._wandb = wandb
            self._run = run = wandb.init(
                id=cfg.wandb_id,
                resume="allow",
                name=cfg.wandb_name or folder.name,
                project=cfg.wandb_project,
                entity=cfg.wandb_entity or None,
                group=cfg.wandb_group or None,
                tags=cfg.wandb_tags,
                dir=str(folder),
                settings=wandb.Settings(init_timeout=SECONDS_TO_CONNECT, console="off"),
            )
            run.config.update(cfg.model_dump(), allow_val_change=True)
            run.define_metric("*", step_metric="step")  # wandb's own counter cannot go back to a checkpoint's step
            if cfg.wandb_logcode_dir:
                run.log_code(cfg.wandb_logcode_dir)

    def metrics(self, step: int, metrics: Mapping[str, Any]) -> None:
        self._step = step
        with self._forgiving():
            if self._run:
                self._run.log({"step": step, **metrics})

    def video(self, path: Path, key: str = "masks/training") -> None:
        with self._forgiving():
            if self._run:
                self.metrics(self._step, {key: self._wandb.Video(str(path), format="gif")})

    def evaluation(self, summary: Mapping[str, Any]) -> None:
        self.metrics(summary["step"], {f"eval/{key}": value for key, value in leaves(summary).items()})

    def close(self) -> None:
        with self._forgiving():
            if self._run:
                self._run.finish()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                warn(f"wandb failed ({error}). Training goes on, and logs to its folder.")
            self._warned = True
