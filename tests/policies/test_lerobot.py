"""Against the real LeRobot, which `make test-lerobot` installs in an environment of its own."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch
from datasets_on_disk import write_dataset
from helpers import ROOT, maskppo, read_json
from signals import checked

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.contracts.checks import AS_DEPLOYED, REPEATABLE
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.shortcuts.remedy import remedy_for
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.policies.lerobot.checkpoint import load_lerobot
from isaac_maskppo.sources.environments.task import SeparateEnvironments
from isaac_maskppo.sources.recordings.stores import open_store
from isaac_maskppo.vision.disturbances import GENERAL

pytest.importorskip("lerobot", reason="`make test-lerobot` runs these")
pytest.importorskip("gym_pusht")

PUSHT = ["task=Gym", "task.id=gym_pusht:gym_pusht/PushT-v0", "+task.kwargs.obs_type=pixels_agent_pos"]
SMALL_ACT = {"dim_model": 32, "n_heads": 2, "dim_feedforward": 32, "n_encoder_layers": 1, "use_vae": False}
SMALL_DIFFUSION = {"horizon": 8, "n_action_steps": 3, "down_dims": (16, 32), "num_inference_steps": 2}
KINDS = {
    "act": ("act", {**SMALL_ACT, "chunk_size": 5, "n_action_steps": 3}),
    "ensembled": ("act", {**SMALL_ACT, "chunk_size": 4, "n_action_steps": 1, "temporal_ensemble_coeff": 0.3}),
    "diffusion": ("diffusion", SMALL_DIFFUSION),
    "diffusion from one frame": ("diffusion", {**SMALL_DIFFUSION, "n_obs_steps": 1}),
    "vqbet": ("vqbet", {"gpt_n_layer": 1, "vqvae_enc_hidden_dim": 16}),
}
STEPS = 10


def pusht():
    return gymnasium.make("gym_pusht/PushT-v0", obs_type="pixels_agent_pos", max_episode_steps=STEPS)


def lerobot_train(*arguments):
    from lerobot.scripts.lerobot_train import main

    with mock.patch.object(sys, "argv", ["lerobot-train", *map(str, arguments)]):
        main()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("pusht") / "my data"
    maskppo("record", "policy=random", *PUSHT, "episodes=8", "game_steps=10", f"out={root}", "format=lerobot")
    return root


@pytest.fixture(scope="module")
def saved(dataset, tmp_path_factory):
    """Gives the folder of an untrained policy for PushT, with the dataset's statistics."""
    from lerobot.datasets.lerobot_dataset import LeRobotDatasetMetadata
    from lerobot.policies.factory import make_policy, make_policy_config, make_pre_post_processors

    root = tmp_path_factory.mktemp("policies")

    def folder(name):
        if not (root / name).exists():
            kind, sizes = KINDS[name]
            meta = LeRobotDatasetMetadata("local/recording", dataset)
            config = make_policy_config(
                kind, device="cpu", pretrained_backbone_weights=None, push_to_hub=False, **sizes
            )
            torch.manual_seed(0)
            policy = make_policy(config, ds_meta=meta)
            for part in (policy, *make_pre_post_processors(config, dataset_stats=meta.stats)):
                part.save_pretrained(root / name)
        return root / name

    return folder


def first_frames(count=2):
    frames = [pusht().reset(seed=seed)[0] for seed in range(count)]
    return {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}


