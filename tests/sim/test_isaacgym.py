"""The Isaac Gym back end, over the double in `doubles/`."""

import ast
import importlib
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
import yaml
from helpers import DOUBLES, ROOT, TINY, launch, maskppo, read_json

import isaac_maskppo
from isaac_maskppo import UserError
from isaac_maskppo.sim.backends import is_installed
from isaac_maskppo.sim.simulator import Placement
from isaac_maskppo.tasks.grasp.conformance import CHECKS, NonConformance
from isaac_maskppo.tasks.grasp.task import PandaGrasp

MODULES = ("isaac_maskppo.sim.isaacgym.scene", "isaac_maskppo.sim.isaacgym.simulator")
WITH_DOUBLE = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (DOUBLES, ROOT)))}


def make(**options):
    return isaac_maskppo.make(**{"num_envs": 2, "sim": "isaacgym", "sim_device": "cpu", "rl_device": "cpu", **options})


def as_in_a_new_process():
    sys.modules["isaacgym.gymapi"].ALL_SIMS.clear()
    sys.modules[MODULES[1]].IsaacGymSimulator.begun = False


@pytest.mark.system
def test_it_trains_saves_resumes_and_evaluates_with_isaac_gym_loaded_first(tmp_path):
    arguments = *TINY, "sim_device=cpu", f"run_dir={tmp_path}"
    for more in (["sim=isaacgym", "max_iterations=2"], ["max_iterations=3", f"checkpoint={tmp_path}/nn/last.pth"]):
        process = launch(*arguments, *more, env=WITH_DOUBLE)
        output = process.communicate()[0]
        assert process.returncode == 0 and "on isaacgym" in output, output  # the second time by sim=auto
    assert (read_json(tmp_path / "eval.json")["simulator"], read_json(tmp_path / "eval.json")["step"]) == (
        "isaacgym",
        72,
    )
    if is_installed("mujoco"):
        maskppo("eval", f"checkpoint={tmp_path}", "sim=mujoco", "episodes=1")


def test_the_policy_trained_on_mujoco_plays_here(gymapi, tmp_path):
    maskppo(
        "eval", "checkpoint=pretrained", "sim=isaacgym", "sim_device=cpu", "episodes=24", f"out={tmp_path}/out.json"
    )
    assert read_json(tmp_path / "out.json")["success_rate"] > 0.4


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("self._body_rows, :7]", "self._body_rows][..., [0, 1, 2, 6, 3, 4, 5]]", "body pose"),
        ("cat([state.object_pose,", "cat([state.object_pose[..., [0, 1, 2, 6, 3, 4, 5]],", "body pose"),
        ("self._gym.fetch_results(self._sim, True)", "pass", "fetch_results"),
        ("torch.int32", "torch.int64", "int32"),
        ("_transform(scene.camera_pose)", "_transform((*scene.camera_pose[:3], 1.0, 0.0, 0.0, 0.0))", "picture"),
        ("_transform(scene.camera_pose)", "_transform((*scene.camera_pose[:3], 0, -0.8039, 0, 0.5948))", "column"),
        ("horizontal_fov = scene.lens.fov", "horizontal_fov = math.radians(scene.lens.fov)", "picture"),
        ("scene.hand_body] - 1", "scene.hand_body] - 3", "position and yaw"),
        ("linear - torch.linalg", "linear - 0 * torch.linalg", "Jacobian"),
        ("rgba[..., :3]", "rgba[..., [2, 1, 0]]", "colour"),
        ("fill(gymapi.DOF_MODE_POS)", "fill(0)", "position and yaw"),
        ("self._step()  # links", "pass  # links", "refresh before setting"),
        ("self._gym.refresh_rigid_body_state_tensor(self._sim)", "pass", "stale"),
        ("self._gym.start_access_image_tensors(self._sim)", "pass", "only between"),
        ("self._gym.end_access_image_tensors(self._sim)", "pass", "access window"),
        ("self._gym.simulate(self._sim)", "pass", "twice|refresh before"),
        ("unwrap(robots)", "unwrap(robots.clone())", "freed"),
        ("unwrap(robots)", "unwrap(kept := env_ids.int())", "count actors"),
    ],
)
def test_breaking_the_back_end_is_caught(gymapi, right, wrong, complaint):
    modules = [importlib.import_module(name) for name in MODULES]
    sources = [Path(module.__file__).read_text() for module in modules]
    assert sum(source.count(right) for source in sources) == 1
    for module, source in zip(modules, sources):
        exec(source.replace(right, wrong), vars(module))
    with pytest.raises((gymapi.Misuse, NonConformance), match=complaint):
        task = make()
        for check in CHECKS[:4]:
            check(task)


def test_the_double_refuses_a_setter_called_twice(gymapi):
    from isaacgym import gymtorch

    make()
    gym, targets = gymapi.acquire_gym(), torch.zeros(2, 9)
    gym.set_dof_position_target_tensor(gymapi.LIVE_SIMS[0], gymtorch.unwrap_tensor(targets))
    with pytest.raises(gymapi.Misuse, match="twice"):
        gym.set_dof_position_target_tensor(gymapi.LIVE_SIMS[0], gymtorch.unwrap_tensor(targets))


