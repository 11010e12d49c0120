"""Against the real Isaac Lab, on a CPU. `make test-isaaclab` runs these."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

pytest.importorskip("isaaclab")

from isaaclab.app import validate_launch
from isaaclab.utils.io import dump_yaml
from isaaclab_rl.rl_games import RlGamesVecEnvWrapper
from isaaclab_rl.rsl_rl import RslRlVecEnvWrapper
from isaaclab_tasks.utils import parse_env_cfg

import isaac_maskppo
from isaac_maskppo import Inspector, UserError
from isaac_maskppo.sources.environments.isaac_lab import make_isaac_lab
from isaac_maskppo.sources.environments.isaac_lab_runs import as_trained, differences
from isaac_maskppo.tasks.grasp import conformance
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.vision.disturbances import DISTURBANCES

CARTPOLE = "Isaac-Cartpole-Camera-Direct"
SMALL = [f"env.scene.tiled_camera.{side}=64" for side in ("width", "height")]


def run(folder, program, *arguments):
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env={**os.environ, "COLUMNS": "200"})
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


def test_it_is_the_default_simulator_and_conforms():
    with closing(isaac_maskppo.make(num_envs=8)) as task:
        assert task.backend == "isaaclab"
        for check in conformance.CHECKS:
            check(task)
        with pytest.raises(UserError, match="one simulation at a time"):
            isaac_maskppo.make(num_envs=1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sim": "mujoco"}, r"Isaac Lab holds it at 3\.12"),
        ({"task": "PandaGraspNovel"}, "same objects"),
        ({"overrides": ["task.randomize.light=1"]}, "does not work on Isaac Lab"),
        ({"task": "Gym", "overrides": [f"task.id={CARTPOLE}"]}, "task=IsaacLab"),
        ({"task": "IsaacLab", "overrides": ["task.id=Isaac-Cartpole-Camera-Direkt"]}, CARTPOLE),
        ({"task": "IsaacLab", "overrides": [f"task.id={CARTPOLE}", "task.overrides=['env.nothing=1']"]}, "nothing"),
    ],
)
def test_what_it_cannot_do_is_said(keys, message):
    with pytest.raises(UserError, match=message):
        isaac_maskppo.make(num_envs=1, **keys)


def test_our_commands_train_explain_and_audit(tmp_path):
    keys = ["num_envs=2", "episodes=2"]
    run(tmp_path, "maskppo", "train", "recipe=quick", "train.minibatches=1", "max_iterations=1", "run_dir=run", *keys)
    run(tmp_path, "maskppo", "explain", "checkpoint=run", "out=out", *keys)
    run(tmp_path, "maskppo", "audit", "checkpoint=run", "out=out", "methods=[mask]", "checks=[localisation]", *keys)
    audit = json.loads((tmp_path / "out/audit.json").read_text())
    assert audit["simulator"] == "isaaclab" and audit["methods"]["mask"]["mass"] > 0


@pytest.mark.parametrize(("library", "pattern"), [("rsl_rl", "model_1.pt"), ("rl_games", "*.pth")])
def test_its_own_entry_point_trains_our_task(library, pattern, tmp_path):
    flags = ["--rl_library", library, "--task", "Isaac-PandaGraspDumbbell", "--num_envs", 4, "--max_iterations", 2]
    run(tmp_path, "isaaclab", "train", *flags, "--device", "cpu")
    checkpoint = next(tmp_path.rglob(pattern))
    if library == "rsl_rl":
        run(tmp_path, "maskppo", "explain", f"policy=rsl_rl:{checkpoint}", "episodes=1", "methods=[mask]", "out=out")
        assert (
            json.loads((tmp_path / "out/explain.json").read_text())["provenance"]["task"] == "Isaac-PandaGraspDumbbell"
        )
    else:
        assert open_checkpoint(checkpoint).knows_its_task


def recorded_settings(folder, *overrides):
    """The `params/env.yaml` that Isaac Lab's trainer writes for the cartpole with those overrides."""
    cfg = parse_env_cfg(CARTPOLE, overrides=list(overrides))
    validate_launch(cfg)
    dump_yaml(str(folder / "params/env.yaml"), cfg)
    return folder / "params/env.yaml"


def test_a_run_is_replayed_with_its_own_renderer_and_settings_unless_others_are_typed(tmp_path):
    file = recorded_settings(tmp_path, "renderer=isaacsim_rtx", "env.action_scale=7.0", *SMALL)
    cfg = as_trained(CARTPOLE, [], file)
    assert type(cfg.scene.tiled_camera.renderer_cfg).__name__ == "IsaacRtxRendererCfg"
    assert (cfg.scene.tiled_camera.width, cfg.action_scale, differences(cfg, file)) == (64, 7, [])
    cfg = as_trained(CARTPOLE, ["renderer=newton_renderer", "env.action_scale=9.0"], file)
    assert type(cfg.scene.tiled_camera.renderer_cfg).__name__ == "NewtonWarpRendererCfg"
    assert (cfg.scene.tiled_camera.width, cfg.action_scale) == (64, 9) and "env.action_scale" in differences(cfg, file)


