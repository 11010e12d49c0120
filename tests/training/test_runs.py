"""Training, stopping, resuming and evaluating from the command line."""

import re
import shutil
import signal

import pytest
import torch
from filelock import FileLock
from helpers import SMALL_PICTURES, TINY, forked, logged, maskppo, read_json, wait_for
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import isaac_maskppo
from isaac_maskppo.assets import ASSET_ROOT, SHIPPED
from isaac_maskppo.explain.evaluation import evaluate
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.runs.run import Progress


def saved(run, name="last"):
    return torch.load(run / f"nn/{name}.pth", weights_only=True)


def same_weights(one, other):
    return all(torch.equal(value, other["model"][key]) for key, value in one["model"].items())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a run (é)"
    video = "capture_video=True", "capture_video_len=3", "capture_video_freq=100"
    named = "experiment=<b>x</b>", f"run_dir={folder}"
    maskppo("train", *TINY, SMALL_PICTURES, "max_steps=192", "seed=0", *video, *named)
    return folder


def test_a_run_folder_is_complete(run):
    assert [row["step"] for row in logged(run)] == list(range(24, 193, 24))
    assert 0 <= logged(run)[-1]["mask/policy_selected"] <= 1 and "mask/policy_selected" not in logged(run)[0]
    assert (saved(run)["version"], saved(run)["step"], saved(run, "best")["choices"]["recipe"]) == (1, 192, "quick")
    assert "max_steps: 192" in (run / "config.yaml").read_text()
    assert len(EventAccumulator(str(run / "summaries")).Reload().Scalars("success_rate")) == 8
    result = read_json(run / "eval.json")
    assert result["episodes"] == sum(result["outcomes"].values()) == 1
    assert set(result["baselines"]) == {"random", "teacher", "planner"}
    assert Image.open(run / "videos/clip_0000.gif").n_frames == 3
    page = (run / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>x" not in page and "data:image/gif" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))


@pytest.mark.parametrize(
    "stop", [signal.SIGKILL, *(pytest.param(one, marks=pytest.mark.system) for one in (signal.SIGINT, signal.SIGTERM))]
)
def test_a_stopped_run_resumes_to_the_very_same_weights(run, tmp_path, stop):
    seldom = [] if stop != signal.SIGKILL else ["save_seconds=0"]
    process = forked("train", *TINY, SMALL_PICTURES, "max_steps=192", "seed=0", *seldom, f"run_dir={tmp_path}")
    wait_for(lambda: len(logged(tmp_path)) >= 2, process)
    process.send_signal(stop)
    output = process.communicate()[0]
    assert "Traceback" not in output and 0 < saved(tmp_path)["step"] < 192
    if stop != signal.SIGKILL:
        assert process.returncode == 128 + stop and "Resume with checkpoint=" in output
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 168}\n{"step": 19')  # logged after the checkpoint, and cut short
    maskppo("train", f"checkpoint={tmp_path}/nn/last.pth", "rl_device=cpu")
    assert same_weights(saved(tmp_path), saved(run))
    assert [row["losses/c_loss"] for row in logged(tmp_path)] == [row["losses/c_loss"] for row in logged(run)]


def test_another_seed_gives_other_weights_and_default_folders_never_collide(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (1, 2):
        own = f"seed={seed}", "experiment=trial", "sigma=-3"
        maskppo("train", *TINY, SMALL_PICTURES, "train=PPO", "max_iterations=1", *own)
    first, second = saved(tmp_path / "runs/trial"), saved(tmp_path / "runs/trial_2")
    assert first["step"] == 24 and not same_weights(first, second)
    assert first["model"]["a2c_network.agent.head.log_sigma"].tolist() == pytest.approx([-3] * 3, abs=0.01)


def test_a_branch_keeps_the_best_checkpoint_and_leaves_the_original_alone(run, tmp_path):
    origin = shutil.copytree(run, tmp_path / "origin")
    best = saved(origin, "best")
    best["progress"]["score"] = 0.99
    torch.save(best, origin / "nn/best.pth")
    maskppo("train", f"checkpoint={origin}", "max_steps=216", f"run_dir={tmp_path}/branch")
    assert saved(tmp_path / "branch", "best")["progress"]["score"] == 0.99
    assert (saved(origin)["step"], saved(tmp_path / "branch")["step"], len(logged(tmp_path / "branch"))) == (
        192,
        216,
        9,
    )


def test_resuming_under_a_new_name_spares_the_original_whose_best_file_is_damaged(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    origin = shutil.copytree(run, tmp_path / "origin")
    (origin / "nn/best.pth").write_text("damaged")
    maskppo("train", "checkpoint=origin", "experiment=finetune", "max_steps=216")
    assert (saved(origin)["step"], saved(tmp_path / "runs/finetune", "best")["step"]) == (192, 216)


def test_test_true_evaluates_and_gives_the_runs_own_result(run, tmp_path):
    maskppo("train", "test=True", f"checkpoint={run}/nn/last.pth", "episodes=1", f"out={tmp_path}/new/out.json")
    assert read_json(tmp_path / "new/out.json")["outcomes"] == read_json(run / "eval.json")["outcomes"]


def test_a_normalised_value_is_loaded_in_reward_units(tmp_path):
    maskppo("train", *TINY, "max_iterations=1", "train.params.config.normalize_value=True", f"run_dir={tmp_path}")
    contents, obs = saved(tmp_path), isaac_maskppo.make(num_envs=2).reset()["obs"]
    mean, variance = (contents["model"].pop(f"value_mean_std.running_{name}").item() for name in ("mean", "var"))
    torch.save(contents, tmp_path / "raw.pth")
    value, raw = (isaac_maskppo.load_policy(path).act(obs).value for path in (tmp_path, tmp_path / "raw.pth"))
    assert variance < 0.9
    torch.testing.assert_close(value, raw * (variance + 1e-5) ** 0.5 + mean)


def test_the_pretrained_policy_grasps_by_sight():
    task, policy = isaac_maskppo.make(num_envs=50), isaac_maskppo.load_policy("pretrained")
    assert evaluate(task, policy, 100, 42)["success_rate"] >= 0.9
    act = policy.act
    policy.act = lambda obs: act({**obs, "camera": torch.zeros_like(obs["camera"])})
    assert evaluate(task, policy, 50, 42)["success_rate"] < 0.15


def test_the_robust_policy_grasps_whatever_the_colours():
    task = isaac_maskppo.make(num_envs=50, overrides=["task.randomize.all=1"])
    assert evaluate(task, isaac_maskppo.load_policy("pretrained-robust"), 50, 42)["success_rate"] >= 0.68


def test_the_novel_policy_grasps_the_object_in_its_picture():
    task, policy = isaac_maskppo.make("PandaGraspNovel", 50), isaac_maskppo.load_policy("pretrained-novel")
    assert evaluate(task, policy, 50, 42)["success_rate"] >= 0.76
    act = policy.act
    policy.act = lambda obs: act({**obs, "target": obs["target"].roll(1, 0)})
    assert evaluate(task, policy, 50, 42)["success_rate"] < 0.5


def test_the_novel_policys_name_opens_the_generalist_on_its_own_pool():
    novel, general = open_checkpoint("Pretrained-Novel"), open_checkpoint("pretrained-general")
    assert novel.path == general.path
    assert [one.config["task"]["pool"] for one in (novel, general)] == ["procedural", "procedural_and_dumbbell"]


def test_the_any_policys_name_opens_the_generalist_on_our_three_objects_and_trains_on(tmp_path):
    own = open_checkpoint("pretrained-any")
    assert own.path == open_checkpoint("pretrained-general").path
    few = "num_envs=2", "train.minibatches=1", "episodes=3", f"max_steps={own.step + 24}"
    maskppo("train", "checkpoint=pretrained-any", *few, f"run_dir={tmp_path}")
    assert set(read_json(tmp_path / "eval.json")["targets"]) <= {"dumbbell", "wrap", "tennis_case"}


def test_the_any_policy_goes_on_imitating_its_own_teacher(tmp_path):
    few = "num_envs=2", "train.minibatches=1", "episodes=1", f"max_steps={open_checkpoint('pretrained-any').step + 24}"
    teacher = "train.teacher.imitation_until_step=100%", "train.teacher.replay_episodes=2"
    maskppo("train", "checkpoint=pretrained-any", *few, *teacher, f"run_dir={tmp_path}")
    assert "losses/imitation" in logged(tmp_path)[-1]


def test_a_packed_checkpoint_has_no_moments_and_trains_on(run, tmp_path):
    maskppo("export", f"checkpoint={run}", f"out={tmp_path}/packed.pth")
    assert saved(run)["optimizer"]["state"] and not torch.load(tmp_path / "packed.pth")["optimizer"]["state"]
    maskppo("train", f"checkpoint={tmp_path}/packed.pth", "max_steps=216", f"run_dir={tmp_path}/tuned")
    assert saved(tmp_path / "tuned")["optimizer"]["state"]


def test_the_shipped_policies_stay_small():
    sizes = [(ASSET_ROOT / f"policies/{name}.pth").stat().st_size for name in SHIPPED]
    assert max(sizes) <= 10_000_000 and sum(sizes) <= 30_000_000


@pytest.mark.parametrize(("recipe", "total", "advised"), [("paper", 10**7, True), ("paper", 999, False)])
def test_a_long_paper_run_names_the_quick_recipe(capsys, recipe, total, advised):
    progress = Progress(0, total, recipe)
    for step in (100, 200):
        progress._started -= 10
        progress.update(step, "success 1%")
    printed = capsys.readouterr().out
    assert "Expected duration" in printed and ("recipe=quick" in printed) == advised


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["trian"], "Did you mean train?"),
        (["train", "task=PandaGraspDumbell"], "Did you mean PandaGraspDumbbell?"),
        (["train", "num_env=4"], "Did you mean num_envs?"),
        (["train", "+num_env=4"], "no setting num_env"),
        (["train", "mask_loss.reference=one"], "'ones' or 'learned'"),
        (["train", "max_steps=lots"], "max_steps='lots'"),
        (["train", "max_steps=1,2"], "cannot be read"),
        (["train", "headless"], "key=value"),
        (["train", "num_envs=0"], "num_envs=0"),
        (["train", "num_envs=16384", "train.params.config.horizon_length=1200"], "GB"),
        (["train", "train.params.config.minibatch_size=100", "num_envs=64"], "minibatch_size=96"),
        (["train", "rl_device=cuda:63"], "rl_device=cpu"),
        (["train", "checkpoint=absent.pth"], "No such file"),
        (["train", "task.target=cup"], "dumbbell"),
        (["train", *TINY, "run_dir=/dev/null/run"], "Cannot write"),
        (["train", *TINY, "train.params.config.learning_rate=1e30"], "diverged"),
        (["train", *TINY, "task.sim.gravity=[0,0,-1e12]"], "simulation diverged"),
        (["eval", "policy=still", "out=/dev/null"], "device"),
        (["intent", "checkpoint=pretrained", "num_envs=40"], "num_envs=32"),
        (["quiz", "checkpoint=pretrained", "invert_mask=true"], "invert_mask"),
        (["eval"], "checkpoint="),
        (["eval", "policy=still", "episodes=0"], "episodes=0"),
        (["eval", "policy=still", "invert_mask=true"], "no mask"),
        (["eval", "policy=still", "out=."], "is a folder"),
    ],
)
def test_a_mistake_gets_one_line(refused, arguments, expected):
    assert expected in refused(*arguments)


