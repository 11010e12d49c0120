"""`maskppo shortcuts`: ranks what a policy depends on."""

from __future__ import annotations

from typing import Sequence

from isaac_maskppo.cli.common import AnyPolicySettings, read_command, source_of, stage_of
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions, run_shortcuts

FAILED = 2  # the exit status under `fail_under`. A mistake has 1


class ShortcutSettings(ShortcutOptions, AnyPolicySettings):
    """The first one's limits on `episodes` hold."""


def main(arguments: Sequence[str]) -> int:
    settings, invocation = read_command("shortcuts", ShortcutSettings, arguments)
    result = run_shortcuts(stage_of(source_of(settings, invocation), settings, invocation), settings.out, settings)
    return 0 if result["passed"] else FAILED
