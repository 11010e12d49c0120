"""Where a command writes. It fills a hidden draft folder, whose files take their places only when all are done.

A command replaces or removes only files that the folder's ledger says it wrote itself. With `overwrite` it replaces
others too. It never touches one of its inputs.
"""

from __future__ import annotations

import os
import secrets
import shutil
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from filelock import Timeout

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.utils.files import (
    digest_of,
    locked,
    partial_of,
    uninterrupted,
    user_path,
    writable_folder,
)
from isaac_maskppo.utils.ledger import LEDGER, LEDGER_LOCK, Ledger, locked_ledger
from isaac_maskppo.utils.validation import Settings


class Writer:
    """A command, and what it reads.

    `inputs` are paths, texts and settings, nested in any way. Whatever names a file or folder in them is an input, so
    a new setting needs no care. Of a folder, every file is an input but those that this command wrote there.
    """

    def __init__(self, command: str, overwrite: bool, *inputs: object, advice: str = "Choose another out") -> None:
        self.command = command
        self._advice = advice
        self.overwrite = overwrite
        self._inputs = {identity: path for path in _paths_in(inputs) if (identity := _identity(path))}

    def check(self, folder: Path, names: Iterable[str]) -> None:
        """Raises a UserError if this command may not write the files `names` in `folder`."""
        ledger = Ledger(folder)
        for name in names:
            path = folder / name
            if path.is_dir():
                raise UserError(f"{path} is a folder, and a file of that name is to be written. {self._advice}.")
            if name in (LEDGER, LEDGER_LOCK):
                raise UserError(f"{path} is where commands record what they wrote. Choose another out.")
            if not path.is_file() or not path.stat().st_size or self.owns(ledger, name):
                continue
            if self.reads(path):
                raise UserError(f"{path} is an input of this command, which would overwrite it. {self._advice}.")
            if not self.overwrite:
                other = ledger.writer_of(name)
                why = f"`{other}` wrote it" if other else "this command did not write it, or it has been edited since"
                raise UserError(f"{path} exists, and {why}. {self._advice}, or add overwrite=true.")

    def owns(self, ledger: Ledger, name: str) -> bool:
        """Whether the file `name` is this command's own earlier output, unedited, and not named as an input."""
        return _identity(ledger.folder / name) not in self._inputs and ledger.writer_of(name) == self.command

    def reads(self, path: Path) -> bool:
        """Whether `path` is one of this command's inputs, or lies in one."""
        return any(_identity(one) in self._inputs for one in (path, *path.resolve().parents))

    def reads_inside(self, folder: Path) -> bool:
        return any(folder in path.resolve().parents for path in self._inputs.values())


@contextmanager
def output_file(out: str | Path, writer: Writer) -> Iterator[Path]:
    """Yields a path for the draft of the file `out`, which takes its place if the block succeeds."""
    path = user_path(out)
    if path.exists() and not path.is_file():
        raise UserError(f"out={out} is a folder or a device. Name a file.")
    path = path.resolve()  # so that a link is written through, not replaced
    with output_folder(path.parent, [path.name], writer) as draft:
        yield draft / path.name


@contextmanager
def output_folder(
    out: str | Path | None, names: Sequence[str], writer: Writer, patterns: Collection[str] = ()
) -> Iterator[Path]:
    """Gives the draft folder. Different commands may share `out`, even at once.

    `names` are the files that may be written, of which the first appears last. `patterns` match those that the
    command writes under other settings. Of both, those that it `owns` are removed.
    """
    folder = check_folder(out, (), writer)
    with _draft_of(folder / names[0]) as draft:
        writer.check(folder, names)
        try:
            yield draft
        except UserError as error:
            error.args = (str(error).replace(str(draft), str(folder)),)
            raise
        earlier = {*names, *(path.relative_to(folder).as_posix() for one in patterns for path in folder.glob(one))}
        _publish(draft, folder, names[0], earlier, writer)


