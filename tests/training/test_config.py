import subprocess
import sys

import hydra
import pytest
from helpers import ROOT
from omegaconf import OmegaConf

from isaac_maskppo import UserError, register_task
from isaac_maskppo.training.config.compose import check_spelling, compose
from isaac_maskppo.training.config.inheritance import TO_RESUME, code_arguments
from isaac_maskppo.training.config.registry import composed, read_files, task_defaults
from isaac_maskppo.training.config.settings import TrainingSettings


def scheduled(*arguments, saved=None):
    config = compose(arguments, saved, TO_RESUME)
    settings = TrainingSettings.picked(config.values)
    settings.fix_schedule(768)
    return config._replace(values=settings.model_dump())


def test_the_default_recipe_is_the_papers_table_5():
    cfg = scheduled("task=PandaGraspDumbbell", "train=MaskPPO_MaskattL").values
    ppo = cfg["train"]["params"]["config"]
    assert (cfg["max_steps"], ppo["learning_rate"], ppo["gamma"]) == (25_000_000, 2e-4, 0.99)
    assert cfg["mask_loss"] == {
        "weight": 0.1,
        "threshold": 0.01,
        "reference": "ones",
        "start_step": 20_000_000,
        "every": 1,
    }
    assert cfg["task"]["reward"]["dense_weight"] == 0


@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_the_three_variants_differ_only_in_masks_and_loss(recipe):
    found = [compose([f"train={name}", f"recipe={recipe}"]).values for name in ("PPO", "MaskPPO", "MaskPPO_MaskattL")]
    switches = [(cfg["train"]["params"]["network"].pop("masks"), cfg["mask_loss"].pop("weight")) for cfg in found]
    assert switches == [(False, 0), (True, 0), (True, 0.1)] and found[0] == found[1] == found[2]


def test_values_are_read_as_people_type_them():
    typed = [
        "task=pandagraspdumbbell",
        "recipe=QUICK",
        "max_steps=2.5e7",
        "headless=FALSE",
        "num_envs=",
        "pipeline=CPU",
    ]
    cfg = compose([*typed, "run_dir=my runs/é (1), a=b", "experiment=007"]).values
    assert (cfg["recipe"], cfg["max_steps"], cfg["headless"], cfg["num_envs"]) == ("quick", 25_000_000, False, None)
    assert (cfg["run_dir"], cfg["experiment"], cfg["pipeline"]) == ("my runs/é (1), a=b", "007", "cpu")


def test_max_iterations_replaces_the_recipes_length():
    assert scheduled("recipe=quick", "max_iterations=1000").values["max_steps"] == 768_000
    assert scheduled("max_steps=1000", "max_iterations=10").values["max_steps"] == 1000


def test_resuming_keeps_saved_settings_except_those_named():
    saved = scheduled("train=MaskPPO", "recipe=quick", "seed=7", "max_steps=1000", "rl_device=cuda:3")
    cfg = scheduled("max_steps=5000", "train.params.config.e_clip=0.1", saved=saved).values
    assert (cfg["seed"], cfg["max_steps"], cfg["rl_device"], cfg["recipe"]) == (7, 5000, "auto", "quick")
    assert cfg["mask_loss"] == saved.values["mask_loss"] and cfg["train"]["params"]["config"]["e_clip"] == 0.1
    assert scheduled("train=MaskPPO_MaskattL", saved=saved).values["mask_loss"]["weight"] == 0.1


def test_resuming_with_another_recipe_takes_all_of_it_and_keeps_the_precision():
    cfg = scheduled("recipe=quick", saved=scheduled("precision=fp32")).values
    assert cfg["train"] == scheduled("recipe=quick", "network=paper").values["train"] and cfg["precision"] == "fp32"


@pytest.mark.parametrize("recipe", ["quick", "best"])
def test_a_run_from_before_a_key_existed_does_not_take_it_from_todays_recipe(recipe):
    saved = scheduled(f"recipe={recipe}", "network=paper")
    train = saved.values["train"]
    del saved.values["mask_loss"]["every"], train["hurry"], train["retry_failures"], train["true_critic"]
    del train["dense_baseline"]
    cfg = scheduled(saved=saved).values
    assert not cfg["train"]["dense_baseline"]
    assert (cfg["network"], cfg["train"]["params"]["network"]["size"], cfg["mask_loss"]["every"]) == (
        "paper",
        "paper",
        1,
    )
    assert not (cfg["train"]["hurry"] or cfg["train"]["retry_failures"] or cfg["train"]["true_critic"]["enabled"])


