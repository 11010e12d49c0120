"""That the baselines do the same work as we do. Nothing here depends on a time."""

import pytest
import torch
from helpers import maskppo, read_json

from isaac_maskppo.bench import gpu_check, learning, simulation
from isaac_maskppo.bench.plain_network import PlainNetwork
from isaac_maskppo.bench.timing import stage
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings


@pytest.fixture(params=[{"size": "paper"}, {"size": "fast"}, {"size": "fast", "pooling": True}])
def network_and_obs(request):
    obs = {key: torch.randint(256, (6, 32, 32, 3), dtype=torch.uint8) for key in ("camera", "target")}
    obs["target"][:] = obs["target"][0].clone()
    network = GraspNetwork(NetworkSettings(**request.param), dict.fromkeys(obs, (32, 32, 3)), 3)
    network.calibrate(obs)
    return network, obs


def test_the_plain_network_computes_what_ours_does(network_and_obs):
    network, obs = network_and_obs
    state, starts = tuple(torch.randn(2, 2, network.memory.hidden_channels, 4, 4)), torch.tensor([1, 0, 0, 0, 1, 0])
    ours, plain = network(obs, state, 3, starts), PlainNetwork(network)(obs, state, 3, starts)
    torch.testing.assert_close((ours.policy.output, ours.value.output), plain)


def test_the_loop_over_cells_computes_what_ours_does(network_and_obs):
    network, obs = network_and_obs
    maps, context, *_ = network.perceive(obs)
    result = network.value(maps, context)
    looped = learning.outputs_one_cell_at_a_time(network.value, maps, context)
    torch.testing.assert_close(network.value.outputs_without_each_cell(result, result.mask), looped)


def test_a_ratio_is_the_median_over_paired_rounds():
    found = stage("steps/s", 100, [1, 2, 4], [5, 6, 8])
    assert (found["ours"], found["ratio"], found["range"]) == (50, 3, [2, 5])


@pytest.mark.system
def test_without_gl_the_simulations_baselines_are_null_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "SOFTWARE_GL", ("no such gl",))
    monkeypatch.setattr(simulation, "ENVS", 2)
    monkeypatch.setattr(learning, "UPDATE_ROUNDS", 1)
    monkeypatch.setattr(learning, "MASK_LOSS_ROUNDS", 1)
    maskppo("bench", "num_envs=2", "network=lite", "sim=mujoco", f"out={tmp_path}/bench.json")
    result = read_json(tmp_path / "bench.json")
    assert list(result["ratios"]) == ["camera", "env", "update", "mask_loss"]
    assert [name for name, ratio in result["ratios"].items() if ratio is None] == ["camera", "env"]
    assert "libosmesa6" in result["reasons"]["env"] and result["stages"]["env"]["ours"] > 0
    assert result["peak_memory_bytes"] > 1e8 and result["hardware"]["cores"] >= 1


@pytest.mark.slow
def test_the_gpu_checks_file_has_each_part_and_a_failure_does_not_stop_it(tmp_path):
    assert not gpu_check.check(tmp_path / "check.json", ["mujoco"], sizes=[2, 10**6])
    report = read_json(tmp_path / "check.json")
    assert report["versions"]["torch"] and set(report["conformance mujoco"].values()) == {"ok"}
    assert list(report["steps_per_second mujoco 2"]) == ["simulating", "and acting", "and learning"]
    assert "num_envs" in report["steps_per_second mujoco 1000000"]["error"]
