"""The audit, on tiny hand-built agents whose true dependence is known."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import maskppo, read_json

from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.method import Method
from isaac_maskppo.explain.audit.deletion import surviving
from isaac_maskppo.explain.audit.procedure import AuditOptions, run_checks
from isaac_maskppo.explain.audit.survey import localisation, shape_of
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.models.heads import CategoricalHead
from isaac_maskppo.models.masked_branch import MaskedBranch
from isaac_maskppo.models.memory import ConvLSTM
from isaac_maskppo.models.policy import NetworkPolicy

CELLS = 8


class Cues:
    """One step. A cue, somewhere in the left half, is red or green: say which. A blue decoy is in the right half."""

    num_envs, backend = 100, "toy"
    observation_space = spaces.Box(0, 1, (3, 4 * CELLS, 4 * CELLS), np.float32)
    action_space = spaces.Discrete(2)

    def begin_evaluation(self, seed, episodes):
        self.random = torch.Generator().manual_seed(seed)

    def reset(self):
        envs = torch.arange(self.num_envs)
        rows, columns, other = torch.randint(3, (3, self.num_envs), generator=self.random)
        self.colour = torch.randint(2, (self.num_envs,), generator=self.random)
        cells = torch.zeros(self.num_envs, 3, CELLS, CELLS)
        cells[envs, self.colour, 3 * rows, columns] = cells[envs, 2, 3 * other, 7] = 1
        self.obs = torch.nn.functional.interpolate(cells, scale_factor=4)
        return {"obs": self.obs}

    def step(self, actions):
        won = (actions == self.colour).float()
        return self.reset(), won, torch.ones(self.num_envs), {"won": won}

    def segment(self):
        return {"image": self.obs[:, :2].sum(1) > 0}

    def episode_record(self, info, env):
        return {"score": float(info["won"][env]), "success": bool(info["won"][env])}


class Wired(MaskedActorCritic):
    """Reads the cue's colour whatever its mask shows, for a sigmoid is never quite zero."""

    grid = Grid((CELLS, CELLS), 4, 1.5)

    def __init__(self, attention):
        super().__init__()
        self.memory, self.head = ConvLSTM(3, 3), CategoricalHead()
        self.policy, self.value = MaskedBranch(3, CELLS**2, 2, True), MaskedBranch(3, CELLS**2, 1, False)
        for weight in (*self.memory.parameters(), *self.policy.parameters()):
            weight.data.zero_()
        self.memory.conv.weight.data[9:, :3, 1, 1] = 3 * torch.eye(3)
        self.policy.features.weight.data[:2, :2, 0, 0] = 10 * torch.eye(2)
        self.policy.features.bias.data[:] = -0.5
        self.policy.linear.weight.data.view(2, -1, 32)[..., :2] = torch.eye(2)[:, None]
        self.policy.attention.weight.data[0, :, 0, 0] = 30 * torch.tensor(attention)
        self.policy.attention.bias.data[:] = -3

    def encode(self, obs):
        return torch.nn.functional.avg_pool2d(obs, 4), None


def audited(attention, methods=("mask",), checks=("localisation", "deletion", "inversion", "randomisation")):
    options = AuditOptions(methods=methods, checks=checks, frames=6)
    return run_checks(Inspection(Subject(NetworkPolicy(Wired(attention))), Cues()), 100, options, say=str).result


def test_an_honest_mask_is_supported():
    result = audited([1, 1, 0])
    mask = result["methods"]["mask"]
    assert result["verdict"]["supported"] and not result["verdict"]["warnings"]
    assert result["undisturbed"]["mean"] == result["inversion"]["mean"] == mask["pointing"] == 1
    assert mask["success_drop_top20"] < 0.65 < 0.8 < mask["success_drop_random20"]
    assert result["randomisation"]["mask"][0]["mean"] == pytest.approx(1)  # the output layer comes after the mask


def test_an_environment_that_may_be_a_robot_is_never_played_with_an_altered_mask(monkeypatch):
    monkeypatch.setattr(NetworkPolicy, "with_policy_mask", lambda *_: pytest.fail("the policy was altered"))
    task, options = Cues(), AuditOptions(methods=["mask"], checks=["deletion", "inversion"])
    result = run_checks(Inspection(Subject(NetworkPolicy(Wired([1, 1, 0])), task), task), 100, options, say=str).result
    assert list(result["deletion"]) == ["pixels"] and len(result["skipped"]) == 2 and result["verdict"]["supported"]


def test_a_misleading_mask_is_caught_while_other_methods_find_the_cue():
    result = audited([0, 0, 1], ("mask", "greydanus", "integrated_gradients"))
    assert result["undisturbed"]["mean"] == 1 and result["verdict"]["supported"] is False
    warnings = " ".join(result["verdict"]["warnings"])
    assert "no better than chance" in warnings and "regions of the picture matter no more" in warnings
    assert [figures["pointing"] for figures in result["methods"].values()] == [0, 1, 1]
    assert "Ahead of the mask in pointing: Greydanus, integrated gradients." in result["verdict"]["findings"]


