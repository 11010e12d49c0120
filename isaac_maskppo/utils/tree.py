"""Nested data as flat dictionaries: settings by dotted keys, and observations by paths such as `sensors/rgb`."""

from __future__ import annotations

from typing import Any, Collection, Dict, Iterable, Mapping

from gymnasium import spaces

Tree = Dict[str, Any]  # YAML as it was read. Each section's reader parses it into `Settings`
WHOLE = ""  # the path of something that has no parts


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


def leaves_of(space: spaces.Space, path: str = WHOLE) -> dict[str, spaces.Space]:
    if not isinstance(space, (spaces.Dict, spaces.Tuple)):
        return {path: space}
    found = {}
    for key, part in _children(space.spaces):
        assert isinstance(part, spaces.Space)
        found.update(leaves_of(part, _joined(path, key)))
    return found


def part_at(value: object, path: str) -> object:
    """Returns the part of a nested or flat `value` at `path`, or None if there is none."""
    if path == WHOLE:
        return value
    for key, child in _children(value):
        if path == str(key):
            return child
        if path.startswith(f"{key}/") and (found := part_at(child, path[len(f"{key}/") :])) is not None:
            return found
    return None


def nested(parts: Mapping[str, object], space: spaces.Space, path: str = WHOLE) -> object:
    """Puts flat `parts` into the structure of `space`. A missing one is absent from a dict, and None in a tuple."""
    if isinstance(space, spaces.Tuple):
        return tuple(nested(parts, part, _joined(path, place)) for place, part in enumerate(space.spaces))
    if isinstance(space, spaces.Dict):
        children = {key: nested(parts, part, _joined(path, key)) for key, part in space.spaces.items()}
        return {key: child for key, child in children.items() if child is not None}
    return parts.get(path)


def with_parts(value: object, parts: Mapping[str, object], path: str = WHOLE) -> object:
    """Returns `value` with flat `parts` in place of its own."""
    if path in parts:
        return parts[path]
    children = {key: with_parts(child, parts, _joined(path, key)) for key, child in _children(value)}
    if isinstance(value, (tuple, list)):
        return tuple(children.values())
    return children or value


def leaves_in(value: object) -> list[object]:
    """All that nested dictionaries, tuples and lists hold, in order."""
    if not isinstance(value, (Mapping, tuple, list)):
        return [value]
    return [leaf for _, child in _children(value) for leaf in leaves_in(child)]


def space_like(nesting: object, parts: Mapping[str, spaces.Space]) -> spaces.Space:
    """Builds a space from dictionaries and lists of the names of `parts`. Any other leaf stands for a text."""
    if isinstance(nesting, Mapping):
        return spaces.Dict([(key, space_like(child, parts)) for key, child in nesting.items()])
    if isinstance(nesting, list):
        return spaces.Tuple([space_like(child, parts) for child in nesting])
    return parts.get(str(nesting), spaces.Text(1))


def _children(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, Mapping):
        return value.items()
    return enumerate(value) if isinstance(value, (tuple, list)) else ()


def _joined(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)