@pytest.mark.parametrize("name", ["act", "ensembled", "diffusion", "diffusion from one frame"])
def test_our_actions_are_those_of_lerobots_own_loop(saved, name):
    from lerobot.scripts.lerobot_eval import rollout

    subject = replace(Subject.of(f"lerobot:{saved(name)}"), env=pusht)
    ours, seeds = [], []
    with Inspection.opened(subject, PlayOptions(seed=7), 2) as opened:
        assert isinstance(opened.task, SeparateEnvironments)
        opened.play(2, watch=lambda moment: ours.append(moment.output.action))
        opened.task.begin_evaluation(7, 2)
        seeds = [opened.task._seed_of(env) for env in range(2)]
    policy, pre, post = load_lerobot(saved(name), torch.device("cpu"))
    envs = gymnasium.vector.SyncVectorEnv([pusht] * 2)
    torch.manual_seed(7)
    theirs = rollout(envs, policy, lambda obs: obs, lambda action: action, pre, post, seeds)["action"]
    assert theirs.shape == (2, STEPS, 2) and theirs.std() > 1
    torch.testing.assert_close(torch.stack(ours, 1), theirs, rtol=0, atol=1e-3 if name == "ensembled" else 0)


def test_a_policy_object_needs_its_own_processors_and_is_left_as_it_was(saved):
    policy, pre, post = load_lerobot(saved("diffusion"), torch.device("cpu"))
    with pytest.raises(UserError, match=r"Give \(policy, preprocessor, postprocessor\)"):
        Inspector(policy, pusht)
    policy.config.pretrained_path = saved("act")  # as if fine-tuned from that
    with pytest.raises(UserError, match="does not say where"):
        Inspector(policy, pusht)
    policy.config.pretrained_path = saved("diffusion")
    policy.train()
    policy._queues["action"].append(torch.ones(5, 2))
    one, other = (Inspector(given, pusht).maps(first_frames(1), "gradcam") for given in (policy, (policy, pre, post)))
    assert np.array_equal(one["gradcam"]["pixels"], other["gradcam"]["pixels"])
    assert policy.training and len(policy._queues["action"]) == 1


def test_a_gpus_checkpoint_opens_from_any_of_its_folders(saved, tmp_path):
    folder = tmp_path / "my run/checkpoints/000020/pretrained_model"
    shutil.copytree(saved("act"), folder)
    for file in folder.glob("*.json"):
        file.write_text(file.read_text().replace('"cpu"', '"cuda"'))
    config = {**read_json(folder / "config.json"), "pretrained_backbone_weights": "ResNet18_Weights.IMAGENET1K_V1"}
    (folder / "config.json").write_text(json.dumps(config))
    for given in (folder, *folder.parents[:3]):
        assert Subject.of(f"lerobot:{given}", "cpu").name == "my run"


def test_every_variant_of_a_frame_gets_the_same_noise_in_one_batch(saved):
    subject = replace(Subject.of(f"lerobot:{saved('diffusion')}"), env=pusht)
    with Inspection.opened(subject, PlayOptions(), 1) as opened:
        probe = opened.probes(opened.task.reset()["obs"], None)[0]
        assert checked({"checked": opened.checked()}, REPEATABLE)["outcome"] == "repaired"
    assert not probe.agent.row_by_row
    torch.testing.assert_close(
        probe.respond(probe.image.expand(3, -1, -1, -1)).scores, probe.respond().scores.expand(3, -1)
    )
    played = [opened.agent.respond(probe.obs, None).action for _ in range(2)]
    assert not torch.equal(*played)


def test_maps_are_of_the_frames_where_it_looks_and_of_any_part_of_its_chunk(saved, tmp_path):
    inspector = Inspector(f"lerobot:{saved('act')}", pusht)
    result = inspector.explain(tmp_path, episodes=1, methods=["attention", "gradient_x_activation"], video=None)
    assert "every 3 steps" in checked(result, AS_DEPLOYED)["detail"]
    for name in ("policy_attention", "policy_gradient_x_activation"):
        assert np.flatnonzero(np.load(tmp_path / "episode_0.npz")[name].any((1, 2))).tolist() == [0, 3, 6, 9]

    def mapped(**part):
        return inspector.maps(first_frames(1), "attention", **part)["attention"]["pixels"]

    assert np.allclose(mapped(), np.mean([mapped(chunk_step=step) for step in range(5)], 0), atol=1e-6)
    assert not np.allclose(mapped(), mapped(chunk_step=0), atol=1e-6)
    with pytest.raises(UserError, match="from 0 to 4"):
        mapped(chunk_step=5)
    with pytest.raises(UserError, match="only ACT's"):
        Inspector(f"lerobot:{saved('diffusion')}", pusht).maps(first_frames(1), "attention")


