"""What the plain install leaves out, and what another install brings along."""

import runpy
import subprocess
import sys

import pytest
import trimesh
from helpers import ROOT, maskppo

import isaac_maskppo
from isaac_maskppo import UserError
from isaac_maskppo.utils.importing import EXTRAS

ASKS_FOR = [
    ("atari", ["eval", "task=Atari", "policy=still"]),
    ("atari", ["train", "task=Atari", "task.game=Pong"]),
    ("lerobot", ["record", "policy=teacher", "out=demos"]),
    ("meshes", ["eval", "policy=still", "+task.objects.brick.mesh=brick.stl"]),
    ("onnx", ["export", "checkpoint=pretrained", "out=agent.onnx"]),
    ("onnx", ["eval", "policy=agent.onnx"]),
    ("sweeps", ["train", "--multirun", "seed=1,2", "hydra/launcher=joblib"]),
    ("sweeps", ["train", "--multirun", "seed=1,2", "hydra/launcher=submitit_slurm"]),
]


@pytest.fixture
def plain_install(monkeypatch):
    for name in list(sys.modules):
        if name.startswith(("isaac_maskppo.tasks.atari", "isaac_maskppo.training.onnx_export")):
            monkeypatch.delitem(sys.modules, name)
    for modules in EXTRAS.values():
        for module in modules:
            monkeypatch.setitem(sys.modules, module, None)


@pytest.mark.parametrize(("extra", "arguments"), ASKS_FOR)
def test_a_missing_extra_gets_one_line_with_its_command(plain_install, refused, extra, arguments):
    trimesh.creation.box((0.1, 0.04, 0.03)).export("brick.stl")
    assert f"In {ROOT}, run: pip install '.[{extra}]'" in refused(*arguments)


def test_from_python_it_is_a_user_error(plain_install):
    with pytest.raises(UserError, match=r"\[atari\]"):
        isaac_maskppo.make("Atari", 1)


def test_a_checkpoint_is_packed_without_onnx(plain_install, tmp_path):
    maskppo("export", "checkpoint=pretrained", f"out={tmp_path / 'agent.pth'}")
    assert (tmp_path / "agent.pth").exists()


def test_the_advice_names_real_extras_and_all_has_each_that_can_share_an_environment(monkeypatch):
    monkeypatch.chdir(ROOT)
    stated = {}
    monkeypatch.setattr("setuptools.setup", lambda **keywords: stated.update(keywords))
    runpy.run_path("setup.py")
    extras = stated["extras_require"]
    assert set(extras) == {*EXTRAS, "all", "dev"}
    assert set(extras["all"]) == {one for name in EXTRAS.keys() - {"isaaclab", "lerobot"} for one in extras[name]}


@pytest.mark.parametrize(("loaded", "is_frozen"), [("triton", False), ("another", True)])
def test_the_last_collections_are_skipped_unless_triton_would_report_leaks(loaded, is_frozen):
    script = f"""
import atexit, gc, sys
atexit.register(lambda: print(gc.get_freeze_count() > 0))
from isaac_maskppo.cli.main import main
main(["nothing"])
sys.modules["{loaded}"] = gc
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert ended.stdout.strip() == str(is_frozen)
