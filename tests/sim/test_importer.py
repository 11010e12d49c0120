"""Users' own meshes, and Franka's own description."""

import shutil

import numpy as np
import pytest
import trimesh
from helpers import TINY, maskppo, read_json
from PIL import Image

import isaac_maskppo
from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.explain.evaluation import evaluate
from isaac_maskppo.sim.backends import is_installed
from isaac_maskppo.sim.importer import objects
from isaac_maskppo.sim.importer.meshes import HULL_VERTICES, MOST_HULLS, convex_pieces
from isaac_maskppo.sim.importer.objects import Request, import_object
from isaac_maskppo.sim.importer.robot import import_robot
from isaac_maskppo.sim.urdf import read_urdf
from isaac_maskppo.tasks.grasp import conformance

SIZES = (0.12, 0.04, 0.03)
ASKEW = trimesh.transformations.euler_matrix(0.4, 1.0, 2.0) @ trimesh.transformations.translation_matrix((3, 1, 2))
RED, BLUE = (200, 0, 0), (0, 0, 200)


def bar(path, sizes=SIZES):
    trimesh.creation.box(sizes, ASKEW).export(path, path.suffix[1:].lower())
    return path


def imported(path, units="m", colour=None):
    return read_urdf(import_object(Request("task.objects.it", str(path), units, None, colour))[0]).visuals


def colours(visuals):
    return {tuple(texel) for visual in visuals for texel in visual.texture.image.reshape(-1, 3).tolist()}


def textured_bar(folder, suffix=".obj"):
    """Red for half of its length, and blue for the other."""
    mesh = trimesh.creation.box(SIZES)
    image = Image.fromarray(np.array([[RED] * 4 + [BLUE] * 4] * 8, np.uint8))
    material = trimesh.visual.material.SimpleMaterial(image, diffuse=(255, 255, 255, 255))
    mesh.visual = trimesh.visual.TextureVisuals(uv=mesh.vertices[:, :2] / 0.125 + 0.5, material=material)
    mesh.export(folder / f"bar{suffix}")
    return folder / f"bar{suffix}"


@pytest.mark.parametrize(("name", "units"), [("a.obj", "m"), ("My Bar (1).STL", "mm"), ("b.Ply", "cm"), ("c.glb", "m")])
def test_any_format_and_pose_gives_the_same_object(tmp_path, name, units):
    visuals = imported(bar(tmp_path / name, np.divide(SIZES, objects.METRES[units])), units)
    vertices = np.concatenate([visual.vertices for visual in visuals])
    np.testing.assert_allclose([-vertices.min(0), vertices.max(0)], [np.divide(SIZES, 2)] * 2, atol=0.002)
    assert trimesh.Trimesh(visuals[0].vertices, visuals[0].faces).volume > 0


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_colours_come_from_the_texture_unless_given(tmp_path, suffix):
    path = textured_bar(tmp_path, suffix)
    assert {RED, BLUE} <= colours(imported(path)) and colours(imported(path, colour=(0, 1, 0))) == {(0, 255, 0)}


def test_files_as_windows_saves_them(tmp_path):
    path, material = textured_bar(tmp_path), tmp_path / "material.mtl"
    clean = colours(imported(path))
    for file in (path, material):
        lines = [line for line in file.read_text().splitlines() if line and line[0] != "#"]
        text = "\r\n".join(lines).replace("map_Kd material_0.png", "map_Kd C:\\scans\\MATERIAL_0.PNG")
        file.write_bytes(text.encode("utf-8-sig"))
    assert b"scans" in material.read_bytes() and colours(imported(path)) == clean


def test_a_missing_texture_is_a_warning_until_it_is_put_back(tmp_path, capsys, monkeypatch):
    path = textured_bar(tmp_path)
    (tmp_path / "material_0.png").rename(tmp_path / "away")
    assert len(imported(path)) == 1 and "material_0.png, which is missing" in capsys.readouterr().err
    (tmp_path / "away").rename(tmp_path / "material_0.png")
    assert RED in colours(imported(path)) and not capsys.readouterr().err
    monkeypatch.setattr(objects, "read_pieces", None)  # from here on, only the cache can answer
    assert RED in colours(imported(path))


def test_an_open_mesh_is_drawn_from_both_sides_and_can_be_grasped(tmp_path):
    mesh = trimesh.creation.box((0.12, 0.04, 0.04))  # a lower one slips from the fingertips, open or closed
    mesh.update_faces(mesh.face_normals[:, 0] < 0.5)
    mesh.export(tmp_path / "open.stl")
    assert len(imported(tmp_path / "open.stl")[0].faces) == 20
    alone = [f"~task.objects.{name}" for name in ("dumbbell", "wrap", "tennis_case")]
    task = isaac_maskppo.make(
        num_envs=8, overrides=[f"task.objects.it.mesh={tmp_path}/open.stl", "task.target=IT", *alone]
    )
    assert evaluate(task, task.scripted_policy("teacher"), 8, 0)["success_rate"] >= 0.75


