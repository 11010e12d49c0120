import os
import subprocess
import sys

COUNT_SUBNORMALS = """
import sys, torch
from isaac_maskppo.utils.machine import prepare_torch, subnormals_flushed
prepare_torch(0, deterministic=False)
tiny = torch.full((1_000_000,), 1e-30)
with subnormals_flushed():
    print((tiny * 1e-10).view(torch.int32).count_nonzero().item())
print(sys.float_info.min / 2 > 0)
"""


def test_subnormals_are_flushed_on_every_thread_in_training_and_kept_outside_it():
    printed = subprocess.check_output(
        [sys.executable, "-c", COUNT_SUBNORMALS], env={**os.environ, "OMP_NUM_THREADS": "2"}, text=True
    )
    assert printed.split() == ["0", "True"]
