import signal

import numpy as np
import pytest
import torch
from helpers import launch, logged, maskppo, read_json, wait_for

import isaac_maskppo
from isaac_maskppo.tasks.outage.task import ALLOCATIONS, PROBABILITIES, allocation_of, exact_q_by_type


def saved(run):
    return torch.load(run / "nn/last.pth", weights_only=True)


def same(one, other):
    return all(torch.equal(value, other[key]) for key, value in one.items())


def test_the_exact_solver_matches_the_reference(reference_data):
    for gamma, table in read_json(reference_data / "outage_exact.json")["gamma"].items():
        assert len(table["rows"]) == 10
        for row in table["rows"]:
            found = exact_q_by_type(float(gamma))[tuple(row["allocation"])]
            np.testing.assert_allclose(
                [*found, found @ PROBABILITIES], [*row["q_by_type"], row["q"]], atol=1e-9, rtol=0
            )


@pytest.mark.parametrize(
    ("action", "allocation"),
    [
        ([0.1, 0.9, 0.5], (15, 15, 15)),
        ([0.0, 0.9, 0.5], (10, 20, 15)),  # zero is not positive
        ([0.5, -0.2, -0.2], (20, 15, 10)),  # a tie for second goes to the lower area
        ([1.0, -0.2, 1.0], (20, 5, 20)),
        ([-0.3, -0.3, -0.3], (15, 15, 15)),
    ],
)
def test_table_2(action, allocation):
    assert allocation_of(action) == allocation


def test_the_task_pays_what_the_solver_expects_of_a_first_step():
    task, first_rewards = isaac_maskppo.make("Outage", 3000), exact_q_by_type(0.0)
    for allocation in (ALLOCATIONS[0], ALLOCATIONS[-1]):
        task.reset()
        _, reward, _, info = task.step(task.actions_for(allocation)[0].expand(3000, 3))
        by_type = [info["type"] == kind for kind in (1, 2, 3, 4)]
        assert [rows.float().mean() for rows in by_type] == pytest.approx(PROBABILITIES, abs=0.03)
        assert [reward[rows].mean() for rows in by_type] == pytest.approx(first_rewards[allocation], abs=0.08)


@pytest.mark.slow
def test_the_papers_experiment_recovers_the_exact_values(tmp_path, refused):
    maskppo("train", "task=Outage", "train=DDPG_StateWise", "episodes=100", "run_dir=run")
    maskppo("intent", "checkpoint=run", "alternative=[20,15,10]", "out=intent")
    result = read_json(tmp_path / "intent/intent.json")
    assert result["actions"][1]["action"] == [20, 15, 10] and (tmp_path / "intent/intent.png").exists()
    for action in result["actions"]:
        assert [group["name"] for group in action["groups"]] == ["type 1", "type 2", "type 3", "type 4"]
        assert [group["probability"] for group in action["groups"]] == pytest.approx(PROBABILITIES, abs=0.06)
        assert np.abs(np.array([group["q"] for group in action["groups"]]) - action["exact"]).mean() < 0.25
        assert abs(action["gap"]) < 0.05 * action["q"]
    assert (tmp_path / "run/report.html").read_text().count("data:image/png") == 2
    assert "Choose from: [15,15,15]" in refused("intent", "checkpoint=run", "alternative=[45,0,0]", "out=x")
    assert "maskppo intent" in refused("explain", "checkpoint=run", "out=x")


@pytest.mark.system
def test_critics_never_change_the_agent_and_a_stopped_run_resumes_exactly(tmp_path):
    brief = "task=Outage", "max_steps=600", "episodes=2"
    for name, options in {"with": [], "without": ["train=DDPG"], "own": ["train.statewise.own_targets=true"]}.items():
        maskppo("train", *brief, *options, f"run_dir={tmp_path / name}")
        assert same(saved(tmp_path / name)["model"], saved(tmp_path / "with")["model"])
    critics = saved(tmp_path / "with")["statewise"]["network"]
    assert not same(saved(tmp_path / "own")["statewise"]["network"], critics)
    process = launch(*brief, f"run_dir={tmp_path}/stopped")
    wait_for(lambda: len(logged(tmp_path / "stopped")) >= 2, process)
    process.send_signal(signal.SIGTERM)
    assert "Stopped" in process.communicate()[0]
    maskppo("train", f"checkpoint={tmp_path}/stopped")
    assert same(saved(tmp_path / "stopped")["statewise"]["network"], critics)


def test_a_users_own_groups_replace_the_types_and_survive_a_resume(tmp_path):
    (tmp_path / "mine.yaml").write_text("under 1.5e2: {damage: [null, 1.5e2]}\nmore: {damage: [150, null]}")
    maskppo("train", "task=Outage", "max_steps=60", "episodes=2", f"groups={tmp_path}/mine.yaml", f"run_dir={tmp_path}")
    maskppo("train", f"checkpoint={tmp_path}", "max_steps=90")
    maskppo("intent", f"checkpoint={tmp_path}", f"out={tmp_path}")
    (action,) = read_json(tmp_path / "intent.json")["actions"]
    assert [group["name"] for group in action["groups"]] == ["under 1.5e2", "more"] and "exact" not in action
