"""A key that is typed twice is refused, wherever settings are read."""

import pytest
import yaml
from helpers import ROOT

from isaac_maskppo import UserError
from isaac_maskppo.policies.rsl_rl import parameters_near
from isaac_maskppo.training.config import registry
from isaac_maskppo.training.config.overrides import read_overrides
from isaac_maskppo.utils.yaml_file import Loader, parse_yaml


@pytest.mark.parametrize(
    "text",
    ["a: 1\na: 2", "a:\n  b: 1\n  'b': 1", "[{a: 1, a: 2}]", "no: 1\noff: 2", "1: a\n1.0: b", "a: {<<: {b: 1, b: 2}}"],
)
def test_a_repeated_key_is_refused_with_its_line(text):
    with pytest.raises(UserError, match=rf"line {len(text.splitlines())}, the key \S+ is repeated"):
        parse_yaml(text, "it")


@pytest.mark.parametrize("text", ["!!seq a: 1", "!!map a: 1", "!!set a: 1", "a: !!int b", "a: !!bool b"])
def test_a_tag_that_does_not_fit_is_refused(text):
    with pytest.raises(UserError, match="Cannot read it"):
        parse_yaml(text, "it")


def test_a_merged_key_may_be_overridden():
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: {<<: *a, x: 2}", "it")["b"] == {"x": 2, "y": 1}


def test_a_tasks_file_and_an_isaac_lab_runs_are_checked_too(tmp_path, monkeypatch):
    for name in ("task/Mine.yaml", "params/agent.yaml"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("a: 1\na: 2")
    monkeypatch.setattr(registry, "CONFIG_DIR", tmp_path)
    for read in (lambda: registry.task_defaults("Mine"), lambda: parameters_near(tmp_path / "model_0.pt")):
        with pytest.raises(UserError, match="repeated"):
            read()


def test_none_of_our_own_files_repeats_a_key():
    assert [yaml.load(path.read_bytes(), Loader) for path in (ROOT / "cfg").rglob("*.yaml")]


@pytest.mark.parametrize("value", ["{a:1,a:2}", "{a:[1,2], b:{c:1}, a :2}", "[{_target_:m:C,size:1,size:2}]"])
def test_a_dictionary_on_the_command_line_may_not_repeat_a_key(value):
    with pytest.raises(UserError, match="repeated"):
        read_overrides([f"task.kwargs={value}"])


@pytest.mark.parametrize("value", ["{a:{a:1},b:{a:1}}", "[{a:1},{a:2}]", "{a:'x,a:1',b:[m:A,m:B,m:C]}", "{a:${seed}}"])
def test_one_name_in_different_places_is_no_repeat(value):
    assert read_overrides([f"task.kwargs={value}"]).for_hydra
