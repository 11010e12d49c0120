"""Whether a network computes in bfloat16."""

import torch


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    from numba.core.codegen import get_host_cpu_features

    return bool({"+avx512bf16", "+amx-bf16"} & set(get_host_cpu_features().split(",")))


def uses_bf16(precision: str, device: torch.device) -> bool:
    return precision == "bf16" or (precision == "auto" and has_fast_bf16(device))
