"""`maskppo shortcuts`: ranks what a policy depends on."""

from __future__ import annotations

from dataclasses import replace
from typing import Optional, Sequence

from isaac_maskppo.cli.common import AnyPolicySettings, read_command, subject_of
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions
from isaac_maskppo.inspector import load_subject, run_shortcuts

EXIT_STATUS = {"holds": 0, "fails": 2, "undecided": 3}  # under `fail_under`. A mistake has 1


class ShortcutSettings(ShortcutOptions, AnyPolicySettings):
    """The first one's limits on `episodes` hold."""

    against: Optional[str]


def main(arguments: Sequence[str]) -> int:
    settings, invocation = read_command("shortcuts", ShortcutSettings, arguments)
    subject = replace(subject_of(settings, invocation), typed=arguments)
    against = load_subject(settings.against, settings.rl_device) if settings.against else None
    result = run_shortcuts(subject, settings, settings.needed_out, against)
    return 0 if settings.fail_under is None else EXIT_STATUS[result["outcome"]]
