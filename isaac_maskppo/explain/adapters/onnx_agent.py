"""An ONNX file as an agent. It has no gradients."""

from __future__ import annotations

import base64
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.importing import require
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, memory_rows, named, observation_rows
from isaac_maskppo.explain.adapters.outputs import interpret

METADATA_KEY = "isaac_maskppo"
TYPES = {"float": "float32", "double": "float64"}  # numpy's names, where they differ from ONNX's
VALUE_NAMES = ("value", "values")


class Port(NamedTuple):
    name: str
    batch: int | None  # None: any
    shape: tuple[int | None, ...]
    dtype: str

    def takes(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(want in (None, side) for want, side in zip(self.shape, shape))


class OnnxAgent:
    """Its first output is the action or the logits. An input `x` with an output `next_x` is its memory."""

    action_space: spaces.Space | None = None

    def __init__(self, path: Path) -> None:
        require("onnxruntime")
        import onnxruntime

        if not path.is_file():
            raise UserError(f"There is no file {path}.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the environment needs those cores
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common class
            raise UserError(f"{path} is not an ONNX model that loads ({str(error)[-150:]}). Export it again.") from None
        self._path, self._outputs = path, [output.name for output in self._session.get_outputs()]
        ports = []
        for one in self._session.get_inputs():
            batch, *shape = (side if isinstance(side, int) else None for side in one.shape or [None])
            kind = one.type[len("tensor(") : -1]
            ports.append(Port(one.name, batch, tuple(shape), TYPES.get(kind, kind)))
        self._memory = [port for port in ports if f"next_{port.name}" in self._outputs]
        self._inputs = [port for port in ports if port not in self._memory]

    @property
    def input_shapes(self) -> dict[str, tuple[int | None, ...]]:
        return {port.name: port.shape for port in self._inputs}

    def own_pictures(self) -> dict[str, Tensor]:
        """The target's, from a file that `maskppo export` wrote for just one."""
        facts = json.loads(self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
        pictures = list(facts.get("target_pictures", {}).values())
        if len(pictures) != 1:
            return {}
        return {"target": torch.tensor(np.array(Image.open(io.BytesIO(base64.b64decode(pictures[0])))))}

    def respond(self, obs: Observation, state: Memory | None) -> Response:
        count = count_of(obs)
        size = self._inputs[0].batch or count  # a file with a fixed batch is called again and again
        batches = []
        for first in range(0, count, size):
            rows = torch.arange(first, first + size).clamp(max=count - 1)
            batches.append(self._run(observation_rows(obs, rows), memory_rows(state, rows)))
        found = {name: torch.cat(parts)[:count] for name, parts in zip(self._outputs, zip(*batches))}
        value = next((found[name].flatten() for name in VALUE_NAMES if name in found), None)
        memory = tuple(found[f"next_{port.name}"] for port in self._memory) or None
        return interpret(found[self._outputs[0]], self.action_space, value, memory)

    def _run(self, obs: Observation, state: Memory | None) -> list[Tensor]:
        parts, feed = named(obs), {}
        for port in self._inputs:
            if port.name not in parts and len(parts) + len(self._inputs) > 2:
                raise UserError(
                    f"{self._path} takes {port.name}, and the observation has {list(parts)}. Name them alike."
                )
            part = parts.get(port.name, next(iter(parts.values())))
            layouts = [part, part.permute(0, 3, 1, 2), part.permute(0, 2, 3, 1)] if part.dim() == 4 else [part]
            fitting = next((one for one in layouts if port.takes(one.shape[1:])), None)
            if fitting is None:
                raise UserError(
                    f"{self._path} takes {port.name} of shape {port.shape}, and is given {tuple(part.shape[1:])}."
                )
            feed[port.name] = np.ascontiguousarray(fitting.cpu().numpy(), port.dtype)
        for number, port in enumerate(self._memory):
            empty = np.zeros((count_of(obs), *(side or 1 for side in port.shape)), port.dtype)
            feed[port.name] = empty if state is None else state[number].contiguous().numpy()
        return [torch.from_numpy(np.atleast_1d(output)) for output in self._session.run(None, feed)]
