"""The processes that torchrun starts to train one agent together. Alone, every method here does nothing."""

from __future__ import annotations

import os
import signal
import time
import uuid
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Callable, Iterable, Iterator, NamedTuple, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from isaac_maskppo.contracts.errors import Stopped, UserError
from isaac_maskppo.utils.files import STOP_SIGNALS

T = TypeVar("T")
TIME_TO_MEET = timedelta(minutes=10)


class Ranks(NamedTuple):
    own: int = 0
    total: int = 1
    local: int = 0  # this and `neighbours` count on this machine only
    neighbours: int = 1

    @classmethod
    def from_environment(cls) -> Ranks:
        names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        return cls(*(int(os.environ.get(name, default)) for name, default in names.items()))

    def seed(self, seed: int, step: int = 0) -> int:
        """Returns this rank's seed. With `seed + rank`, runs with neighbouring seeds would share most layouts."""
        return int(np.random.SeedSequence([seed, self.own, step]).generate_state(1)[0]) if self.own else seed

    def device(self, name: str) -> str:
        """Returns this rank's own GPU for any setting that names a GPU, as IsaacGymEnvs does."""
        if self.total == 1 or name.lower() == "cpu" or not torch.cuda.is_available():
            return name
        if self.local >= torch.cuda.device_count():
            raise UserError(
                f"{self.neighbours} ranks need a GPU each, and this machine has {torch.cuda.device_count()}. "
                "Lower --nproc_per_node."
            )
        torch.cuda.set_device(self.local)
        return f"cuda:{self.local}"

    def from_first(self, work: Callable[[], T]) -> T:
        """Runs `work` on rank 0, whose machine alone needs the files, and shares the result. A refusal ends all."""
        results: list[Any] = [None]
        try:
            if not self.own:
                results = [work()]
        finally:
            self._together(dist.broadcast_object_list, results, 0)
        if self.own and results[0] is None:
            raise SystemExit(1)  # rank 0 says why
        return results[0]

    def gather(self, item: T) -> list[T]:
        items = [item] * self.total
        self._together(dist.all_gather_object, items, item)
        return items

    def average_(self, tensor: Tensor) -> Tensor:
        self._together(dist.all_reduce, tensor)
        return tensor.div_(self.total) if self.total > 1 else tensor

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.total > 1 else ():
            dense = tensor.contiguous()  # NCCL refuses channels-last weights
            self._together(dist.broadcast, dense, 0)
            tensor.copy_(dense)

    def _together(self, collective: Callable[..., object], *arguments: object) -> None:
        if self.total == 1:
            return
        try:
            collective(*arguments)
        except RuntimeError as error:
            raise UserError(
                f"Rank {self.own} lost touch with another rank ({' '.join(str(error).split())[:200]}). The last "
                "checkpoint is intact: go on with resume=true, or let torchrun do so with --max_restarts."
            ) from None


@contextmanager
def joined() -> Iterator[Ranks]:
    ranks = Ranks.from_environment()
    if ranks.total == 1:
        yield ranks
        return
    if hasattr(os, "sched_setaffinity"):  # or every rank's simulator would start a thread for every core
        cores = sorted(os.sched_getaffinity(0))
        share = np.array_split(cores, ranks.neighbours)[ranks.local % ranks.neighbours]
        os.sched_setaffinity(0, share.tolist() or cores)
        if os.environ.get("OMP_NUM_THREADS") == "1":  # torchrun's own guard against the same
            del os.environ["OMP_NUM_THREADS"]
    try:
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, store=_fresh_store(ranks), rank=ranks.own, world_size=ranks.total)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"The {ranks.total} ranks cannot meet ({error}). Start them with torchrun.") from None
    yield ranks
    dist.destroy_process_group()  # not after an error: NCCL would wait for the other ranks, and hide it


def _fresh_store(ranks: Ranks) -> dist.Store:
    """torchrun keeps its store over a restart, and ranks would hang calling the dead addresses in it.

    So rank 0 hands a new prefix to whoever last asked. Counting restarts will not do: machines count differently.
    """
    store, token = next(dist.rendezvous("env://", timeout=TIME_TO_MEET))[0], uuid.uuid4().hex
    if ranks.own:
        store.set(f"asks/{ranks.own}", token)
        token = store.get(f"told/{token}").decode()
        store.add(f"{token}/heard", 1)
    deadline = time.monotonic() + TIME_TO_MEET.total_seconds()
    while not ranks.own and store.add(f"{token}/heard", 0) < ranks.total - 1:
        if time.monotonic() > deadline:
            raise RuntimeError("some did not answer")
        for other in range(1, ranks.total):
            store.set(f"told/{store.get(f'asks/{other}').decode()}", token)
        time.sleep(0.05)
    return dist.PrefixStore(token, store)


class Follower:
    """Stands in for a `Run` on every rank but the first. It writes nothing, and stops only when all agree to."""

    on_step = None

    def __init__(self) -> None:
        self.signal: int | None = None
        self._agreed: int | None = None

    def start(self, state: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, frame: setattr(self, "signal", number))

    def stop_after_update(self, number: int) -> None:
        self._agreed = number

    def update(self, step: int, *progress: object) -> None:
        if self._agreed:
            raise Stopped(self._agreed, "")