def test_what_does_not_fit_is_refused_by_name(saved, refused):
    assert "type vqbet" in refused("eval", f"policy=lerobot:{saved('vqbet')}", *PUSHT)
    assert "takes observation.state," in refused("eval", f"policy=lerobot:{saved('act')}")
    assert "policy=lerobot:" in refused("eval", f"policy={saved('act')}")
    assert "no LeRobot checkpoint" in refused("eval", "policy=lerobot:.")


@pytest.mark.parametrize("side", [96, 288], ids=["pictures", "videos"])
def test_a_dataset_is_read_as_lerobot_reads_it(side, tmp_path):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    size = [f"+task.kwargs.observation_{name}={side}" for name in ("width", "height")]
    maskppo("record", "policy=random", *PUSHT, *size, "episodes=3", "game_steps=14", f"out={tmp_path / 'data'}")
    assert (tmp_path / "data/videos").exists() == (side > 256)
    theirs = LeRobotDataset("local/recording", tmp_path / "data", video_backend="pyav")
    store = open_store(tmp_path / "data")
    assert store.episodes == [range(14), range(14, 28), range(28, 42)]
    chosen = [0, 1, 13, 14, 27, 30, 41]
    for name, column in store.columns.items():
        for index, row in zip(chosen, column.read(chosen), strict=True):
            expected = theirs[index][name]
            assert np.array_equal(row, (255 * expected).round().permute(1, 2, 0) if row.ndim == 3 else expected)


def test_pusht_with_a_diffusion_policy_from_recording_to_forecast(dataset, tmp_path):
    sizes = [f"--policy.{key}={json.dumps(value)}" for key, value in SMALL_DIFFUSION.items()]
    lerobot_train(
        *("--dataset.repo_id=local/recording", f"--dataset.root={dataset}", "--dataset.video_backend=pyav"),
        *("--policy.type=diffusion", "--policy.push_to_hub=false", "--policy.pretrained_backbone_weights=null", *sizes),
        *("--policy.drop_n_last_frames=2", "--steps=2", "--batch_size=2", "--num_workers=0"),
        f"--output_dir={tmp_path / 'run'}",
    )
    policy, out = f"policy=lerobot:{tmp_path / 'run'}", f"out={tmp_path}"
    short = ["game_steps=10", "episodes=2"]
    maskppo("eval", policy, *PUSHT, *short)
    maskppo("explain", policy, f"recording={dataset}", out, "episode=5", "methods=[gradcam]", "joint=1")
    maskppo("audit", policy, *PUSHT, *short, out, "methods=[gradcam]", "checks=[deletion]")
    maskppo("shortcuts", policy, *PUSHT, *short, out, "factors=[grey]")
    maskppo("forecast", policy, f"recording={dataset}", out, "frames=8", "factors=[grey,delay]")
    factors = read_json(tmp_path / "forecast.json")["factors"]
    assert {one["call"] for one in factors.values()} == {"unsure"}, "random play is not like its own"


def test_the_tutorial_checks_a_policy_from_its_recordings(dataset, saved, tmp_path, capsys):
    main = runpy.run_path(str(ROOT / "examples/check_a_lerobot_policy.py"))["main"]
    result = main([str(saved("act")), str(dataset), "--episodes=0-1", "--factors=grey", f"--out={tmp_path}"])
    assert result["forecast"]["verdict"] in capsys.readouterr().out
    assert result["forecast"]["factors"]["grey"]["call"] == "unsure", "two short episodes support no call"
    assert (tmp_path / "index.html").exists() and (tmp_path / "forecast/forecast.html").exists()


