"""Hydra's part in composing: the files in `cfg/` with edits on top, and its errors put plainly."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Sequence, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from isaac_maskppo import cfg
from isaac_maskppo.contracts.errors import UserError, shortened, suggestion
from isaac_maskppo.utils.tree import Tree, is_under, leaves

CONFIG_DIR = Path(cfg.__file__).parent
SECTIONS = ("task.", "train.", "mask_loss.", "edit.", "intent.")  # a + may add a key here, and its reader checks it


def read_files(groups: Sequence[str], edits: Sequence[str]) -> Tree:
    try:
        return cast(Tree, OmegaConf.to_container(composed(tuple(groups), tuple(edits)), resolve=True))
    except MissingConfigException as error:
        chosen = " ".join(group for group in groups if "@" not in group)
        raise UserError(f"{chosen} do not go together: there is no cfg/{error.missing_cfg_file}.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, RecursionError, ValueError) as error:
        if edits:
            check_keys(edits, read_files(groups, []))  # for a better message than Hydra's
        reason = shortened(" ".join(str(error).split("\nSee https")[0].split()), 300)
        raise UserError(
            f"The configuration cannot be read: {reason}. Check the value; put one with , ( or = in quotes."
        ) from None


@lru_cache(maxsize=256)  # it takes a sixth of a second, and a command asks before torch loads, and again after
def composed(groups: tuple[str, ...], edits: tuple[str, ...]) -> DictConfig:
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra program itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIR), version_base=None):
            return hydra.compose("config", [*groups, *edits])
    finally:
        GlobalHydra.instance().hydra = outer


def check_top_level(groups: Sequence[str], edits: Sequence[str]) -> None:
    """Hydra would take a new key with a +, and its own `hydra.*`."""
    known = leaves(yaml.safe_load((CONFIG_DIR / "config.yaml").read_bytes()))
    keys = {edit: edit.partition("=")[0].lstrip("+~") for edit in edits}
    if doubtful := [edit for edit, key in keys.items() if key not in known and not key.startswith(SECTIONS)]:
        check_keys(doubtful, read_files(groups, []))


def check_keys(edits: Sequence[str], unedited: Tree) -> None:
    known = leaves(unedited)
    for edit in edits:
        key = edit.partition("=")[0].lstrip("+~")
        is_added = edit[0] in "+~" and key.startswith(SECTIONS)
        if not is_added and not any(is_under(other, [key]) for other in known):
            raise UserError(f"There is no setting {shortened(key)}.{suggestion(key, known)} See docs/configuration.md.")
