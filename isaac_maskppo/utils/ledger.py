"""A folder's record of which command wrote each file in it, and with what contents."""

from __future__ import annotations

import json
import zipfile
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Collection, Iterator, Mapping

from isaac_maskppo.utils.files import digest_of, locked, uninterrupted, write_json

LEDGER, LEDGER_LOCK = ".maskppo.json", ".maskppo.lock"
# Earlier ledgers name no commands. Those that filled a folder are known by their JSON, and had files of these names.
PAGE = ("index.html", "explain.json", "episode_*")
FORMER_FILES = {
    "intent": ("intent*", "critics.pth", *PAGE),
    "explain": PAGE,
    "audit": ("audit*", "deletion*", "randomisation*", "counterfactual*"),
    "shortcuts": ("shortcuts*",),
    "forecast": ("forecast*",),
    "compare": ("compare*", "curves.*"),
    "quiz": ("key.json", "quiz_?.html"),
}


class Ledger:
    """Each entry is `COMMAND:SHA256`, under the file's path in the folder. While a file is being replaced it has two.

    A ledger that is missing or damaged vouches for nothing.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: dict[str, str] = {}
        with suppress(OSError, ValueError, AttributeError):
            self.entries = {name: str(one) for name, one in json.loads((folder / LEDGER).read_bytes()).items()}

    def writer_of(self, name: str) -> str | None:
        """Returns the command that wrote the file `name`, or None if none did or the file has been edited since."""
        path = self.folder / name
        if name not in self.entries or not path.is_file():
            return None
        digest = digest_of(path)
        for entry in reversed(self.entries[name].split()):
            command, _, recorded = entry.rpartition(":")
            if recorded == digest:
                return command or _former_writer(path, self.entries)
        return None

    @contextmanager
    def recording(self, command: str, digests: Mapping[str, str], removed: Collection[str] = ()) -> Iterator[None]:
        """Surrounds the placing of files with these digests. After a kill in it, old and new are both vouched for."""
        new = {name: f"{command}:{digest}" for name, digest in digests.items()}
        either = {name: f"{self.entries.get(name, '')} {entry}" for name, entry in new.items()}
        write_json(self.folder / LEDGER, {**self.entries, **either})
        yield
        self.entries = {**{name: one for name, one in self.entries.items() if name not in removed}, **new}
        write_json(self.folder / LEDGER, self.entries)


@contextmanager
def locked_ledger(folder: Path) -> Iterator[Ledger]:
    """Opens a folder's ledger for changing. No other command changes it meanwhile, and Ctrl-C waits."""
    with locked(folder / LEDGER_LOCK), uninterrupted():
        yield Ledger(folder)


def _former_writer(path: Path, names: Collection[str]) -> str:
    """Works out which command wrote a file whose entry, from an earlier release, is a digest alone."""
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "episode.npy" in archive.namelist():
                return "record"
    with path.open("rb") as file:
        if file.read(1) == b"{" and b'\n  "invert_mask": ' in file.read():
            return "eval"
    for command, patterns in FORMER_FILES.items():
        has_run = ("key.json" if command == "quiz" else f"{command}.json") in names
        is_model = path.suffix.lower() in (".pth", ".onnx") and path.name != "critics.pth"
        if has_run and not is_model and any(fnmatchcase(path.name, pattern) for pattern in patterns):
            return command
    return "export" if path.suffix.lower() in (".pth", ".onnx") else "bench"
