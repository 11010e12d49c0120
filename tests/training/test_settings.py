"""Every setting acts, warns or is refused; and bad input gets one short line."""

import contextlib
import importlib
import inspect
import random
import re
import subprocess
import sys

import pytest
from helpers import ROOT, TINY, maskppo

import isaac_maskppo
from isaac_maskppo import UserError
from isaac_maskppo.cli import help as help_text
from isaac_maskppo.cli.common import settings_for
from isaac_maskppo.explain.audit.procedure import AuditOptions
from isaac_maskppo.explain.episodes import ExplainOptions
from isaac_maskppo.explain.forecast.procedure import ForecastOptions
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions
from isaac_maskppo.training.config.compose import compose, edit_objects
from isaac_maskppo.utils.tree import leaves

COMMANDS = {
    "train": "training.config.settings.TrainingSettings",
    "bench": "bench.stages.StageSettings",
    "shortcuts": "cli.analyses.ShortcutSettings",
    **{name: f"cli.analyses.{name.capitalize()}Settings" for name in ("inspect", "audit", "forecast", "monitor")},
    **{
        name: f"cli.{name}.{name.capitalize()}Settings"
        for name in ("eval", "explain", "compare", "intent", "quiz", "export", "record")
    },
}


def settings_class(command):
    module, _, name = COMMANDS[command].rpartition(".")
    return getattr(importlib.import_module(f"isaac_maskppo.{module}"), name)


def sources_reached_from(module, seen):
    """Its own source, and that of all of ours that it imports."""
    if module.__name__ not in seen:
        seen[module.__name__] = source = inspect.getsource(module)
        for name in re.findall(r"from (isaac_maskppo[\w.]+) import", source):
            sources_reached_from(importlib.import_module(name), seen)
    return seen


@pytest.mark.parametrize("command", COMMANDS)
def test_each_key_of_each_command_is_read_by_it_or_warned_of(command, capsys):
    kind, config = settings_class(command), compose([])
    roots = ["cli.train", "training.ppo.learner"] if command == "train" else [COMMANDS[command].rpartition(".")[0]]
    seen = {}
    for root in roots:
        sources_reached_from(importlib.import_module(f"isaac_maskppo.{root}"), seen)
    source = "\n".join(seen.values())
    for key in leaves(config.values):
        settings_for(command, kind, config._replace(typed=[key]))
        warning, root = capsys.readouterr().err, key.partition(".")[0]
        is_read = root in kind.model_fields and re.search(
            rf'(settings|options|cfg|self|asked)\.{root}\b|values\["{root}"\]', source
        )
        assert key in warning or is_read, key
    assert set(kind.model_fields) <= set(config.values)


def test_every_key_belongs_to_a_command_and_the_inspectors_defaults_are_the_commands():
    values = compose([]).values
    assert set(values) == {"answers"}.union(*(settings_class(command).model_fields for command in COMMANDS))
    assert all(
        kind.picked(values) == kind() for kind in (ExplainOptions, AuditOptions, ShortcutOptions, ForecastOptions)
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["eval", "checkpoint=pretrained-ppo", "train=PPO"], ["eval does not use train"]),
        (
            ["eval", "checkpoint=pretrained-ppo", "train=MaskPPO_MaskattL", "task=PandaGraspDumbbell", "network=fast"],
            [],
        ),
        (["eval", "policy=still", "max_steps=5", "task.sim.physx.rest_offset=0"], ["max_steps", "Add sim=physx"]),
        (["eval", "checkpoint=pretrained-ppo", "~task.objects.warp"], ["Did you mean wrap?"]),
        (
            [
                "explain",
                "checkpoint=pretrained-ppo",
                "methods=mask",
                "video=None",
                "out=x",
                "edit.object=wrap",
                "edit.offset=[0,0.1]",
            ],
            ["edit.object has no effect", "edit.kind=move"],
        ),
        (["explain", "checkpoint=pretrained-ppo", "methods=mask", "video=none", "out=x", "edit.kind=Remove"], []),
        (
            [
                "train",
                *TINY,
                "max_iterations=1",
                "+train.params.config.entropy_coeff=0.5",
                "+train.params.config.weight_decay=0.1",
                "frames=5",
            ],
            ["train does not use frames", "entropy_coeff. Did you mean entropy_coef?"],
        ),
    ],
)
def test_a_setting_that_will_do_nothing_is_named(arguments, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    maskppo(*arguments, "episodes=1")
    warnings = capsys.readouterr().err.splitlines()
    assert len(warnings) == len(expected) and all(part in line for part, line in zip(expected, warnings))


def test_an_objects_exact_name_wins_over_one_in_another_case():
    twin = "+task.objects.Wrap={urdf: tennis_case/tennis_case.urdf}"
    assert isaac_maskppo.make(num_envs=1, overrides=[twin, "task.target=Wrap"]).candidates == [3]
    with pytest.raises(UserError, match="wrap, Wrap"):
        isaac_maskppo.make(num_envs=1, overrides=[twin, "task.target=WRAP"])


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 10))
OBJECT_FILES = {
    "20,000 values": BOMB,
    "10 levels": "a: " + "[" * 5000 + "]" * 5000,
    "inside itself": "a: &a {mesh: *a}",
    "The object 2024-13-45": "2024-13-45: 3",
    "at most 12": "".join(f"o{n}: {{mesh: a.obj}}\n" for n in range(500)),
    "Cannot read": "a: !!int x",
}