@contextmanager
def output_tree(out: str | Path, entries: Sequence[str], writer: Writer) -> Iterator[Path]:
    """Gives a path for the draft of a whole folder, which has the first of `entries` and may have the others.

    With `overwrite` it replaces a folder like that.
    """
    folder = user_path(out).resolve()

    def check_replaceable() -> None:
        if folder.is_file():
            raise UserError(f"out={out} is a file. Name a folder.")
        held = {path.name for path in folder.iterdir()} if folder.exists() else set()
        if not held:
            return
        if others := held - set(entries) if entries[0] in held else held:
            raise UserError(f"{out} holds other files, such as {min(others)}. Name a new folder.")
        if writer.reads(folder) or writer.reads_inside(folder):
            raise UserError(f"{out} holds an input of this command. Name a new folder.")
        for ledger in folder.rglob(LEDGER):
            raise UserError(f"{ledger.parent} holds another command's files. Name a new folder.")
        if not writer.overwrite:
            raise UserError(f"{out} is not empty. Choose another out, or add overwrite=true.")

    check_replaceable()
    writable_folder(folder.parent)
    with _draft_of(folder) as draft:
        yield draft / "new"
        with uninterrupted():
            try:
                check_replaceable()
            except UserError as error:
                kept = (draft / "new").rename(folder.with_name(f"results_{draft.name}"))
                raise UserError(f"{error} It changed while the command ran, whose results are in {kept}.") from None
            if folder.exists():
                folder.rename(draft / "old")
            (draft / "new").rename(folder)


def check_folder(out: str | Path | None, names: Sequence[str], writer: Writer) -> Path:
    """Creates the folder `out`, and refuses one in which those files could not be written."""
    if not out:
        raise UserError("Say where to write: out=DIR.")
    folder = writable_folder(user_path(out))
    writer.check(folder, names)
    return folder


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    drafts = partial_of(path).with_suffix(".draft")
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(drafts.with_suffix(".lock"), wait=False))
        except Timeout:
            raise UserError(f"Another command is writing {path}. Wait for it, or choose another out.") from None
        shutil.rmtree(drafts, ignore_errors=True)  # what a killed command left
        stack.callback(shutil.rmtree, drafts, ignore_errors=True)
        # A new name each time, since a killed command's ffmpeg may still be writing under the old one.
        yield writable_folder(drafts / secrets.token_hex(4))


def _publish(draft: Path, folder: Path, main: str, earlier: Iterable[str], writer: Writer) -> None:
    files = (path for path in draft.rglob("*") if path.is_file() and path.name != LEDGER)
    new = {path.relative_to(draft).as_posix(): digest_of(path) for path in files}
    with locked_ledger(folder) as ledger:
        try:
            writer.check(folder, new)
        except UserError as error:
            kept = draft.rename(folder / f"results_{draft.name}")
            raise UserError(f"{error} It changed while the command ran, whose results are in {kept}.") from None
        old = {name for name in earlier if writer.owns(ledger, name)} | set(new)
        with ledger.recording(writer.command, new, removed=old):
            if len(old) > 1:  # a single file is replaced in one step
                for name in sorted(old, key=lambda name: name != main):
                    (folder / name).unlink(missing_ok=True)
            for name in sorted(new, key=lambda name: name == main):
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.move(str(draft / name), folder / name)  # a run's videos/ may be a link to another disk


def _paths_in(value: object) -> Iterator[Path]:
    """Yields every path that a setting's value could mean. Most do not exist."""
    if isinstance(value, Settings):
        value = {key: one for key, one in value if key not in ("out", "run_dir")}
    if isinstance(value, (Mapping, list, tuple)):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(one)
    elif isinstance(value, (str, Path)):
        prefix, colon, rest = str(value).partition(":")  # as in sb3:FILE and MODULE:NAME
        module = getattr(sys.modules.get(prefix), "__file__", None) if colon else None
        for text in filter(None, (str(value), rest, module)):
            path = Path(os.path.expanduser(text))
            is_run = os.path.isfile(path / "nn/last.pth")  # results may go beside its checkpoints
            yield from (path / "nn/last.pth", path / "metrics.jsonl") if is_run else (path,)


def _identity(path: Path) -> tuple[int, int] | None:
    """Identifies a file through any link or spelling. Returns None if there is no such file."""
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
