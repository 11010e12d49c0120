"""The manual's commands, at tiny sizes, and its links."""

import re
import shlex
import shutil

import numpy as np
import pytest
import torch
import trimesh
from helpers import ROOT, maskppo, read_json
from PIL import Image

from isaac_maskppo.reports.film import write_film

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
ONE = ["episodes=1"]
TINY = {
    "train": [*ONE, "num_envs=2", "max_steps=48"],
    "eval": ONE,
    "inspect": ["episodes=2", "factors=[grey]"],
    "explain": [*ONE, "methods=[mask]", "video=none"],
    "audit": [*ONE, "methods=[mask]", "checks=[localisation]"],
    "shortcuts": ["episodes=2", "factors=[grey]"],
    "record": ["episodes=2"],
    "forecast": ["factors=[grey]"],
    "monitor": ["episodes=8", "false_alarms=0.5"],
    "compare": [*ONE, "checks=[localisation]"],
    "quiz": ["episodes=4"],
    "intent": [*ONE, "intent.fit_episodes=2", "intent.check_episodes=0", "intent.branch_states=0"],
    "export": [],
}
# Where a command has this word, these sizes replace or join the others. A bare key is left out.
EXCEPTIONS = {
    "task=Atari": ["game_steps=10", "num_envs"],
    "train=MaskA3C": ["train.workers=1"],
    "$AGENT": ["game_steps=60"],
    "recipe=best": ["train.teacher.replay_episodes=2", "train.teacher.batch_episodes=2", "max_steps=192"],
    "runs/mine max_steps": ["train.teacher.replay_episodes=2", "max_steps=476184"],
    "runs/general": ["train.teacher.replay_episodes=2"],
    "runs/general resume": ["train.teacher.imitation_until_step=48", "max_steps=72"],
    "checkpoint=runs/NAME max_steps": ["max_steps=72"],
    "task=Outage": ["num_envs", "max_steps=60"],
    "task=Gym": ["game_steps=10"],
    "out=out/outage": ["episodes", "intent.fit_episodes", "intent.check_episodes", "intent.branch_states"],
    "audit policy=sb3": ["methods=[gradcam]", "checks=[randomisation]"],
    "recording=": ["episodes"],
    "policy=agent.onnx": ["methods=[occlusion]", "frames=3"],
    "seed=1,2,3": ["seed=1"],
    "answers=": ["episodes"],
}
ELSEWHERE = {
    "lerobot": "test_lerobot runs that page, with the real LeRobot",
    "sim=isaaclab": "test_isaaclab runs it, with the real Isaac Lab",
    "policy=rsl_rl": "likewise",
    "maskppo doctor": "test_isaacgym runs it",
    "maskppo isaacgymenvs": "test_isaacgymenvs runs it, on Python 3.8",
    "sim=isaacgym": "test_isaacgym runs it, over the double",
    "sim=mjwarp": "test_mjwarp runs it, where that is installed",
    "answers=collected": "test_pages answers a quiz in a browser, and scores it",
}

