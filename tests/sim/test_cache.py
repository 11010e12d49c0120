"""A damaged cache is made again, and tests keep out of the user's."""

import shutil
import subprocess
import sys

import pytest

from isaac_maskppo.sim.importer.cache import cache_folder, cached
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.packing import keep_unpacked, unpacked


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def overwritten_by(contents):
    return lambda path: (remove(path), path.write_bytes(contents))


DAMAGES = {
    "removed": remove,
    "emptied": overwritten_by(b""),
    "garbled": overwritten_by(b"\xff\x00"),
    "other JSON": overwritten_by(b'{"entry": [], "folder": 1}'),
    "a folder": lambda path: (remove(path), path.mkdir()),
    "a digit changed": lambda path: path.is_dir() or path.write_bytes(path.read_bytes().replace(b"7", b"8")),
}


def converted(calls):
    def convert(conversion, folder):
        calls.append(folder)
        (folder / "object").mkdir(parents=True)
        (folder / "object/object.urdf").write_text("7 links")
        return 0.7

    folder, result = cached(["bar"], convert)
    assert result == 0.7 and (folder / "object/object.urdf").read_text() == "7 links"
    return folder


@pytest.mark.parametrize("damage", DAMAGES)
def test_whatever_part_is_damaged_it_is_made_again_once(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("MASKPPO_CACHE", str(tmp_path))
    calls = []
    converted(calls)
    for path in [path for path in cache_folder().rglob("*") if path.suffix != ".lock"]:
        DAMAGES[damage](path)
        converted(calls)
        count = len(calls)
        converted(calls)
        assert len(calls) == count
    assert len(calls) > 1


def test_a_runs_own_copy_mends_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MASKPPO_CACHE", str(tmp_path / "cache"))
    file = converted([]) / "object/object.urdf"
    task = {"target_picture": str(file)}
    keep_unpacked(task, tmp_path / "run")
    file.write_text("")
    unpacked(Checkpoint(tmp_path / "run/nn/last.pth", "ppo", {}, {"task": task}, 0, {}, {}))
    assert file.read_text() == "7 links"


def test_a_child_process_has_the_tests_cache(tmp_path_factory):
    script = "from isaac_maskppo.sim.importer.cache import cache_folder; print(cache_folder())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith(
        str(tmp_path_factory.getbasetemp())
    )