@pytest.mark.parametrize("expected", OBJECT_FILES)
def test_a_hostile_objects_file_gets_one_short_line(expected, refused, tmp_path):
    (tmp_path / "o.yaml").write_text(OBJECT_FILES[expected])
    complaint = refused("eval", "policy=still", "objects=o.yaml")
    assert expected in complaint and len(complaint) < 500


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["eval", "policy=still", "out=~nosuchuser/x.json"], "does not exist"),
        (["eval", "checkpoint=~nosuchuser/x"], "does not exist"),
        (["eval", "policy=still", f"out={'x' * 300}.json"], "too long"),
        (["train", *TINY, f"experiment={'x' * 300}"], "too long"),
        (["train", "experiment=\udce9"], "UTF-8"),
        (["train", f"max_steps={'9' * 401}"], "digits"),
        (["train", "max_steps=1e25"], "max_steps"),
        (["train", *TINY, "experiment=../../x"], "use run_dir"),
        (["train", "--multirun", "seed=1,2", "experiment=/tmp/x"], "use run_dir"),
        (["eval", "episodes=1,000"], "Write episodes=1000"),
        (["train", "~task.objects.warp"], "Did you mean wrap?"),
        (["eval", "checkpoint=pretraind"], "Did you mean pretrained?"),
        (["eval", "policy=still", "+task.randomize.ligth=1"], "Did you mean light?"),
        (["bench", "stage"], "Did you mean stages?"),
        (["bench", "photographed_targets"], "CHECKPOINT POOL PHOTOGRAPHS"),
    ],
)
def test_a_mistake_gets_one_line(refused, arguments, expected):
    assert expected in refused(*arguments)


def test_help_and_version(capsys):
    for word in ("help", "--version"):
        maskppo(word)
    printed = capsys.readouterr().out
    assert printed.startswith("usage:") and printed.endswith(f"isaac_maskppo {isaac_maskppo.__version__}\n")
    assert f"version: {isaac_maskppo.__version__}\n" in (ROOT / "CITATION.cff").read_text()


# They are read only so that they can be refused with advice.
REFUSED = {
    "audit": {"invert_mask"},
    "compare": {"checkpoint"},
    "export": {"invert_mask"},
    "intent": {"invert_mask", "policy"},
    "quiz": {"invert_mask"},
}
READ_APART = {"quiz": {"answers"}, "bench": {"recipe"}, "train": {"overwrite"}}  # from the command's settings
# Of a Setup. These commands have no use for them, and warn of that.
UNREAD = {"fit": ("eval", "shortcuts", "record"), "surface": ("eval", "explain", "audit", "monitor", "record")}


@pytest.mark.parametrize(("key", "command"), [(key, one) for key, commands in UNREAD.items() for one in commands])
def test_a_part_of_the_setup_that_a_command_has_no_use_for_is_not_ignored_silently(key, command, capsys):
    settings_for(command, settings_class(command), compose([])._replace(typed=[key]))
    assert f"{command} does not use {key}" in capsys.readouterr().err