REFERENCE_FILES = {"011_banana": "objects/011_banana", "franka_description/robots": "panda"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").replace("python train.py", "maskppo train").splitlines()
    ours = [" ".join(line.split()) for line in lines if line.startswith("maskppo ")]
    return [line for line in ours if not any(words in line for words in ELSEWHERE)]


def shrunk(line):
    _, command, *arguments = shlex.split(line, comments=True)
    sizes = [*TINY[command], *(size for word, more in EXCEPTIONS.items() if word in line for size in more)]
    chosen = {size.partition("=")[0]: size for size in sizes}
    kept = [argument for argument in arguments if argument.partition("=")[0] not in chosen]
    return [command, *kept, *(size for size in chosen.values() if "=" in size)]


def provide(text, folder):
    """The files that these commands take for granted."""
    Image.new("RGB", (12, 9), "yellow").save(folder / "photo.jpg")
    Image.new("RGB", (12, 9), "blue").save(folder / "fish.png")
    (folder / "scans").mkdir()
    for name, length in (("banana", 0.15), ("brick", 0.07), ("cube", 0.05)):
        trimesh.creation.box((length, 0.045, 0.04)).export(folder / f"scans/{name}.glb")
    write_film(folder / "robot.mp4", np.random.default_rng(0).integers(256, size=(6, 96, 128, 3), dtype=np.uint8), 0.2)
    for run in ("NAME", "one", "other", "sweep/a"):
        if f"runs/{run.partition('/')[0]}" in text:
            maskppo("train", "recipe=quick", "num_envs=2", "max_steps=24", *ONE, f"run_dir=runs/{run}")
    if "policy=agent.onnx" in text:
        maskppo("export", "checkpoint=pretrained-ppo", "out=agent.onnx")
    if "sb3:model.zip" in text:
        registering = "import gymnasium\ngymnasium.register('Reach-v0', 'toy_envs:Patch')\n"
        (folder / "my_envs.py").write_text(registering)
        from toy_envs import Patch

        pytest.importorskip("stable_baselines3").PPO("CnnPolicy", Patch(), n_steps=64).save(folder / "model.zip")


@pytest.mark.parametrize(
    "page",
    [page if page == "README.md" else pytest.param(page, marks=pytest.mark.slow) for page in PAGES if commands(page)],
)
def test_its_commands_run_and_every_key_in_them_has_an_effect(page, tmp_path, monkeypatch, request, capsys):
    monkeypatch.chdir(tmp_path)
    provide("\n".join(commands(page)), tmp_path)
    # Those that need other people's data go last, since the test skips there without it.
    for line in sorted(commands(page), key=lambda line: any(name in line for name in ("$AGENT", *REFERENCE_FILES))):
        arguments = shrunk(line)
        for name, source in REFERENCE_FILES.items():
            if name in line:
                shutil.copytree(request.getfixturevalue("reference_data") / source, name, dirs_exist_ok=True)
        if "$AGENT" in line:
            agent = str(request.getfixturevalue("released"))
            arguments = [one.replace("$AGENT", agent) for one in arguments]
        maskppo(*arguments)
        assert "no effect" not in capsys.readouterr().err, line


@pytest.fixture(scope="module")
def readmes_program():
    """The names that its first half makes, and the source of its second."""
    pytest.importorskip("minigrid"), pytest.importorskip("stable_baselines3")
    (source,) = blocks("README.md", "python")
    assert len(source.splitlines()) <= 10
    making, _, inspecting = source.replace("10_000", "1").replace("n_steps=512", "n_steps=64").partition("inspector = ")
    names = {}
    exec(making, names)
    return names, inspecting


@pytest.mark.parametrize(
    "instead", [{}, {"model": "'agent.onnx'"}, {"make_env": "'robot.mp4'"}], ids=["sb3", "onnx", "video"]
)
def test_the_readmes_ten_lines_inspect_a_model_an_onnx_file_and_a_video(
    instead, readmes_program, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names, inspecting = readmes_program
    if "model" in instead:
        torch.onnx.export(
            Logits(names["model"].policy).eval(), (torch.zeros(1, 3, 84, 84),), "agent.onnx", verbose=False
        )
    write_film(tmp_path / "robot.mp4", [names["make_env"]().reset(seed=seed)[0] for seed in range(10)], 0.2)
    arguments = ", ".join(instead.get(name, name) for name in ("model", "make_env"))
    small = "game_steps=10, factors=['grey']" + ", episodes=2" * ("make_env" not in instead)
    exec("inspector = " + inspecting.replace("model, make_env", arguments).replace('mine")', f'mine", {small})'), names)
    result = read_json("out/mine/inspect.json")
    assert (tmp_path / "out/mine/index.html").exists() and result["audit"]["methods"]
    assert "grey" in result["forecast" if "make_env" in instead else "shortcuts"]["factors"]


class Logits(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.layers = torch.nn.Sequential(policy.features_extractor, policy.action_net)

    def forward(self, pictures):
        return self.layers(pictures / 255)


@pytest.mark.parametrize("page", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_its_links_lead_somewhere_and_no_figure_is_left_open(page):
    text = page.read_text()
    assert "@@" not in text
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (name, anchor)


def test_the_pages_that_the_source_points_to_exist():
    folders = [ROOT / name for name in ("isaac_maskppo", "tasks", "cfg", "tests")]
    files = [path for folder in folders for pattern in ("*.py", "*.yaml") for path in folder.rglob(pattern)]
    for path in (*files, ROOT / "environment-isaacgym.yml"):
        for page in re.findall(r"docs/[\w-]+\.md", path.read_text()):
            assert (ROOT / page).exists(), (path, page)


def test_every_picture_is_on_a_page():
    text = "".join(path.read_text() for path in PAGES.values())
    assert [path.name for path in (ROOT / "docs/images").iterdir() if f"images/{path.name}" not in text] == []
