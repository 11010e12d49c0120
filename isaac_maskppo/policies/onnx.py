"""An ONNX file as an agent. It has no gradients."""

from __future__ import annotations

import base64
import io
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Collection, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import (
    Memory,
    Observation,
    count_of,
    memory_rows,
    named,
    observation_rows,
    spaces_by_name,
)
from isaac_maskppo.policies.calling import PolicySpaces
from isaac_maskppo.policies.outputs import VALUE_NAMES
from isaac_maskppo.policies.rsl_rl import exported_groups, side_by_side
from isaac_maskppo.utils.importing import require

if TYPE_CHECKING:
    import onnxruntime

METADATA_KEY = "isaac_maskppo"
TYPES = {"float": "float32", "double": "float64"}  # numpy's names, where they differ from ONNX's
RANDOM_OPERATORS = (b"RandomNormal", b"RandomUniform", b"Multinomial", b"Bernoulli")
BEFORE_AND_AFTER = ("in", "input", "prev", "previous", "old", "past", "out", "output", "next", "new", "present")


class Port(NamedTuple):
    name: str
    shape: tuple[int | None, ...]  # None: any length
    dtype: np.dtype

    def takes(self, shape: Sequence[int | None]) -> bool:
        return len(shape) == len(self.shape) and all(
            None in pair or pair[0] == pair[1] for pair in zip(self.shape, shape)
        )