def test_a_run_keeps_its_objects_wherever_it_is_opened(tmp_path, monkeypatch):
    (tmp_path / "my things").mkdir()
    bar(tmp_path / "my things/a bar.stl", np.multiply(SIZES, 100))
    listed = "\ufeffbar: {mesh: a bar.stl, units: CM, mass: 2e-1}\r\nwrap: null\r\n"
    (tmp_path / "my things/list.yaml").write_bytes(listed.encode())
    monkeypatch.chdir(tmp_path)
    maskppo("train", *TINY, "max_iterations=1", "objects=my things/list.yaml", "task.target=bar", "run_dir=run")
    monkeypatch.chdir(tmp_path / "run")
    more = "+task.objects.second.mesh=../my things/a bar.stl", "+task.objects.second.units=cm", "task.target=any"
    maskppo("eval", "checkpoint=.", *more, "episodes=24", "out=again.json")
    assert list(read_json("again.json")["targets"]) == ["bar", "dumbbell", "second", "tennis_case"]


def test_too_wide_a_target_is_a_warning(tmp_path, capsys):
    wide = f"+task.objects.it.mesh={bar(tmp_path / 'wide.stl', (0.15, 0.1, 0.05))}"
    isaac_maskppo.make(num_envs=1, overrides=[wide])
    assert not capsys.readouterr().err
    isaac_maskppo.make(num_envs=1, overrides=[wide, "task.target=it"])
    assert "it is 0.100 m wide" in capsys.readouterr().err


def test_bad_meshes_get_one_line(tmp_path, refused):
    bar(tmp_path / "cm.obj", (12, 4, 3)), bar(tmp_path / "tiny.obj", (0.003, 0.002, 0.001))
    bar(tmp_path / "tall.obj", (0.3, 0.3, 0.3))
    trimesh.Trimesh([[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0]], [[0, 1, 2]]).export(tmp_path / "flat.obj")
    trimesh.PointCloud(np.eye(3)).export(tmp_path / "points.ply")
    (tmp_path / "broken.glb").write_bytes(b"not a mesh")
    with (tmp_path / "huge.stl").open("wb") as file:
        file.truncate(10**9)
    expected = {
        "cm.obj": "+task.objects.it.units=cm",
        "tiny.obj": "+task.objects.it.scale=FACTOR",
        "tall.obj": "Leave one out",
        "flat.obj": "is flat",
        "points.ply": "no triangles",
        "broken.glb": "cannot be read",
        "huge.stl": "limit is 250",
        "absent.obj": "no file",
        "model.fbx": "OBJ, STL, PLY or GLB",
    }
    for name, advice in expected.items():
        assert advice in refused("eval", "policy=still", f"+task.objects.it.mesh={name}")
    assert "needs mesh=FILE" in refused("eval", "policy=still", "+task.objects.it.units=cm")
    assert "no setting task.objects.it.unit" in refused("eval", "policy=still", "+task.objects.it.unit=cm")


@pytest.fixture(scope="module")
def banana(reference_data):
    mesh = reference_data / "objects/011_banana/textured.obj"
    return [f"+task.objects.banana.mesh={mesh}", "+task.objects.banana.units=cm", "task.target=banana"]


@pytest.mark.parametrize("sim", ["mujoco", "isaacgym"])
def test_the_teacher_lifts_a_yellow_banana_with_frankas_own_robot(sim, banana, reference_data, request):
    if sim == "isaacgym":
        request.getfixturevalue("gymapi")
    elif not is_installed("mujoco"):
        pytest.skip("MuJoCo 4 is not installed")
    overrides = [*banana, f"task.robot.urdf={reference_data}/panda/panda.urdf", "~task.objects.wrap"]
    task = isaac_maskppo.make(num_envs=16, sim=sim, sim_device="cpu", rl_device="cpu", overrides=overrides)
    red, green, blue = task.reset()["obs"]["camera"][task.target_pixels()].float().mean(0)
    assert min(red, green) > 3 * blue and 1 < len(list(task.scene.objects["banana"].parent.glob("*hull*"))) <= 8
    assert evaluate(task, task.scripted_policy("teacher"), 16, 0)["success_rate"] >= 0.5
    conformance.hand_reaches_its_target(task)


