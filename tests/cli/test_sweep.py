import pytest
import torch
from helpers import TINY, launch, read_json

from isaac_maskppo.cli.main import main
from isaac_maskppo.cli.sweep import expand


def test_a_sweep_is_every_combination_and_a_path_is_no_sweep():
    jobs = expand(["seed=range(1,3)", "train=ppo,MaskPPO", "run_dir=a,b (c)", "wandb_tags=[x,y]"])
    assert list(jobs) == ["seed_1-train_ppo", "seed_1-train_MaskPPO", "seed_2-train_ppo", "seed_2-train_MaskPPO"]
    assert jobs["seed_2-train_ppo"] == ["seed=2", "train=ppo", "run_dir=a,b (c)", "wandb_tags=[x,y]"]


@pytest.mark.system
def test_two_jobs_train_side_by_side_each_in_its_own_folder(tmp_path, refused):
    sweep = tmp_path / "a sweep, (é)"
    arguments = "--multirun", *TINY, "network=lite", "max_iterations=1", "train=PPO,MaskPPO", f"run_dir={sweep}"
    process = launch(*arguments, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", cwd=tmp_path)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    for variant in ("PPO", "MaskPPO"):
        assert torch.load(sweep / f"train_{variant}/nn/last.pth")["choices"]["train"] == variant
        assert read_json(sweep / f"train_{variant}/eval.json")["step"] == 24
    assert [path.name for path in tmp_path.iterdir()] == [sweep.name]
    assert "resume=true" in refused("train", *arguments)


@pytest.mark.slow
def test_submitit_runs_every_job_and_reports_one_that_fails(tmp_path):
    arguments = "-m", "task=Outage", "max_steps=30", "episodes=1", "train.gamma=0.9,7"
    process = launch(*arguments, "hydra/launcher=submitit_local", cwd=tmp_path)
    output = process.communicate()[0]
    assert process.returncode == 1 and "gamma_7" in output and "Traceback" not in output, output
    assert read_json(tmp_path / "runs/sweep/gamma_0.9/eval.json")["step"] == 30


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["train=PPO,MaskPO"], "Did you mean MaskPPO?"),
        (["seed=1,many"], "seed="),
        (["seed=1,2", "resume=true"], "run_dir"),
        (["seed=1,2", "policy=random"], "for evaluation"),
        (["seed=1,1"], "each value once"),
        (["seed=range(0,1000000000)"], "1,000 jobs"),
        (["seed=1,,2"], "Cannot sweep"),
        (["seed=1,2", "hydra/launcher=slurm"], "submitit_slurm"),
    ],
)
def test_a_mistake_is_refused_before_any_job_starts(refused, tmp_path, arguments, expected):
    assert expected in refused("train", "--multirun", *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("typed", "warnings"), [([], 0), (["sim_device=cuda:7"], 2)])
def test_the_check_of_the_jobs_warns_only_of_a_device_that_was_typed(capsys, typed, warnings):
    arguments = "task=Outage", "seed=1,2", "resume=true"  # refused for want of run_dir, after the check
    assert main(["train", "--multirun", *arguments, *typed]) == 1
    said = capsys.readouterr().err
    assert "run_dir" in said and said.count("sim_device has no effect") == warnings
