"""`maskppo monitor`: fits a monitor that warns of failures, and tests it on held-out episodes."""

from __future__ import annotations

from typing import Optional, Sequence

from isaac_maskppo.cli.common import AnyPolicySettings, read_command, subject_of
from isaac_maskppo.explain.monitor.procedure import MonitorOptions
from isaac_maskppo.monitor import run_monitor


class MonitorSettings(AnyPolicySettings, MonitorOptions):
    recording: Optional[str]


def main(arguments: Sequence[str]) -> None:
    settings, invocation = read_command("monitor", MonitorSettings, arguments)
    run_monitor(subject_of(settings, invocation, settings.recording), settings, settings.needed_out)
