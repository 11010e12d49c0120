"""A user's mesh as an object: laid flat along x, with its origin where the fingers should close."""

from __future__ import annotations

import contextlib
import io
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np
import trimesh
from tqdm import tqdm

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.importer.baking import with_baked_texture
from isaac_maskppo.sim.importer.cache import Conversion, cached, was_converted
from isaac_maskppo.sim.importer.meshes import convex_pieces, read_pieces, simplified
from isaac_maskppo.sim.scene import LINK
from isaac_maskppo.sim.urdf import Inertial, Link, joined, write_urdf
from isaac_maskppo.utils.files import MESH_FORMATS, user_path
from isaac_maskppo.utils.importing import EXTRAS, require
from isaac_maskppo.utils.machine import usable_cores

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
SHORTEST, LONGEST, THINNEST = 0.02, 0.45, 0.001  # m. The tray is 0.49 across
FACES = 600
FINGER_WIDTH = 0.02  # m
DENSITY = 500  # kg/m^3, where no mass is given: between foam and fruit
SAMPLES = 20_000
UNPAINTED = (0.9, 0.45, 0.1)  # stands out from the tray
WORTH_A_PROCESS = 3  # meshes. One takes about as long to start as a mesh to convert


class Imported(NamedTuple):
    urdf: Path
    width: float  # m, between the fingers
    height: float  # m, there, as it lies
    tallness: float  # m: twice the farthest that it reaches up or down from its origin
    sources: Sequence[Path]  # the user's files


class Request(NamedTuple):
    key: str  # its setting, for messages
    mesh: str
    units: str = "m"
    mass: float | None = None
    colour: Sequence[float] | None = None
    scale: float = 1.0
    place: str | None = None  # where its fields are, if not on the command line

    @property
    def path(self) -> Path:
        return user_path(self.mesh).absolute()

    @property
    def options(self) -> list[object]:
        """All that its conversion depends on, beside its files."""
        return [str(self.path), self.units, self.scale, self.mass, self.colour]

    def how_to_set(self, choices: Sequence[tuple[str, str]]) -> str:
        """Words the advice to set one of these fields to its value."""
        if self.place:
            return f"Add {' or '.join(f'{field}: {value}' for field, value in choices)} {self.place}."
        return f"Add {' or '.join(f'+{self.key}.{field}={value}' for field, value in choices)}."


def import_object(request: Request) -> Imported:
    if request.path.suffix.lower() not in MESH_FORMATS:
        raise UserError(
            f"{request.key}.mesh={request.mesh} is not an OBJ, STL, PLY or GLB file. Name one, or export it as one."
        )
    sources: list[Path] = []
    folder, (width, height, tallness) = cached(request.options, partial(_convert, request), sources)
    return Imported(folder / LINK / f"{LINK}.urdf", width, height, tallness, sources)


def _convert(request: Request, conversion: Conversion, folder: Path) -> tuple[float, float, float]:
    path, units, scale, colour = request.path, request.units, request.scale, request.colour
    pieces = read_pieces(conversion, path)
    shape = simplified(pieces, FACES)
    to_box, sizes = _bounding_box(path, shape)
    _check_size(request, scale * sizes)
    for mesh in (shape, *pieces):
        mesh.apply_transform(to_box).apply_scale(scale * METRES[units])
    solids = convex_pieces(shape)
    solid = joined(solids)
    # The fingers close across the section nearest to the centre of mass, which in a banana is off the middle.
    points = trimesh.sample.sample_surface(shape, SAMPLES, seed=0)[0]
    apart = np.abs(points[:, 0] - solid.center_mass[0])
    section = points[apart < apart.min() + FINGER_WIDTH / 2]
    origin = (section.min(0) + section.max(0)) / 2
    for mesh in (shape, solid, *pieces, *(one.mesh for one in solids)):
        mesh.apply_translation(-origin)
    mass = request.mass or max(0.005, DENSITY * solid.volume)
    inertial = Inertial(mass, solid.center_mass, solid.moment_inertia * mass / solid.mass)
    visual = with_baked_texture(shape, pieces, colour or UNPAINTED, override=bool(colour))
    write_urdf(folder, LINK, [Link(LINK, inertial, {}, solids, [visual])])
    return float(np.ptp(section[:, 1])), float(np.ptp(section[:, 2])), 2 * float(abs(shape.bounds[:, 2]).max())


def _bounding_box(path: Path, shape: trimesh.Trimesh) -> tuple[np.ndarray, np.ndarray]:
    """The transform that puts its longest side along x and its shortest along z, and the sides in that order."""
    if np.linalg.matrix_rank(shape.vertices - shape.vertices.mean(0), shape.scale * 1e-4) < 3:
        raise UserError(f"{path} is flat, so it has no body to grasp. Give it a thickness.")
    transform, sizes = trimesh.bounds.oriented_bounds(shape, ordered=True)  # the shortest comes first
    return trimesh.transformations.rotation_matrix(math.pi / 2, (0, 1, 0)) @ transform, sizes[::-1]


def _check_size(request: Request, sizes: np.ndarray) -> None:
    path, units = request.path, request.units
    length, _, thickness = sizes * METRES[units]
    if not SHORTEST <= length <= LONGEST:
        lengths = {unit: sizes[0] * metres for unit, metres in METRES.items()}
        fitting = [("units", f"{unit} ({one:.3g} m)") for unit, one in lengths.items() if SHORTEST <= one <= LONGEST]
        advice = request.how_to_set([*fitting, ("scale", "FACTOR")])
        raise UserError(
            f"Read in {units}, {path} is {length:.3g} m long, and objects are {SHORTEST} to {LONGEST} m. {advice}"
        )
    if thickness < THINNEST:
        raise UserError(f"{path} is under {1000 * THINNEST:g} mm thick, so it has no body to grasp. Thicken it.")


def prepare(requests: Sequence[Request]) -> None:
    """Converts many meshes into the cache on every core. A few are left for `import_object` to convert."""
    fresh = [request for request in requests if not was_converted(request.options)]
    if len(fresh) <= WORTH_A_PROCESS:
        return
    require(*EXTRAS["meshes"])
    from joblib import Parallel, delayed  # its processes do not run the user's script again

    pool = Parallel(min(usable_cores(), len(fresh) // WORTH_A_PROCESS), return_as="generator")
    done = pool(map(delayed(_import_quietly), fresh))
    for _ in tqdm(done, "Preparing meshes, once", len(fresh), unit=" meshes", mininterval=1):
        pass


def _import_quietly(request: Request) -> None:
    with contextlib.redirect_stderr(io.StringIO()):  # its warnings are kept, and given when it is used
        import_object(request)
