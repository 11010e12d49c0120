"""`maskppo inspect`: answers four questions about a policy on one page, which links to the detailed ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Optional, Sequence

from isaac_maskppo.cli.common import AnyPolicySettings, read_command, subject_of
from isaac_maskppo.cli.shortcuts import EXIT_STATUS
from isaac_maskppo.overview import InspectOptions, run_inspect


class InspectSettings(InspectOptions, AnyPolicySettings):
    recording: Optional[str]


def main(arguments: Sequence[str]) -> int:
    settings, invocation = read_command("inspect", InspectSettings, arguments)
    subject = replace(subject_of(settings, invocation, settings.recording), typed=arguments)
    result = run_inspect(subject, settings, settings.needed_out)
    return 0 if settings.fail_under is None else EXIT_STATUS[result["answers"]["breaks"]["outcome"] or "undecided"]
