"""Nothing that is made to be handed on says who made it, or where."""

import base64
import copy
import io
import json
import re
import socket
import zipfile
import zlib

import gymnasium
import numpy as np
import pytest
import torch
import trimesh
from helpers import ROOT, TINY, maskppo, read_json
from PIL import ExifTags, Image
from reports.test_outputs import INTENT, masks_for_every_method
from sim.test_importer import SIZES, textured_bar
from toy_envs import Bars

from isaac_maskppo.assets import ASSET_ROOT, GRASPERS, SHIPPED
from isaac_maskppo.cli.sweep import expand
from isaac_maskppo.sim.importer.baking import colours_at
from isaac_maskppo.sim.importer.cache import Conversion
from isaac_maskppo.sim.importer.meshes import read_pieces
from isaac_maskppo.sim.importer.stripping import stripped_mesh
from isaac_maskppo.training.runs.checkpoint import read_checkpoint
from isaac_maskppo.utils.pictures import read_photograph
from isaac_maskppo.utils.privacy import WITHHELD, public_argument, public_names, public_settings, without_private_paths

USER, HOST, PLACE = "planted_user", "planted_host", "planted_place"
ADDRESS = f"rtsp://{USER}:word@{HOST}.invalid/{PLACE}"  # nothing connects to it


