"""`maskppo explain`: an offline page of episodes with their maps, and each as video, strip and arrays."""

from __future__ import annotations

from functools import partial
from typing import List, Optional, Sequence, Union

from isaac_maskppo.cli.common import AnyPolicySettings, inverted, read_command, source_of, stage_of
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.files import user_path
from isaac_maskppo.contracts.task import Branchable
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.explain.showing import ExplainOptions, explain
from isaac_maskppo.explain.statewise.fitted import FittedCritics
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.staging import Source


class CriticOptions(ExplainOptions):
    critics: Optional[str]
    alternative: Union[List[float], str, None]


class ExplainSettings(AnyPolicySettings, CriticOptions):
    recording: Optional[str]
    against: Optional[str]
    invert_mask: bool


def main(arguments: Sequence[str]) -> None:
    settings, invocation = read_command("explain", ExplainSettings, arguments)
    source = source_of(settings, invocation)
    if settings.invert_mask:
        if settings.critics or settings.methods not in (None, [METHODS["mask"]]):
            raise UserError("Other methods and critics describe the agent uninverted. Leave them out, or invert_mask.")
        source = inverted(source)._replace(name=f"{source.name}, with its policy mask inverted")
        settings = settings.model_copy(update={"methods": [METHODS["mask"]]})
    if settings.alternative and not settings.critics:
        warn("alternative has no effect here. Add critics=, from `maskppo intent`.")
    stage = stage_of(source, settings, invocation, settings.recording)
    against = None
    if settings.against:
        against = Source.of(settings.against, settings.rl_device).stage(
            stage.task_name, stage.budget, stage.open_task, None
        )
    with stage.opened(settings, settings.sizes(stage)[1]) as subject:
        intent = None
        if settings.critics:
            if not isinstance(source.policy, NetworkPolicy) or not isinstance(subject.task, Branchable):
                raise UserError("critics are for a grasping checkpoint on its task. Leave them out.")
            critics = FittedCritics.load(user_path(settings.critics), source.policy.network)
            intent = partial(
                critics.for_page, source.policy.network, subject.task.alternatives_with(settings.alternative)
            )
        explain(stage, subject, settings.out, settings, against, intent)
