"""Inspecting needs torch and Gymnasium, and neither a trainer, a simulator nor a folder to write in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import toy_envs
from helpers import read_json

from isaac_maskppo import Inspector, UserError

ALONE = """
import sys

for name in ("hydra", "omegaconf", "rl_games", "mujoco", "numba", "trimesh", "wandb"):
    sys.modules[name] = None  # importing it now fails, as if it were not installed

import isaac_maskppo
from toy_envs import InOwnLayout, Patch, PatchReader

inspector = isaac_maskppo.Inspector(InOwnLayout(PatchReader((84, 84)), False), Patch)
maps = inspector.maps(Patch().reset(seed=0)[0][None])
assert len(maps) == 5 and maps["integrated_gradients"]["image"].shape == (1, 84, 84)
audit = inspector.audit("out", episodes=8, frames=3, methods=["gradient_x_activation"], fill="zero")
assert audit["verdict"]["ranking"][0]["beats_random"]
assert inspector.shortcuts("out", episodes=8, factors=["grey"])["baseline"] > 0.99
ours = {name.split(".")[1] for name in sys.modules if name.startswith("isaac_maskppo.")}
assert not ours & {"training", "models", "plugins", "cli"}, ours
"""
BRIEF = {
    "explain": {"episodes": 1, "methods": ["occlusion"], "frames": 3},
    "audit": {"episodes": 2, "methods": ["centre"], "checks": ["deletion"]},
    "shortcuts": {"episodes": 4, "factors": ["grey"]},
}


def test_a_torch_module_is_inspected_without_trainers_and_simulators(tmp_path):
    tests = Path(__file__).parents[1]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tests.parent), str(tests)])}
    subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "out/audit.html").is_file() and (tmp_path / "out/shortcuts.html").is_file()


def timeless(result):
    if not isinstance(result, dict):
        return result
    return {key: timeless(value) for key, value in result.items() if "seconds" not in key}


@pytest.mark.parametrize("analysis", BRIEF)
def test_without_out_the_result_is_the_same_and_nothing_is_written(analysis, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = getattr(Inspector(toy_envs.by_shape, toy_envs.Bars), analysis)
    result = run(overwrite=True, **BRIEF[analysis])
    assert not list(tmp_path.iterdir()) and "overwrite has no effect without out" in capsys.readouterr().err
    assert run("out", **BRIEF[analysis]) == read_json(tmp_path / f"out/{analysis}.json")
    assert timeless(result) == timeless(read_json(tmp_path / f"out/{analysis}.json"))


@pytest.mark.parametrize(("analysis", "keys"), [*BRIEF.items(), ("explain", {"outcome": "ended"})])
def test_a_bad_out_is_refused_before_any_episode_is_played(analysis, keys, tmp_path):
    class Unplayable(toy_envs.Bars):
        def step(self, action):
            pytest.fail("An episode was played.")

    (tmp_path / f"{analysis}.json").write_text("mine")
    with pytest.raises(UserError, match="did not write it"):
        getattr(Inspector(toy_envs.by_shape, Unplayable), analysis)(tmp_path, **keys)
