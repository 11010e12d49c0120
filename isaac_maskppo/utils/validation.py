"""Typed settings. Each lives beside its consumer, and is filled from Hydra's YAML."""

from __future__ import annotations

import reprlib
from typing import Mapping, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from isaac_maskppo.contracts.errors import UserError, shortened, suggestion

MAX_ENVS, MAX_EPISODES = 16384, 1_000_000
SettingsT = TypeVar("SettingsT", bound="Settings")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls: type[SettingsT], values: Mapping[str, object], where: str = "") -> SettingsT:
        """Validates settings. `where` is the section's key, so that an error names a setting as it is typed."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in (where, *first["loc"]) if part != "")
            if first["type"] == "extra_forbidden":
                hint = suggestion(str(first["loc"][-1]), cls._names())
                raise UserError(f"There is no setting {shortened(key)}.{hint} See docs/configuration.md.") from None
            if first["type"] == "missing":
                raise UserError(f"The setting {key} is missing. Add it.") from None
            reason = first["msg"].replace("Input should", "it should").replace("Value error, ", "")
            raise UserError(f"{shortened(key)}={_brief.repr(first['input'])} will not do: {reason}.") from None

    @classmethod
    def of_section(cls: type[SettingsT], section: Mapping[str, object], where: str) -> SettingsT:
        """Parses a section without its keys such as `_target_`, which are for whoever builds the section's class."""
        return cls.parse({key: value for key, value in section.items() if not str(key).startswith("_")}, where)

    @classmethod
    def picked(cls: type[SettingsT], values: Mapping[str, object]) -> SettingsT:
        """Parses this class's own keys out of a whole configuration."""
        return cls.parse({key: value for key, value in values.items() if key in cls.model_fields})

    @classmethod
    def _names(cls) -> list[str]:
        """Lists this class's keys, and those of the settings inside it."""
        names = list(cls.model_fields)
        for field in cls.model_fields.values():
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Settings):
                    names += kind._names()
        return names


def any_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def unset_if_empty(value: object) -> object:
    """Reads an empty string as None, which is how IsaacGymEnvs leaves a setting unset."""
    return None if value == "" else value


def one_or_many(value: object) -> object:
    return list(value) if isinstance(value, (list, tuple, range)) else None if value is None else [value]


_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring = 2, 80
