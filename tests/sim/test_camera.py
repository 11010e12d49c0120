import math
import sys
from unittest import mock

import mujoco
import numpy as np
import pytest
import torch

import isaac_maskppo
from isaac_maskppo.bench import simulation
from isaac_maskppo.sim.camera.renderer import Camera, Part, scene_parts
from isaac_maskppo.sim.mujoco.model import VISUAL_GROUP, body_names, build_model
from isaac_maskppo.sim.rotations import compose, look_at, quat_rotate
from isaac_maskppo.sim.scene import FIRST_OBJECT, FIXTURE, ROBOT, Lens
from isaac_maskppo.sim.visuals import Visual

AT_ORIGIN = torch.tensor([[[0, 0, 0, 0, 0, 0, 1.0]]])


@pytest.mark.parametrize("steps", [0, 6, 11])
def test_depth_and_segmentation_match_mujocos_ray_casting(steps):
    task = isaac_maskppo.make(num_envs=1, seed=steps, sim="mujoco", rl_device="cpu")
    scene, teacher = task.scene, task.scripted_policy("teacher")
    task.reset()
    for _ in range(steps):
        task.step(teacher.act(None).action)
    state, bodies = task.sim.get_state(), task.sim.body_poses()
    pose = compose(bodies[:, scene.hand_body], torch.tensor(scene.camera_pose))
    images = Camera(scene_parts(scene), scene.lens).render(bodies, pose)
    assert torch.equal(images.rgb, task.obs_buf["camera"])

    model = build_model(scene, task.settings.sim, visuals=True)
    data = mujoco.MjData(model)
    data.qpos[:] = torch.cat([state.dof_pos[0], state.object_pose[0][:, [0, 1, 2, 6, 3, 4, 5]].flatten()])
    mujoco.mj_forward(model, data)
    labels = [ROBOT] * len(scene.robot_links) + [FIXTURE, FIRST_OBJECT, FIRST_OBJECT + 1, FIRST_OBJECT + 2]
    label_of = {model.body(name).id: label for name, label in zip(body_names(scene), labels)}
    groups, geom, agreed = np.eye(6, dtype=np.uint8)[VISUAL_GROUP], np.zeros(1, np.int32), []
    focal = 64 / math.tan(math.radians(scene.lens.fov / 2))
    for row, column in np.ndindex(43, 43):
        row, column = 3 * row, 3 * column
        ray = quat_rotate(pose[0, 3:], torch.tensor([1, (63.5 - column) / focal, (63.5 - row) / focal])).double()
        depth = mujoco.mj_ray(model, data, pose[0, :3].double().numpy(), ray.numpy(), groups, 1, -1, geom)
        label = label_of[model.geom_bodyid[geom[0]]] if depth > 0 else 0
        close = depth < 0 or abs(images.depth[0, row, column] - depth) < 1e-4
        agreed.append(close and images.segmentation[0, row, column] == label)
    assert np.mean(agreed) > 0.998
    assert len(images.segmentation.unique()) >= 3


def test_a_triangle_that_passes_behind_the_camera_is_clipped_not_dropped():
    floor = Visual("floor", np.array([[-5, -9, -1], [9, 0, -1], [-5, 9, -1.0]]), np.array([[0, 1, 2]]), np.ones(3))
    images = Camera([Part(0, 7, floor)], Lens(32, 90)).render(AT_ORIGIN, AT_ORIGIN[0])
    assert (images.segmentation[0, 22:] == 7).all() and not images.segmentation[0, :16].any()
    assert images.depth[0, 31, 5] == pytest.approx(16 / 15.5)


def test_threads_draw_the_same_pictures():
    task = isaac_maskppo.make(num_envs=5, sim="mujoco")
    task.reset()
    view = task.sim.body_poses(), look_at((0.5, 0.2, 0.5), (0.0, 0.0, 0.0)).expand(5, 7)
    one, three = (Camera(scene_parts(task.scene), task.scene.lens, threads).render(*view) for threads in (1, 3))
    assert all(map(torch.equal, one, three))


def test_the_benchmarks_baseline_plays_the_same_task(monkeypatch):
    """OpenGL is imitated, so this shows only that the baseline is built and timed."""
    renderer = mock.Mock(render=lambda: np.zeros((128, 128, 3), np.uint8))
    monkeypatch.setattr(mujoco, "Renderer", lambda *_: renderer, raising=False)
    monkeypatch.setitem(sys.modules, "OpenGL", mock.Mock(**{"GL.glGetString.return_value": b"llvmpipe"}))
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setattr(simulation, "ENV_ROUNDS", 1)
    stages = simulation._measure(1, "no OpenGL")
    assert stages["env"]["baseline"] > 0 and stages["camera"]["baseline"] > 0 and renderer.update_scene.called