def test_a_description_may_have_a_prefix_packages_and_collada(tmp_path, refused):
    shutil.copytree(ASSET_ROOT / "urdf/panda", tmp_path / "franka/meshes")
    text = (tmp_path / "franka/meshes/panda.urdf").read_text().replace('filename="', 'filename="package://f/meshes/')
    text = text.replace('"panda_', '"fr3_').replace("panda_link0_white.obj", "base.dae")
    trimesh.creation.box((0.3, 0.3, 0.02)).export(tmp_path / "franka/meshes/base.dae")
    (tmp_path / "franka/robots").mkdir()
    path = tmp_path / "franka/robots/arm.urdf"
    path.write_text(text)
    ours, theirs = read_urdf(ASSET_ROOT / "urdf/panda/panda.urdf"), read_urdf(import_robot(str(path)))
    assert (theirs.links, theirs.dofs) == (ours.links, ours.dofs)
    assert max(v.vertices[:, 1].max() for v in theirs.visuals if v.link == "panda_link0") == pytest.approx(0.15, 0.05)
    for old, new, advice in (
        ('"0 0 0.333"', '"0 0 0.4"', "fr3_joint1 is not where"),
        ("fr3_hand", "fr3_tool", "with its hand"),
        ("hull0.obj", "gone.obj", "gone.obj"),
        ("</robot>", "", "not a URDF"),
    ):
        path.write_text(text.replace(old, new))
        assert advice in refused("eval", "policy=still", f"task.robot.urdf={path}")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vertex_colours.glb", (255, 0, 0)),
        ("tinted_texture.glb", (0, 0, 255)),
        ("linear_factor.glb", (124, 64, 203)),
        ("grey.obj", (102, 102, 102)),
    ],
)
def test_colours_follow_the_specifications(reference_data, name, expected):
    assert colours(imported(reference_data / "odd-meshes" / name)) == {expected}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("Kd 1 1 1\nmap_Kd -s 1 1 1 -o 0 0 0 2 green.png", (0, 200, 100)),
        ("map_Kd -clamp on -mm 0 1 -bm 0.5 green.png", (0, 200, 100)),
        ("Kd 1 0.5 0\nmap_Kd 2 green.png", (0, 100, 0)),
        ("Kd 0 0 0\nmap_Kd 2 green.png", (0, 200, 100)),
        ("Kd 0.2", (51, 51, 51)),
    ],
)
def test_a_material_file_is_read_with_its_options_and_factors(tmp_path, lines, expected):
    path = textured_bar(tmp_path)
    (material,) = tmp_path.glob("*.mtl")
    material.write_text(f"{next(line for line in material.read_text().splitlines() if 'newmtl' in line)}\n{lines}\n")
    for name in ("2 green.png", "green.png"):
        Image.new("RGB", (4, 4), (0, 200, 100)).save(tmp_path / name)
    assert colours(imported(path)) == {expected}


def test_every_unit_that_fits_is_offered_and_inches_and_scale_work(reference_data, tmp_path):
    with pytest.raises(isaac_maskppo.UserError, match=r"units=cm .* or .*units=mm .* or .*scale=FACTOR"):
        imported(reference_data / "odd-meshes/part_mm.stl")
    path = bar(tmp_path / "a.stl", (2, 1, 0.5))
    assert import_object(Request("it", str(path), "in", scale=2))[1:3] == pytest.approx((0.0508, 0.0254), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"), [("lost_texture.ply", "lost.png, which is missing"), ("low.stl", "cannot reach")]
)
def test_a_lost_texture_or_a_low_target_gets_one_warning(reference_data, name, expected, capfd):
    isaac_maskppo.make(
        num_envs=1, overrides=[f"+task.objects.it.mesh={reference_data}/odd-meshes/{name}", "task.target=it"]
    )
    (warning,) = capfd.readouterr().err.splitlines()
    assert expected in warning


def test_a_concave_mesh_keeps_its_hollow_and_a_convex_one_is_a_single_piece():
    ring, ball = trimesh.creation.torus(0.04, 0.01, 24, 12), trimesh.creation.icosphere(2, 0.03)
    for mesh, counts in ((ring, range(4, MOST_HULLS + 1)), (ball, [1])):
        pieces = [solid.mesh for solid in convex_pieces(mesh)]
        assert len(pieces) in counts and max(len(piece.vertices) for piece in pieces) <= HULL_VERTICES
        assert np.allclose(trimesh.util.concatenate(pieces).bounds, mesh.bounds)
        assert 0.75 < sum(piece.volume for piece in pieces) / mesh.volume < 1.3


@pytest.mark.system
def test_many_meshes_are_converted_side_by_side_and_only_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(objects, "usable_cores", lambda: 2)
    monkeypatch.setenv("MASKPPO_CACHE", str(tmp_path))
    requests = [Request(f"bar {n}", str(bar(tmp_path / f"{n}.stl", (0.1, 0.03 + n / 200, 0.02)))) for n in range(6)]
    objects.prepare(requests)
    assert "6/6" in capsys.readouterr().err
    monkeypatch.setattr(objects, "_convert", lambda *_: pytest.fail("converted again"))
    objects.prepare(requests)
    assert [import_object(one).width for one in requests] == pytest.approx(0.03 + np.arange(6) / 200, abs=1e-3)
    assert not capsys.readouterr().err