def layers(contents):
    """The bytes, and all that is zipped, deflated or in base64 inside them."""
    yield contents
    if contents.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            inner = [archive.read(member) for member in archive.infolist()]
    elif contents.startswith(b"%PDF"):
        inner = [zlib.decompress(one) for one in re.findall(rb"(?s)\nstream\n(x.*?)\nendstream", contents)]
    else:
        pictures = re.findall(rb"(?:iVBORw0KGgo|/9j/|R0lGOD)[A-Za-z0-9+/]{40,}", contents)
        inner = [base64.b64decode(one[: len(one) // 4 * 4]) for one in pictures]
    for one in inner:
        yield from layers(one)


def found_in(contents, secrets=(USER, HOST, PLACE)):
    return {secret for layer in layers(contents) for secret in secrets if secret.encode() in layer}


def tagged(image, orientation=1):
    """As a JPEG with a GPS tag."""
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (52.0, 12.0, 7.0), ExifTags.GPS.GPSMapDatum: PLACE}
    image.convert("RGB").save(file, "jpeg", exif=exif)
    return file.getvalue()


def planted_obj(folder):
    path = textured_bar(folder)
    texture = folder / f"{USER}.jpg"
    texture.write_bytes(tagged(Image.open(folder / "material_0.png")))
    material = (folder / "material.mtl").read_text().replace("material_0.png", str(texture))
    (folder / "material.mtl").write_text(f"# on {HOST}\n{material}\nmap_Bump {folder}/lost.png\n")
    path.write_text(f"# by {USER}\no {folder}/scan\n{path.read_text()}")
    return path


def planted_glb(folder):
    mesh = trimesh.load(textured_bar(folder, ".glb"), force="mesh")
    (folder / "bar.glb").unlink()
    (folder / "skin.jpg").write_bytes(tagged(mesh.visual.material.baseColorTexture))

    def plant(tree):
        tree["asset"].update(copyright=USER, extras={"host": HOST})
        tree["images"].append(
            {"uri": f"data:image/jpeg;base64,{base64.b64encode((folder / 'skin.jpg').read_bytes()).decode()}"}
        )
        tree["textures"][0]["source"] = 1

    (folder / "scan.glb").write_bytes(trimesh.exchange.gltf.export_glb(mesh.scene(), tree_postprocessor=plant))
    return folder / "scan.glb"


def planted_stl(folder):
    (folder / "binary.stl").write_bytes(USER.encode().ljust(80) + trimesh.creation.box(SIZES).export(None, "stl")[80:])
    return folder / "binary.stl"


def planted_ascii_stl(folder):
    text = trimesh.creation.box(SIZES).export(None, "stl_ascii")
    (folder / "ascii.stl").write_text(text.replace("solid", f"solid {USER}"))
    return folder / "ascii.stl"


def planted_ply(folder):
    mesh = trimesh.load(textured_bar(folder), force="mesh")
    (folder / f"{USER}.jpg").write_bytes(tagged(mesh.visual.material.image))
    comments = f"comment by {USER}\nobj_info {HOST}\ncomment TextureFile {folder}/{USER}.jpg\nelement vertex"
    (folder / "scan.ply").write_bytes(mesh.export(None, "ply").replace(b"element vertex", comments.encode()))
    return folder / "scan.ply"


def as_read(path):
    """Each piece's triangles, and its colours at their centres."""
    pieces = read_pieces(Conversion(), path)
    colours = [colours_at(one, one.triangles_center, np.arange(len(one.faces))) for one in pieces]
    return [(one.triangles.tolist(), np.array(colour).tolist()) for one, colour in zip(pieces, colours)]


def stripped_copy(path, folder):
    folder.mkdir()
    for name, contents in stripped_mesh(path).items():
        (folder / name).write_bytes(contents)
    return folder / path.name


@pytest.mark.parametrize("planted", [planted_obj, planted_glb, planted_stl, planted_ascii_stl, planted_ply])
def test_a_stripped_mesh_has_its_shape_and_colours_and_nothing_else(planted, tmp_path):
    path = planted(tmp_path)
    copy = stripped_copy(path, tmp_path / "copy")
    assert found_in(path.read_bytes()) and as_read(copy) == as_read(path)
    assert (as_read(copy)[0][1] is None) == (path.suffix == ".stl")
    for file in copy.parent.iterdir():
        assert not found_in(file.name.encode() + file.read_bytes(), (USER, HOST, PLACE, str(tmp_path)))


def test_stripping_changes_no_odd_mesh_and_no_real_scan(reference_data, tmp_path):
    odd = [
        path for path in (reference_data / "odd-meshes").rglob("*") if path.suffix in (".obj", ".glb", ".stl", ".ply")
    ]
    assert odd
    for number, path in enumerate([*odd, reference_data / "objects/011_banana/textured.obj"]):
        assert as_read(stripped_copy(path, tmp_path / str(number))) == as_read(path), path


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("runs/mine", "runs/mine"),
        ("ALE/Pong-v5", "ALE/Pong-v5"),
        ("my_module:act", "my_module:act"),
        ("/scratch/ada/runs/mine", "mine"),
        ("/scratch/ada/runs/mine/nn/best.pth", "mine/nn/best.pth"),
        ("sb3:/home/ada/agent.zip", "sb3:agent.zip"),
        ("~/my scans/a.obj", "a.obj"),
        ("../../home/ada/a.onnx", "a.onnx"),
        ("ada/a.onnx", "a.onnx"),
        ("/home/ada", "~"),
    ],
)
def test_a_path_from_elsewhere_keeps_only_its_name(given, shown, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert without_private_paths(given) == shown


@pytest.mark.parametrize(
    "key",
    ["task.kwargs.camera", "task.kwargs.a.b", "task.overrides", "task.own", "train.params.config.own", "wandb_entity"],
)
@pytest.mark.parametrize("value", [USER, ADDRESS, f"--scene /home/{USER}/a.xml", [USER], {"inner": [USER]}])
def test_a_free_form_value_is_withheld_whatever_it_holds(key, value):
    assert USER not in repr(public_settings({key: value})) + public_argument(f"+{key}={value}")


@pytest.mark.parametrize("key", ["task.id", "task.segmentation", "task.wrappers", "recording", "policy", "methods"])
def test_an_address_is_no_name_and_no_path(key):
    assert public_settings({key: ADDRESS}) == {key: WITHHELD}


def test_names_and_numbers_are_shown_and_a_wrappers_arguments_are_not():
    shown = {"task.id": "envs:ALE/Pong-v5", "task.sim.dt": 0.01, "task.target": ["a b", "c"], "augment": ["hue"]}
    assert public_settings(shown) == shown
    for typed in ("task.sim.gravity=[0,0,-9.8e0]", "task.wrappers=[m:A,m:B]", "channels={top:rgb}", "~task.objects.a"):
        assert public_argument(typed) == typed
    wrappers = {"task.wrappers": ["m:A", {"_target_": "m:B", "pin": 1234}], f"task.kwargs.hosts.{HOST}": 1}
    expected = {"task.wrappers": ["m:A", {"_target_": "m:B", "pin": WITHHELD}], "task.kwargs.hosts": WITHHELD}
    assert public_settings(wrappers) == expected


def test_a_withheld_value_cannot_be_pasted_back(refused):
    assert "Type your own" in refused("eval", "task=Gym", public_argument(f"task.kwargs.camera={ADDRESS}"))


def test_a_swept_address_does_not_name_a_run():
    jobs = expand([f"task.kwargs.camera='{ADDRESS}','/home/{USER}'", "task.kwargs.size=5,7"])
    assert list(jobs) == ["camera_1-size_5", "camera_1-size_7", "camera_2-size_5", "camera_2-size_7"]


@pytest.mark.parametrize("name", GRASPERS)
def test_packing_leaves_out_free_form_settings_and_none_of_ours(name, capsys):
    checkpoint = read_checkpoint(ASSET_ROOT / f"policies/{name}.pth")
    ours = {key: one for key, one in copy.deepcopy(checkpoint.config).items() if not key.startswith("wandb_")}
    checkpoint.config["train"]["params"]["config"]["logger"] = ADDRESS
    assert checkpoint.anonymous().config == ours
    assert "train.params.config.logger" in capsys.readouterr().err


class Connected(Bars):
    def __init__(self, **unused):
        pass


class Told(gymnasium.Wrapper):
    def __init__(self, env, **unused):
        super().__init__(env)


def test_no_page_or_report_holds_what_an_environment_was_told(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    gymnasium.register("ToyConnected-v0", Connected)
    wrappers = f"task.wrappers=[{{_target_:{__name__}:Told,log:'to /home/{USER}/log'}}]"
    task = "task=Gym", "task.id=ToyConnected-v0", f"task.kwargs.camera='{ADDRESS}'", wrappers
    policy = "policy=toy_envs:by_tint"
    maskppo("shortcuts", *task, policy, "factors=[channel_order]", "episodes=32", "out=out")
    assert ADDRESS in capsys.readouterr().out, "the remedy in the terminal can be pasted"
    assert f"task.kwargs.camera={WITHHELD}" in read_json("out/shortcuts.json")["remedy"]["compare"]
    maskppo("eval", *task, policy, "episodes=1", "out=out/eval.json")
    maskppo("explain", *task, policy, "episodes=1", "methods=centre", "video=none", "out=out")
    maskppo("train", *task, "train=PPO", "num_envs=2", "max_steps=32", "episodes=1", "run_dir=run")
    maskppo("compare", "run", wrappers, "episodes=1", "checks=localisation", "out=out")
    files = [*tmp_path.glob("out/*"), *tmp_path.glob("run/report.*"), tmp_path / "run/eval.json"]
    assert {path.name: found for path in files if (found := found_in(path.read_bytes()))} == {}


def test_runs_of_one_name_stay_apart():
    names = public_names(["/a/long/one", "/a/quick/one", "/a/x/two", "/b/x/two", "/a/three"])
    assert list(names.values()) == ["long/one", "quick/one", "x/two #3", "x/two #4", "three"]


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_policy_names_no_folder_and_no_account(name):
    checkpoint = read_checkpoint(ASSET_ROOT / f"policies/{name}.pth")
    header = json.dumps([checkpoint.config, checkpoint.choices, checkpoint.progress])
    ours = {path.relative_to(ASSET_ROOT / "urdf").as_posix() for path in ASSET_ROOT.glob("urdf/*/*.urdf")}
    assert set(re.findall(r'"([^"]*[/~\\][^"]*)"', header)) <= ours
    assert not checkpoint.config.get("wandb_entity")


@pytest.mark.system
def test_no_file_that_is_handed_on_holds_a_gps_tag_a_home_folder_or_a_name(tmp_path, monkeypatch):
    home = tmp_path / "home" / USER
    (home / "scans").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    for variable, value in {"HOME": str(home), "USER": USER, "LOGNAME": USER, "HOSTNAME": HOST}.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(socket, "gethostname", lambda: HOST)
    monkeypatch.setattr("isaac_maskppo.reports.quiz.maps_by", masks_for_every_method)
    pixels = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    photograph = home / "photo.jpg"
    photograph.write_bytes(tagged(Image.fromarray(pixels), orientation=6))
    assert found_in(photograph.read_bytes()) == {PLACE}
    (home / "objects.yaml").write_text(f"bar: {{mesh: {planted_obj(home / 'scans')}}}")
    scene = f"objects={home}/objects.yaml", "task.target=bar", f"task.target_picture={photograph}"
    maskppo("train", *TINY, "max_iterations=1", *scene, f"wandb_entity={USER}", f"run_dir={home}/run")
    assert USER in found_in((home / "run/nn/last.pth").read_bytes())

    agent, out = f"checkpoint={home}/run/nn/last.pth", home / "out"
    brief = "episodes=1", "methods=mask"
    maskppo("export", agent, f"out={out}/packed.pth")
    maskppo("export", agent, f"out={out}/agent.onnx")
    maskppo("eval", agent, "episodes=1", f"out={out}/eval.json")
    maskppo("eval", f"policy={out}/agent.onnx", "episodes=1", f"out={out}/onnx.json")
    maskppo("explain", agent, *brief, "against=~/run", f"out={out}/explain")
    maskppo(
        "explain", agent, "methods=mask", f"recording={out}/explain/episode_0.npz", "video=none", f"out={out}/watch"
    )
    maskppo("audit", f"checkpoint={out}/packed.pth", *brief, "checks=localisation", f"out={out}/audit")
    maskppo("shortcuts", agent, "episodes=2", "factors=[grey]", f"out={out}/shortcuts")
    maskppo("intent", agent, "episodes=1", *INTENT, f"out={out}/intent")
    maskppo("quiz", "checkpoint=pretrained-ppo", scene[0], "episodes=12", f"out={out}/quiz")
    other = torch.load(home / "run/nn/last.pth")
    other["config"]["task"]["target_picture"] = str(home / "other.jpg")  # so that its variant is named by a path
    torch.save(other, home / "other.pth")
    maskppo("compare", home / "run", home / "other.pth", "episodes=1", "checks=localisation", f"out={out}/compare")

    of_the_run = [*(home / "run").glob("report.*"), home / "run/eval.json", *(home / "run/videos").iterdir()]
    files = [path for path in (*out.rglob("*"), *of_the_run) if path.is_file()]
    kinds = {".pth", ".onnx", ".html", ".json", ".npz", ".png", ".pdf", ".mp4", ".gif", ".csv", ".tex"}
    assert {path.suffix for path in files} == kinds
    secrets = USER, HOST, PLACE, str(tmp_path), str(ROOT), "site-packages"
    assert {path: found for path in files if (found := found_in(path.read_bytes(), secrets))} == {}

    packed = zipfile.ZipFile(io.BytesIO(torch.load(out / "packed.pth")["packed"].numpy().tobytes()))
    assert torch.equal(read_photograph(packed.extract("target/photo.png"), 128), read_photograph(str(photograph), 128))
