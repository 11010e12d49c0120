"""What somebody must know to run a grasping agent on a robot."""

from __future__ import annotations

import base64
import io
import math
from pathlib import Path
from typing import Mapping, Sequence

from PIL import Image
from torch import Tensor

from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.sim.importer.descriptions import BUILT_IN_POOLS
from isaac_maskppo.sim.importer.objects import import_object
from isaac_maskppo.tasks.grasp import scene
from isaac_maskppo.tasks.grasp.pools.folder import FolderPool
from isaac_maskppo.tasks.grasp.settings import GraspSettings, ObjectSettings
from isaac_maskppo.tasks.grasp.targets import TargetCamera
from isaac_maskppo.utils.pictures import read_photograph
from isaac_maskppo.utils.tree import Tree


def is_grasping(task: Mapping[str, object]) -> bool:
    return "robot" in task and "objects" in task


def datasheet(task: Tree) -> Record:
    """Describes the action, the episode and the camera, in SI units."""
    size = _size(task)
    focal = size / 2 / math.tan(math.radians(scene.HAND_LENS.fov) / 2)
    return {
        "action": {
            "order": ["forward", "left", "anticlockwise"],
            "range": [-1, 1],
            "scale": [scene.MAX_MOVE, scene.MAX_MOVE, scene.MAX_TURN],
            "units": ["m", "m", "rad"],
            "frame": "A change of the fingertips' goal, seen from above: forward is the hand's x, up in the picture",
            "most_yaw": scene.MAX_YAW,
        },
        "step_seconds": scene.STEP_SECONDS,
        "episode": {
            "steps": scene.EPISODE_STEPS,
            "fingertip_heights": [scene.START_HEIGHT, scene.GRASP_HEIGHT],  # above the tray, at its start and end
            "finger_opening": 2 * scene.FINGER_OPEN,
            "tray_width": 2 * scene.TRAY_HALF_WIDTH,
        },
        "camera": {
            "parent_frame": "panda_hand",
            "position": list(scene.CAMERA_POSITION),
            "quaternion_xyzw": list(scene.CAMERA_QUAT),
            "axes": "It looks along its x, with y to the left and z up",
            "size": [size, size],
            "fov_degrees": scene.HAND_LENS.fov,
            "intrinsics": [[focal, 0, (size - 1) / 2], [0, focal, (size - 1) / 2], [0, 0, 1]],  # as in OpenCV
        },
    }


def target_pictures(task: Tree) -> dict[str, str]:
    """Returns the targets' pictures by name, as PNG files in base64. A pool has them only for named targets."""
    if task.get("target_picture"):
        picture = read_photograph(task["target_picture"], _size(task))
        return {Path(task["target_picture"]).stem: _encoded(picture)}
    known = {key: value for key, value in task.items() if key in GraspSettings.model_fields}
    settings = GraspSettings.of_section({**known, "env": {"numEnvs": 1}, "reward": {}, "robot": {}}, "task")
    built = scene.build_scene(settings)
    if settings.pool is None:
        props = [built.shared_props[index] for index in settings.candidates]
    elif settings.pool not in BUILT_IN_POOLS and settings.named_targets:
        props = FolderPool(Path(settings.pool), settings.named_targets).wanted_props()
    else:
        return {}
    return {prop.kind: _encoded(picture) for prop, picture in zip(props, TargetCamera(built.lens).plain(props))}


def sources_of(name: str, fields: Tree) -> Sequence[Path]:
    item = ObjectSettings.parse(fields, f"task.objects.{name}")
    return import_object(item.request(f"task.objects.{name}")).sources


def _size(task: Tree) -> int:
    return int(task.get("sensors", {}).get("size", scene.HAND_LENS.size))


def _encoded(picture: Tensor) -> str:
    file = io.BytesIO()
    Image.fromarray(picture.numpy()).save(file, "png")
    return base64.b64encode(file.getvalue()).decode()