def test_the_manuals_sequence_runs_from_end_to_end(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/lerobot.md").read_text(), re.DOTALL))
    tiny = {
        "record": ["episodes=8"],
        "lerobot-train": ["--steps=2", "--batch_size=2", "--policy.pretrained_backbone_weights=null"],
        "eval": ["episodes=2"],
        "explain": ["episodes=1", "methods=[attention]"],
        "audit": ["episodes=2", "methods=[attention]"],
        "forecast": ["frames=8"],
        "shortcuts": ["episodes=2", "factors=[grey]"],
    }
    ran = []
    for line in text.replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program in ("maskppo", "lerobot-train"):
            ran.append(words[0] if program == "maskppo" else program)
            keys = [size.partition("=")[0] for size in tiny[ran[-1]]]
            arguments = [*(word for word in words if word.partition("=")[0] not in keys), *tiny[ran[-1]]]
            (maskppo if program == "maskppo" else lerobot_train)(*arguments)
            assert "no effect" not in capsys.readouterr().err, line
    assert ran == list(tiny)


def test_the_remedys_flags_train_and_change_its_pictures(dataset, saved, tmp_path):
    from lerobot.configs.train import TrainPipelineConfig
    from lerobot.datasets.factory import make_dataset

    opened = Inspector(f"lerobot:{saved('act')}", dataset)._opened
    small = [f"--policy.{key}={value}" for key, value in KINDS["act"][1].items()]
    usual = ["--dataset.repo_id=local/recording", f"--dataset.root={dataset}", "--dataset.video_backend=pyav"]
    usual += ["--policy.type=act", "--policy.push_to_hub=false", "--policy.pretrained_backbone_weights=null", *small]
    usual += ["--steps=1", "--batch_size=2", "--num_workers=0", f"--output_dir={tmp_path / 'run'}"]
    lerobot_train(*usual, *shlex.split(remedy_for(opened, GENERAL)["train"]))
    config = TrainPipelineConfig.from_pretrained(tmp_path / "run/checkpoints/last/pretrained_model")
    frames = make_dataset(config)
    pictures = torch.stack([frames[0][frames.meta.camera_keys[0]] for _ in range(8)])
    assert len(pictures.unique(dim=0)) > 4


def test_a_checkpoint_that_the_previous_lerobot_wrote_gives_the_same_action(dataset, tmp_path):
    script = f"""
import lerobot, torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.factory import make_policy, make_policy_config, make_pre_post_processors
assert "previous" in lerobot.__file__, "`make test-lerobot` installs it"
data = LeRobotDataset("local/recording", {str(dataset)!r}, video_backend="pyav")
config = make_policy_config("act", device="cpu", pretrained_backbone_weights=None, **{KINDS["act"][1]})
policy, (pre, post) = make_policy(config, data.meta), make_pre_post_processors(config, dataset_stats=data.meta.stats)
for part in (policy, pre, post):
    part.save_pretrained("old")
torch.save(post(policy.select_action(pre(data[0]))), "action.pt")
"""
    environment = {**os.environ, "PYTHONPATH": str(Path(sys.prefix) / "previous")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    ours = first_action(Inspector(f"lerobot:{tmp_path / 'old'}", dataset))
    torch.testing.assert_close(ours, torch.load(tmp_path / "action.pt"))


def first_action(inspector):
    torch.manual_seed(0)
    return inspector._opened.agent.respond(inspector._opened.task.first_row().obs, None).action


def test_a_checkpoint_from_before_processors_gets_the_command_that_converts_it(saved, tmp_path):
    from safetensors.torch import load_file, save_file

    shutil.copy(saved("act") / "config.json", tmp_path)
    weights = {**load_file(saved("act") / "model.safetensors"), "normalize_inputs.buffer_state.mean": torch.zeros(2)}
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="migrate_policy_normalization"):
        load_lerobot(tmp_path, torch.device("cpu"))


@pytest.mark.parametrize("is_fine_tuned", [False, True])
def test_pictures_are_not_shrunk_to_the_size_that_a_fine_tune_inherits(is_fine_tuned, saved, dataset, tmp_path):
    folder = shutil.copytree(saved("act"), tmp_path / "act")
    config = {**read_json(folder / "config.json"), "pretrained_path": "someone/base" if is_fine_tuned else None}
    (picture,) = [one for one in config["input_features"].values() if one["type"] == "VISUAL"]
    picture["shape"] = [3, 48, 48]
    (folder / "config.json").write_text(json.dumps(config))
    actions = [first_action(Inspector(f"lerobot:{one}", dataset)) for one in (folder, saved("act"))]
    assert torch.equal(*actions) == is_fine_tuned


TASKS = ["Push the red block to the left", "Open the drawer"]


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """Eight episodes of two tasks, with openpi's names."""
    random = np.random.default_rng(0)
    episodes = [
        {
            "image": random.integers(0, 255, (3, 3, 4, 3), np.uint8).repeat(16, 1).repeat(16, 2),
            "state": random.normal(size=(3, 4)),
            "actions": random.normal(size=(3, 2)),
            "task_index": np.full(3, number % 2),
        }
        for number in range(8)
    ]
    return write_dataset(tmp_path_factory.mktemp("told"), episodes, "v2.1", TASKS, ["pan", "grip"])


@pytest.fixture(scope="module")
def smolvla(tmp_path_factory):
    """A tiny, untrained SmolVLA, as fine-tuning on `told` leaves it: with its base's three cameras and state."""
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
    from transformers import AutoConfig, AutoProcessor

    root, name = tmp_path_factory.mktemp("smolvla"), "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    vlm = AutoConfig.from_pretrained(name)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    vlm.text_config.update({**sizes, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.2})
    vlm.vision_config.update({**sizes, "image_size": 64, "patch_size": 8, "initializer_range": 0.1})
    for part in (vlm, AutoProcessor.from_pretrained(name)):
        part.save_pretrained(root / "vlm")
    cameras = {f"observation.images.camera{n}": PolicyFeature(FeatureType.VISUAL, (3, 256, 256)) for n in (1, 2, 3)}
    config = make_policy_config(
        "smolvla",
        device="cpu",
        vlm_model_name=str(root / "vlm"),
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, (6,)), **cameras},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        chunk_size=4,
        n_action_steps=2,
        num_steps=2,
        num_vlm_layers=2,
        empty_cameras=1,
        resize_imgs_with_padding=(64, 64),
    )
    torch.manual_seed(0)
    policy = get_policy_class("smolvla")(config)
    shapes = {"observation.state": (4,), "action": (2,), "observation.images.camera1": (3, 1, 1)}
    stats = {key: {"mean": torch.zeros(shape), "std": torch.ones(shape)} for key, shape in shapes.items()}
    pre, post = make_pre_post_processors(config, dataset_stats=stats)
    pre.steps[0].rename_map = {"image": "observation.images.camera1", "state": "observation.state"}
    for part in (policy, pre, post):
        part.save_pretrained(root / "run")
    return root / "run"


