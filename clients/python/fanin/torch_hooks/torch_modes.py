"""Whether torch is recording or transforming this thread's operators, and how to step outside that."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

from fanin.errors import InvalidArgument


def is_recording() -> bool:
    """By `jit.trace`, `make_fx`, `export` or `compile`. Only registered operators are then seen."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    if torch._C._is_tracing():
        return True
    keys = torch._C._TorchDispatchModeKey
    if torch._C._len_torch_dispatch_stack():
        return any(torch._C._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL))
    return bool(torch._C._is_torch_function_mode_enabled() and torch._ops._len_torch_dispatch_stack_pre_dispatch())


def is_transforming() -> bool:
    """By `torch.func`, or by forward-mode AD."""
    torch = sys.modules["torch"]
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def is_eager() -> bool:
    """Neither of those. This is asked on every call, so it looks at as little as it can."""
    if (torch := sys.modules.get("torch")) is None:
        return True
    c = torch._C
    if c._len_torch_dispatch_stack() or c._is_tracing() or c._is_torch_function_mode_enabled():
        return not is_recording() and not is_transforming()
    return not c._are_functorch_transforms_active() and torch.autograd.forward_ad._current_level < 0


def with_real_tensors(x: Any) -> Any:
    """A tensor, or a command that holds some, without torch's wrappers. One that only stands for data is refused."""
    from torch import _C, Tensor
    from torch._subclasses.fake_tensor import is_fake

    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return dataclasses.replace(x, **with_real_tensors(vars(x)))
    if type(x) is dict:
        return {key: with_real_tensors(item) for key, item in x.items()}
    if type(x) in (list, tuple):
        return type(x)(map(with_real_tensors, x))
    while isinstance(x, Tensor) and _C._functorch.is_gradtrackingtensor(x):
        x = _C._functorch.get_unwrapped(x)
    if isinstance(x, Tensor) and (is_fake(x) or _C._functorch.is_batchedtensor(x)):
        raise InvalidArgument(
            "this needs a tensor's numbers, which torch does not give while it exports, compiles whole or vmaps; "
            "make graphs, choose nodes and store fields outside the function"
        )
    return x


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Within it, torch's operators simply run."""
    if is_eager():
        yield
        return
    import torch
    from torch.utils._python_dispatch import _disable_current_modes

    tracer = torch._C._get_tracing_state()
    set_tracer = torch._C._set_tracing_state  # type: ignore[attr-defined]
    set_tracer(None)
    try:
        with _disable_current_modes(), torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack():
            yield
    finally:
        set_tracer(tracer)
