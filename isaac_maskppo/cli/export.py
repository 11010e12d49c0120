"""`maskppo export`: writes an agent as ONNX."""

from __future__ import annotations

from pathlib import Path
from typing import Optional, Sequence

import torch

from isaac_maskppo.cli.common import settings_for
from isaac_maskppo.config.compose import compose
from isaac_maskppo.contracts.observation import BARE
from isaac_maskppo.core.policy import NetworkPolicy
from isaac_maskppo.errors import UserError
from isaac_maskppo.explain.onnx_export import export_onnx
from isaac_maskppo.loading import build_policy, open_checkpoint
from isaac_maskppo.runs.outputs import output_file
from isaac_maskppo.validation import Settings


class ExportSettings(Settings):
    checkpoint: Optional[str]
    out: Optional[str]
    overwrite: bool
    invert_mask: bool


def main(arguments: Sequence[str]) -> None:
    about_the_task = [argument for argument in arguments if argument.lstrip("+~").startswith(("task.", "train."))]
    config = compose([argument for argument in arguments if argument not in about_the_task])
    typed = [*config.typed, *(argument.lstrip("+~").partition("=")[0] for argument in about_the_task)]
    settings = settings_for("export", ExportSettings, config._replace(typed=typed))
    if not settings.checkpoint:
        raise UserError("Say which agent: checkpoint=FILE or checkpoint=pretrained.")
    if not settings.out or not settings.out.lower().endswith(".onnx"):
        raise UserError("Say where to write: out=FILE.onnx.")
    if settings.invert_mask:
        raise UserError("An agent is exported as it was trained. Leave out invert_mask.")
    checkpoint = open_checkpoint(settings.checkpoint)
    policy = build_policy(checkpoint, torch.device("cpu"))
    if not isinstance(policy, NetworkPolicy) or (interface := policy.network.interface) is None:
        raise UserError(f"{checkpoint.path} is not an agent that sees images. Try `maskppo intent`.")
    out = output_file(settings.out, settings.overwrite, _is_exported_agent)
    obs = {
        key: torch.zeros(2, *shape, dtype=torch.uint8 if key in interface.in_bytes else torch.float32)
        for key, shape in interface.shapes.items()
    }
    inputs, outputs = export_onnx(out, policy.network, obs[BARE] if interface.bare else obs)
    print(f"Wrote {out}. Inputs: {', '.join(inputs)}. Outputs: {', '.join(outputs)}.")


def _is_exported_agent(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        outputs = onnx.load(path, format="protobuf", load_external_data=False).graph.output
    except DecodeError:
        return False
    return [output.name for output in outputs][-2:] == ["next_hidden", "next_cell"]
