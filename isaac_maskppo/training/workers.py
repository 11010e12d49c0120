"""Processes that play for a learner. The learner alone decides when they end, and is told why one has stopped."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from typing import Callable, Generic, Iterable, Iterator, TypeVar

import torch

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.utils.files import STOP_SIGNALS
from isaac_maskppo.utils.machine import keep_freed_memory

Reply = TypeVar("Reply")


class WorkerStopped(UserError):
    """A worker has failed or been killed. The learner's own state is sound, and can be saved."""


class WorkerProcess(Generic[Reply]):
    """Runs `serve(pipe, *arguments)`, which sends replies of any type but `str` for as long as it lives."""

    def __init__(self, name: str, serve: Callable[..., None], arguments: Iterable[object]) -> None:
        # Workers that a server forks share torch's pages, and inherit no threads. Adam imports torch._dynamo.
        forkserver.set_forkserver_preload([serve.__module__, "torch._dynamo"])
        forkserver.ensure_running()  # first, or a worker makes a temporary folder of its own, which outlives it
        context = multiprocessing.get_context("forkserver")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(serve, theirs, *arguments), name=name)
        self._process.start()
        theirs.close()

    def send(self, request: object) -> None:
        with suppress(OSError):  # `receive` says what has become of it
            self.pipe.send(request)

    def receive(self) -> Reply:
        try:
            reply = self.pipe.recv()
        except (EOFError, OSError):
            self.close()
            reply = f"it was killed (exit code {self._process.exitcode}), as happens when too many workers fill memory"
        if isinstance(reply, str):
            raise WorkerStopped(f"{self._process.name} stopped: {reply.rstrip('.')}.")
        return reply

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


@contextmanager
def started_workers(serve: Callable[..., None], jobs: Iterable[Iterable[object]]) -> Iterator[list[WorkerProcess]]:
    """Starts a worker for each job's arguments, and ends them all afterwards."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(closing(WorkerProcess(f"Worker {number}", serve, job)))
            for number, job in enumerate(jobs)
        ]


def _work(serve: Callable[..., None], learner: Connection, *arguments: object) -> None:
    for stop in STOP_SIGNALS:  # a terminal or a scheduler signals the whole group, and the learner must save first
        signal.signal(stop, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    keep_freed_memory()
    try:
        serve(learner, *arguments)
    except Exception as error:
        with suppress(OSError):  # the error may be that the learner has gone
            learner.send(str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}")


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
