from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
import trimesh

from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.assets.builder.__main__ import build
from isaac_maskppo.sim.urdf import read_urdf

URDFS = ASSET_ROOT / "urdf"


def load_without(path, *tags):
    robot = ElementTree.parse(path).getroot()
    for parent in robot.iter():
        for child in [child for child in parent if child.tag in tags]:
            parent.remove(child)
    options = {"meshdir": str(path.parent), "fusestatic": "false"}
    ElementTree.SubElement(ElementTree.SubElement(robot, "mujoco"), "compiler", options)
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(robot, encoding="unicode"))


def test_the_committed_assets_are_what_the_script_builds(tmp_path):
    build(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == sorted(path.name for path in URDFS.glob("*/*"))
    for path in tmp_path.glob("*/*"):
        committed = URDFS / path.relative_to(tmp_path)
        if path.suffix == ".urdf":
            assert path.read_text() == committed.read_text()
        else:
            np.testing.assert_allclose(trimesh.load_mesh(path).bounds, trimesh.load_mesh(committed).bounds, atol=1e-6)


def test_the_panda_has_frankas_kinematics_inertias_and_limits(reference_data):
    paths = URDFS / "panda/panda.urdf", reference_data / "panda/panda.urdf"
    ours, theirs = (load_without(path, "visual", "collision", "mimic") for path in paths)
    np.testing.assert_allclose(ours.jnt_range, theirs.jnt_range, atol=1e-6)
    for mine, published in zip(*(ElementTree.parse(path).findall("joint/limit")[:7] for path in paths)):
        assert all(float(mine.get(key)) == float(published.get(key)) for key in ("effort", "velocity"))
    links = [f"panda_link{number}" for number in range(1, 8)] + ["panda_hand", "panda_leftfinger", "panda_rightfinger"]
    for angles in np.random.default_rng(0).uniform(*ours.jnt_range.T, (20, 9)):
        found = []
        for model in (ours, theirs):
            data = mujoco.MjData(model)
            data.qpos[:] = angles
            mujoco.mj_forward(model, data)
            found.append([[*data.body(k).xpos, *data.body(k).xmat, *data.body(k).cinert] for k in links])
        np.testing.assert_allclose(*found, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "size", "mass"),
    [
        ("dumbbell", (0.17, 0.060, 0.052), 0.5),  # hexagons, 0.052 across their flats
        ("wrap", (0.28, 0.046, 0.046), 0.25),
        ("tennis_case", (0.21, 0.072, 0.072), 0.22),
    ],
)
def test_objects_have_the_benchmarks_sizes(name, size, mass):
    path = URDFS / name / f"{name}.urdf"
    vertices = np.concatenate([visual.vertices for visual in read_urdf(path).visuals])
    np.testing.assert_allclose(np.ptp(vertices, axis=0), size, atol=0.0045)
    assert load_without(path, "visual").body_mass.sum() == pytest.approx(mass)


def test_the_dumbbells_collision_shape_keeps_its_waist():
    model = load_without(URDFS / "dumbbell/dumbbell.urdf", "visual")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    down, hit = np.array([0, 0, -1.0]), np.zeros(1, np.int32)
    heights = [1 - mujoco.mj_ray(model, data, np.array([x, 0, 1.0]), down, None, 1, -1, hit) for x in (0, 0.065)]
    assert heights == pytest.approx([0.014, 0.026], abs=5e-4)
