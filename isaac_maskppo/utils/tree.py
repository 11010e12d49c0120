"""Nested dictionaries, addressed by dotted keys."""

from __future__ import annotations

from typing import Any, Collection, Dict, Iterable, Mapping

Tree = Dict[str, Any]  # YAML as it was read. Each section's reader parses it into `Settings`


def leaves(tree: Mapping[str, Any], prefix: str = "", whole: Collection[str] = ()) -> Tree:
    """Flattens nested dictionaries into dotted keys. The dictionaries at the keys in `whole` count as leaves."""
    found = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value and f"{prefix}{key}" not in whole:
            found.update(leaves(value, f"{prefix}{key}.", whole))
        else:
            found[f"{prefix}{key}"] = value
    return found


def put(tree: Tree, key: str, value: object) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    tree[last] = value


def is_under(key: str, parents: Iterable[str]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)