class OnnxFile:
    """An input that comes back as an output, of its shape and by a name like its own, is memory."""

    def __init__(self, path: Path) -> None:
        require("onnxruntime")
        if not path.is_file():
            raise UserError(f"There is no file {path}.")
        self.path = path
        self._session = _session_of(path)
        contents = path.read_bytes()
        self._samples = any(operator in contents for operator in RANDOM_OPERATORS)
        self.ports, self.outputs = (
            [_port(one.name, one.shape, one.type) for one in ends]
            for ends in (self._session.get_inputs(), self._session.get_outputs())
        )

    @property
    def inputs(self) -> list[Port]:
        """Those that an observation must fill."""
        return [port for port in self.ports if port.name not in self.memory(())]

    def memory(self, observed: Collection[str]) -> dict[str, str]:
        """The output that each such input is fed from. Those with `observed` names are none."""
        pairs: dict[str, str] = {}
        for by_name in (True, False):
            # With nothing but their order to go by, the first input is the picture and the first output the action.
            for port in self.ports if by_name else self.ports[1:]:
                free = [one for one in self.outputs[0 if by_name else 1 :] if one.name not in pairs.values()]
                alike = [one.name for one in free if port.takes(one.shape) and one.name not in VALUE_NAMES]
                found = [name for name in alike if not by_name or _stem(name) == _stem(port.name)]
                if found and port.name not in (*pairs, *observed):
                    pairs[port.name] = found[0]
        return pairs

    def run(self, feed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        session = self._session
        if self._samples:  # a session's random numbers are seeded only as it is made
            import onnxruntime

            onnxruntime.set_seed(int(torch.randint(2**31, ())))
            session = _session_of(self.path)
        try:
            return dict(zip((port.name for port in self.outputs), session.run(None, feed)))
        except Exception as error:  # its errors have no common class
            raise UserError(f"{self.path} fails on this observation: {str(error)[-200:]}") from None

    def own_pictures(self) -> dict[str, Tensor]:
        """The target's, from a file that `maskppo export` wrote for just one."""
        facts = json.loads(self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
        pictures = list(facts.get("target_pictures", {}).values())
        if len(pictures) != 1:
            return {}
        return {"target": torch.tensor(np.array(Image.open(io.BytesIO(base64.b64decode(pictures[0])))))}


class OnnxCaller:
    """Its first output that is neither memory nor value is the action or the logits."""

    def __init__(self, file: OnnxFile, given: PolicySpaces) -> None:
        self._file = file
        self._reader = given.reader
        parts = list(spaces_by_name(given.observation_space))
        self._vectors: list[str] | None = None  # that RSL-RL's export takes side by side, as `obs`
        first = file.ports[0]
        is_rsl_rl = first.name == "obs" and len(first.shape) == 2 and file.outputs[0].name == "actions"
        if is_rsl_rl and "obs" not in parts and isinstance(given.observation_space, spaces.Dict):
            self._vectors = exported_groups(given.observation_space, file.path, pictures_are_named=True)[0]
            parts.append("obs")
        self._memory = file.memory([*parts, *(name.rpartition("/")[2] for name in parts)])
        self._remembered = [port for port in file.ports if port.name in self._memory]
        self._inputs = {port: self._part_for(port, parts) for port in file.ports if port.name not in self._memory}
        self._batch = next(iter(self._inputs)).shape[0]  # a file with a fixed batch is called again and again
        self._answers = [port.name for port in file.outputs if port.name not in self._memory.values()]

    def __call__(self, obs: Observation, state: Memory | None) -> Response:
        count = count_of(obs)
        if self._vectors is not None:
            obs = {**named(obs), "obs": side_by_side(obs, self._vectors)}
        size = self._batch or count
        batches = []
        for first in range(0, count, size):
            rows = torch.arange(first, first + size).clamp(max=count - 1)
            batches.append(self._run(observation_rows(obs, rows), memory_rows(state, rows)))
        found = {name: torch.cat([batch[name] for batch in batches])[:count] for name in batches[0]}
        memory = tuple(found[self._memory[port.name]] for port in self._remembered) or None
        answers = {name: found[name] for name in self._answers}
        if not isinstance(self._reader.space, spaces.Dict):
            answers["logits"] = next(part for name, part in answers.items() if name not in VALUE_NAMES)
        return self._reader.read(answers, count, memory)

    def _part_for(self, port: Port, parts: Sequence[str]) -> str:
        alike = [name for name in parts if port.name in (name, name.rpartition("/")[2])]
        if len(alike) == 1 or len(parts) == len(self._file.ports) - len(self._memory) == 1:
            return (alike or parts)[0]
        raise UserError(f"{self._file.path} takes {port.name}, and the observation has {list(parts)}. Name them alike.")

    def _rows_axis(self, port: Port) -> int | None:
        """Of a memory, which may have its layers first. None if it has none, being for one environment."""
        return port.shape.index(self._batch) if self._batch != 1 and self._batch in port.shape else None

    def _run(self, obs: Observation, state: Memory | None) -> dict[str, Tensor]:
        feed = {}
        for port, name in self._inputs.items():
            part = named(obs)[name]
            layouts = [part, part.permute(0, 3, 1, 2), part.permute(0, 2, 3, 1)] if part.dim() == 4 else [part]
            fitting = next((one for one in layouts if port.takes(one.shape)), None)
            if fitting is None:
                takes = f"{self._file.path} takes {port.name} of shape {port.shape[1:]}"
                raise UserError(f"{takes}, and is given {tuple(part.shape[1:])}.")
            if part.is_floating_point() and port.dtype.kind != "f":
                raise UserError(f"{self._file.path} takes {port.name} as {port.dtype}. Give it that, and not floats.")
            feed[port.name] = np.ascontiguousarray(fitting.cpu().numpy(), port.dtype)
        for number, port in enumerate(self._remembered):
            axis = self._rows_axis(port)
            if state is None:
                shape = [count_of(obs) if at == axis else side or 1 for at, side in enumerate(port.shape)]
                feed[port.name] = np.zeros(shape, port.dtype)
            else:
                rows = state[number]
                feed[port.name] = (rows[0] if axis is None else rows.movedim(0, axis)).contiguous().numpy()
        found = self._file.run(feed)
        outputs = {name: torch.from_numpy(np.atleast_1d(found[name])) for name in self._answers}
        for port in self._remembered:
            after, axis = torch.from_numpy(found[self._memory[port.name]]), self._rows_axis(port)
            outputs[self._memory[port.name]] = after[None] if axis is None else after.movedim(axis, 0)
        return outputs


def _session_of(path: Path) -> onnxruntime.InferenceSession:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the environment needs those cores
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common class
        raise UserError(f"{path} is not an ONNX model that loads ({str(error)[-150:]}). Export it again.") from None


def _port(name: str, shape: Sequence[object], kind: str) -> Port:
    element = kind[len("tensor(") : -1]
    sides = tuple(side if isinstance(side, int) else None for side in shape)
    return Port(name, sides, np.dtype(TYPES.get(element, element)))


def _stem(name: str) -> list[str]:
    """What is left of h_in, next_h and hn is the same."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"^([hc])[0nx]$", r"\1", name.lower()))
    return [word for word in words if word not in BEFORE_AND_AFTER]
