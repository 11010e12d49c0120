"""Training on anybody's task."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from helpers import TINY, Forked, logged, maskppo, read_json
from toy_envs import Patch, Sides

import isaac_maskppo
from isaac_maskppo import UserError, check_task
from isaac_maskppo.cli.common import load_config
from isaac_maskppo.tasks.grasp.task import PandaGrasp

SIDES = "task=Gym", "task.id=toy_envs:ToySides-v0", "train.params.network.least_side=0", "rl_device=cpu"


@pytest.mark.parametrize(
    ("source", "continuous"), [("wrist", False), pytest.param("joints", True, marks=pytest.mark.slow)]
)
def test_a_task_solvable_only_from_the_second_camera_or_the_vector_is_learned(source, continuous, tmp_path, capsys):
    kwargs = f"task.kwargs.source={source}", f"task.kwargs.continuous={continuous}"
    maskppo("train", *SIDES, *kwargs, "max_steps=5120", f"run_dir={tmp_path}")
    assert "from front, wrist, with joints" in capsys.readouterr().out
    result = read_json(tmp_path / "eval.json")
    assert result["mean_score"] > 0.95 and result["baselines"]["random"]["mean_score"] < 0.65
    policy, env = isaac_maskppo.load_policy(tmp_path, "cpu"), Sides(source, continuous)
    action = policy.act(env.reset(seed=0)[0]).action
    assert {name: tuple(masks.policy.shape) for name, masks in policy.masks.items()} == {
        "front": (1, 3, 4),
        "wrist": (1, 2, 2),
    }
    assert env.step(action.numpy())[1] == 1
    maskppo("shortcuts", f"checkpoint={tmp_path}", "factors=noise", "episodes=48", f"out={tmp_path}")
    inputs = read_json(tmp_path / "shortcuts.json")["inputs"]
    assert [name for name, one in inputs.items() if one["swap"]["flagged"]] == [source]
    maskppo("export", f"checkpoint={tmp_path}", f"out={tmp_path}/a.onnx")
    maskppo("eval", f"policy={tmp_path}/a.onnx", *SIDES[:2], *kwargs, f"out={tmp_path}/onnx.json")
    assert read_json(tmp_path / "onnx.json")["mean_score"] == result["mean_score"]


def test_what_is_not_used_is_named_at_the_start_and_a_run_resumes(tmp_path, capsys):
    few = "num_envs=2", "episodes=1", "task.kwargs.source=wrist", "task.id=ToySides-v0"
    maskppo("train", *SIDES, *few, "train.params.network.vectors=[]", "max_iterations=1", f"run_dir={tmp_path}")
    assert capsys.readouterr().err.splitlines() == [
        "warning: The observation's note is not an array, so it is not used.",
        "warning: The network does not use the observation's joints.",
    ]
    maskppo("train", f"checkpoint={tmp_path}", "max_steps=64")
    saved = torch.load(tmp_path / "nn/last.pth")
    assert saved["step"] == 64 and saved["config"]["task"]["kwargs"] == {"source": "wrist"}
    maskppo("explain", f"checkpoint={tmp_path}", "episodes=1", "methods=[mask,gradcam]", f"out={tmp_path}")
    assert np.load(tmp_path / "episode_0.npz")["policy_mask_wrist"].shape == (1, 2, 2)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["task=Gym"], "task.id=ID"),
        (["task=Gym", "task.id=CartPole-v1"], "AddRenderObservation"),
        (["task=Gym", "task.id=nowhere:X-v0"], "Cannot import nowhere"),
        (["task=Gym", "task.id=ToyPatch-v0", "task.kwargs.sise=3"], "sise"),
        (["task=Gym", "task.id=ToyPatch-v0", "train.hurry=true"], "for grasping"),
        (["task=Gym", "task.id=ToyPatch-v0", "recipe=best"], "do not go together"),
        (["task=Gym", "task.id=ToyPatch-v0", "train.params.network.camera_key=imag"], "Did you mean image?"),
        (["task.id=ToyPatch-v0"], "no setting task.id"),
        (["recipe=best", "num_envs=1", "task.sensors.joints=true"], "recipe=long"),
    ],
)
def test_a_mistake_gets_one_line(refused, arguments, expected):
    assert expected in refused("train", *arguments)


class Generous(PandaGrasp):
    def post_physics_step(self):
        super().post_physics_step()
        self.rew_buf += 5


def test_a_users_subclass_survives_and_is_never_imported_on_a_checkpoints_word(tmp_path, refused):
    own = "task._target_=test_own_tasks.Generous"
    maskppo("train", *TINY, own, "max_iterations=1", "run_dir=run")
    assert refused("train", "checkpoint=run", "max_steps=48").endswith(f"add {own}")
    assert refused("eval", "checkpoint=run").endswith(f"add {own}")
    maskppo("train", "checkpoint=run", "max_steps=48", own)
    assert read_json(tmp_path / "run/eval.json")["provenance"]["departures"] == {"task._target_": own.partition("=")[2]}
    contents = torch.load(tmp_path / "run/nn/last.pth")
    assert all(row["rewards/step"] > 55 for row in logged(tmp_path / "run")) and contents["step"] == 48
    for key, value in (("id", "antigravity:X-v0"), ("wrappers", ["os:system"])):
        contents.update(
            choices={"task": "Gym", "train": "PPO", "recipe": "quick"}, config={"network": "fast", "task": {key: value}}
        )
        torch.save(contents, tmp_path / "hostile.pth")
        assert f"task.{key}=" in refused("eval", "checkpoint=hostile.pth") and "antigravity" not in sys.modules


def use_the_registered_task():
    maskppo("train", "task=mine:Mine", *TINY, "max_iterations=1", "run_dir=run")
    maskppo("eval", "checkpoint=run", "episodes=1")
    task = isaac_maskppo.make("mine", 1)
    assert task.settings.target == "wrap" and task.step(task.zero_actions())[1] == 5
    assert task.reset()["obs"]["camera"].shape == (1, 32, 32, 3)


def test_a_registered_task_is_made_trained_and_asked_for_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "import isaac_maskppo\nfrom test_own_tasks import Generous\n"
        "isaac_maskppo.register_task('Mine', Generous, like='PandaGraspWrap', settings={'sensors': {'size': 32}})\n"
    )
    process = Forked(use_the_registered_task)  # this one is not to know the task
    output = process.communicate()[0]
    assert process.returncode == 0, output
    with pytest.raises(UserError, match="task=MODULE:Mine"):
        load_config([f"checkpoint={tmp_path}/run"])


class Unseeded(Patch):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class OutOfRange(Patch):
    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.spaces.Box(0, 1, (84, 84, 3), np.uint8)


@pytest.mark.parametrize(
    ("task", "complaint"),
    [
        (Unseeded, "two different starts"),
        (OutOfRange, "outside"),
        ("CartPole-v1", "no picture"),
        (object(), "lacks num_envs"),
    ],
)
def test_the_checker_names_a_fault(task, complaint):
    with pytest.raises(UserError, match=complaint):
        check_task(task)


def test_the_checker_passes_sound_tasks_and_lists_their_abilities():
    assert check_task(Patch(), random_actions=True) == ["Scripted", "Watchable"]
    assert len(check_task(isaac_maskppo.make(num_envs=2))) == 8


def test_the_grasping_task_gives_more_sensors_and_a_network_uses_them(tmp_path, capsys):
    sensors = [f"task.sensors.{key}" for key in ("size=64", "depth=true", "joints=true", "outside=true")]
    task = isaac_maskppo.make(num_envs=1, rl_device="cpu", overrides=sensors)
    check_task(task)
    first = task.reset()["obs"]
    later = [task.step(task.zero_actions())[0]["obs"] for _ in range(4)][-1]
    assert first["outside"].shape == first["target"].shape == (1, 64, 64, 3)
    assert (
        first["joints"][0, 7:9].tolist() == pytest.approx([0.04] * 2, abs=1e-3)
        and later["joints"][0, 9:16].abs().max() > 0.05
    )
    assert 0.42 < first["depth"].median() < 0.52 and (first["depth"] - later["depth"]).median() == pytest.approx(
        0.127, abs=0.02
    )
    assert set(isaac_maskppo.make(num_envs=1).reset()["obs"]) == {"camera", "target"}
    maskppo("train", *TINY, *sensors, "max_iterations=1", f"run_dir={tmp_path}")
    assert "from camera, depth, outside, with target, joints" in capsys.readouterr().out
