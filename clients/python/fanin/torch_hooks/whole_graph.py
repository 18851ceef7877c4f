"""SDK calls under `torch.compile(fullgraph=True)`, where no graph break is allowed.

Dynamo cannot follow the SDK's Python, so each call becomes one node of its graph: tensors in, and tensors out. The
rest of the arguments travels as a *skeleton* of constants, and so does the rest of the result. The node is then run on
fake tensors, which records `torch.ops.fanin.run`. Dynamo traces `call` and `_Packer`, so they keep to simple Python.
"""

import functools
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import ConstantVariable, NestedUserFunctionVariable
from torch.fx.experimental.symbolic_shapes import guard_scalar

from fanin.errors import InvalidArgument
from fanin.torch_hooks.traceable import Scoped, Traceable

Skeleton = tuple[Any, ...]

_PLAIN = (str, bytes, type(None), type(...), torch.dtype, torch.device)

_known = types.SimpleNamespace()  # objects by name, so that a trace depends only on those that it reads
_names: dict[int, str] = {}
_calls: list[Skeleton] = []
_results: dict[int, Skeleton] = {}


@torch.compiler.assume_constant_result
def is_required() -> bool:
    return InstructionTranslator.current_tx().one_graph


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, with its changes to private fields."""
    packer = _Packer([], [])
    serial = _register((_name_of(function), packer.pack((args, kwargs))))
    packer.tensors.extend(_invoke(serial, *packer.tensors))
    result, changes = packer.unpack(getattr(_known, _result_of(serial)))
    for scopes, changed in zip(packer.scopes, changes, strict=False):
        for key, data in changed.items():
            scopes.private[key] = data
    return result


@torch.compiler.assume_constant_result
def _name_of(x: Any) -> str:
    setattr(_known, name := _names.setdefault(id(x), f"object{len(_names)}"), x)
    return name


@torch.compiler.assume_constant_result
def _register(skeleton: Skeleton) -> int:
    _calls.append(skeleton)
    return len(_calls) - 1


@torch.compiler.assume_constant_result
def _result_of(serial: int) -> str:
    return _name_of(_results[serial])


@torch.compiler.allow_in_graph
def _invoke(serial: int, *tensors: Tensor) -> list[Tensor]:
    name, skeleton = _calls[serial]
    packer = _Packer(list(tensors), [], keeps=serial not in _results)
    args, kwargs = packer.unpack(skeleton)
    before = [dict(scopes.private or {}) for scopes in packer.scopes]
    work = functools.partial(getattr(_known, name), *args, **kwargs)
    weights = {f"{i}.{key}": x for i, (_, own) in enumerate(packer.modules) for key, x in own.items()}
    result = torch.func.functional_call(_Caller(module for module, _ in packer.modules), weights, (work,))
    if any(scopes.pending for scopes in packer.scopes):
        raise InvalidArgument("send and recv do not work with fullgraph=True; use send_and_recv")
    changes = [
        {key: x for key, x in (scopes.private or {}).items() if old.get(key) is not x}
        for scopes, old in zip(packer.scopes, before, strict=True)
    ]
    _results.setdefault(serial, packer.pack((result, changes)))
    return packer.tensors[len(tensors) :]


class _Caller(nn.ModuleList):
    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


class _Packer:
    """Takes things apart into a skeleton and `tensors`, and puts them together again."""

    def __init__(self, tensors: list[Tensor], scopes: list[Any], keeps: bool = True) -> None:
        self.tensors, self.scopes, self.keeps = tensors, scopes, keeps
        self.modules: list[tuple[nn.Module, dict[str, Tensor]]] = []  # with what stands in for their weights

    def pack(self, x: Any) -> Skeleton:
        kind = type(x)
        if isinstance(x, Tensor):
            return "tensor", _position(self.tensors, x)
        if isinstance(x, np.ndarray):
            return self.pack(torch.from_numpy(x))
        if isinstance(x, (bool, int, float)):
            return "plain", guard_scalar(x)
        if kind in _PLAIN:
            return "plain", x
        if kind is dict:
            return "dict", self.pack(list(x.items()))
        if kind is slice:
            return "slice", self.pack((x.start, x.stop, x.step))
        if isinstance(x, (tuple, list, set)):
            return "sequence", self.name(kind), tuple([self.pack(item) for item in x])
        if isinstance(x, Scoped):
            count, at = len(self.scopes), _position(self.scopes, x)
            if at < count:
                return "same scopes", at
            return "scopes", self.name(kind), self.pack(None if x.private is None else dict(x.private))
        if isinstance(x, nn.Module):
            weights = dict(itertools.chain(x.named_parameters(), x.named_buffers()))
            return "module", self.name(x), self.pack(weights), tuple([part.training for part in x.modules()])
        if kind is types.MethodType:
            return "method", self.pack(x.__func__), self.pack(x.__self__)
        if kind is functools.partial:
            return "partial", self.pack((x.func, x.args, x.keywords))
        if kind is types.FunctionType and torch.compiler.is_dynamo_compiling():
            return self.pack_function(x)
        if isinstance(x, Traceable):
            return self.pack_handle(x)
        return "known", self.name(x)

    def pack_function(self, x: Any) -> Skeleton:
        """A user's function, with the tensors and the modules that it reads from around it."""
        found: list[Any] = []
        comptime(_look_inside)
        scope, is_nested = getattr(_known, found[0]), found[1]
        if _is_library(scope.get("__name__", "")) and not is_nested:
            return "known", self.name(x)
        weights = {
            name: scope[name] for name in x.__code__.co_names if isinstance(scope.get(name), (Tensor, nn.Module))
        }
        cells = found[3:] if is_nested else [cell.cell_contents for cell in x.__closure__ or ()]
        keywords = found[2] if is_nested else x.__kwdefaults__
        return "function", self.name(x.__code__), found[0], self.pack((weights, cells, x.__defaults__, keywords))

    def pack_handle(self, x: Traceable) -> Skeleton:
        attributes = {name: getattr(x, name) for name in x._traced_names()}
        return "handle", self.name(type(x)), self.pack(attributes), guard_scalar(x._trace_guard())

    def name(self, x: Any) -> str:
        return _name_of(x) if self.keeps else ""

    def unpack(self, skeleton: Skeleton) -> Any:
        form, first = skeleton[0], skeleton[1]
        if form == "plain":
            return first
        if form == "tensor":
            return self.tensors[first]
        if form == "same scopes":
            return self.scopes[first]
        if form == "dict":
            return dict(self.unpack(first))
        if form == "slice":
            return slice(*self.unpack(first))
        if form == "scopes":
            self.scopes.append(getattr(_known, first).detached(self.unpack(skeleton[2])))
            return self.scopes[-1]
        if form == "method":
            return types.MethodType(self.unpack(first), self.unpack(skeleton[2]))
        if form == "partial":
            function, args, keywords = self.unpack(first)
            return functools.partial(function, *args, **keywords)
        known = getattr(_known, first)
        if form == "sequence":
            items = [self.unpack(item) for item in skeleton[2]]
            return known(*items) if hasattr(known, "_fields") else known(items)
        if form == "module":
            self.modules.append((known, self.unpack(skeleton[2])))
        if form == "function":
            return _function(known, getattr(_known, skeleton[2]), *self.unpack(skeleton[3]))
        if form == "handle":
            handle = object.__new__(known)
            for name, x in self.unpack(skeleton[2]).items():
                object.__setattr__(handle, name, x)
            return handle
        return known


def _position(found: list[Any], x: Any) -> int:
    for at, each in enumerate(found):
        if each is x:
            return at
    found.append(x)
    return len(found) - 1


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in ("fanin", "torch")


def _look_inside(context: ComptimeContext) -> None:
    """Fills `found` for the function `x`. Traced code cannot see the closure of one that was made in it."""
    x, found = (context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker() for name in ("x", "found"))
    function: Any = x.realize()
    parts: list[Any] = [
        *map(ConstantVariable.create, (_name_of(function.get_globals()), type(function) is NestedUserFunctionVariable))
    ]
    if type(function) is NestedUserFunctionVariable:
        cells = cast(Any, function.closure).items if function.closure else ()
        load = InstructionTranslator.current_tx().output.side_effects.load_cell
        parts += [function.kwdefaults or ConstantVariable.create(None), *map(load, cells)]
    cast(Any, found).items.extend(parts)


def _function(
    code: types.CodeType, scope: dict[str, Any], weights: Any, cells: Sequence[Any], defaults: Any, keywords: Any
) -> types.FunctionType:
    function = types.FunctionType(code, scope | weights, None, defaults, tuple(map(types.CellType, cells)))
    function.__kwdefaults__ = keywords
    return function
