"""The checkpoint format (docs/runs.md). Reading one never runs code from it."""

from __future__ import annotations

import io
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Collection, Iterator, Mapping

import torch

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.utils.files import write_bytes
from isaac_maskppo.utils.privacy import WITHHELD, public_settings
from isaac_maskppo.utils.tree import Tree

FORMAT, VERSION = "isaac_maskppo", 1
HEADER = {"algorithm": str, "choices": dict, "config": dict, "step": int, "progress": dict}
TRAINED_BY_RL_GAMES = "stock"  # a key of `state`, as packed checkpoints have stored it
# Checkpoints name their learner's classes by path. These have moved since a release.
MOVED = {
    "isaac_maskppo.ppo.learner.PpoLearner": "isaac_maskppo.training.ppo.learner.PpoLearner",
    "isaac_maskppo.a3c.learner.A3cLearner": "isaac_maskppo.training.a3c.learner.A3cLearner",
    "isaac_maskppo.ddpg.learner.DdpgLearner": "isaac_maskppo.training.ddpg.learner.DdpgLearner",
}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    algorithm: str
    choices: dict[str, str]  # of task, train and recipe
    config: Tree
    step: int
    progress: Tree  # the run's own record: recent and best scores, and time spent
    state: Tree  # the learner's: `model`, `optimizer` and so on

    @property
    def trained_by_rl_games(self) -> bool:
        """Whether rl-games' own PPO wrote it, which records no settings."""
        return bool(self.state.get(TRAINED_BY_RL_GAMES))

    @property
    def knows_its_task(self) -> bool:
        """Whether its task is recorded. One of rl-games' without its run's files has a stand-in in `choices`."""
        return "task" in self.config or not self.trained_by_rl_games

    def check_task_is_known(self, typed: Collection[str]) -> None:
        """Refuses to guess the task, unless one of the `typed` keys names it."""
        if not self.knows_its_task and {"task", "task.target", "task.target_picture", "task.pool"}.isdisjoint(typed):
            raise UserError(
                f"{self.path} was written by rl-games, and no file of its run says which task it learned. Name that "
                "task, as in task=PandaGraspDumbbell."
            )

    def write(self) -> None:
        write_bytes(self.path, self.as_bytes())

    def as_bytes(self) -> bytes:
        header, file = {key: getattr(self, key) for key in HEADER}, io.BytesIO()
        torch.save({**self.state, **header, "format": FORMAT, "version": VERSION}, file)
        return file.getvalue()

    def anonymous(self) -> Checkpoint:
        """Returns a copy to hand on, without the folders, wandb account and free-form settings of its trainer."""
        config = {key: value for key, value in self.config.items() if not key.startswith("wandb_")}
        config.update(run_dir=None, checkpoint=None)
        return replace(self, config=_without_withheld(public_settings(config)))

    def without_moments(self) -> Checkpoint:
        """Returns a copy without the optimiser's moments, which are most of a file. Training starts them afresh."""
        if "state" not in (optimiser := self.state.get("optimizer", {})):
            return self
        return replace(self, state={**self.state, "optimizer": {**optimiser, "state": {}}})

    @contextmanager
    def expecting_fit(self) -> Iterator[None]:
        """Turns a failure to load `state` into a network into a UserError that says which overrides to drop."""
        try:
            yield
        except (KeyError, RuntimeError, ValueError) as error:
            raise UserError(
                f"{self.path} does not fit the network that this configuration builds "
                f"({' '.join(str(error).split())[:160]}). Leave out the overrides of task and train."
            ) from None


def run_of(file: Path) -> Path | None:
    """Returns the run folder that a checkpoint's file lies in, or None for a copy elsewhere."""
    return file.parent.parent if file.parent.name == "nn" else None


def _without_withheld(section: Tree, prefix: str = "") -> Tree:
    """Drops the withheld settings, so that their defaults apply. A stand-in would be taken for a value."""
    kept: Tree = {}
    for key, value in section.items():
        if isinstance(value, dict):
            kept[key] = _without_withheld(value, f"{prefix}{key}.")
        elif WITHHELD in repr(value):
            warn(f"{prefix}{key} may be private, and is left out. Whoever uses the file must give it again.")
        else:
            kept[key] = value
    return kept


class _Skipped:
    """Stands in for part of a file, and does nothing with it."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


@contextmanager
def _numpy_scalars_skipped() -> Iterator[None]:
    """Lets torch pass over numpy scalars, such as rl-games' best reward, so a file need not call into numpy."""
    names = "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype", "_codecs.encode"
    users = list(torch.serialization.get_safe_globals())
    torch.serialization.add_safe_globals(
        [type(name, (_Skipped,), {"__module__": module}) for module, name in (one.rsplit(".", 1) for one in names)]
    )
    try:
        yield
    finally:
        torch.serialization.clear_safe_globals()
        torch.serialization.add_safe_globals(users)


def read_tensors(path: str | Path) -> Tree:
    """Reads a file of tensors and plain values. Callers check that it is the dictionary which they expect."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings(), _numpy_scalars_skipped():
            warnings.simplefilter("ignore")  # about pickle protocols, just before it refuses the file
            try:
                return torch.load(file, map_location="cpu", weights_only=True)
            except Exception:  # a damaged file can raise nearly anything
                raise UserError(
                    f"{path} is truncated, damaged, or not a checkpoint of ours (files that hold Python objects are "
                    "not opened). Copy it again, or use the run's other checkpoint. For Stable-Baselines3's, or a "
                    "pickled module, give policy=sb3:FILE or policy=torch:FILE."
                ) from None
    except OSError as error:
        raise UserError(
            f"Cannot read the checkpoint {path}: {error.strerror}. Give a run's nn/last.pth or nn/best.pth, or "
            "checkpoint=pretrained."
        ) from None


def read_checkpoint(path: Path) -> Checkpoint:
    return as_checkpoint(path, read_tensors(path))


def as_checkpoint(path: Path, contents: Tree) -> Checkpoint:
    if not isinstance(contents, Mapping) or contents.get("format") != FORMAT:
        raise UserError(
            f"{path} was not written by isaac_maskppo. Give a run's nn/last.pth, or other agents as policy=."
        )
    if contents.get("version") != VERSION:
        raise UserError(f"{path} has format version {contents.get('version')}, not {VERSION}. Upgrade isaac_maskppo.")
    for key, kind in {**HEADER, "model": Mapping}.items():
        if not isinstance(contents.get(key), kind):
            raise UserError(f"{path} is damaged: it has no {key}. Use the run's other checkpoint.")
    state = {key: value for key, value in contents.items() if key not in (*HEADER, "format", "version")}
    header = {key: contents[key] for key in HEADER}
    header["config"] = _with_moved_classes(header["config"])
    return Checkpoint(path, state=state, **header)


def _with_moved_classes(config: Tree) -> Tree:
    migrated = {key: _with_moved_classes(one) if isinstance(one, dict) else one for key, one in config.items()}
    if isinstance(target := migrated.get("_target_"), str):
        migrated["_target_"] = MOVED.get(target, target)
    return migrated