@pytest.mark.skipif(find_spec("isaacsim") is not None, reason="Isaac Sim would start")
def test_a_run_that_needs_isaac_sim_is_not_played_on_another_renderer(tmp_path):
    with pytest.raises(UserError, match="needs Isaac Sim"):
        make_isaac_lab(CARTPOLE, 1, trained=recorded_settings(tmp_path, "renderer=isaacsim_rtx"))


def test_no_code_is_imported_on_the_word_of_a_runs_file(tmp_path):
    file = recorded_settings(tmp_path)
    file.write_text(re.sub(r"func: \S+", "func: their_module:spawn", file.read_text(), count=1))
    with pytest.raises(UserError, match="their_module:spawn"):
        as_trained(CARTPOLE, [], file)


def test_the_registered_task_plays_as_ours_does():
    actions = torch.rand(12, 2, 3, generator=torch.Generator().manual_seed(0)) - 0.5
    with closing(isaac_maskppo.make(num_envs=2, seed=5, overrides=["task.reward.dense_weight=1"])) as task:
        task.reset()
        ours = [task.step(action) for action in actions]
    with closing(make_isaac_lab("Isaac-PandaGraspDumbbell", 2)) as env:
        env.reset(seed=5)
        for action, (expected, reward, done, _) in zip(actions, ours):
            obs, paid, terminated, truncated, extras = env.step(action)
            assert (obs["camera"] - expected["obs"]["camera"].permute(0, 3, 1, 2) / 255).abs().mean() < 1e-3
            assert torch.allclose(paid, reward, atol=1e-3) and terminated.tolist() == done.bool().tolist()
        assert terminated.all() and not truncated.any() and "Metrics/success_rate" in extras["log"]


class Leaning(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(6, 4, 8, 8), torch.nn.Flatten(), torch.nn.Linear(256, 1))

    def forward(self, obs):
        return self.layers(obs["policy"] if isinstance(obs, dict) else obs)


@pytest.fixture(scope="class")
def cartpole():
    with closing(make_isaac_lab(CARTPOLE, 4, SMALL)) as env:
        yield env


class TestTheStockCartpole:
    def test_bare_or_wrapped_it_plays_the_same_episodes(self, cartpole):
        policy = Leaning()
        wrappers = [lambda env: env, RslRlVecEnvWrapper, lambda env: RlGamesVecEnvWrapper(env, "cpu", np.inf, np.inf)]
        scores = []
        for wrapper in wrappers:
            result = Inspector(policy, wrapper(cartpole)).explain(episodes=4, methods=["gradcam"], game_steps=20)
            scores.append([episode["score"] for episode in result["episodes"]])
            assert result["provenance"]["task"] == CARTPOLE
        assert scores[0] == scores[1] == scores[2] and len(set(scores[0])) == 4

    @pytest.mark.parametrize("factor", ["brightness", "hue", "contrast", "grey"])
    def test_a_change_reaches_the_policy_as_it_would_from_the_camera(self, cartpole, factor):
        opened = Inspector(Leaning(), cartpole)._opened
        obs = opened.task.reset()["obs"]
        seen = cartpole.unwrapped.scene["tiled_camera"].data.output["rgb"].torch.permute(0, 3, 1, 2) / 255
        changed = DISTURBANCES[factor].change(seen).clamp(0, 1)
        given = DISTURBANCES[factor].on(opened.setup.cameras)(obs, torch.zeros(4))["policy"]
        assert torch.allclose(given[:, 3:], changed - changed.mean((2, 3), keepdim=True), atol=0.01)
        assert np.abs(opened.setup.cameras[0].shown(obs, 0) - 255 * seen[0].permute(1, 2, 0).numpy()).max() < 3

    def test_augment_changes_its_pictures_for_a_trainer(self, cartpole):
        plain = cartpole.reset(seed=1)[0]["policy"].clone()
        env = isaac_maskppo.Augment(cartpole, ["grey", "hue", "brightness"])
        changed = env.reset(seed=1)[0]["policy"]
        assert not torch.allclose(changed, plain, atol=0.02) and changed.mean((2, 3)).abs().max() < 1e-4
        assert RslRlVecEnvWrapper(env).step(torch.zeros(4, 1))[0]["policy"].shape == plain.shape

    def test_a_runs_actions_are_clipped_as_in_its_training(self, cartpole, tmp_path):
        torch.save(Leaning(), tmp_path / "policy.pt")
        (tmp_path / "params").mkdir()
        (tmp_path / "params/agent.yaml").write_text("clip_actions: 0.25")
        task = Inspector(f"torch:{tmp_path}/policy.pt", cartpole)._opened.task
        seen = []
        with mock.patch.object(
            cartpole, "step", lambda action, step=cartpole.step: seen.append(action) or step(action)
        ):
            task.step(torch.full((4, 1), 5.0))
        assert seen[0].max() == 0.25

    def test_it_is_inspected_after_a_rollout_in_inference_mode(self, cartpole):
        with torch.inference_mode():
            cartpole.step(torch.zeros(4, 1))
        result = Inspector(Leaning(), cartpole).shortcuts(episodes=4, factors=["hue"], game_steps=10)
        assert all(check["outcome"] != "left out" for check in result["checked"])
