"""CPU tensors that claim to be on a GPU, and refuse what CUDA tensors refuse.

It finds a tensor on the wrong device. It cannot find a missing kernel or a wrong number.
"""

import threading
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_UNCHECKED = {"__set__", "_parse_to", "_has_compatible_shallow_copy_type", "backward", "device"}
_ACROSS_DEVICES = {"copy_", "__deepcopy__", "expand_as", "view_as"}


class WrongDeviceError(RuntimeError):
    pass


def _storage(tensor):
    """The mark is kept on the storage, so that views share it."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _is_marked(tensor):
    return getattr(_storage(tensor), "is_pretend_cuda", False)


def _marked(result):
    for tensor in _tensors(result):
        _storage(tensor).is_pretend_cuda = True
    return result


def _names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _on_the_cpu(function, args, kwargs):
    args, kwargs = tree_map(lambda value: CPU if _names_cuda(value) else value, (args, kwargs))
    return function(*args, **kwargs)


def _attribute(getter, tensor):
    is_cuda = _is_marked(tensor)
    answers = {"device": CUDA if is_cuda else CPU, "is_cuda": is_cuda, "is_cpu": not is_cuda}
    if (name := getattr(getter.__self__, "__name__", "")) in answers:
        return answers[name]
    return _marked(getter(tensor)) if is_cuda else getter(tensor)


def _moved(function, args, kwargs):
    places = [*args[1:], kwargs.get("device"), args[0]]
    place = next(p for p in places if isinstance(p, str | torch.device | Tensor))
    to_cuda = _is_marked(place) if isinstance(place, Tensor) else _names_cuda(place)
    result = _on_the_cpu(function, args, kwargs)
    if to_cuda != _is_marked(args[0]):
        result = result.clone()
    return _marked(result) if to_cuda else result


def _check(name, args, kwargs):
    """For a call with a tensor on the GPU."""
    tensors = _tensors((args, kwargs))
    if name in ("numpy", "__array__"):
        raise WrongDeviceError("a CUDA tensor cannot become a NumPy array")
    if name in ("__getitem__", "__setitem__"):
        if not _is_marked(args[0]) and any(_is_marked(t) and t.dim() for t in _tensors(args[1])):
            raise WrongDeviceError("a CUDA tensor cannot index a CPU tensor")
        # Indices may be on the CPU, and assigning to a slice copies across devices.
        tensors = _tensors([args[0], args[2:]]) if _tensors(args[1]) else []
    if name not in _ACROSS_DEVICES and any(t.dim() and not _is_marked(t) for t in tensors):
        raise WrongDeviceError(f"{name} got tensors on both the GPU and the CPU")


class _PretendCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in _UNCHECKED:
            return function(*args, **kwargs)
        if name == "__get__":
            return _attribute(function, args[0])
        if name == "cpu":
            return _moved(Tensor.to, (args[0], CPU), {})
        if name == "to" or (name == "as_tensor" and isinstance(args[0], Tensor)):
            return _moved(function, args, kwargs)
        has_cuda = any(map(_is_marked, _tensors((args, kwargs))))
        if name == "pin_memory" and not has_cuda:
            return args[0].clone()
        device = kwargs.get("device")
        is_cuda = has_cuda if device is None else _names_cuda(device)
        if is_cuda and kwargs.get("generator") is not None:
            raise WrongDeviceError(f"{name} cannot draw on the GPU from a CPU generator")
        if device is not None:
            result = _on_the_cpu(function, args, kwargs)
            return _marked(result.clone() if name == "as_tensor" else result) if is_cuda else result
        if has_cuda:
            _check(name, args, kwargs)
        result = function(*args, **kwargs)
        keeps_its_device = name in _ACROSS_DEVICES - {"__deepcopy__"}
        return _marked(result) if is_cuda and not keeps_its_device else result


class _AutocastOnTheCpu(torch.autocast):
    def __init__(self, device_type, *arguments, **options):
        super().__init__("cpu", *arguments, **options)


@contextmanager
def pretend_cuda():
    """Also in the threads that start meanwhile. It has bfloat16 if the CPU has."""
    run, has_bfloat16 = threading.Thread.run, torch.cpu._is_avx512_bf16_supported()

    def run_pretending(thread):
        with _PretendCuda():
            run(thread)

    with (
        patch.object(threading.Thread, "run", run_pretending),
        patch.object(torch, "autocast", _AutocastOnTheCpu),
        patch.object(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16),
        patch.object(torch.cuda, "mem_get_info", lambda device: (16e9, 16e9)),
        _PretendCuda(),
    ):
        yield CUDA
