"""`maskppo forecast`: says what will break a policy, from a recording alone."""

from __future__ import annotations

from dataclasses import replace
from typing import Optional, Sequence

from isaac_maskppo.cli.common import AnyPolicySettings, read_command, subject_of
from isaac_maskppo.cli.shortcuts import EXIT_STATUS
from isaac_maskppo.explain.forecast.plan import ForecastOptions
from isaac_maskppo.inspector import load_subject, run_forecast


class ForecastSettings(ForecastOptions, AnyPolicySettings):
    recording: Optional[str]
    against: Optional[str]


def main(arguments: Sequence[str]) -> int:
    settings, invocation = read_command("forecast", ForecastSettings, arguments)
    subject = replace(subject_of(settings, invocation, settings.recording), typed=arguments)
    against = load_subject(settings.against, settings.rl_device) if settings.against else None
    result = run_forecast(subject, settings, settings.needed_out, against)
    return 0 if settings.fail_under is None else EXIT_STATUS[result["outcome"]]