@pytest.mark.parametrize("colour", [0, 1])
def test_the_page_pictures_a_frame_on_which_the_map_shows_something(colour):
    one_colour = Method("one_colour", lambda probe: probe.obs[:, colour])
    options = AuditOptions(methods=[one_colour], checks=["localisation"], frames=12)
    audit = run_checks(Inspection(Subject(NetworkPolicy(Wired([1, 1, 0]))), Cues()), 100, options, say=str)
    assert audit.glimpses["one_colour"].values.any()


def test_deletion_alone_catches_it_without_any_segmentation():
    assert audited([0, 0, 1], checks=["deletion"])["verdict"]["supported"] is False


def test_a_flat_mask_is_called_flat_and_scores_chance():
    result = audited([0, 0, 0], checks=["localisation"])
    mask = result["methods"]["mask"]
    assert "is flat" in result["verdict"]["warnings"][0] and result["verdict"]["supported"] is None
    assert (mask["pointing"], mask["mass"]) == pytest.approx((mask["pointing_chance"], mask["mass_chance"]))


def test_measures_match_numbers_worked_out_on_paper():
    maps, cover = torch.zeros(2, 4, 4), torch.zeros(2, 4, 4)
    cover[:, 0, 0], maps[:, 0, 0], maps[0, 1, 1], maps[1, 2, 1] = 0.5, 1, 3, 3
    found = {name: values.tolist() for name, values in localisation(maps, cover).items()}
    assert found == {
        "pointing": [1, 0],
        "pointing_chance": [0.25] * 2,
        "strict_pointing": [0, 0],
        "strict_pointing_chance": [1 / 16] * 2,
        "mass": [0.125] * 2,
        "mass_chance": [1 / 32] * 2,
    }
    assert shape_of(torch.stack([cover[0], torch.ones(4, 4)]))["sparseness"].tolist() == [15 / 16, 0]
    ranked = torch.arange(100.0).view(1, 10, 10)
    assert torch.equal(surviving(ranked, "drop", 20), ranked < 80)
    assert torch.equal(surviving(ranked, "keep", 5), ranked >= 95)


def test_the_command_audits_the_grasper(tmp_path, open_page):
    checks = "checks=[localisation,counterfactual]", "methods=[mask,Center]"
    maskppo("audit", "checkpoint=pretrained", "episodes=8", *checks, f"out={tmp_path}")
    result = read_json(tmp_path / "audit.json")
    mask, centre = result["methods"]["mask"], result["methods"]["centre"]
    assert mask["pointing"] > 0.9 and mask["pointing_first_frame"] >= centre["pointing_first_frame"]
    removed, _, added, _ = result["counterfactual"]
    assert removed["score_with"]["mean"] == added["score_without"]["mean"] == 0 < added["score_with"]["mean"]
    assert added["policy_mask_on_change"]["with"]["mean"] > added["policy_mask_on_change"]["without"]["mean"] + 0.3
    assert removed["after"][0]["value"]["mean"] < -0.3 and added["after"][0]["value"]["mean"] > 0.1
    page = open_page(tmp_path / "audit.html")
    assert page.locator("table").count() == 3 and page.inner_text("h1 + p") == result["verdict"]["summary"]
    assert "A fixed blob in the centre also points" in page.inner_text(".caveat")
    assert "8 held-out episodes" in page.inner_text("body") and page.locator("a[href='#shortcuts']").count() == 1
    assert (tmp_path / "audit_pointing.csv").read_text().startswith("method,pointing,first frame")


def test_the_command_audits_atari(released, tmp_path):
    brief = "episodes=2", "game_steps=12", "frames=3", "edit.kind=paste", "edit.step=4"
    maskppo("audit", f"checkpoint={released}", *brief, "methods=[mask,gradcam]", f"out={tmp_path}")
    result = read_json(tmp_path / "audit.json")
    assert result["methods"]["mask"]["pointing"] is None and "score_drop_top20" in result["methods"]["mask"]
    assert result["counterfactual"][0]["after"][0]["policy_mask"]["mean"] > 0 and (tmp_path / "deletion.png").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["audit", "checkpoint=pretrained", "episodes=1"], "out=DIR"),
        (["audit", "out=x"], "checkpoint="),
        (["audit", "checkpoint=pretrained", "methods=[lime]"], "'greydanus'"),
        (["explain", "checkpoint=pretrained", "episodes=1", "edit.kind=remove", "edit.object=cup"], "tennis_case"),
        (["explain", "checkpoint=pretrained", "episodes=1", "edit.kind=paste"], "Say what to paste"),
        (["explain", "checkpoint=pretrained", "episodes=1000"], "limit is 500"),
        (["export", "checkpoint=pretrained", "out=agent.pt"], "FILE.onnx"),
    ],
)
def test_a_mistake_gets_one_line(refused, arguments, expected):
    assert expected in refused(*arguments)