def test_an_old_checkpoint_gets_the_tuned_solver_settings_and_keeps_its_own_choices():
    saved = scheduled("task.sim.physx.max_depenetration_velocity=1.0", "task.sim.physx.num_position_iterations=20")
    assert compose([], saved).values["task"]["sim"]["physx"]["max_depenetration_velocity"] == 1
    del saved.values["compile"]
    physx = compose([], saved).values["task"]["sim"]["physx"]
    assert (physx["max_depenetration_velocity"], physx["num_position_iterations"]) == (10, 20)


def test_a_checkpoint_cannot_name_code_or_interpolate():
    saved = scheduled()
    saved.values["task"].update(_target_="somewhere.else", name="${oc.env:HOME}")
    with pytest.raises(UserError, match=r"add task\._target_=somewhere\.else"):
        compose([], saved)
    task = compose(["task._target_=isaac_maskppo.tasks.grasp.task.PandaGrasp"], saved).values["task"]
    assert task["_target_"].startswith("isaac_maskppo.") and task["name"] == "${oc.env:HOME}"


def test_a_checkpoint_keeps_one_of_our_teachers_that_its_recipe_does_not_name():
    teacher = "isaac_maskppo.tasks.grasp.planner.clearance.ClearancePlanner"
    saved = scheduled("recipe=robust", f"train.teacher._target_={teacher}")
    assert scheduled(saved=saved).values["train"]["teacher"]["_target_"] == teacher
    assert code_arguments(saved.values, saved.choices["task"]) == []


def test_changing_a_commands_settings_does_not_change_the_next_ones():
    for read in (lambda: compose(["task=Gym"]).values["task"], lambda: task_defaults("Gym")):
        read()["wrappers"].append("mine")
        assert read()["wrappers"] == []


def test_it_composes_inside_someone_elses_hydra_program(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        assert compose(["++seed=4321"]).values["seed"] == 4321  # an edit that no other test has had composed
        assert hydra.compose("theirs").answer == 1


@pytest.mark.parametrize(
    "edits",
    [
        ["network=fast", "seed=1", "seed=2", "augment=[hue,blur]", "episodes=null"],
        ["task.sensors={size:64}", "mask_loss.weight=1e-3", "train.params.config.gamma=${mask_loss.weight}"],
    ],
)
def test_plain_edits_give_what_hydra_would_and_leave_no_trace(edits):
    groups = "task=PandaGraspDumbbell", "train=MaskPPO", "recipe=quick", "sim=auto"
    unedited = read_files(groups, [])
    assert read_files(groups, edits) == OmegaConf.to_container(composed(groups, tuple(edits)), resolve=True) != unedited
    assert read_files(groups, []) == unedited


def test_hydra_composes_once_for_a_command_and_once_on_top_of_a_checkpoint(monkeypatch):
    calls, real = [], hydra.compose
    monkeypatch.setattr(hydra, "compose", lambda *arguments: calls.append(arguments) or real(*arguments))
    arguments = ["seed=8765", "+train.params.config.weight_decay=0.1"]
    check_spelling(arguments)
    saved = compose(arguments)
    assert len(calls) == 1
    compose(["++seed=8766"], saved)
    assert len(calls) == 2
    compose(["seed=8767"], saved)
    calls.clear()
    compose(["seed=8768", "episodes=3"], saved)
    assert not calls, "plain edits need no new composition"


def test_a_task_that_is_registered_again_has_its_new_settings():
    for size in (1, 2):
        register_task("Twice", object, settings={"size": size})
        assert compose(["task=Twice"]).values["task"]["size"] == size


def test_importing_the_package_does_not_import_torch():
    check = "import sys, isaac_maskppo.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0


def test_a_quick_run_from_before_moments_and_soap_keeps_its_network_and_optimiser():
    saved = scheduled("recipe=quick")
    params = saved.values["train"]["params"]
    del params["network"]["moments"], params["network"]["coarse_layers"], params["config"]["optimiser"]
    params = scheduled(saved=saved).values["train"]["params"]
    assert not (params["network"]["moments"] or params["network"]["coarse_layers"])
    assert params["config"]["optimiser"] == "adam"
