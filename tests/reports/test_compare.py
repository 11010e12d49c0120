import csv
import dataclasses

import pytest
from helpers import TINY, maskppo, read_json

from isaac_maskppo.cli.compare import _training_log
from isaac_maskppo.explain.comparison import summarise_variants
from isaac_maskppo.reports.comparison import conclusion, learning_curves, variant_labels
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.ppo.learner import SUCCESS
from isaac_maskppo.training.runs.differences import variant_names
from isaac_maskppo.utils.intervals import score_estimate
from isaac_maskppo.utils.privacy import public_names
from isaac_maskppo.utils.tree import put


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my runs")
    for name, train, seed in (("<b>x", "PPO", 1), ("seed=2", "PPO", 2), ("masked", "MaskPPO", 1)):
        maskppo("train", *TINY, "max_iterations=1", f"train={train}", f"seed={seed}", f"run_dir={folder / name}")
    return folder


def test_a_folder_of_runs_becomes_a_table_by_variant(sweep, tmp_path, open_page):
    maskppo("compare", sweep, "pretrained", "episodes=6", f"out={tmp_path}")
    maskppo("eval", "checkpoint=pretrained", "episodes=6", f"out={tmp_path}/eval.json")
    result = read_json(tmp_path / "compare.json")
    assert result["runs"][-1]["score"]["mean"] == read_json(tmp_path / "eval.json")["success_rate"] > 0
    assert result["variants"]["PPO"]["seeds"] == [1, 2] and len(result["differences"]) == 3
    assert [one["audit"]["method"] for one in result["variants"].values()] == ["gradcam", "mask", "mask"]
    assert result["variants"]["MaskPPO_MaskattL"]["audit"]["figures"]["pointing"]["mean"] > 0.7
    page = open_page(tmp_path / "compare.html")
    assert page.title().startswith("Comparison: ") and page.is_hidden("table")
    assert page.locator("#scores").bounding_box()["y"] < 300
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    assert "<b>x" in page.locator("table").last.inner_text() and page.locator("b").count() == 0
    assert page.inner_text(".conclusion").startswith("pretrained does better than PPO")
    assert "6 held-out episodes" in page.inner_text(".conclusion + p") and "seeds" in page.inner_text(".caveat")
    assert page.locator(".chart").count() == 1 and "no curve for pretrained" in page.inner_text("body")
    assert page.locator("h2:has(+ figure .chart)").inner_text() == "Learning curves"
    assert page.locator("table").first.locator("td:first-child").all_inner_texts() == ["PPO", "masked", "pretrained"]
    assert set(page.locator("th").all_inner_texts()) == set(page.locator("dt").all_inner_texts())
    assert str(sweep) not in page.content()
    with (tmp_path / "compare_runs.csv").open() as table:
        shown = [float(row["pointing"].split()[0]) for row in csv.DictReader(table)]
    assert shown == pytest.approx([run["audit"]["figures"]["pointing"]["mean"] for run in result["runs"]], abs=0.0051)


