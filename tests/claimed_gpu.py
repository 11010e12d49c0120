"""A GPU that is only claimed. Its tensors lie on the CPU, say `cuda:0`, and raise where a real GPU's would."""

import contextlib
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
CLAIMS = {"device": GPU, "is_cuda": True, "is_cpu": False}
# From the list in torch.use_deterministic_algorithms' documentation, for torch 2.4.
NEVER_DETERMINISTIC = {
    *("_adaptive_avg_pool2d_backward", "adaptive_max_pool2d_backward", "upsample_bilinear2d_backward"),
    *("upsample_bicubic2d_backward", "reflection_pad2d_backward", "grid_sampler_2d_backward", "nll_loss2d_forward"),
    *("histc", "kthvalue", "put_"),
}


class WrongOnAGpu(Exception):
    pass


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def is_claimed(value):
    return isinstance(value, torch.Tensor) and getattr(storage_of(value), "claimed", False)


def placed(tensor, on_gpu):
    storage_of(tensor).claimed = on_gpu
    return tensor


def on_the_host(function):
    """For the double of a library, whose own code would not run through torch."""

    def call(*args, **kwargs):
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return function(*args, **kwargs)

    return call


def device_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            return GPU if is_claimed(value) else CPU
        if isinstance(value, torch.device) or (isinstance(value, str) and value.startswith(("cpu", "cuda"))):
            return torch.device(value)
    return None


def is_nondeterministic(name, args):
    return (
        name in NEVER_DETERMINISTIC
        or (name == "median" and len(args) > 1)
        or (name == "cumsum" and args[0].is_floating_point())
        or (name == "multinomial" and args[1] > 1 and args[2:3] == (True,))  # it adds up the chances with cumsum
    )


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        if name == "copy_" or not any(map(is_claimed, tensors)):
            return operator(*args, **(kwargs or {}))
        indices = args[1] if name in ("index", "index_put", "index_put_", "_index_put_impl_") else ()
        if name == "stack" and torch._C._current_autograd_node():
            tensors = [one for one in tensors if any(one.stride())]  # autograd's own zeros, for an unused output
        if any(one.dim() and not is_claimed(one) and all(one is not index for index in indices) for one in tensors):
            raise WrongOnAGpu(f"{name} mixes devices")
        if torch.are_deterministic_algorithms_enabled() and is_nondeterministic(name, args):
            raise WrongOnAGpu(f"{name} is not deterministic")
        result = operator(*args, **(kwargs or {}))
        for one in tree_leaves(result):
            if isinstance(one, torch.Tensor):
                placed(one, True)
        return result


class Moved(torch.autograd.Function):
    """A copy on the other device, whose gradient goes back to the first."""

    @staticmethod
    def forward(context, tensor, on_gpu):
        context.on_gpu = on_gpu
        return placed(tensor.clone(), on_gpu)

    @staticmethod
    def backward(context, gradient):
        return placed(gradient.clone(), not context.on_gpu), None


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and function.__self__.__name__ in CLAIMS and is_claimed(args[0]):
            return CLAIMS[function.__self__.__name__]
        if name == "one_hot":  # inside, it makes its zeros on the true device
            return placed(on_the_host(function)(*args, **kwargs), is_claimed(args[0]))
        if name in ("numpy", "__array__") and is_claimed(args[0]):
            raise WrongOnAGpu("numpy needs a tensor on the CPU")
        if name == "pin_memory":
            return args[0]
        if name in ("cpu", "cuda"):
            function, name, args = torch.Tensor.to, "to", (args[0], name)
        device = device_in([kwargs.get("device"), *{"to": args[1:2], "new_tensor": args[:1]}.get(name, ())])
        if name == "_parse_to" or (device is None and not kwargs.get("pin_memory")):
            return function(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        if "device" in kwargs:
            kwargs["device"] = CPU
        elif name == "to":
            args = args[0], args[1].dtype if isinstance(args[1], torch.Tensor) else CPU, *args[2:]
        result, on_gpu = function(*args, **kwargs), device is not None and device.type == "cuda"
        return result if is_claimed(result) == on_gpu else Moved.apply(result, on_gpu)


@contextlib.contextmanager
def claimed_gpu():
    answers = {
        "device_count": 1,
        "get_device_capability": (7, 5),
        "mem_get_info": (2**34, 2**34),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "set_rng_state": None,
        "synchronize": None,
    }
    patches = {name: mock.Mock(return_value=answer) for name, answer in answers.items()}
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    try:
        with mock.patch.multiple(torch.cuda, **patches), Functions(), Operators():
            yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic)
