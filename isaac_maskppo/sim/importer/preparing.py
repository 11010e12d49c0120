"""Converts many meshes on every core, ahead of their use."""

from __future__ import annotations

import contextlib
import io
from typing import Sequence

from tqdm import tqdm

from isaac_maskppo.sim.importer.cache import was_converted
from isaac_maskppo.sim.importer.objects import Request, import_object
from isaac_maskppo.utils.importing import EXTRAS, require
from isaac_maskppo.utils.machine import usable_cores

WORTH_A_PROCESS = 3  # meshes. One takes about as long to start as a mesh to convert


def prepare(requests: Sequence[Request]) -> None:
    """Afterwards `import_object` finds each in the cache, unless they are so few that it may as well convert them."""
    fresh = [request for request in requests if not was_converted(request.options)]
    if len(fresh) <= WORTH_A_PROCESS:
        return
    require(*EXTRAS["meshes"])
    from joblib import Parallel, delayed  # its processes do not run the user's script again

    pool = Parallel(min(usable_cores(), len(fresh) // WORTH_A_PROCESS), return_as="generator")
    done = pool(map(delayed(_convert), fresh))
    for _ in tqdm(done, "Preparing meshes, once", len(fresh), unit=" meshes", mininterval=1):
        pass


def _convert(request: Request) -> None:
    with contextlib.redirect_stderr(io.StringIO()):  # its warnings are kept, and given when it is used
        import_object(request)
