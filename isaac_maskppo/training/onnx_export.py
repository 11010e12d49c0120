"""One step of an agent as an ONNX graph, with its memory as inputs and outputs."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import warnings
from pathlib import Path
from typing import Mapping

import onnx
import torch
import torch.fx.config
from google.protobuf.message import Message
from torch import Tensor, nn

from isaac_maskppo.contracts.observation import Camera, Observation, Record, named
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.policies.onnx import METADATA_KEY
from isaac_maskppo.utils.files import write_bytes

MEMORY = "hidden and cell are zero at the start of an episode, and then the last step's next_hidden and next_cell"


class OneStep(nn.Module):
    def __init__(self, network: MaskedActorCritic, keys: list[str] | None) -> None:
        super().__init__()
        self.network, self._keys = network, keys

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        *images, hidden, cell = inputs
        output = self.network(dict(zip(self._keys, images)) if self._keys else images[0], (hidden, cell))
        masks = [branch.mask for branch in (output.policy, output.value) if branch.mask is not None]
        masks += list(self.network.shown(output).values())[:1]  # of the first camera
        return self.network.action_of(output.policy.output), output.value.output[:, 0], *masks, *output.state


def export_onnx(path: Path, network: MaskedActorCritic, obs: Observation, facts: Record) -> tuple[list[str], list[str]]:
    """`obs` is an example with two rows or more. Returns the names of the inputs and outputs."""
    keys = list(obs) if isinstance(obs, Mapping) else None
    images = list(named(obs).values())
    memory = [torch.zeros(len(images[0]), *network.state_shape) for _ in range(2)]
    masks = [f"{name}_mask" for name in network.masked_branches]
    masks += ["shown"] if network.windows else []
    inputs, outputs = [*(keys or ["obs"]), "hidden", "cell"], ["action", "value", *masks, "next_hidden", "next_cell"]
    module, example, file = OneStep(network, keys).eval(), (*images, *memory), io.BytesIO()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        if torch.__version__ >= "2.9":
            torch.fx.config.do_not_emit_stack_traces = True  # they take a sixth of the time, and are dropped below
            batch = torch.export.Dim("batch")
            shapes = (tuple({0: batch} for _ in example),)
            program = torch.onnx.export(
                module, example, input_names=inputs, output_names=outputs, dynamic_shapes=shapes
            )
            assert program is not None
            file.write(program.model_proto.SerializeToString())
        else:  # Isaac Gym's Python stops at torch 2.4
            axes = {name: {0: "batch"} for name in inputs + outputs}
            torch.onnx.export(module, example, file, input_names=inputs, output_names=outputs, dynamic_axes=axes)  # type: ignore[arg-type]
    model = onnx.load_from_string(file.getvalue())
    _drop_notes(model)
    layouts = {name: _layout(name, one) for name, one in zip(inputs, images)}
    grids = {
        camera: {"shape": grid.shape, "stride": grid.stride, "offset": grid.offset}
        for camera, grid in network.grids.items()
    }
    described = {"inputs": layouts, "memory": MEMORY, "mask_grids": grids, **facts}
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(described))
    write_bytes(path, model.SerializeToString())
    return inputs, outputs


def _drop_notes(message: Message) -> None:
    """torch notes on each node the stack trace that made it, with the full path of every source file."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                _drop_notes(part)


def _layout(name: str, example: Tensor) -> Record:
    """Floats go in as the environment gives them."""
    shape, in_bytes = list(example.shape[1:]), example.dtype == torch.uint8
    layout: Record = {"shape": ["batch", *shape], "type": "uint8" if in_bytes else "float32"}
    if in_bytes:
        layout["range"] = [0, 255]
    if len(shape) == 3:
        camera = Camera(name, tuple(shape))
        layout["layout"] = "NHWC" if tuple(shape[:2]) == tuple(camera.size) else "NCHW"
        if camera.channels == 3:
            layout["channels"] = "RGB"
    return layout
