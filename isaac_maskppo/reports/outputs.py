"""Where a command writes. It fills a hidden draft folder, whose files take their places only when all are done.

A file is replaced only if it is empty, if its digest is the one in the folder's ledger, or with `overwrite`.
"""

from __future__ import annotations

import json
import secrets
import shutil
from contextlib import ExitStack, contextmanager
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
    write_json,
)

LEDGER = ".maskppo.json"  # the digest of each file that a command wrote in this folder
LEDGER_LOCK = ".maskppo.lock"


@contextmanager
def output_file(out: str | Path, overwrite: bool) -> Iterator[Path]:
    """Gives the draft of that file."""
    path = user_path(out)
    if path.exists() and not path.is_file():
        raise UserError(f"out={out} is a folder or a device. Name a file.")
    path = path.resolve()  # so that a link is written through, not replaced
    with output_folder(path.parent, [path.name], overwrite) as draft:
        yield draft / path.name


@contextmanager
def output_folder(
    out: str | Path | None,
    names: Sequence[str],
    overwrite: bool,
    patterns: Collection[str] = (),
    inputs: Collection[Path] = (),
) -> Iterator[Path]:
    """Gives the draft folder. Different commands may share `out`, even at once.

    `names` are the files that may be written. The first stands for the command, and appears last. `patterns` match
    those that it writes under other settings. An earlier run's files are removed, unless edited or among `inputs`.
    """
    folder = check_folder(out, (), overwrite)
    with _draft_of(folder / names[0]) as draft:
        _check_replaceable(folder, names, overwrite)
        try:
            yield draft
        except UserError as error:
            error.args = (str(error).replace(str(draft), str(folder)),)
            raise
        earlier = {*(folder / name for name in names), *(path for one in patterns for path in folder.glob(one))}
        read = {path.resolve() for path in inputs}
        unread = [path for path in earlier if path.resolve() not in read]
        _publish(draft, folder, names[0], unread, overwrite)


@contextmanager
def output_tree(out: str | Path, entries: Collection[str], overwrite: bool) -> Iterator[Path]:
    """Gives a path for the draft of a whole folder. With `overwrite` it replaces one that holds only such `entries`."""
    folder = user_path(out).resolve()

    def check_replaceable() -> None:
        if folder.is_file():
            raise UserError(f"out={out} is a file. Name a folder.")
        held = {path.name for path in folder.iterdir()} if folder.exists() else set()
        if others := held - set(entries):
            raise UserError(f"{out} holds other files, such as {min(others)}. Name a new folder.")
        if held and not overwrite:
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


def check_folder(out: str | Path | None, names: Sequence[str], overwrite: bool) -> Path:
    """Creates the folder `out`, and refuses one in which those files could not be written."""
    if not out:
        raise UserError("Say where to write: out=DIR.")
    folder = writable_folder(user_path(out))
    _check_replaceable(folder, names, overwrite)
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


def _publish(draft: Path, folder: Path, main: str, earlier: Iterable[Path], overwrite: bool) -> None:
    new = {path.name: digest_of(path) for path in draft.iterdir() if path.name != LEDGER}
    with locked(folder / LEDGER_LOCK), uninterrupted():
        try:
            _check_replaceable(folder, new, overwrite)
        except UserError as error:
            kept = draft.rename(folder / f"results_{draft.name}")
            raise UserError(f"{error} It changed while the command ran, whose results are in {kept}.") from None
        ledger = _read_ledger(folder)
        old = {path.name for path in earlier if _is_recorded(path, ledger)} | set(new)
        # With both digests recorded, a kill at any point below leaves nothing that the next run would refuse.
        either = {name: f"{ledger.get(name, '')} {digest}" for name, digest in new.items()}
        write_json(folder / LEDGER, {**ledger, **either})
        if len(old) > 1:  # a single file is replaced in one step
            for name in sorted(old, key=lambda name: name != main):
                (folder / name).unlink(missing_ok=True)
        for name in sorted(new, key=lambda name: name == main):
            (draft / name).replace(folder / name)
        others = {name: digest for name, digest in ledger.items() if name not in old}
        write_json(folder / LEDGER, {**others, **new})


def _check_replaceable(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    ledger = _read_ledger(folder)
    for path in (folder / name for name in names):
        if path.is_dir():
            raise UserError(f"{path} is a folder, and a file of that name is to be written. Choose another out.")
        if overwrite or not path.is_file() or not path.stat().st_size or _is_recorded(path, ledger):
            continue
        raise UserError(
            f"{path} exists, and this command did not write it, or it has been edited since. Choose another out, or "
            "add overwrite=true."
        )


def _is_recorded(path: Path, ledger: Mapping[str, object]) -> bool:
    return path.name in ledger and path.is_file() and digest_of(path) in str(ledger[path.name]).split()


def _read_ledger(folder: Path) -> dict[str, object]:
    """One that is missing or damaged vouches for nothing."""
    try:
        contents = json.loads((folder / LEDGER).read_bytes())
    except (OSError, ValueError):
        return {}
    return contents if isinstance(contents, dict) else {}
