"""A simulation's tensors, and the rules about when they may be read and written."""

import dataclasses

import numpy as np
import torch

from isaac_maskppo.sim.camera.renderer import Camera, Part
from isaac_maskppo.sim.rotations import compose
from isaac_maskppo.sim.scene import Lens
from isaac_maskppo.sim.urdf import read_urdf

from . import Misuse
from ._world import World


class Guarded(torch.Tensor):
    """Calls `guard` whenever its numbers are used."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        flat = [item for arg in args for item in (arg if isinstance(arg, (list, tuple)) else [arg])]
        guarded = [item for item in flat if isinstance(item, Guarded)]
        if name not in ("view", "__get__", "is_contiguous"):
            for tensor in guarded:
                tensor.guard()
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **(kwargs or {}))
        return guard(result, guarded[0].guard) if name == "view" else result


def guard(tensor, check):
    guarded = tensor.as_subclass(Guarded)
    guarded.guard = check
    return guarded


def parts_of(actors):
    """As in the real one, a mesh's texture shows only if its asset asks for that."""
    parts, body = [], 0
    for actor in actors:
        for visual in read_urdf(actor.asset.path).visuals:
            if visual.texture and not actor.asset.options.use_mesh_materials:
                visual = dataclasses.replace(visual, texture=None)
            parts.append(Part(body + actor.asset.links.index(visual.link), actor.segmentation_id, visual))
        body += len(actor.asset.links)
    return parts


class State:
    def __init__(self, sim):
        self.sim, self.actors = sim, sim.envs[0].actors
        self.world = world = World(sim.params, sim.ground, sim.envs)
        self.readers = {
            "root": lambda: world.bodies()[:, world.root_rows].reshape(-1, 13),
            "body": lambda: world.bodies().reshape(-1, 13),
            "dof": lambda: world.dof_states().reshape(-1, 2),
            "jacobian": world.jacobians,
        }
        self.tensors = {name: torch.zeros(read().shape) for name, read in self.readers.items()}
        self.stale, self.pending = set(self.readers), {}
        self.fetched, self.posed, self.accessing = True, None, False
        lens = sim.envs[0].camera.properties
        self.camera = Camera([], Lens(lens.width, lens.horizontal_fov, lens.near_plane))
        self.camera.set_parts([parts_of(env.actors) for env in sim.envs])

    def acquire(self, name):
        def check():
            if name in self.stale:
                raise Misuse(f"the {name} tensor is stale: refresh it after a step")
            if name in ("body", "jacobian") and self.moved():
                raise Misuse("links keep their old poses until the step after a write")

        return guard(self.tensors[name], check)

    def moved(self):
        return bool({"root", "dof"} & set(self.pending))

    def refresh(self, name):
        if not self.fetched:
            raise Misuse("fetch_results must follow simulate")
        if name in self.pending:
            raise Misuse("refresh before setting, not after: it would undo the write")
        self.tensors[name].copy_(torch.from_numpy(self.readers[name]()))
        self.stale.discard(name)

    def write(self, name, values, indices=None, count=None):
        if name in self.pending:
            raise Misuse(f"the {name} setter was called twice between steps")
        size = self.tensors[name].numel() if name in self.tensors else self.tensors["dof"].numel() // 2
        if values.borrow().dtype != torch.float32 or values.borrow().numel() != size:
            raise Misuse("a setter takes the whole float32 tensor")
        if indices is not None and (indices.borrow().dtype != torch.int32 or indices.borrow().shape != (count,)):
            raise Misuse("indices must be int32, and as many as the count says")
        self.pending[name] = values, indices

    def simulate(self):
        if self.accessing:
            raise Misuse("simulate inside the image access window")
        for name, (values, indices) in self.pending.items():
            rows = values.borrow().clone().numpy()
            if name == "target":
                for data, row in zip(self.world.datas, rows.reshape(len(self.sim.envs), -1)):
                    data.ctrl[:] = row
                continue
            for index in indices.borrow().tolist():
                env, actor = divmod(index, len(self.actors))
                if name == "root":
                    self.world.set_root(env, actor, rows.reshape(-1, 13)[index])
                elif actor == 0:
                    self.world.set_dofs(env, rows.reshape(len(self.sim.envs), -1, 2)[env])
                else:
                    raise Misuse(f"actor {index} has no joints: indices count actors, not environments")
        self.world.step()
        self.stale, self.pending, self.fetched, self.posed = set(self.readers), {}, False, None

    def step_graphics(self):
        if not self.fetched:
            raise Misuse("fetch_results must come between simulate and step_graphics")
        if self.moved():
            raise Misuse("the picture would show the poses from before the write")
        self.posed = torch.from_numpy(self.world.bodies()[..., :7].astype(np.float32))

    def render(self):
        if self.accessing:
            raise Misuse("rendering inside the access window can deadlock")
        if self.posed is None:
            raise Misuse("step_graphics must come before rendering, or the picture is stale")
        cameras = [env.camera for env in self.sim.envs]
        mounts = torch.tensor([[*camera.transform.p, *camera.transform.r] for camera in cameras])
        images = self.camera.render(self.posed, compose(self.posed[:, cameras[0].body], mounts))
        for camera, rgb, labels in zip(cameras, images.rgb, images.segmentation):
            camera.colour[..., :3], camera.labels[:] = rgb, labels


def image_buffers(sim, camera):
    def check():
        if sim.state is None or not sim.state.accessing:
            raise Misuse("images may be read only between start_ and end_access_image_tensors")

    size = camera.properties.height, camera.properties.width
    camera.colour, camera.labels = torch.full((*size, 4), 255, dtype=torch.uint8), torch.zeros(size, dtype=torch.int32)
    return guard(camera.colour, check), guard(camera.labels, check)
