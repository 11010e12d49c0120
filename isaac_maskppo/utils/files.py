"""Writing files so that a crash leaves the old one or the new one, never half of either."""

from __future__ import annotations

import hashlib
import json
import os
import signal
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Callable, Iterable, Iterator

from filelock import FileLock

from isaac_maskppo.contracts.errors import UserError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
MESH_FORMATS = (".obj", ".stl", ".ply", ".glb")


def user_path(name: str | Path) -> Path:
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise UserError(f"{name} starts in the home of a user who does not exist. Write ~/ or a full path.") from None


def partial_of(path: Path) -> Path:
    short = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]  # the name itself may be as long as any can be
    return path.with_name(f".{short}.partial")


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """A lock that leaves no file in the user's folder. Without `wait`, it raises filelock's `Timeout` if it is held."""
    while True:
        with path.open("a") as opened, FileLock(path, timeout=-1 if wait else 0):
            try:
                is_current = os.path.samestat(os.fstat(opened.fileno()), path.stat())
            except FileNotFoundError:
                is_current = False
            if is_current:  # or else its last holder has removed it, and another may hold a new one
                try:
                    yield
                finally:
                    with suppress(OSError):
                        path.unlink()
                return


@contextmanager
def handling_signals(handler: Callable[[int, object], object], numbers: Iterable[int] = STOP_SIGNALS) -> Iterator[None]:
    """Sends those signals to `handler` meanwhile. It does nothing outside the main thread, which alone gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for number in numbers:
            if is_main and signal.getsignal(number) is not None:  # one set outside Python could not be put back
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM until the block ends."""
    caught: list[int] = []
    try:
        with handling_signals(lambda number, frame: caught.append(number)):
            yield
    finally:
        if caught:
            signal.raise_signal(caught[0])


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which takes the place of `path` if the block succeeds."""
    partial = partial_of(path)
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: str | Path, write: Callable[[IO[bytes]], object]) -> None:
    with replacing(Path(path)) as partial, partial.open("wb") as file:
        try:
            write(file)
        except RuntimeError as error:  # torch.save hides a full disk behind one
            cause = error.__context__
            raise unwritable(Path(path), cause if isinstance(cause, OSError) else error) from None
        file.flush()
        os.fsync(file.fileno())


def write_bytes(path: Path, contents: bytes) -> None:
    write_atomically(path, lambda file: file.write(contents))


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, contents: object) -> None:
    write_text(path, json.dumps(contents, indent=2, allow_nan=False) + "\n")


def digest_of(path: Path) -> str:
    """Returns the SHA-256 of a file's contents."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def writable_folder(folder: Path) -> Path:
    """Creates a folder and tries writing to it, so that a long job does not find out at its end."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unwritable(folder, error) from None
    return folder


def unwritable(path: Path, error: Exception) -> UserError:
    reason = getattr(error, "strerror", None) or error
    return UserError(f"Cannot write {path}: {reason}. Choose another place, or check its permissions and free space.")
