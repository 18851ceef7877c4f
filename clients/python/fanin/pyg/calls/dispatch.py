"""How a torch call on stand-ins finds its deferred form, and what happens if it has none."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fanin.lazy import torch_dispatch
from fanin.pyg import scope
from fanin.pyg.deferred import Deferred, StandIn, compute, is_pending, real
from fanin.pyg.scope import Unsupported

Handler = Callable[..., Any]  # of the call's name, and then its arguments

_ALIASES = {"invert": "logical_not", "bitwise_not": "logical_not", "bitwise_and": "and", "bitwise_or": "or"}
_ALIASES |= {"linalg_vector_norm": "norm", "linalg_cross": "cross", "swapaxes": "transpose", "negative": "neg"}
_REFLECTED = frozenset("radd rsub rmul rdiv rtruediv rfloordiv rmod rpow rand ror rmatmul".split())  # noqa: SIM905
_HANDLERS: dict[str, Handler] = {}


def dispatch(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, is_reflected, in_place = _parsed(function)
    in_place = in_place or bool(kwargs.get("inplace"))
    why = "there is no kernel for it"
    if name == "numpy" and isinstance(args[0], Deferred) and args[0].is_live:
        return args[0].as_value().numpy()
    if (handler := _HANDLERS.get(name)) and args and kwargs.get("out") is None:
        try:
            if in_place and not is_pending(args[0]) and name not in ("index_add", "scatter_add"):
                raise Unsupported("it writes into a tensor")
            if in_place and args[0].requires_grad and not torch.is_grad_enabled():
                raise Unsupported("it changes a value behind autograd's back")
            options = {key: x for key, x in kwargs.items() if x is not None and key != "inplace"} if kwargs else kwargs
            out = handler(name, *(args[1::-1] if is_reflected else args), **options)
            if not in_place or out is args[0]:
                return out
            return args[0].become(out) if is_pending(args[0]) else args[0].copy_(out)
        except (Unsupported, TypeError) as error:
            why = str(error)
    return _in_torch(function, name, why, in_place, args, kwargs)


StandIn.dispatch = staticmethod(dispatch)


@functools.cache
def _parsed(function: Any) -> tuple[str, bool, bool]:
    """Its name in the tables, whether its operands are the other way round, and whether it works in place."""
    given = getattr(function, "__name__", str(function))
    if given == "__get__":
        given = function.__self__.__name__
    name = given.strip("_").removeprefix("special_")
    is_operator = given.startswith("__")
    if is_operator and name in _REFLECTED:
        return name[1:], True, False
    if is_operator and name.startswith("i") and name[1:] in torch_dispatch.CALLS:
        return name[1:], False, True
    if name == "where" and function is Tensor.where:
        name = "where_method"
    return _ALIASES.get(name, name), False, name == "setitem" or (given.endswith("_") and not is_operator)


def _in_torch(function: Any, name: str, why: str, in_place: bool, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    stand_ins = [x for x in tree_leaves((args, kwargs)) if isinstance(x, StandIn)]
    if any(x.is_live for x in stand_ins):
        raise scope.refusal(f"torch's {name} does not work on a live graph, since {why}")
    pending = list({id(x): x for x in stand_ins if isinstance(x, Deferred) and x.result is None}.values())
    if any(x.is_by_edge for x in pending) and (call := scope.current.get()):
        call.falls_back(f"torch's {name} runs on stored messages, since {why}")
    if in_place and isinstance(args[0], Deferred):
        args[0].check_unshared()
    if any(x.requires_grad for x in stand_ins) and not (
        torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
    ):
        raise scope.Untraceable("a custom autograd Function is given a value of the edges")
    compute(pending)
    out = function(*real(args), **real(kwargs))
    if in_place and isinstance(args[0], Deferred):
        args[0].shape = args[0].tensor().shape
    return out


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register
