"""Keeps `torch.compile` out of the SDK. A call becomes a graph break, and runs as it would eagerly.

With `fullgraph=True` it is recorded instead, by whole_graph.py. That is not the default, since each new graph would
then be compiled anew.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


def is_tracing() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def opaque(function: Function) -> Function:
    """`torch.compiler.disable`, without the second that importing the compiler takes."""
    disabled: list[Callable[..., Any]] = []

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        torch = sys.modules["torch"]
        # Outside a compiled function no frame is watched, and the wrapper would cost as much as a launch.
        if not torch.compiler.is_dynamo_compiling() and not torch._C._dynamo.eval_frame.get_eval_frame_callback():
            return function(*args, **kwargs)
        if torch.compiler.is_dynamo_compiling():
            from fanin.torch_hooks import whole_graph

            if whole_graph.is_required():
                return whole_graph.call(function, args, kwargs)
        if not disabled:
            disabled.append(torch.compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return cast(Function, call)


def opaque_methods(cls: Class) -> Class:
    for name, member in list(vars(cls).items()):
        is_public = not name.startswith("_") or (name.endswith("__") and name not in ("__init__", "__copy__"))
        if is_public and isinstance(member, types.FunctionType) and name != "local_scope":
            setattr(cls, name, opaque(member))
        elif is_public and isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(opaque(member.fget)))
    return cls
