import signal

import psutil
import pytest
import torch
from helpers import launch, logged, maskppo, read_json, wait_for

import isaac_maskppo
from isaac_maskppo.training.a3c.update import A3cSettings, a3c_loss, advantages
from isaac_maskppo.training.config.compose import compose

BRIEF = "task=Atari", "recipe=quick", "rl_device=cpu", "train.workers=2", "train.games_per_worker=2", "episodes=1"
BRIEF += "task.step_limit=30", "train.rollout_length=5"


def saved(run):
    return torch.load(run / "nn/last.pth", weights_only=True)


def test_the_default_recipe_is_the_papers_table_1():
    cfg = compose(["task=Atari", "train=MaskA3C_MaskattL"]).values
    assert [cfg["train"][key] for key in ("workers", "learning_rate", "gamma")] == [30, 1e-4, 0.99]
    assert (cfg["max_steps"], cfg["mask_loss"]["threshold"], cfg["mask_loss"]["start_step"]) == (10**8, 0.1, "80%")


def test_advantages_and_loss_match_numbers_worked_out_on_paper():
    rewards, dones, values = (
        torch.tensor([[1.0], [0], [2]]),
        torch.tensor([[0], [1], [0]]),
        torch.tensor([[1.0], [2], [3], [4]]),
    )
    assert advantages(rewards, dones, values, 0.5, 0.5).flatten().tolist() == [0.5, -2, 1]
    section = {key: value for key, value in compose(["task=Atari"]).values["train"].items() if key[0] != "_"}
    settings = A3cSettings(**{**section, "gamma": 0.5})
    loss, _ = a3c_loss(torch.zeros(3, 1, 2), values, torch.zeros(3, 1, dtype=torch.long), rewards, dones, settings)
    log2 = 0.693147  # with the reward clipped, advantages are 0, -2 and 0
    assert loss.item() == pytest.approx(-2 * log2 + 0.25 * 4 - 0.01 * 3 * log2)


@pytest.mark.parametrize(
    ("variant", "masks"),
    [("A3C", ""), ("PolicyMaskA3C", "p"), ("ValueMaskA3C", "v"), ("MaskA3C", "pv"), ("MaskA3C_MaskattL", "pv")],
)
def test_each_variant_trains_and_is_evaluated(tmp_path, variant, masks):
    video = "capture_video=True", "capture_video_len=3"
    maskppo(
        "train", *BRIEF, *video, f"train={variant}", "max_steps=200", "mask_loss.start_step=0", f"run_dir={tmp_path}"
    )
    output = isaac_maskppo.load_policy(tmp_path, "cpu").act(torch.zeros(1, 1, 80, 80))
    assert "p" * (output.policy_mask is not None) + "v" * (output.value_mask is not None) == masks
    assert ("losses/mask_attention" in logged(tmp_path)[-1]) == variant.endswith("MaskattL")
    assert saved(tmp_path)["optimizer"]["step"] >= 15 and read_json(tmp_path / "eval.json")["episodes"] == 1
    assert (tmp_path / "report.html").exists() and (tmp_path / "nn/best.pth").exists()


@pytest.mark.slow
def test_it_learns_a_toy_game(tmp_path):
    toy = "task._target_=toy_games.Sides", "train.games_per_worker=8", "train.learning_rate=2e-3", "episodes=100"
    maskppo("train", *BRIEF, *toy, "train=MaskA3C", "max_steps=8000", f"run_dir={tmp_path}")
    assert read_json(tmp_path / "eval.json")["mean_score"] > 0.95


@pytest.mark.slow
def test_the_mask_loss_lowers_the_masks_of_the_authors_agent(released, tmp_path):
    loss = "train=MaskA3C_MaskattL", "mask_loss.start_step=0", "mask_loss.weight=1"
    maskppo("train", *BRIEF, *loss, f"checkpoint={released}", "max_steps=600", f"run_dir={tmp_path}")
    obs = isaac_maskppo.make("Atari", 1, rl_device="cpu").reset()["obs"]
    before, after = (isaac_maskppo.load_policy(path, "cpu").act(obs) for path in (released, tmp_path))
    assert after.policy_mask.mean() < before.policy_mask.mean() and after.value_mask.mean() < before.value_mask.mean()


@pytest.mark.system
@pytest.mark.parametrize("ending", ["stop", "killed parent", pytest.param("killed worker", marks=pytest.mark.slow)])
def test_no_process_outlives_a_run_and_it_can_be_resumed(tmp_path, ending):
    process = launch(*BRIEF, "save_seconds=0", f"run_dir={tmp_path}")
    wait_for(lambda: len(logged(tmp_path)) >= 2, process)
    family = psutil.Process(process.pid).children(recursive=True)
    workers = [member for member in family if member.ppid() != process.pid]
    assert len(workers) == 2
    if ending == "stop":
        for member in (process, *workers):  # as a terminal does
            member.send_signal(signal.SIGINT)
    else:
        (process if ending == "killed parent" else workers[0]).kill()
    output = process.communicate(timeout=60)[0]
    assert process.returncode == {"stop": 130, "killed parent": -9, "killed worker": 1}[ending]
    assert "Traceback" not in output and ("stopped: it was killed" in output) == (ending == "killed worker")
    assert [one for one in psutil.wait_procs(family, timeout=1)[1] if one.status() != psutil.STATUS_ZOMBIE] == []
    step, updates = saved(tmp_path)["step"], saved(tmp_path)["optimizer"]["step"]
    maskppo("train", f"checkpoint={tmp_path}", f"max_steps={step + 20}", "rl_device=cpu")
    assert saved(tmp_path)["step"] > step > 0 and saved(tmp_path)["optimizer"]["step"] > updates


def test_a_worker_that_diverges_is_reported(refused):
    assert "diverged" in refused("train", *BRIEF, "train.learning_rate=1e30", "max_steps=10000")


FAST = "task=Atari", "recipe=fast", "rl_device=cpu", "train.games=3", "train.rollout_length=4", "task.step_limit=10"


def test_the_fast_recipe_trains_with_workers_and_resumes_without(tmp_path):
    chosen = "train=MaskA3C_MaskattL", "mask_loss.start_step=0", "train.workers=2", "episodes=1"
    maskppo("train", *FAST, *chosen, "max_steps=24", f"run_dir={tmp_path}")
    assert "losses/mask_attention" in logged(tmp_path)[-1]
    before = saved(tmp_path)["model"]
    maskppo("train", f"checkpoint={tmp_path}", "max_steps=36", "train.workers=1", "rl_device=cpu")
    after = saved(tmp_path)["model"]
    assert before["camera_extractor.background"].any()
    assert after["camera_extractor.background"].equal(before["camera_extractor.background"])
    assert not after["policy.linear.weight"].equal(before["policy.linear.weight"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ([*FAST, "task.stack=null"], "Set task.stack=4"),
        ([*FAST, "train.workers=4"], "more than the 3 games"),
        ([*FAST, "train.minibatches=13"], "a rollout's 12 steps"),
        ([*BRIEF, "task.stack=4"], "task.stack is for recipe=fast"),
    ],
)
def test_settings_that_do_not_fit_the_recipe_are_refused(refused, settings, words):
    assert words in refused("train", *settings)
