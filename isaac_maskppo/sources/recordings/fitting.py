"""Finds each of a policy's inputs among a recording's columns, and fits its size, channels, range and stack."""

from __future__ import annotations

import collections
import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Callable, Collection, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image, ImageOps
from torch import Tensor

from isaac_maskppo.contracts.checks import AS_IN_PLAY, Check, check
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.observation import BARE, LEAST_SIDE, Camera, cameras_of, centred, spaces_by_name
from isaac_maskppo.contracts.recording import SEGMENTATION, Column, Store, Stream, is_picture, lerobot_features
from isaac_maskppo.contracts.setup_options import Channels, Fit
from isaac_maskppo.utils.arrays import as_tensor, torch_type
from isaac_maskppo.utils.pictures import check_picture_size
from isaac_maskppo.utils.tree import leaves_in

SAME_SHAPE = 0.03  # of the ratio of the sides
RESHAPED = {"crop": "cropped to their middle", "pad": "padded with black", "stretch": "stretched"}


class Input(NamedTuple):
    """What a policy is known to take as one part of its observation."""

    shape: Sequence[int | None]  # None: any length
    dtype: np.dtype | None = None  # None: it is not known, and nor is the range
    camera: Camera | None = None
    any_size: bool = False  # of a picture, whose `shape` then says only what it is matched by
    optional: bool = False

    def read_as(self, name: str, channels: Channels | None) -> Input:
        """The same input with the user's word for its channels, if it is a picture."""
        if channels is None or not all(self.shape) or len(self.shape) < 3:
            return self
        camera = self.camera or Camera(name, tuple(side or 0 for side in self.shape))
        return self._replace(camera=replace(camera, known_channels=channels))


def inputs_in(space: spaces.Space, cameras: Iterable[Camera] | None = None) -> Mapping[str, Input]:
    """The inputs of a policy that takes the flat `space`. Its `cameras` are by default what the space alone shows."""
    by_name = {camera.name: camera for camera in (cameras_of(space) if cameras is None else cameras)}
    return {
        name: Input(part.shape or (), part.dtype, by_name.get(name)) for name, part in spaces_by_name(space).items()
    }


