"""`maskppo explain`: an offline page of episodes with their maps, and each as video, strip and arrays."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import List, Optional, Sequence, Union

from isaac_maskppo.cli.common import AnyPolicySettings, inverted, read_command, subject_of
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.task import Branchable
from isaac_maskppo.explain.episodes import ExplainOptions
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.inspector import load_subject, run_explain
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.monitor import Monitor, monitor_file
from isaac_maskppo.training.intent.fitted import FittedCritics, critics_file
from isaac_maskppo.utils.files import user_path


class CriticOptions(ExplainOptions):
    critics: Optional[str]
    alternative: Union[List[float], str, None]


class ExplainSettings(AnyPolicySettings, CriticOptions):
    recording: Optional[str]
    against: Optional[str]
    monitor: Optional[str]
    invert_mask: bool


def main(arguments: Sequence[str]) -> None:
    settings, invocation = read_command("explain", ExplainSettings, arguments)
    subject = subject_of(settings, invocation, settings.recording)
    if settings.invert_mask:
        if settings.critics or settings.monitor or settings.methods not in (None, [METHODS["mask"]]):
            raise UserError("Other methods, critics and monitors are of the agent uninverted. Leave out invert_mask.")
        subject = replace(inverted(subject), name=f"{subject.name}, with its policy mask inverted")
        settings = settings.model_copy(update={"methods": [METHODS["mask"]]})
    if settings.alternative and not settings.critics:
        warn("alternative has no effect here. Add critics=, from `maskppo intent`.")
    against = load_subject(settings.against, settings.rl_device) if settings.against else None
    monitor = None
    if settings.monitor:
        settings = settings.model_copy(update={"monitor": str(monitor_file(settings.monitor))})  # and not its folder
        monitor = Monitor.for_subject(str(settings.monitor), subject)
    with Inspection.opened(subject, settings, settings.sizes(subject.budget)[1]) as opened:
        intent = None
        if settings.critics:
            policy = subject.policy
            if not isinstance(policy, NetworkPolicy) or not isinstance(opened.task, Branchable):
                raise UserError("critics are for a grasping checkpoint on its task. Leave them out.")
            file = critics_file(user_path(settings.critics))
            settings = settings.model_copy(update={"critics": str(file)})  # the rest of its folder is no input
            critics = FittedCritics.load(file, policy.network)
            intent = partial(critics.for_page, policy.network, opened.task.alternatives_with(settings.alternative))
        run_explain(opened, settings, settings.needed_out, against, intent, monitor)
