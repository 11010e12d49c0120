"""Decides what the network does with each part of a task's observation."""

from __future__ import annotations

from gymnasium import spaces

from isaac_maskppo.contracts.errors import UserError, suggestion, warn
from isaac_maskppo.contracts.observation import cameras_of, spaces_by_name
from isaac_maskppo.models.network import NetworkSettings
from isaac_maskppo.models.resizing import Resizing
from isaac_maskppo.utils.tree import Tree

MOST_VECTOR = 10_000  # numbers in all


def assign_inputs(network: Tree, space: spaces.Space, where: str = "train.params.network") -> str:
    """Fills in what the network's section leaves open, and says what it will see. `where` is the section's name."""
    parts, cameras = spaces_by_name(space), [camera.name for camera in cameras_of(space)]
    if not cameras:
        raise UserError(
            f"Masks need a picture, and the observation is {space}. For a Gymnasium environment that can draw one, add "
            "task.kwargs.render_mode=rgb_array 'task.wrappers=[gymnasium.wrappers:AddRenderObservation]'."
        )
    target = network.get("target_key", "target")
    if target in parts and (target not in cameras or len(cameras) == 1):
        target = network["target_key"] = None  # only its name is like our target's picture
    seen = [name for name in cameras if name != target]
    if network.get("camera_key") is None:
        network["camera_key"] = "camera" if "camera" in seen else seen[0]
    if network.get("other_cameras") is None:
        network["other_cameras"] = [name for name in seen if name != network["camera_key"]]
    if network.get("vectors") is None:
        network["vectors"] = [name for name in parts if name not in cameras]
    for key, allowed in (("camera_key", seen), ("other_cameras", seen), ("vectors", list(parts))):
        for name in network[key] if isinstance(network[key], list) else [network[key]]:
            if name not in allowed:
                hint = suggestion(str(name), allowed)
                raise UserError(f"{where}.{key} names {name}.{hint} Choose from: {', '.join(allowed)}.")
    if (size := sum(spaces.flatdim(parts[name]) for name in network["vectors"])) > MOST_VECTOR:
        raise UserError(f"The vectors hold {size:,} numbers, and the limit is {MOST_VECTOR:,}. Set {where}.vectors.")
    discrete = {name: part for name, part in parts.items() if isinstance(part, spaces.Discrete)}
    network["categories"] = {name: [int(part.start), int(part.n)] for name, part in discrete.items()}
    masked = [network["camera_key"], *network["other_cameras"]]
    beside = [name for name in (target, *network["vectors"]) if name in parts]
    if unused := [name for name in parts if name not in (*masked, *beside)]:
        warn(f"The network does not use the observation's {', '.join(unused)}.")
    for camera in (one for one in cameras_of(space) if one.name in masked):
        resizing = Resizing.of(camera.size, 0, NetworkSettings.of_network(network).most_side)
        if resizing.down > 1:
            sizes = (" x ".join(map(str, size)) for size in (camera.size, resizing.size_of(camera.size)))
            masked[masked.index(camera.name)] += f" (shrunk from {' to '.join(sizes)}, by {where}.most_side)"
    return ", ".join(masked) + (f", with {', '.join(beside)}" if beside else "")


def interface_of(observation_space: spaces.Space, action_space: spaces.Space) -> Tree:
    """What a checkpoint records of its task."""
    parts = spaces_by_name(observation_space)
    interface: Tree = {
        "observation_shapes": {name: list(part.shape or ()) for name, part in parts.items()},
        "observation_types": {name: str(part.dtype) for name, part in parts.items()},
        "actions": spaces.flatdim(action_space),
    }
    if isinstance(action_space, spaces.Discrete):
        interface["first_action"] = int(action_space.start)
    if isinstance(action_space, spaces.Box):
        low, high = action_space.low, action_space.high
        if low.ndim != 1 or (low != -1).any() or (high != 1).any():
            interface["action_range"] = [low.tolist(), high.tolist()]
    return interface


def check_actions(space: spaces.Space) -> bool:
    """Whether they are discrete."""
    if isinstance(space, spaces.Discrete) or (isinstance(space, spaces.Box) and space.is_bounded()):
        return isinstance(space, spaces.Discrete)
    raise UserError(
        f"Mask PPO takes Discrete actions, or a Box with finite bounds, and not {space}. Wrap the environment."
    )
