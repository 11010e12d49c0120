"""YAML that a user wrote, within limits: a few hundred bytes of aliases can stand for gigabytes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from isaac_maskppo.contracts.errors import UserError, shortened

MOST_FILE_BYTES, MOST_VALUES, MOST_DEPTH = 100_000, 20_000, 10
TIMESTAMP = "tag:yaml.org,2002:timestamp"


class Loader(yaml.SafeLoader):
    """A safe loader that refuses a repeated key. It reads no dates, so `2024-13-45` is only a name."""

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0] != TIMESTAMP]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: dict[object, yaml.Node]) -> yaml.MappingNode:
        """Checks a mapping's keys before `<<` merges in those of another, which they may override."""
        node = super().compose_mapping_node(anchor)
        seen: set[object] = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            meaning = self.construct_object(key) if key.tag in self.yaml_constructors else key.value
            if {key.value, meaning} & seen:  # `no` and `off` are one key too
                raise yaml.YAMLError(f"on line {key.start_mark.line + 1}, the key {key.value} is repeated. Keep one.")
            seen |= {key.value, meaning}
        return node


def parse_yaml(text: str | bytes, what: str) -> object:
    """Reads YAML within the size limits. Errors call the text `what`."""
    try:
        _check_size(text, what)
        return yaml.load(text, Loader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:  # the rest: bad !!tags
        raise UserError(f"Cannot read {what}: {shortened(' '.join(str(error).split()), 300)}") from None


def read_named(path: Path, things: str, example: str) -> dict[str, Any]:
    """Reads a file that maps names to `things`, and leaves each entry for the caller to parse."""
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise UserError(
                f"{path} is over {MOST_FILE_BYTES:,} bytes, which no list of {things} is. Name the right file."
            )
        with path.open("rb") as file:
            text = file.read(MOST_FILE_BYTES)  # a device states no size
    except OSError as error:
        raise UserError(f"Cannot read the {things} in {path}: {error.strerror}.") from None
    named = parse_yaml(text, f"the {things} in {path}")
    document = yaml.compose(text, Loader)
    if document is None or not isinstance(named, dict) or not named:
        raise UserError(f"{path} must hold lines such as `{example}`.")
    if any(key.value == "<<" for key, _ in document.value):
        raise UserError(f"{path} has << among the names of its {things}. Write each one out.")
    return {str(key.value): one for (key, _), one in zip(document.value, named.values())}  # `no` stays a name


def _check_size(text: str | bytes, what: str) -> None:
    """Refuses YAML that stands for too many values or levels, without building them."""
    sizes: dict[str | None, int] = {}  # of each anchor that is complete
    opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the count before it
    count = 0
    for event in yaml.parse(text, Loader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise UserError(f"In {what}, *{event.anchor} is inside itself. Write its value out.")
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        else:
            count += 1
        if count > MOST_VALUES or len(opened) > MOST_DEPTH:
            raise UserError(
                f"Cannot read {what}: the limits are {MOST_VALUES:,} values, with aliases written out, and "
                f"{MOST_DEPTH} levels. Write it more plainly."
            )
