"""What an accelerated module does around each call."""

import copy
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from fanin.errors import FaninError, FaninWarning, InvalidArgument
from fanin.pyg import calls as calls  # it gives stand-ins their torch functions
from fanin.pyg import deferred, deploying, hooks, scope, small_graphs, utilities
from fanin.pyg.deferred import Deferred, StandIn
from fanin.torch_hooks import torch_modes

# Not every exception, since torch's checkpointing stops a forward pass with one of its own.
_FAILURES = (
    scope.Untraceable,
    FaninError,
    RuntimeError,
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    AssertionError,
)
_INSTALLED = ("forward", "_replicate_for_data_parallel", "__prepare_scriptable__")
_NOT_CALLED = "it has not been called on any edges"


class Forward:
    """A model's `forward`. On a live graph, what lies between its layers needs PyG's utilities deferred too."""

    def __init__(self, module: nn.Module, is_root: bool) -> None:
        self.module = module
        self.is_root = is_root
        self.replaced = vars(module).get("forward")

    def install(self) -> None:
        vars(self.module).update(zip(_INSTALLED, (self, self.replica, self.refuse_scripting), strict=True))

    def remove(self) -> None:
        for name in _INSTALLED:
            del vars(self.module)[name]
        if self.replaced:
            self.module.forward = self.replaced

    def replica(self) -> nn.Module:
        """`nn.DataParallel` copies a module's attributes, and each copy must run its own weights."""
        twin = copy.copy(self)
        twin.module = nn.Module._replicate_for_data_parallel(self.module)
        twin.install()
        return twin.module

    @property
    def __code__(self) -> Any:
        """For `torch.export`."""
        return (self.replaced or type(self.module).forward).__code__

    def refuse_scripting(self) -> None:
        raise InvalidArgument("TorchScript does not take an accelerated model; call fanin.pyg.restore(model) first")

    def original(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.replaced:
            return self.replaced(*args, **kwargs)
        return type(self.module).forward(self.module, *args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.replaced or type(self.module).forward.__get__(self.module))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not deploying.is_live(args, kwargs):
            return self.original(*args, **kwargs)
        return self._on_live_graph(args, kwargs)

    def _on_live_graph(self, args: Any, kwargs: dict[str, Any]) -> Any:
        out = deploying.call(self.module, self._within, args, kwargs)
        return deploying.as_values(out) if self.is_root and not scope.current.get() else out

    def _within(self, call: scope.Scope, args: Any, kwargs: dict[str, Any]) -> Any:
        token = scope.current.set(call)
        utilities.begin()
        try:
            return self.original(*args, **kwargs)
        finally:
            utilities.end()
            scope.current.reset(token)


class LayerForward(Forward):
    """A message-passing layer's `forward`. PyG's own runs within it, and the hooks below hand that stand-ins."""

    def __init__(self, module: nn.Module, is_root: bool, name: str, strict: bool) -> None:
        super().__init__(module, is_root)
        self.name = name
        self.strict = strict
        self.reason = _NOT_CALLED
        self.gave_up = False
        self._warned: set[str] = set()
        self._recent: list[Any] = []
        self._traced_in: set[bool] = set()  # training, or not
        self._small = small_graphs.SmallGraphs()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": []}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return self._run(args, kwargs)
        from fanin.torch_hooks import whole_graph

        if whole_graph.is_required():
            self.reason = "torch is compiling the model whole"
            return self.original(*args, **kwargs)
        return torch.compiler.disable(self._run)(args, kwargs)

    def _run(self, args: Any, kwargs: dict[str, Any]) -> Any:
        if deploying.is_live(args, kwargs):
            out, self.reason = self._on_live_graph(args, kwargs), self.reason if self.gave_up else ""
            return out
        if not torch_modes.is_eager():
            self._leave_to_pyg("torch is tracing or transforming the model")
        elif not self.strict and self._small.go_on((*args, *kwargs.values())):
            self.reason = small_graphs.REASON
        elif not self.gave_up:
            inputs = _tensors_among(args, kwargs)
            undo = self._checkpoint(inputs)
            try:
                call, out = self._traced(inputs, args, kwargs)
            except _FAILURES as error:
                if not undo():
                    if isinstance(error, scope.Untraceable):
                        raise InvalidArgument(
                            f"{scope.describe(self.name, self.module)} changed its input in place, and then "
                            f"{scope.explain(error)}; call fanin.pyg.restore on it"
                        ) from None
                    raise
                why = scope.explain(error)
            else:
                if call.fallback:
                    self._leave_to_pyg(call.fallback)
                elif call.has_walked:
                    self.reason = ""
                elif call.has_edges:
                    self._leave_to_pyg("it multiplies by the sparse matrix itself, and not with PyG's spmm")
                return out
            out = self._in_pyg(args, kwargs)  # if the fault is the caller's, this raises PyG's own error
            self._leave_to_pyg(why)
            self.gave_up = True
            return out
        return self._in_pyg(args, kwargs)

    def _traced(self, inputs: list[Tensor], args: Any, kwargs: dict[str, Any]) -> tuple[scope.Scope, Any]:
        call = scope.Scope(self.module, self._recent)
        call.inputs = inputs
        call.keeps_attention = bool(kwargs.get("return_attention_weights")) or any(x is True for x in args)
        hooks.precede_the_users(self.module)
        out = self._within(call, args, kwargs)
        self._recent = call.used
        self._small.saw(call)
        self._traced_in.add(self.module.training)
        if kept := [x for ref in call.made if (x := ref()) is not None]:
            # They are in the result, in the layer's cache or with a hook, and the weights may change before their use.
            deferred.compute(x for x in kept if isinstance(x, Deferred))
            _replace_stand_ins(self.module, deferred.real)
            out = deferred.real(out)
        return call, out

    def _in_pyg(self, args: Any, kwargs: dict[str, Any]) -> Any:
        if scope.current.get() is None:
            return self.original(*args, **kwargs)
        token = scope.current.set(None)  # it is within another layer
        try:
            return self.original(*deferred.real(args), **deferred.real(kwargs))
        finally:
            scope.current.reset(token)

    def _checkpoint(self, given: list[Tensor]) -> Callable[[], bool]:
        """What undoes a call that stopped half way, and says whether that could be done."""
        versions = [x._version for x in given]
        is_first = (
            self.module.training not in self._traced_in
        )  # a layer that can be traced once nearly always can be again
        buffers = [(x, x.clone()) for x in self.module.buffers() if not nn.parameter.is_lazy(x)] if is_first else []

        def undo() -> bool:
            _replace_stand_ins(self.module, lambda _: None)
            for x, before in buffers:
                x.data.copy_(before)
            return versions == [x._version for x in given]

        return undo

    def _leave_to_pyg(self, why: str) -> None:
        self.reason = why
        message = f"{scope.describe(self.name, self.module)} is left to PyG: {why}"
        if self.strict:
            raise InvalidArgument(message)
        if why not in self._warned:
            self._warned.add(why)
            warnings.warn(message, FaninWarning, stacklevel=2)


def _tensors_among(args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    found: list[Any] = []
    for x in (*args, *kwargs.values()):
        found += x.values() if isinstance(x, dict) else x if isinstance(x, tuple | list) else [x]
    return [x for x in found if type(x) is Tensor and not x.is_inference()]


def _replace_stand_ins(module: nn.Module, change: Callable[[Any], Any]) -> None:
    for name, x in vars(module).items():
        if isinstance(x, StandIn | tuple | list) and any(isinstance(each, StandIn) for each in tree_leaves(x)):
            vars(module)[name] = change(x)
