"""What this computer offers: cores, memory and GPUs."""

from __future__ import annotations

import ctypes
import os
import platform
from contextlib import contextmanager
from typing import Iterator

import psutil
import torch

from isaac_maskppo.contracts.errors import UserError


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm or taskset is not all of them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def resolve_device(name: str, key: str) -> torch.device:
    """Turns a setting into a device. `auto` is the first GPU if there is one. `key` names the setting in errors."""
    kind, _, index = str(name).strip().lower().partition(":")
    if kind == "auto":
        kind = "cuda" if torch.cuda.is_available() else "cpu"
    if kind not in ("cpu", "cuda", "gpu") or not (index or "0").isdigit():
        raise UserError(f"{key}={name} is not a device. Use auto, cpu or cuda:0.")
    if kind == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if int(index or 0) >= count:
        found = f"only {count}" if count else "none"
        raise UserError(f"{key}={name} asks for a GPU, but PyTorch {torch.__version__} finds {found}. Use {key}=cpu.")
    return torch.device("cuda", int(index or 0))


def reads_are_free(device: torch.device) -> bool:
    """Whether a tensor's value can be read without a wait. On a GPU, the host must wait for all queued work."""
    return device.type == "cpu"


def check_memory(needed: int, device: torch.device, advice: str) -> None:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free:
        raise UserError(
            f"This needs about {needed / 1e9:.1f} GB on {device}, and {free / 1e9:.1f} GB is free. {advice}"
        )


def prepare_torch(seed: int, deterministic: bool) -> None:
    torch.manual_seed(seed)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(usable_cores())
    with subnormals_flushed():
        torch.ones(2**20).exp_()  # starts torch's threads, which inherit the setting and keep it
    keep_freed_memory()
    if deterministic:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # cuBLAS is not repeatable without it
        torch.use_deterministic_algorithms(True)


def median_along(values: torch.Tensor, axis: int) -> torch.Tensor:
    """Returns the lower median along an axis. Torch's own has no deterministic kernel on a GPU."""
    return values.sort(axis).values.select(axis, (values.shape[axis] - 1) // 2)


@contextmanager
def subnormals_flushed() -> Iterator[None]:
    """Treats subnormal floats as zero meanwhile. Use it for training only, as it can crash SciPy's k-d tree.

    Shut masks and gates give gradients below 1e-38, which on Intel's cores double the time of an update.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def keep_freed_memory() -> None:
    """Stops glibc from handing large blocks back to the kernel, which costs page faults in every update."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
