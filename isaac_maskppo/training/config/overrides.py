"""Reads command-line overrides before Hydra does, to catch what its grammar or its messages would garble."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.setup_options import InputOptions
from isaac_maskppo.sim.importer.descriptions import PREFIX
from isaac_maskppo.training.config.registry import key_of, known_choice
from isaac_maskppo.utils.privacy import WITHHELD

GROUPS = ("task", "train", "recipe", "sim")
# Paths and names. Hydra would refuse `(`, `,` or an accent in them, and read 007 as 7.
TEXT_KEYS = (
    "against", "answers", "checkpoint", "critics", "edit.image", "experiment", "groups", "instruction", "monitor",
    "objects", "out", "policy", "recording", "run_dir", "surface", "task.game", "task.id", "task.pool",
    "task.robot.urdf", "task.target_picture", "task.trained", "wandb_entity", "wandb_group", "wandb_logcode_dir",
    "wandb_name", "wandb_project",
)  # fmt: skip
MOST_CHARACTERS, MOST_DIGITS, MOST_DEPTH = 8192, 30, 10  # of an argument, a whole number in it, and its brackets


class Overrides(NamedTuple):
    choices: dict[str, str]  # by group
    texts: dict[str, str | None]  # by key
    for_hydra: list[str]
    objects: list[str]  # edits to task.objects, which apply on top of a checkpoint's
    setup: list[tuple[list[str], object]]  # each is a path under `inputs` or `actions`, with its value

    @property
    def keys(self) -> list[str]:
        return [*self.texts, *map(key_of, self.for_hydra), *(path[0] for path, _ in self.setup)]


def read_overrides(arguments: Sequence[str]) -> Overrides:
    overrides = Overrides({}, {}, [], [], [])
    for argument in arguments:
        check_text(argument)
        key, equals, value = argument.partition("=")
        if key.startswith("-") or not key.strip("+~") or not (equals or key.startswith("~")):
            raise UserError(f"{shortened(repr(argument))} is not of the form key=value. See `maskppo --help`.")
        if value == WITHHELD:
            raise UserError(f"{shortened(key)}={WITHHELD} stands for a value that a page leaves out. Type your own.")
        if key in GROUPS:
            overrides.choices[key] = known_choice(key, _unquoted(value))
        elif key.lstrip("+~").startswith(PREFIX):
            overrides.objects.append(f"{key}={_unquoted(value)}")
        elif key.lstrip("+").startswith(("inputs.", "actions.")):
            overrides.setup.append(_setup_entry(key.lstrip("+"), value))
        elif key.lstrip("+") in TEXT_KEYS or (key == "task.target" and not value.startswith("[")):
            overrides.texts[key.lstrip("+")] = None if value in ("", "null") else _unquoted(value) or None
        else:
            _check_value(key, value)
            overrides.for_hydra.append(argument)
    return overrides


def check_text(argument: str) -> None:
    if len(argument) > MOST_CHARACTERS:
        raise UserError(f"{shortened(ascii(argument))} is over {MOST_CHARACTERS:,} characters long. Shorten it.")
    if re.search("[\ud800-\udfff\0]", argument):  # how Python hands on bytes that it could not decode
        raise UserError(f"{shortened(ascii(argument))} is not UTF-8 text. Retype it, or rename the file.")


def _setup_entry(key: str, value: str) -> tuple[list[str], object]:
    """Hydra would split an input's name, such as `observation.images.front`, at its dots."""
    _check_value(key, value)
    section, _, name = key.partition(".")
    try:
        parsed = OverridesParser.create().parse_override(f"value={value}").value()
    except HydraException:
        raise UserError(f"Cannot read {shortened(key)}={shortened(value)}. Check its brackets and commas.") from None
    if section == "actions":
        return [section], {name: parsed}
    stem, _, entry = name.rpartition(".")
    if stem and entry in InputOptions.model_fields:
        return [section, stem], {entry: parsed}
    return [section, name], parsed


def _check_value(key: str, value: str) -> None:
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value):
        raise UserError(f"{key}={value} reads as several values. Write {key}={value.replace(',', '')}, without commas.")
    if re.search(rf"(?<![.\d])\d{{{MOST_DIGITS + 1}}}", value.replace("_", "")):
        raise UserError(f"{key} has more than {MOST_DIGITS} digits. Give a smaller number.")
    depths = itertools.accumulate((letter in "[{(") - (letter in "]})") for letter in value)
    if max(depths, default=0) > MOST_DEPTH or key.count(".") > MOST_DEPTH:
        raise UserError(f"{shortened(key)} is nested more than {MOST_DEPTH} deep. Check its brackets.")
    if "{" in value:
        _check_keys_differ(key, value)


def _check_keys_differ(key: str, value: str) -> None:
    """Refuses a repeated key, as in `{a:1,a:2}`, of which Hydra would keep the last."""
    opened: list[set[str] | None] = [None]  # the keys so far in each bracket. None for a list
    unquoted = re.sub(r"""(['"])(?:\\.|(?!\1).)*\1|\\.|\$\{[^{}]*\}""", "", value)
    for mark, name in re.findall(r"([][{},])(?:\s*([^][{},:]+?)\s*:)?", unquoted):
        if mark in "[{":
            opened.append(set() if mark == "{" else None)
        elif mark in "]}":
            opened = opened[:-1] or [None]
        if name and (keys := opened[-1]) is not None:
            if name in keys:
                raise UserError(f"In {shortened(key)}, the key {shortened(name)} is repeated. Keep one.")
            keys.add(name)


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