def test_bare_checkpoints_get_no_empty_chart_and_their_results_show_on_a_phone(tmp_path, open_page):
    maskppo("compare", "pretrained", "pretrained-ppo", "episodes=1", "checks=[localisation]", f"out={tmp_path}")
    page = open_page(tmp_path / "compare.html")
    page.set_viewport_size({"width": 400, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    assert page.locator(".chart").count() == 0 and "no learning curves" in page.inner_text("body")
    assert page.locator("table").first.locator("td:first-child").all_inner_texts() == ["pretrained", "pretrained-ppo"]
    assert "1 episodes" not in page.inner_text("body") and "1 held-out episode." in page.inner_text("body")
    success = page.locator("table").first.locator("td").last.bounding_box()
    assert success["x"] + success["width"] <= 400


def test_a_chart_without_curves_says_why():
    result = {"variants": {"PPO": {}}, "runs": [{"variant": "PPO"}]}
    assert "no learning curves" in learning_curves(result, SUCCESS, [[]]).axes[0].texts[0].get_text()
    assert not learning_curves(result, SUCCESS, [[{"step": 1, SUCCESS.key: 0.5}]]).axes[0].texts


def test_runs_without_pictures_have_no_audit_and_do_not_mix_with_others(sweep, tmp_path, refused):
    maskppo("train", "task=Outage", "max_steps=60", "episodes=1", f"run_dir={tmp_path}/outage")
    maskppo("compare", tmp_path / "outage", "episodes=5", f"out={tmp_path}")
    assert read_json(tmp_path / "compare.json")["variants"]["DDPG_StateWise"]["audit"] is None
    assert "pointing" not in (tmp_path / "compare_runs.csv").read_text()
    assert "1 run played 5 held-out episodes" in (tmp_path / "compare.html").read_text()
    maskppo("train", "checkpoint=outage", "max_steps=90", "run_dir=branch")
    assert [row["step"] for row in _training_log(open_checkpoint("branch"))] == [90]
    assert "different tasks" in refused("compare", sweep / "seed=2", tmp_path / "outage")
    assert "twice" in refused("compare", sweep, sweep / "masked")
    assert "Name the runs" in refused("compare", "checkpoint=pretrained")
    assert "nowhere" in refused("compare", "nowhere")


def test_only_the_seed_may_differ_within_a_variant(sweep):
    runs = [open_checkpoint(sweep / name) for name in ("<b>x", "seed=2", "seed=2", "masked")]
    assert variant_names(runs) == ["PPO", "PPO", "PPO", "MaskPPO"]
    older = dataclasses.replace(runs[0], config={**runs[0].config, "network": "paper"})
    unstated = dataclasses.replace(older, config={key: one for key, one in older.config.items() if key != "network"})
    assert variant_names([older, unstated]) == ["PPO", "PPO"]
    put(runs[2].config, "train.params.config.tau", 0.5)
    names = variant_names([*runs, dataclasses.replace(runs[0], step=48)])
    assert names[0] == names[1] and len(set(names)) == 4 and names[2] == "PPO step=24 train.params.config.tau=0.5"


def test_runs_and_variants_keep_the_names_that_were_typed():
    paths = ["runs/a", "/x/one/run", "/x/two/run", "/x/three/nn/best.pth", "~/four"]
    assert list(public_names(paths).values()) == ["runs/a", "one/run", "two/run", "three/nn/best.pth", "four"]
    runs = [
        ("A", "a", "a"),
        ("B", "b1", "b1"),
        ("B", "b2", "b2"),
        ("C", "seeds/1", "seeds"),
        ("C", "seeds/2", "seeds"),
        ("D", "mixed/1", "mixed"),
        ("D", "mixed/2", "mixed"),
        ("E", "mixed/3", "mixed"),
        *(("F", f"f{seed}", f"f{seed}") for seed in range(5)),
    ]
    assert list(variant_labels(*zip(*runs)).values()) == ["a", "b1 + b2", "seeds", "D", "mixed/3", "f0 + 4 more"]


def test_differences_are_paired():
    def run(variant, seed, wins):
        scores = [1.0] * wins + [0.0] * (100 - wins)
        return {"variant": variant, "seed": seed, "scores": scores, "score": {"mean": wins / 100}, "audit": None}

    runs = [run("a", 1, 20), run("a", 2, 50), run("a", 3, 80), run("b", 3, 86), run("b", 1, 24), run("b", 2, 55)]
    (difference,) = summarise_variants(runs, True)["differences"]
    assert difference["by_seed"]["ci95"] == pytest.approx([0.05 - 0.02484, 0.05 + 0.02484], abs=1e-4)
    assert difference["by_episode"]["mean"] == pytest.approx(0.05) and difference["by_episode"]["ci95"][0] > 0.02
    assert summarise_variants(runs[:-1], True)["differences"][0]["by_seed"] is None


def runs_of_ten_episodes(**wins_by_variant):
    for variant, wins_by_seed in wins_by_variant.items():
        for seed, wins in enumerate(wins_by_seed):
            scores = [1.0] * wins + [0.0] * (10 - wins)
            score = score_estimate(scores, binary=True)
            yield {"variant": variant, "seed": seed, "scores": scores, "score": score, "audit": None}


def test_runs_that_all_fail_are_not_certain_to_be_alike():
    result = summarise_variants(list(runs_of_ten_episodes(a=(0, 0), b=(0, 0))), True)
    unseen = 1.96**2 / (10 + 1.96**2)  # Wilson's bound for none in ten
    assert result["variants"]["a"]["score"]["ci95"] == pytest.approx([0, unseen], abs=1e-4)
    for pairing in ("by_episode", "by_seed"):
        assert result["differences"][0][pairing]["ci95"] == pytest.approx([-unseen, unseen], abs=1e-4)


def test_one_more_success_in_each_of_two_seeds_is_no_clear_win():
    result = summarise_variants(list(runs_of_ten_episodes(a=(2, 6), b=(3, 7))), True)
    assert conclusion({**result, "measure": "success"}) == "No variant's success clearly differs from another's."
