"""What the host needs to know of a device's tensors, without waiting for the device."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


def send(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copies values from the host to a device. A GPU's copy is queued behind its work, where `to` would wait."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.device.type == "cpu":
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


class FaultFlags:
    """Faults that the device finds. Once up, a flag stays up until it is seen.

    A CPU's are seen at once. A GPU's are seen a call or two later, when their copy has arrived.
    """

    def __init__(self, count: int, device: torch.device) -> None:
        self._on_device = torch.zeros(count, dtype=torch.bool, device=device)
        self._arrived = torch.zeros(count, dtype=torch.bool, pin_memory=device.type == "cuda")
        self._view = self._arrived.numpy()

    def note(self, found: Tensor) -> list[int]:
        """Raises the flags `found`, (count,) or one for all, and returns those that are known to be up."""
        self._on_device |= found
        self._arrived.copy_(self._on_device, non_blocking=True)
        seen: list[int] = np.flatnonzero(self._view).tolist()
        if seen:
            self._arrived.copy_(self._on_device.zero_())
        return seen


class HostCopy:
    """The host's copy of a tensor that it writes itself. It is read back only after somebody else has written."""

    def __init__(self) -> None:
        self._tensor: Tensor | None = None

    def read(self, tensor: Tensor) -> np.ndarray:
        if tensor is not self._tensor or self._version is None or tensor._version != self._version:
            self._remember(tensor, tensor.cpu().numpy())
        return self._values.copy()

    def write(self, tensor: Tensor, values: np.ndarray) -> None:
        tensor.copy_(send(values, tensor.device))
        self._remember(tensor, values)

    def _remember(self, tensor: Tensor, values: np.ndarray) -> None:
        version = None if tensor.is_inference() else tensor._version  # one made in inference mode counts no writes
        self._tensor, self._version, self._values = tensor, version, values.copy()