def test_no_display_is_explained(refused, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "headless=True" in refused("eval", "policy=still", "sim=mujoco", "headless=False")


def test_bad_checkpoints_are_named(refused, run, tmp_path):
    (tmp_path / "cut.pth").write_bytes((run / "nn/last.pth").read_bytes()[:100_000])
    (tmp_path / "text.pth").write_text("hello")
    torch.save({"model": {}}, tmp_path / "foreign.pth")
    torch.save({**saved(run), "version": 99}, tmp_path / "future.pth")
    for name, expected in [
        ("cut", "truncated"),
        ("text", "damaged"),
        ("foreign", "not written"),
        ("future", "Upgrade"),
    ]:
        assert expected in refused("eval", f"checkpoint={name}.pth")
    assert "does not fit" in refused("train", f"checkpoint={run}", "train=PPO")


def test_a_run_is_not_overwritten_or_shared(refused, run, monkeypatch):
    monkeypatch.setattr("isaac_maskppo.training.runs.folder.SECONDS_TO_WAIT", 0)
    before = (run / "nn/last.pth").read_bytes()
    assert "already holds a run" in refused("train", *TINY, f"run_dir={run}")
    assert "already holds a run" in refused("train", f"checkpoint={run}/nn/best.pth", "max_steps=216", f"run_dir={run}")
    with FileLock(run / ".lock"):
        assert "Another process" in refused("train", f"checkpoint={run}", "max_steps=216")
    assert (run / "nn/last.pth").read_bytes() == before
