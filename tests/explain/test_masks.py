"""The fast network's masks lie on what they use, and every run tests its own."""

import re

import numpy as np
import pytest
import torch
from helpers import TINY, maskppo, read_json
from test_audit import Cues, Wired
from toy import toy_agent

import isaac_maskppo
from isaac_maskppo.cli.main import main
from isaac_maskppo.explain.audit.deletion import check_mask, judge_mask
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.models.mask_score import ContrastScore
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.ppo.agent import MaskPPOAgent


def test_no_weights_make_a_thing_darker_than_its_plain_background():
    for _ in range(100):
        score = ContrastScore(6)
        score.weight.data.normal_(0, 10 ** float(-2 * torch.rand(())))
        score.bias.data.normal_(0, 3)
        covered = int(torch.randint(1, 32, ()))  # of 64 cells
        background, thing = torch.randn(2, 6, 1, 1)
        logits = score(torch.where(torch.arange(64) < covered, thing, background))[0]
        assert logits[0] > logits[-1]


def test_a_stored_linear_score_scores_as_it_did():
    score = ContrastScore(2)
    score.load_state_dict({"weight": torch.tensor([1.0, -2.0]).view(1, 2, 1, 1), "bias": torch.tensor([0.5])})
    assert score(torch.tensor([[[1.0, 0.0]], [[1.0, 3.0]]])).tolist() == [[4 * -0.5, 4 * -5.5]]


def test_a_run_with_a_linear_score_trains_on_with_it(tmp_path):
    before = open_checkpoint("pretrained-robust")
    few = "num_envs=2", "train.minibatches=1", "episodes=1", "train.true_critic.alone_until_step=0"
    maskppo("train", "checkpoint=pretrained-robust", *few, f"max_steps={before.step + 24}", f"run_dir={tmp_path}")
    key = "a2c_network.agent.policy.attention.weight"
    old, new = before.state["model"][key], open_checkpoint(tmp_path).state["model"][key]
    assert new.shape == old.shape == (1, 32, 1, 1) and 0 < (new - old).abs().max() < 0.01


def test_rl_games_own_agent_restores_a_linear_score_with_its_optimiser(tmp_path):
    def agent_of(linear):
        needed = {"lr_schedule": None, "normalize_input": False, "normalize_advantage": True, "clip_value": False}
        needed.update(entropy_coef=0, bounds_loss_coef=0, max_epochs=1 if linear else 2)
        agent = toy_agent(tmp_path, network={"size": "fast"}, algo="a2c_continuous", **needed)
        for module in agent.model.modules():
            if linear and isinstance(module, ContrastScore):
                module.weight.data = module.weight.data[:1].clone()
        return agent

    earlier, later = agent_of(linear=True), agent_of(linear=False)
    earlier.train()
    later.set_full_state_weights(earlier.get_full_state_weights())
    later.train()
    assert later.epoch_num == 2 and len(later.model.a2c_network.agent.policy.attention.weight) == 1


@pytest.mark.parametrize(("attention", "supported"), [([1, 1, 0], True), ([0, 0, 1], False)])
def test_the_short_test_tells_an_honest_mask_from_a_misleading_one(attention, supported):
    assert check_mask(Inspection(Subject(NetworkPolicy(Wired(attention))), Cues()), 300)["supported"] is supported


@pytest.mark.parametrize(
    ("rates", "wrong", "most"),
    [((0.7, 0.7, 0.05), True, 0.05), ((0.1, 0.7, 0.05), False, 0), ((0.05, 0.05, 0.05), False, 0.02)],
    ids=["a useless mask", "a true mask", "a blind agent"],
)
def test_the_short_test_is_seldom_wrong(rates, wrong, most):
    random = np.random.default_rng(0)
    verdicts = [judge_mask(*(random.random((3, 128)) < np.array(rates)[:, None]) * 1.0, True) for _ in range(300)]
    assert np.mean([verdict["supported"] is wrong for verdict in verdicts]) <= most


def test_a_run_says_what_its_test_found_and_plain_ppo_has_none(tmp_path, capsys):
    few = *(key for key in TINY if not key.startswith("episodes")), "max_iterations=1"
    maskppo("train", *few, "episodes=6", f"run_dir={tmp_path}/masked")
    found = read_json(tmp_path / "masked/eval.json")["mask_check"]
    assert found["supported"] is None and found["episodes"] == 6 and "cannot judge" in found["text"]
    assert found["text"] in capsys.readouterr().out
    assert "A short deletion test cannot judge" in (tmp_path / "masked/report.html").read_text()
    maskppo("train", *few, "episodes=1", "train=PPO", f"run_dir={tmp_path}/plain")
    assert "mask_check" not in read_json(tmp_path / "plain/eval.json")


@pytest.mark.system
def test_the_quick_recipe_learns_to_grasp_with_its_mask_on_the_dumbbell(tmp_path):
    """The first steps of a seed on which a linear score learned a hole."""
    short = "recipe=quick", "seed=4", "max_steps=9216", "episodes=64", "rl_device=cpu"
    maskppo(
        "train", *short, "mask_loss.start_step=25804", "train.params.config.lr_schedule=null", f"run_dir={tmp_path}"
    )
    result = read_json(tmp_path / "eval.json")
    assert result["success_rate"] >= 0.5 and result["mask_check"]["supported"] is True
    inspector = isaac_maskppo.Inspector(tmp_path, isaac_maskppo.make(num_envs=32, rl_device="cpu"))
    audit = inspector.audit(tmp_path / "audit", methods=["mask"], checks=["localisation"], episodes=32)
    assert audit["methods"]["mask"]["strict_pointing"] >= 0.85


def test_the_central_command_says_how_long_it_will_take_before_its_first_update(tmp_path, capsys, monkeypatch):
    def stop(agent):
        raise KeyboardInterrupt

    monkeypatch.setattr(MaskPPOAgent, "queue_epoch", stop)
    main(["train", "task=PandaGraspDumbbell", "train=MaskPPO_MaskattL", "num_envs=2", f"run_dir={tmp_path}"])
    assert re.search(r"steps will take roughly [\d.]+ (hours|days).*recipe=quick", capsys.readouterr().out)
