"""The commands that only run one of `Inspector`'s analyses. Each function's name is its command's."""

from __future__ import annotations

from dataclasses import replace
from typing import Optional, Sequence

from isaac_maskppo.cli.common import AnyPolicySettings, read_command, subject_of
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.explain.audit.procedure import AuditOptions
from isaac_maskppo.explain.forecast.plan import ForecastOptions
from isaac_maskppo.explain.monitor.procedure import MonitorOptions
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions
from isaac_maskppo.inspector import load_subject, run_audit, run_forecast, run_shortcuts
from isaac_maskppo.monitor import run_monitor
from isaac_maskppo.overview import InspectOptions, run_inspect

EXIT_STATUS = {"holds": 0, "fails": 2, "undecided": 3}  # under `fail_under`. A mistake has 1


# Where both bases of one of these limit `episodes`, the first one's limits hold.
class InspectSettings(InspectOptions, AnyPolicySettings):
    recording: Optional[str]


class AuditSettings(AnyPolicySettings, AuditOptions):
    recording: Optional[str]
    invert_mask: bool


class ShortcutSettings(ShortcutOptions, AnyPolicySettings):
    against: Optional[str]


class ForecastSettings(ForecastOptions, AnyPolicySettings):
    recording: Optional[str]
    against: Optional[str]


class MonitorSettings(AnyPolicySettings, MonitorOptions):
    recording: Optional[str]


def inspect(arguments: Sequence[str]) -> int:
    """Answers four questions about a policy on one page, which links to the detailed ones."""
    settings, invocation = read_command("inspect", InspectSettings, arguments)
    subject = replace(subject_of(settings, invocation, settings.recording), typed=arguments)
    result = run_inspect(subject, settings, settings.needed_out)
    return 0 if settings.fail_under is None else EXIT_STATUS[result["answers"]["breaks"]["outcome"] or "undecided"]


def audit(arguments: Sequence[str]) -> None:
    """Measures whether an agent's masks, and other methods' maps, tell the truth."""
    settings, invocation = read_command("audit", AuditSettings, arguments)
    if settings.invert_mask:
        raise UserError("The audit inverts the mask itself, as one of its checks. Leave out invert_mask.")
    run_audit(subject_of(settings, invocation, settings.recording), settings, settings.needed_out)


def shortcuts(arguments: Sequence[str]) -> int:
    """Ranks what a policy depends on."""
    settings, invocation = read_command("shortcuts", ShortcutSettings, arguments)
    subject = replace(subject_of(settings, invocation), typed=arguments)
    against = load_subject(settings.against, settings.rl_device) if settings.against else None
    result = run_shortcuts(subject, settings, settings.needed_out, against)
    return 0 if settings.fail_under is None else EXIT_STATUS[result["outcome"]]


def forecast(arguments: Sequence[str]) -> int:
    """Says what will break a policy, from a recording alone."""
    settings, invocation = read_command("forecast", ForecastSettings, arguments)
    subject = replace(subject_of(settings, invocation, settings.recording), typed=arguments)
    against = load_subject(settings.against, settings.rl_device) if settings.against else None
    result = run_forecast(subject, settings, settings.needed_out, against)
    return 0 if settings.fail_under is None else EXIT_STATUS[result["outcome"]]


def monitor(arguments: Sequence[str]) -> None:
    """Fits a monitor that warns of failures, and tests it on held-out episodes."""
    settings, invocation = read_command("monitor", MonitorSettings, arguments)
    run_monitor(subject_of(settings, invocation, settings.recording), settings, settings.needed_out)