class Fitter:
    def __init__(self, name: str, wanted: Input | None, first: np.ndarray, fit: Fit | None) -> None:
        """`first` is a frame: (H, W, 3) uint8, or (H, W) uint16."""
        height, width = first.shape[:2]
        shape = tuple(side or 0 for side in wanted.shape) if wanted and all(wanted.shape) else (height, width, 3)
        shape = wanted.camera.shape if wanted and wanted.camera else shape
        if not 2 <= len(shape) <= 4:
            raise UserError(f"The policy takes an input of shape {shape}, which is not a picture.")
        check_picture_size(shape, f"The policy's “{name}”")
        self.camera = camera = (wanted and wanted.camera) or Camera(name, shape)
        self.dtype = np.dtype((wanted and wanted.camera and wanted.dtype) or np.uint8)
        if camera.kind in ("rgbd", "depth") or not (camera.centred or math.isfinite(camera.high - camera.low)):
            lacking = "depth" if camera.kind in ("rgbd", "depth") else "a scale of its own"
            raise UserError(
                f"The policy's “{name}” has {lacking}, which pictures do not give. Save its observations, as its "
                "environment gives them, in an .npz."
            )
        self.fit = fit or "crop"
        self.reshapes = abs(math.log(width * camera.size[0] / (height * camera.size[1]))) > SAME_SHAPE
        self.change = f"from {width} x {height} to {camera.size[1]} x {camera.size[0]}"

    @property
    def space(self) -> spaces.Box:
        shape = (math.prod(self.camera.shape),) if self.camera.flat else self.camera.shape
        return spaces.Box(self.camera.low, self.camera.high, shape, self.dtype.type)

    def observations(self, frames: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Turns frames into observations of one row each. A stack begins as copies of the first frame."""
        camera = self.camera
        count = camera.channels // camera.depth
        stack: collections.deque[Tensor] = collections.deque(maxlen=count)
        for frame in frames:
            stack.extend([self._channels(frame)] * (1 if stack else count))
            shades = torch.cat(list(stack))[None]
            images = centred(shades) if camera.centred else camera.low + (camera.high - camera.low) * shades
            yield camera.laid_out(images, torch_type(self.dtype))

    def labels(self, mask: np.ndarray) -> Tensor:
        """(1, H, W) booleans, of a frame's segmentation."""
        picture = Image.fromarray((mask != 0).astype(np.uint8))
        return as_tensor(self._resized(picture, Image.Resampling.NEAREST))[None] > 0

    def _channels(self, frame: np.ndarray) -> Tensor:
        """A frame in the policy's size and channels, as (depth, H, W) from 0 to 1."""
        kind = self.camera.kind
        if frame.dtype == np.uint16:
            picture = Image.fromarray(frame.astype(np.float32))
            white = self.camera.high if self.dtype == np.uint16 else 65535
        else:
            picture = Image.fromarray(frame).convert("L" if kind == "grey" else "RGB")
            white = 255
        shades = as_tensor(np.atleast_3d(self._resized(picture, Image.Resampling.BOX))).permute(2, 0, 1) / white
        shades = shades if kind == "grey" else shades.expand(3, -1, -1)
        if kind == "rgba":
            return torch.cat([shades, torch.ones_like(shades[:1])])
        return shades.flip(0) if kind == "bgr" else shades

    def _resized(self, picture: Image.Image, method: Image.Resampling) -> np.ndarray:
        size = self.camera.size[::-1]
        if self.fit == "stretch" or not self.reshapes:
            return np.asarray(picture.resize(size, method))
        return np.asarray((ImageOps.fit if self.fit == "crop" else ImageOps.pad)(picture, size, method))


class Source(NamedTuple):
    """How one part of the observation is read and converted."""

    read: Callable[[Sequence[int]], Stream]
    convert: Callable[[Iterable[np.ndarray]], Iterator[Tensor]]  # frames that follow each other, to batches of one
    space: spaces.Box  # of what the policy gets
    stack: int = 1  # the frames in one observation
    greying: Fitter | None = None  # if the policy takes grey. `convert` then gives colour, (1, stack, H, W, 3) uint8


class Sources:
    def __init__(self, store: Store, wanted: Mapping[str, Input], optional: Collection[str], fit: Fit | None) -> None:
        """`wanted` is empty where the policy's inputs are not known. The recording may lack the `optional` ones."""
        self.checks: list[Check] = []
        self.guesses: list[str] = []
        self._store = store
        self._fit = fit
        self._fitters: dict[str, Fitter] = {}
        columns = matched_columns(store, wanted, optional)
        self.stored_as = {name: key for name in columns for key, one in store.columns.items() if one is columns[name]}
        # An ONNX file that takes a picture flattened is given it as it is, and flattens it.
        flat = {name: Input(one.shape) for name, one in columns.items() if _is_flattened(wanted.get(name), one)}
        self._wanted = {**wanted, **flat}
        if store.uneven and not wanted and not store.nesting:
            self.note(f"These lack a row for some frame, and are left out: {', '.join(store.uneven)}.")
        self.inputs = {name: self._source(name, column) for name, column in columns.items()}
        self.labels = self._labels()
        for fault in store.faults:
            self.note(fault)
        if fit and not any(fitter.reshapes for fitter in self._fitters.values()):
            warn(f"fit has no effect, since the frames of {store.path} have the policy's shape.")

    def note(self, text: str, is_guess: bool = False) -> None:
        self.guesses += [text] if is_guess else []
        warn(f"{self._store.path}: {text}")
        self.checks.append(check(AS_IN_PLAY, "assumed", text))

    def _source(self, name: str, column: Column) -> Source:
        if self._store.is_footage:
            return self._fitted(name, column.read)
        wanted = self._wanted.get(name, Input(column.shape))
        camera = wanted.camera
        needs_scaling = camera and column.dtype == np.uint8 and wanted.dtype != np.uint8
        if column.shape != tuple(wanted.shape) or needs_scaling:
            if column.dtype != np.uint8 or len(column.shape) < 2:
                raise UserError(
                    f"{name} is {column.dtype} with rows of shape {column.shape}, and the policy takes "
                    f"{tuple(wanted.shape)}. Give it as the policy takes it, or as uint8 pictures."
                )
            return self._fitted(name, partial(_newest_frames, column))
        dtype = np.dtype(wanted.dtype if camera and wanted.dtype else column.dtype)
        space = spaces.Box(camera.low, camera.high, column.shape, dtype.type) if camera else box(column.shape, dtype)

        def convert(rows: Iterable[np.ndarray]) -> Iterator[Tensor]:
            for row in rows:
                if camera and not (row.dtype == np.uint8 and (camera.low, camera.high) == (0, 255)):
                    _check_range(row, camera, dtype)
                yield as_tensor(row.astype(dtype if camera or dtype != np.float64 else np.float32))[None]

        self.checks.append(check(AS_IN_PLAY, "holds", f"“{name}” is given as it is."))
        return Source(column.read, convert, space)

    def _fitted(self, name: str, read: Callable[[Sequence[int]], Stream]) -> Source:
        with closing(read([0])) as frames:
            first = next(frames)
        wanted = self._wanted.get(name)
        self._fitters[name] = fitter = Fitter(name, wanted, first, self._fit)
        camera = fitter.camera
        given = f"“{name}” goes {fitter.change} pixels, with values from {camera.low:g} to {camera.high:g}"
        self.checks.append(check(AS_IN_PLAY, "repaired", f"{given}."))
        if fitter.reshapes and self._fit:
            self.checks.append(check(AS_IN_PLAY, "holds", f"Its frames are {RESHAPED[fitter.fit]}, as you said."))
        elif fitter.reshapes:
            self.note(
                f"To go {fitter.change}, its frames are {RESHAPED[fitter.fit]}. If the policy's own were not, set "
                "fit to stretch or pad, and otherwise to crop.",
                is_guess=True,
            )
        stack = camera.channels // camera.depth
        if camera.kind == "grey" and first.ndim == 3 and np.ptp(first, axis=2).any():  # so that colours can be changed
            shape = (stack, *camera.size, 3)
            in_colour = Input(shape, first.dtype, Camera(name, shape))
            greying = Fitter(name, wanted, np.empty(camera.size), None)
            return Source(read, Fitter(name, in_colour, first, self._fit).observations, fitter.space, stack, greying)
        return Source(read, fitter.observations, fitter.space, stack)

    def _labels(self) -> Source | None:
        """The first camera's segmentation."""
        column = self._store.columns.get(SEGMENTATION)
        cameras = cameras_of(spaces.Dict([(name, source.space) for name, source in self.inputs.items()]))
        shape = column.shape if column else ()
        is_stack = len(shape) == 3 and (shape[0] < LEAST_SIDE or shape[2] == 1)  # as a frame-stacking wrapper gives it
        if SEGMENTATION in self._store.uneven or (column and len(shape) != 2 and not is_stack):
            raise UserError(f"The segmentation in {self._store.path} has another shape. Give (frames, height, width).")
        if column is None or not cameras:
            return None
        name, size = cameras[0].name, cameras[0].size
        newest = np.s_[...] if not is_stack else np.s_[..., 0] if shape[2] == 1 else np.s_[-1]
        fitter = self._fitters.get(name) or Fitter(name, Input(size), np.empty(shape)[newest], "stretch")
        return Source(column.read, partial(map, lambda one: fitter.labels(one[newest])), box(size, np.dtype(np.uint8)))


def sized_by(store: Store, wanted: Mapping[str, Input]) -> dict[str, Input]:
    """Gives each picture that may have any size that of the recording's, so that it is not resized."""
    sized = dict(wanted)
    for name, column in matched_columns(store, wanted).items() if any(one.any_size for one in wanted.values()) else ():
        if wanted[name].any_size:
            shape = (*Camera(name, column.shape).size, wanted[name].shape[-1] or 3)
            sized[name] = wanted[name]._replace(shape=shape, camera=Camera(name, shape))
    return sized


def matched_columns(store: Store, wanted: Mapping[str, Input], optional: Collection[str] = ()) -> Mapping[str, Column]:
    """Finds the column of each `wanted` input, or of any if none is. Raises UserError if a needed one has none."""
    needed = [name for name, one in wanted.items() if name not in optional and not one.optional]
    if store.nesting and not wanted:
        return {name: one for name, one in store.columns.items() if name in leaves_in(store.nesting)}
    no_inputs = {store.action, SEGMENTATION, *store.extras} - wanted.keys()
    columns = {name: one for name, one in store.columns.items() if name not in no_inputs}
    if uneven := [name for name in store.uneven if name in needed]:
        raise UserError(f"{uneven[0]} in {store.path} must have a row for every frame. Save it again.")
    if "view" in columns and "view" not in wanted and ("grid" in columns or wanted):  # as `explain` writes them
        columns = {name: one for name, one in columns.items() if name == "view" or name in wanted}
    if not wanted:
        return {BARE: next(iter(columns.values()))} if len(columns) == 1 else columns
    shapes = {name: [side or 0 for side in one.shape] for name, one in wanted.items()}
    stored = lerobot_features({name: one.shape for name, one in columns.items()})
    names = {
        parts[0]: stored[feature][0]
        for feature, parts in lerobot_features(shapes).items()
        if len(parts) == len(stored.get(feature, ())) == 1
    }
    names.update({name: name for name in wanted if name in columns})
    pictures = [name for name, one in columns.items() if is_picture(one.shape)]
    cameras = [name for name in needed if len(wanted[name].shape) > 1 or len(needed) == 1]
    if len(cameras) == len(pictures) == 1:  # whatever they are called
        names = {**{name: one for name, one in names.items() if one != pictures[0]}, cameras[0]: pictures[0]}
    if SEGMENTATION in store.columns:  # a port with no telling name may take that too
        columns[SEGMENTATION] = store.columns[SEGMENTATION]
    free = [name for name in columns if name not in names.values()]
    fitting = {name: [one for one in free if _fits(wanted[name], columns[one])] for name in needed if name not in names}
    for name, found in fitting.items():  # by a shape that only one column has, and that no other input takes
        if len(found) == 1 and sum(found[0] in others for others in fitting.values()) == 1:
            names[name] = found[0]
    if set(needed) <= names.keys():
        return {name: columns[names[name]] for name in wanted if name in names}
    if list(columns) == [BARE] and store.is_footage:
        raise UserError(f"The policy takes {needed}, and {store.path} is one camera. Give an .npz with each.")
    raise UserError(f"{store.path} holds {list(columns)}, and the policy takes {needed}. Name them alike.")


def _fits(wanted: Input, column: Column) -> bool:
    """Whether the column has that input's shape, perhaps flattened, or with its channels at the other end."""
    if wanted.dtype and not is_picture(column.shape):  # an environment's names for its vectors mean something
        return False
    return collections.Counter(wanted.shape) == collections.Counter(column.shape) or _is_flattened(wanted, column)


def _is_flattened(wanted: Input | None, column: Column) -> bool:
    if wanted is None or wanted.camera or not is_picture(column.shape):
        return False
    return tuple(wanted.shape) == (math.prod(column.shape),)


def box(shape: Sequence[int], dtype: np.dtype) -> spaces.Box:
    if dtype.kind == "u":
        return spaces.Box(0, np.iinfo(dtype).max, tuple(shape), dtype.type)
    return spaces.Box(-np.inf, np.inf, tuple(shape), np.float32)


def _newest_frames(column: Column, indices: Sequence[int]) -> Stream:
    """The newest frame of each of those rows, which may be stacks, as (H, W, 3) uint8."""
    camera = Camera(BARE, column.shape)
    with closing(column.read(indices)) as rows:
        for row in rows:
            newest = camera.read(as_tensor(row)[None])[0, -camera.depth :]
            yield newest.expand(3, -1, -1).permute(1, 2, 0).numpy()


def _check_range(row: np.ndarray, camera: Camera, dtype: np.dtype) -> None:
    light = camera.floats({camera.name: as_tensor(row)[None]})[0, -camera.depth :][:3]
    low, high = float(light.min()), float(light.max())
    are_fractions = bool((light != light.round()).any())
    is_scaled_down = are_fractions and (dtype.kind != "f" or high <= 1 < camera.high < np.inf)
    if low < camera.low or high > camera.high or is_scaled_down:
        raise UserError(
            f"The recording's “{camera.name}” goes from {low:g} to {high:g}, and the policy takes {dtype} from "
            f"{camera.low:g} to {camera.high:g}. Save it so, or as uint8 pictures."
        )
