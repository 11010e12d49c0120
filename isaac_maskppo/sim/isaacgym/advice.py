"""Isaac Gym's known problems, as far as they can be seen from outside it."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

import numpy as np
import torch

VULKAN_FOLDERS = (Path("/usr/share/vulkan/icd.d"), Path("/etc/vulkan/icd.d"))


class Problem(NamedTuple):
    present: bool
    symptom: str
    fix: str


def known_problems() -> Iterator[Problem]:
    gpus = [torch.cuda.get_device_capability(index)[0] for index in range(torch.cuda.device_count())]
    drivers = [path.name for folder in VULKAN_FOLDERS for path in folder.glob("*.json")]
    environment = "Create the environment in environment-isaacgym.yml."
    yield Problem(sys.version_info >= (3, 9), "It runs on Python 3.8 at the latest.", environment)
    yield Problem(np.lib.NumpyVersion(np.__version__) >= "1.24.0", "It uses np.float, gone in numpy 1.24.", environment)
    yield Problem(not gpus, "It needs an NVIDIA GPU, for cameras too, and a CUDA build of PyTorch.", "Use sim=mujoco.")
    yield Problem(
        any(major >= 9 for major in gpus),
        "It is reported to crash on H100s, and PyTorch 2.4 has no build for RTX 50 cards.",
        "Use sim=mujoco rl_device=cuda:0.",
    )
    yield Problem(
        not (shutil.which("ninja") and shutil.which("c++")),
        "gymtorch compiles itself on first import, with ninja and a C++ compiler.",
        "Install both.",
    )
    library = Path(sys.prefix) / "lib"
    yield Problem(
        (library / "libpython3.8.so.1.0").exists() and str(library) not in os.environ.get("LD_LIBRARY_PATH", ""),
        "In a conda environment it may not find libpython3.8.so.",
        "Add $CONDA_PREFIX/lib to LD_LIBRARY_PATH.",
    )
    yield Problem(
        not any("nvidia" in name for name in drivers),
        "Without NVIDIA's Vulkan driver, cameras get the handle -1.",
        "Install it; in Docker, set NVIDIA_DRIVER_CAPABILITIES=all.",
    )
    yield Problem(
        any("lvp" in name for name in drivers) and "VK_ICD_FILENAMES" not in os.environ,
        "A software Vulkan driver listed among the GPUs can make it segfault.",
        "Set VK_ICD_FILENAMES to the path of nvidia_icd.json.",
    )
    yield Problem(
        len(gpus) > 1 or os.environ.get("CUDA_VISIBLE_DEVICES", "0") != "0",
        "Vulkan numbers GPUs its own way; drawing on another GPU than CUDA's gives error 101 or 999.",
        "Set graphics_device_id to the number that `vulkaninfo` gives the GPU.",
    )