def test_every_name_and_signature_is_in_the_published_stubs(gymapi, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    task = make(headless=False)
    task.reset()
    task.close()
    (path,) = (file.locate() for file in metadata.files("isaacgym-stubs") if file.name == "gymapi.pyi")

    def members(node):
        return {
            getattr(one, "name", None) or getattr(getattr(one, "target", None), "id", None): one for one in node.body
        }

    stubs = members(ast.parse(re.sub(r"(def |@)lambda\b", r"\1lambda_", path.read_text())))
    source = "".join(Path(sys.modules[name].__file__).read_text() for name in MODULES)
    assert set(re.findall(r"gymapi\.(\w+)", source)) <= set(stubs)
    assert set(re.findall(r"(?:\bgym|_gym)\.(\w+)\(", source)) == set(gymapi.CALLS)  # so each is checked below
    assert [(struct, field) for struct, field in gymapi.FIELDS if field not in members(stubs[struct])] == []
    for name, (kinds, keywords) in gymapi.CALLS.items():
        signature = members(stubs["Gym"])[name].args
        if signature.vararg:  # untyped in the stubs
            continue
        declared = signature.args[1:]
        assert not keywords and len(declared) - len(signature.defaults) <= len(kinds) <= len(declared), name
        for kind, argument in zip(kinds, declared):
            assert getattr(argument.annotation, "id", kind) == kind, (name, argument.arg)
    for struct in (gymapi.Vec3, gymapi.Quat, gymapi.Transform):
        assert struct._fields == tuple(arg.arg for arg in members(stubs[struct.__name__])["__init__"].args.args[1:])


@pytest.mark.parametrize(
    ("graphics", "pipeline", "expected"), [(-1, True, (2, 2)), (1, True, (2, 1)), (-1, False, (2, 2))]
)
def test_headless_runs_use_the_gpu_pipeline_and_keep_a_graphics_device(gymapi, graphics, pipeline, expected):
    task = make()
    task.close()
    as_in_a_new_process()
    settings = task.settings.sim.model_copy(update={"use_gpu_pipeline": pipeline})
    placement = Placement(torch.device("cuda:2"), graphics, headless=True)
    sim = sys.modules[MODULES[0]].create_sim(gymapi.acquire_gym(), task.scene, settings, placement)
    assert (sim.devices, sim.params.use_gpu_pipeline, sim.params.physx.use_gpu) == (expected, pipeline, True)


def test_the_viewer_draws_until_it_is_closed_and_failures_are_explained(gymapi, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(UserError, match="headless=True"):
        make(headless=False)
    for device, advice in ((3, "no camera"), (1, "could not share its camera images.*graphics_device_id")):
        as_in_a_new_process()
        with pytest.raises(UserError, match=advice):
            make(graphics_device_id=device)
    as_in_a_new_process()
    monkeypatch.setenv("DISPLAY", ":0")
    task = make(headless=False)
    task.reset()
    viewer = gymapi.LIVE_SIMS[0].viewer
    viewer.closed, frames = True, viewer.frames
    task.step(task.zero_actions())
    assert viewer.frames == frames > 0


def test_isaacgymenvs_launcher_can_build_the_task(gymapi):
    section = yaml.safe_load((ROOT / "cfg/task/PandaGraspDumbbell.yaml").read_text())
    section["env"]["numEnvs"] = 2
    task = {"PandaGraspDumbbell": PandaGrasp}[section["name"]](
        cfg=section,
        rl_device="cpu",
        sim_device="cpu",
        graphics_device_id=0,
        headless=True,
        virtual_screen_capture=False,
        force_render=True,
    )
    assert (task.backend, task.num_states, task.get_number_of_agents()) == ("isaacgym", 0, 1)
    assert task.reset_done()[0]["obs"]["camera"].shape == (2, 128, 128, 3)


@pytest.mark.skipif(is_installed("isaacgym"), reason="Isaac Gym is installed")
def test_without_isaac_gym_one_line_says_where_to_get_it(refused, tmp_path):
    line = refused("train", "sim=isaacgym")
    assert "developer.nvidia.com/isaac-gym" in line and "sim=mujoco" in line
    assert not list(tmp_path.iterdir())


def test_importing_torch_first_is_explained():
    program = "import torch, isaac_maskppo; isaac_maskppo.make()"
    result = subprocess.run([sys.executable, "-c", program], env=WITH_DOUBLE, capture_output=True, text=True)
    assert "Import isaac_maskppo before torch" in result.stderr


def test_a_second_simulation_is_refused_even_after_the_first_is_closed(gymapi):
    make().close()
    with pytest.raises(UserError, match="one simulation in a process"):
        make()


def test_a_gymtorch_that_does_not_compile_is_explained(gymapi, refused, monkeypatch):
    monkeypatch.setenv("DOUBLE_HAS_NO_NINJA", "1")
    line = refused("eval", "policy=still", "sim=isaacgym", "sim_device=cpu")
    assert "Ninja is required" in line and "torch_extensions" in line


def test_the_pads_meet_objects_with_the_scenes_friction(gymapi):
    task = make()
    model = gymapi.LIVE_SIMS[0].state.world.model
    assert set(model.geom_friction[model.geom_bodyid == model.body("robot/panda_leftfinger").id, 0]) == {1.5}
    assert task.scene.robot.link_friction["panda_leftfinger"] == 1.5
