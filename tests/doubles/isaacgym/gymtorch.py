import os
import weakref

from . import Misuse
from .gymapi import UNMAPPED, Tensor

if os.environ.get("DOUBLE_HAS_NO_NINJA"):
    raise RuntimeError("Ninja is required to load C++ extensions")


def wrap_tensor(descriptor):
    if descriptor.owned is None:
        raise Misuse("only a tensor that the simulator owns can be wrapped")
    return None if descriptor.owned is UNMAPPED else descriptor.owned


def unwrap_tensor(tensor):
    if not tensor.is_contiguous():
        raise Misuse("a tensor must be contiguous")
    return Tensor(borrowed=weakref.ref(tensor))  # a bare pointer, as in the real one
