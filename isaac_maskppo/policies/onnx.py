"""An ONNX file as an agent. It has no gradients."""

from __future__ import annotations

import base64
import io
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Collection, Mapping, NamedTuple, Sequence, cast

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, memory_rows, named, observation_rows
from isaac_maskppo.policies.foreign_agent import ForeignAgent
from isaac_maskppo.policies.format import Adapted, PolicyFormat, PolicySpaces
from isaac_maskppo.policies.outputs import VALUE_NAMES
from isaac_maskppo.policies.plain import tried
from isaac_maskppo.policies.rsl_rl import exported_groups, side_by_side
from isaac_maskppo.sources.recordings.fitting import Input
from isaac_maskppo.utils.importing import require

if TYPE_CHECKING:
    import onnxruntime

METADATA_KEY = "isaac_maskppo"
TYPES = {"float": "float32", "double": "float64"}  # numpy's names, where they differ from ONNX's
RANDOM_OPERATORS = (b"RandomNormal", b"RandomUniform", b"Multinomial", b"Bernoulli")
BEFORE_AND_AFTER = ("in", "input", "prev", "previous", "old", "past", "out", "output", "next", "new", "present")
ARRANGEMENTS: Sequence[Callable[[Tensor], Tensor]] = (  # as it is, with its channels at the other end, or flattened
    lambda part: part,
    lambda part: part.permute(0, 3, 1, 2),
    lambda part: part.permute(0, 2, 3, 1),
    lambda part: part.flatten(1),
)


class Port(NamedTuple):
    name: str
    shape: tuple[int | None, ...]  # None: any length
    dtype: np.dtype

    def takes(self, shape: Sequence[int | None]) -> bool:
        return len(shape) == len(self.shape) and all(
            None in pair or pair[0] == pair[1] for pair in zip(self.shape, shape)
        )

    def arrangement(self, row: Sequence[int]) -> Callable[[Tensor], Tensor] | None:
        """How a batch with rows of that shape is made to fit, if it can be."""
        rows = torch.empty(0, *row)
        ways = ARRANGEMENTS if len(row) == 3 else [ARRANGEMENTS[0], ARRANGEMENTS[-1]] if row else ARRANGEMENTS[:1]
        return next((way for way in ways if self.takes((None, *way(rows).shape[1:]))), None)


class OnnxFile:
    """An opened ONNX file. An input that comes back as an output, of its shape and by a like name, is memory."""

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

    def ports_for(self, parts: Mapping[str, Sequence[int]]) -> dict[str, str]:
        """The part of the observation that each input takes, by name, or else by a shape that only one has."""
        found = {}
        for port in self.ports:
            if len(alike := [name for name in parts if port.name in (name, name.rpartition("/")[2])]) == 1:
                found[port.name] = alike[0]
        remembered = self.memory(found, by_order=False)
        unnamed = [port for port in self.ports if port.name not in (*found, *remembered)]
        free = {name: shape for name, shape in parts.items() if name not in found.values()}
        for port in unnamed:
            fitting = [name for name, shape in free.items() if port.arrangement(shape)]
            if len(fitting) == 1 and sum(bool(one.arrangement(free[fitting[0]])) for one in unnamed) == 1:
                found[port.name] = fitting[0]
        if not found and len(parts) == 1:
            found[self.ports[0].name] = next(iter(parts))
        return found

    def memory(self, observed: Collection[str], by_order: bool = True) -> dict[str, str]:
        """The output that each remembered input is fed from. The `observed` inputs are none."""
        pairs: dict[str, str] = {}
        for by_name in (True, False) if by_order else (True,):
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

    @property
    def metadata(self) -> Mapping[str, Mapping[str, str]]:
        """What `maskppo export` noted in it."""
        return json.loads(self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))


class OnnxFormat(PolicyFormat):
    suffix = ".onnx"
    converts = True

    def knows(self, policy: object) -> bool:
        return isinstance(policy, OnnxFile)

    def load(self, file: Path, device: str) -> OnnxFile:
        return OnnxFile(file)

    def inputs(self, policy: object) -> Mapping[str, Input]:
        """A file states its shapes. Only an input of bytes says what a picture's range is."""
        file = cast(OnnxFile, policy)
        remembered = file.memory(())
        return {
            port.name: Input(port.shape[1:], port.dtype if port.dtype == np.uint8 else None)
            for port in file.ports
            if port.name not in remembered
        }

    def own_pictures(self, policy: object) -> Mapping[str, Tensor]:
        """The target's picture, from a file that `maskppo export` wrote for just one target."""
        pictures = list(cast(OnnxFile, policy).metadata.get("target_pictures", {}).values())
        if len(pictures) != 1:
            return {}
        return {"target": torch.tensor(np.array(Image.open(io.BytesIO(base64.b64decode(pictures[0])))))}

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        return tried(ForeignAgent(OnnxCaller(cast(OnnxFile, policy), given)), policy, given)


