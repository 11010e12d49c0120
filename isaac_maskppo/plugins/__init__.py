"""Our models inside other people's trainers."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Each needs its own trainer, so it is imported when it is first used."""
    if name not in ("rsl_rl", "sb3"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
