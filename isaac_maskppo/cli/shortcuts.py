"""`maskppo shortcuts`: ranks what a policy depends on."""

from __future__ import annotations

from typing import Sequence

from isaac_maskppo.cli.common import AnyPolicySettings, inspection_of, read_command
from isaac_maskppo.explain.options import ChannelOptions
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions
from isaac_maskppo.inspector import run_shortcuts

EXIT_STATUS = {"holds": 0, "fails": 2, "undecided": 3}  # under `fail_under`. A mistake has 1


class ShortcutSettings(ShortcutOptions, AnyPolicySettings, ChannelOptions):
    """The first one's limits on `episodes` hold."""


def main(arguments: Sequence[str]) -> int:
    settings, invocation = read_command("shortcuts", ShortcutSettings, arguments)
    result = run_shortcuts(inspection_of(settings, invocation), settings, settings.needed_out)
    return 0 if settings.fail_under is None else EXIT_STATUS[result["outcome"]]
