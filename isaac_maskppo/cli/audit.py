"""`maskppo audit`: measures whether an agent's masks, and other methods' maps, tell the truth."""

from __future__ import annotations

from typing import Optional, Sequence

from isaac_maskppo.cli.common import AnyPolicySettings, read_command, subject_of
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.explain.audit.procedure import AuditOptions
from isaac_maskppo.inspector import run_audit


class AuditSettings(AnyPolicySettings, AuditOptions):
    recording: Optional[str]
    invert_mask: bool


def main(arguments: Sequence[str]) -> None:
    settings, invocation = read_command("audit", AuditSettings, arguments)
    if settings.invert_mask:
        raise UserError("The audit inverts the mask itself, as one of its checks. Leave out invert_mask.")
    run_audit(subject_of(settings, invocation, settings.recording), settings, settings.needed_out)