def test_a_fine_tuned_smolvla_acts_as_in_lerobot_on_the_recordings_instruction_or_the_users(smolvla, told):
    policy, pre, post = load_lerobot(smolvla, torch.device("cpu"))
    first = {name: torch.tensor(next(column.read([0]))) for name, column in open_store(told).columns.items()}
    batch = {"observation.images.camera1": first["image"].permute(2, 0, 1) / 255, "observation.state": first["state"]}
    actions = []
    for instruction, text in ((None, TASKS[0]), ("Wave, don't push", "Wave, don't push")):
        inspector = Inspector(f"lerobot:{smolvla}", told, instruction=instruction)
        assert f"“{text}”" in str(inspector.setup) and inspector.cameras == ["image"]
        policy.reset()
        torch.manual_seed(0)
        actions.append(post(policy.select_action(pre({**batch, "task": text}))))
        torch.testing.assert_close(first_action(inspector), actions[-1])
    assert not torch.allclose(*actions, atol=1e-3)


def test_smolvla_gets_the_gradient_methods(smolvla, told, tmp_path):
    methods = ["gradcam", "gradient_x_activation", "integrated_gradients"]
    keys = ["episode=1", "frames=3", "video=none", "instruction=Wave, don't push", f"out={tmp_path}"]
    maskppo("explain", f"policy=lerobot:{smolvla}", f"recording={told}", f"methods=[{','.join(methods)}]", *keys)
    assert read_json(tmp_path / "explain.json")["methods"] == methods
    assert "Wave, don" in (tmp_path / "index.html").read_text()