@pytest.mark.parametrize("command", help_text.COMMANDS)
def test_help_has_each_key_of_its_command_with_a_default_and_a_meaning_and_no_other(command, capsys):
    fields = set(settings_class(command).model_fields) if command in COMMANDS else set()
    fields = (fields | READ_APART.get(command, set())) - REFUSED.get(command, set())
    fields -= {key for key, commands in UNREAD.items() if command in commands}
    defaults = leaves(compose([]).values, whole=("task", "train", "sim"))
    maskppo(command, "--help")
    rows = re.findall(r"^  (\S+)=(\(.+?\)|\S+) +\w", capsys.readouterr().out, re.MULTILINE)
    assert sorted(key for key, _ in rows) == sorted(key for key in defaults if key.partition(".")[0] in fields)
    typed = compose([f"{key}={default}" for key, default in rows if not default.startswith("(")])
    assert typed.values == compose([]).values


def test_help_loads_neither_torch_nor_hydra():
    check = "import sys; from isaac_maskppo.cli.main import main; main(['help', 'audit'])\n"
    check += "assert not {'torch', 'hydra', 'pydantic'} & set(sys.modules)"
    result = subprocess.run([sys.executable, "-c", check], cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("usage: maskppo audit")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["task.randomize.spared=0.3", "task.randomize.camera_noise=1"], "Add task.randomize.all=1"),
        (["task.randomize.spared=0.3", "task.randomize.textures=1"], ""),
        (["task.randomize.target_picture=1", "task.target_picture=a.png"], "not varied"),
        (["task.reward.fade_end_step=80%"], "no dense reward"),
        (["task.reward.fade_end_step=80%", "recipe=quick"], ""),
    ],
)
def test_the_grasping_task_names_its_own_unused_keys(arguments, advice, capsys):
    settings_for("train", settings_class("train"), compose(arguments))
    warning = capsys.readouterr().err
    assert advice in warning if advice else not warning


def test_a_mistyped_key_is_reported_before_torch_loads():
    check = """
import sys
from isaac_maskppo.cli.main import main
for arguments in (["train", "num_env=4"], ["train", "task.sim.dtt=1"], ["audit", "checkpoint=a", "epsiodes=3"]):
    assert main(arguments) == 1 and "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", check], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0 and result.stderr.count("Did you mean") == 3


PIECES = [
    *"[]{}(),:=.'\"\\$~+-*&!?#@%|> \n\t",
    "é",
    "null",
    "1e400",
    "007",
    "${seed}",
    "${",
    "range(3)",
    "!!",
    "2024-13-45",
    "a",
    "???",
    "<<",
]


def noise(generator):
    return "".join(generator.choices(PIECES, k=generator.randrange(6)))


def test_any_override_composes_or_is_refused_in_words():
    generator, keys = (
        random.Random(0),
        [*leaves(compose([]).values), "task", "train.params", "task.env", "task.objects", "edit"],
    )
    for _ in range(80):
        key = generator.choice(keys) if generator.random() < 0.9 else noise(generator)
        with contextlib.suppress(UserError):
            assert "seed" in compose([f"{generator.choice(['', '', '+', '++', '~'])}{key}={noise(generator)}"]).values


def test_any_objects_file_or_edit_is_read_or_refused_in_words(tmp_path):
    generator, outcomes = random.Random(0), set()
    for _ in range(1500):
        task, text = (
            {"name": "t", "objects": {}},
            f"{noise(generator)}a: {{mesh: b{noise(generator)}}}{noise(generator)}",
        )
        (tmp_path / "o.yaml").write_text(text)
        file, edits = generator.choice(
            [(str(tmp_path / "o.yaml"), []), (None, [f"+task.objects.a={noise(generator)}"])]
        )
        try:
            edit_objects(task, file, edits, resumed=False)
            outcomes.add(all(isinstance(fields, dict) for fields in task["objects"].values()))
        except UserError as error:
            outcomes.add("refused" if len(str(error)) < 600 else "at length")
    assert outcomes == {True, "refused"}