class OnnxCaller:
    """Feeds a file's inputs from the observation and from its own earlier outputs."""

    def __init__(self, file: OnnxFile, given: PolicySpaces) -> None:
        self._file = file
        self._given = given
        parts = {name: part.shape[1:] for name, part in named(given.converted(given.example)).items()}
        self._vectors: list[str] | None = None  # that RSL-RL's export takes side by side, as `obs`
        first = file.ports[0]
        is_rsl_rl = first.name == "obs" and len(first.shape) == 2 and file.outputs[0].name == "actions"
        if is_rsl_rl and "obs" not in parts and isinstance(given.observation_space, spaces.Dict):
            self._vectors = exported_groups(given.observation_space, file.path, pictures_are_named=True)[0]
            parts["obs"] = side_by_side(given.example, self._vectors).shape[1:]
        matched = file.ports_for(parts)
        self._memory = file.memory(matched)
        if unknown := [port.name for port in file.ports if port.name not in (*matched, *self._memory)]:
            raise UserError(
                f"{file.path} takes {unknown[0]}, and neither its name nor its shape says which of {list(parts)} that "
                "is. Export it with those as its input_names."
            )
        self._remembered = [port for port in file.ports if port.name in self._memory]
        self._inputs = {port: matched[port.name] for port in file.ports if port.name in matched}
        self._batch = next(iter(self._inputs)).shape[0]  # a file with a fixed batch is called again and again
        self._answers = [port.name for port in file.outputs if port.name not in self._memory.values()]

    def __call__(self, obs: Observation, state: Memory | None) -> Response:
        obs, count = self._given.converted(obs), count_of(obs)
        if self._vectors is not None:
            obs = {**named(obs), "obs": side_by_side(obs, self._vectors)}
        size = self._batch or count
        batches = []
        for first in range(0, count, size):
            rows = torch.arange(first, first + size).clamp(max=count - 1)
            batches.append(self._run(observation_rows(obs, rows), memory_rows(state, rows)))
        found = {name: torch.cat([batch[name] for batch in batches])[:count] for name in batches[0]}
        memory = tuple(found[self._memory[port.name]] for port in self._remembered) or None
        return self._given.reader.read({name: found[name] for name in self._answers}, count, memory)

    def _rows_axis(self, port: Port) -> int | None:
        """The batch's axis in a memory, which may have its layers first. None if it is for one environment."""
        return port.shape.index(self._batch) if self._batch != 1 and self._batch in port.shape else None

    def _run(self, obs: Observation, state: Memory | None) -> dict[str, Tensor]:
        feed = {}
        for port, name in self._inputs.items():
            part = named(obs)[name]
            if (arranged := port.arrangement(part.shape[1:])) is None:
                takes = f"{self._file.path} takes {port.name} of shape {port.shape[1:]}"
                raise UserError(f"{takes}, and is given {tuple(part.shape[1:])}.")
            if part.is_floating_point() and port.dtype.kind != "f":
                raise UserError(f"{self._file.path} takes {port.name} as {port.dtype}. Give it that, and not floats.")
            feed[port.name] = np.ascontiguousarray(arranged(part).cpu().numpy(), port.dtype)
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
    element = re.sub(r"^tensor\((.*)\)$", r"\1", kind)
    sides = tuple(side if isinstance(side, int) else None for side in shape)
    try:
        return Port(name, sides, np.dtype(TYPES.get(element, element)))
    except TypeError:
        raise UserError(f"The ONNX file's {name} is a {kind}. Export it with only tensors of numbers.") from None


def _stem(name: str) -> list[str]:
    """The words of a port's name without those for before and after, so that h_in, next_h and hn are alike."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"^([hc])[0nx]$", r"\1", name.lower()))
    return [word for word in words if word not in BEFORE_AND_AFTER]
