"""Imports the code that a user has named. Nothing that only a file names comes here."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from types import ModuleType

from isaac_maskppo.errors import UserError


def import_module(name: str) -> ModuleType:
    """Also looks in the working folder, as `python` does and a console script does not."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise UserError(f"{name!r} is not a module's name. Write it as for `import`, without folders or .py.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(f"Cannot import {name}: {error}. Install it, or run from the folder that holds it.") from None


def import_name(path: str) -> object:
    """`module:name` or `module.name`."""
    module, _, name = path.rpartition(":" if ":" in path else ".")
    try:
        return functools.reduce(getattr, name.split("."), import_module(module))
    except AttributeError:
        raise UserError(f"{module} has no {name}. Check its spelling.") from None
