"""Two gloo ranks on loopback, started by the real torchrun."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, TINY, logged, maskppo, read_json, wait_for

SMALL = (*TINY, "network=lite", "sim=mujoco", "multi_gpu=True")  # 48 steps an epoch, on two ranks


@pytest.fixture
def torchrun():
    started = []

    def start(folder, *arguments, restarts=0):
        launcher = ["--nproc_per_node=2", f"--max_restarts={restarts}", "--standalone", "--local_addr=127.0.0.1"]
        command = [sys.executable, "-m", "torch.distributed.run", *launcher, ROOT / "tests/spying_rank.py", folder]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [*map(str, command), *SMALL, f"run_dir={folder}/run", *arguments]
        started.append(subprocess.Popen(command, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, **options))
        return started[-1]

    yield start
    for process in started:
        process.terminate()


@pytest.mark.slow
def test_ranks_agree_and_recover_after_one_is_killed(tmp_path, torchrun):
    moving = "train.params.config.normalize_value=True", "train.params.config.lr_schedule=adaptive"
    process, run = torchrun(tmp_path, "max_steps=768", "save_seconds=0", *moving, restarts=2), tmp_path / "run"
    wait_for(lambda: len(logged(run)) >= 2, process)
    os.kill(int((tmp_path / "pid1").read_text()), signal.SIGKILL)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0 and output.count("Resuming from step") == 1, output

    first, second = (torch.load(tmp_path / f"rank{rank}.pth") for rank in (0, 1))
    written = torch.load(run / "nn/last.pth")
    assert any("running_mean" in key for key in first["model"])
    for key, value in first["model"].items():
        assert torch.equal(value, second["model"][key]) and torch.equal(value, written["model"][key]), key
    assert first["frame"] == second["frame"] == read_json(run / "eval.json")["step"] == 768
    losses = [rank["metrics"]["losses/mask_attention"] for rank in (first, second)]
    assert min(losses) > 0 and logged(run)[-1]["losses/mask_attention"] == pytest.approx(sum(losses) / 2)
    assert "losses/mask_attention" not in logged(run)[0]
    assert not torch.equal(first["obs"]["camera"], second["obs"]["camera"])
    assert not torch.equal(first["noise"], second["noise"])
    assert [row["step"] for row in logged(run)] == list(range(48, 769, 48))
    assert output.count("Report:") == 1


@pytest.mark.system
def test_a_signal_to_any_rank_saves_the_run_and_one_process_can_go_on(tmp_path, torchrun):
    process, run = torchrun(tmp_path, "max_steps=1e6"), tmp_path / "run"
    wait_for(lambda: logged(run), process)
    os.kill(int((tmp_path / "pid1").read_text()), signal.SIGTERM)
    assert process.communicate(timeout=120)[0].count("Resume with checkpoint=") == 1
    step = torch.load(run / "nn/last.pth")["step"]
    assert step == logged(run)[-1]["step"]
    maskppo("train", *SMALL[:-1], f"max_steps={step + 24}", f"run_dir={run}", "resume=true")
    assert [row["step"] for row in logged(run)[-2:]] == [step, step + 24]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["multi_gpu=True"], "torchrun"),
        (["multi_gpu=True", "task=Atari"], "for PPO"),
        (["network=lite", "task=Outage"], "for PPO"),
        (["network=paper", "checkpoint=pretrained"], "trained with network=lite"),
        (["resume=true"], "run_dir"),
    ],
)
def test_a_mistake_gets_one_line(refused, arguments, expected):
    assert expected in refused("train", *arguments)


def test_a_requeued_job_finds_its_own_run_and_no_other(tmp_path, monkeypatch, refused, capsys):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    command = "train", "task=Outage", "max_steps=30", "episodes=1"
    maskppo(*command)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    maskppo(*command)
    assert "/nn/last.pth is at step 30," in capsys.readouterr().out
    (run,) = (tmp_path / "runs").iterdir()
    assert "already holds a run" in refused(*command, "seed=3", f"run_dir={run}")
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    maskppo(*command)
    assert len(list((tmp_path / "runs").iterdir())) == 2