def test_an_instruction_is_asked_for_where_there_is_none_and_is_not_taken_in_vain(smolvla, saved, tmp_path, capsys):
    np.savez(tmp_path / "a.npz", image=np.zeros((2, 48, 64, 3), np.uint8), state=np.zeros((2, 4)))
    with pytest.raises(UserError, match="takes an instruction"):
        Inspector(f"lerobot:{smolvla}", tmp_path / "a.npz")
    Inspector(f"lerobot:{saved('act')}", pusht, instruction="Push")
    assert "instruction has no effect" in capsys.readouterr().err


def test_a_smolvla_that_ignores_its_instruction_is_reported_and_its_twin_is_not(smolvla, told):
    policy, pre, post = load_lerobot(smolvla, torch.device("cpu"))
    keys = {"factors": ["grey", "delay"], "frames": 8}
    listening = Inspector((policy, pre, post), told).forecast(**keys)
    assert not listening["instruction"]["ignored"] and "ignores its instruction" not in listening["verdict"]
    assert listening["instruction"]["other_task"]["text"] == TASKS[1] and listening["motion"]["steps"] == 2
    assert listening["motion"]["depends_on"]["instruction"]["mean"] > 0

    with pytest.raises(UserError, match="A rewording is of one task"):
        Inspector((policy, pre, post), told).forecast(**keys, rewordings=["Shove it"])
    found = Inspector((policy, pre, post), told).forecast(**keys, episode=[0, 2], rewordings=["Shove it", TASKS[0]])
    other, same = (one["shift"] for one in found["instruction"]["rewordings"])
    assert same < 1e-3 < other

    def deaf(batch):
        return pre({**batch, "task": [TASKS[0]] * len(batch["task"])})

    deaf.steps = pre.steps
    result = Inspector((policy, deaf, post), told).forecast(**keys)
    assert result["instruction"]["ignored"] and "It ignores its instruction" in result["verdict"]


@pytest.mark.parametrize("name", ["g1_bottle_v21", "g1_bottle_v30_96x72"])
def test_a_real_robots_dataset_is_read_as_lerobot_reads_it(name, reference_data, tmp_path):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset

    store = open_store(reference_data / "robot" / name)
    copy = shutil.copytree(store.path, tmp_path / name)
    if name.endswith("v21"):
        convert_dataset("local/robot", root=copy, push_to_hub=False)
    theirs = LeRobotDataset("local/robot", copy, video_backend="pyav")
    chosen = [frames[place] for frames in store.episodes for place in (0, 1, len(frames) // 2, -1)]
    expected = [theirs[index] for index in chosen]
    assert len(theirs) == store.episodes[-1].stop and len(store.columns) == 3
    assert store.instructions_at(chosen) == [row["task"] for row in expected]
    for key, column in store.columns.items():
        for row, ours in zip(expected, column.read(chosen), strict=True):
            assert np.array_equal(ours, (255 * row[key]).round().permute(1, 2, 0) if ours.ndim == 3 else row[key])
