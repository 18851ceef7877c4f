"""`accelerate`, `restore` and `report`, and what an accelerated module does around each call."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from fanin.errors import FaninError, FaninWarning, InvalidArgument, quote
from fanin.lazy.values import Value
from fanin.pyg import calls as calls  # it gives stand-ins their torch functions
from fanin.pyg import deferred, live, scope, small_graphs, utilities
from fanin.pyg.deferred import Deferred, StandIn
from fanin.torch_hooks import torch_modes

Model = TypeVar("Model", bound=nn.Module)

_HOOK = "fanin"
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
_NOT_CALLED = "it has not been called on any edges"


class LayerReport(NamedTuple):
    """How one message-passing layer ran at its latest call.

    Attributes:
        name: As in `model.named_modules()`.
        fused: Whether all its work on the edges ran in Fanin's programs.
        reason: If not, why, with the line. Otherwise it is empty.

    Examples:
        >>> from torch_geometric.nn import GCNConv
        >>> fanin.pyg.report(fanin.pyg.accelerate(GCNConv(4, 2)))[0]
        LayerReport(name='', fused=False, reason='it has not been called on any edges')
    """

    name: str
    fused: bool
    reason: str


class Report(list[LayerReport]):
    """A list with a `LayerReport` for each message-passing layer, which prints as one line for each.

    Examples:
        >>> from torch_geometric.nn import GCN
        >>> print(fanin.pyg.report(GCN(4, 2, num_layers=1)))
        convs.0: left to PyG: it has not been accelerated
    """

    def __str__(self) -> str:
        return "\n".join(f"{x.name or 'the layer'}: {'fused' if x.fused else f'left to PyG: {x.reason}'}" for x in self)


def accelerate(model: Model, strict: bool = False) -> Model:
    """Run every `MessagePassing` layer of a model on fused kernels, forward and backward, on its tensors' device.

    The model is changed in place. It is called, trained, copied, saved and loaded as before. Where a layer does
    something that has no kernel, PyG's own code runs, with a `FaninWarning`, and `report` says why.

    Args:
        model: A torch module that holds PyG's layers or your own, or one such layer.
        strict: Raise `InvalidArgument` where a layer would be left to PyG. Without it, a layer whose graphs are small
            and new at every call is also left to PyG, which is quicker there.

    Returns:
        The same model.

    Examples:
        >>> from torch_geometric.nn import SimpleConv
        >>> layer = fanin.pyg.accelerate(SimpleConv())
        >>> layer(torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0, 1], [2, 2]])).flatten()
        tensor([0., 0., 3.])
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"accelerate: 'model' is {quote(model)}; pass a torch module")
    restore(model)
    for name, module in model.named_modules():
        if isinstance(module, MessagePassing):
            module.forward = _Layer(module, name, strict)
            for hooks, hook in _hooks(module):
                hooks[_HOOK] = hook
            module._propagate_forward_hooks.move_to_end(_HOOK, last=False)
    if not isinstance(model, MessagePassing):
        model.forward = _Forward(model)
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate`, so that the model runs on PyG's own code and can be saved without any trace of Fanin.

    Args:
        model: It is changed in place, and returned.

    Examples:
        >>> from torch_geometric.nn import GCNConv
        >>> fanin.pyg.report(fanin.pyg.restore(fanin.pyg.accelerate(GCNConv(4, 2))))[0].reason
        'it has not been accelerated'
    """
    for module in model.modules():
        if isinstance(forward := vars(module).get("forward"), _Forward):
            del module.forward
            if forward.replaced:
                module.forward = forward.replaced
        for hooks, _ in _hooks(module) if isinstance(module, MessagePassing) else ():
            hooks.pop(_HOOK, None)
    return model


def report(model: nn.Module) -> Report:
    """Whether each message-passing layer was fused at its latest call, and if not, why.

    Args:
        model: An accelerated model that has been called.

    Examples:
        >>> from torch_geometric.nn import SimpleConv
        >>> layer = fanin.pyg.accelerate(SimpleConv())
        >>> out = layer(torch.ones(3, 1), torch.tensor([[0, 1], [2, 2]]))
        >>> print(fanin.pyg.report(layer))
        the layer: fused
    """
    layers = ((name, vars(x).get("forward")) for name, x in model.named_modules() if isinstance(x, MessagePassing))
    reasons = ((name, x.reason if isinstance(x, _Layer) else "it has not been accelerated") for name, x in layers)
    return Report(LayerReport(name, not reason, reason) for name, reason in reasons)


class _Forward:
    """A model's `forward`. On a live graph, what lies between its layers needs PyG's utilities deferred too."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.replaced = vars(module).get("forward")

    def original(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.replaced:
            return self.replaced(*args, **kwargs)
        return type(self.module).forward(self.module, *args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.replaced or type(self.module).forward.__get__(self.module))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not _is_live(args, kwargs):
            return self.original(*args, **kwargs)
        return self._on_live_graph(args, kwargs)

    def _on_live_graph(self, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree_map_only(Value, live.as_deferred, (args, kwargs))
        # What a layer has cached belongs to the graph that it was trained on.
        attributes = vars(self.module)
        cached = {name: x for name, x in attributes.items() if name.startswith("_cached_")}
        attributes |= dict.fromkeys(cached)
        call = scope.Scope(self.module, None)
        try:
            out = self._within(call, args, kwargs)
        except scope.Untraceable as error:
            raise InvalidArgument(f"cannot deploy {type(self.module).__name__}: {scope.explain(error)}") from None
        finally:
            attributes |= cached
        return out if call.outer else tree_map_only(Deferred, _handed_back, out)

    def _within(self, call: scope.Scope, args: Any, kwargs: dict[str, Any]) -> Any:
        token = scope.current.set(call)
        utilities.begin()
        try:
            return self.original(*args, **kwargs)
        finally:
            utilities.end()
            scope.current.reset(token)


class _Layer(_Forward):
    """A message-passing layer's `forward`. PyG's own runs within it, and the hooks below hand that stand-ins."""

    def __init__(self, module: nn.Module, name: str, strict: bool) -> None:
        super().__init__(module)
        self.name = name
        self.strict = strict
        self.reason = _NOT_CALLED
        self.gave_up = False
        self._warned: set[str] = set()
        self._recent: list[Any] = []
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
        if _is_live(args, kwargs):
            out, self.reason = self._on_live_graph(args, kwargs), self.reason if self.gave_up else ""
            return out
        if not torch_modes.is_eager():
            self._leave_to_pyg("torch is tracing or transforming the model")
        elif not self.strict and self._small.go_on((*args, *kwargs.values())):
            self.reason = small_graphs.REASON
        elif not self.gave_up:
            undo = self._checkpoint(args, kwargs)
            try:
                call, out = self._traced(args, kwargs)
            except _FAILURES as error:
                if not undo():
                    raise
                why = scope.explain(error)
            else:
                if call.fallback:
                    self._leave_to_pyg(call.fallback)
                elif call.has_walked:
                    self.reason = ""
                return out
            out = self._in_pyg(args, kwargs)  # if the fault is the caller's, this raises PyG's own error
            self._leave_to_pyg(why)
            self.gave_up = True
            return out
        return self._in_pyg(args, kwargs)

    def _traced(self, args: Any, kwargs: dict[str, Any]) -> tuple[scope.Scope, Any]:
        call = scope.Scope(self.module, self._recent)
        out = self._within(call, args, kwargs)
        self._recent = call.used
        self._small.saw(call)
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

    def _checkpoint(self, args: Any, kwargs: dict[str, Any]) -> Callable[[], bool]:
        """What undoes a call that stopped half way, and says whether that could be done."""
        given = [x for x in (*args, *kwargs.values()) if type(x) is Tensor and not x.is_inference()]
        versions = [x._version for x in given]
        is_first = self.reason is _NOT_CALLED  # a layer that can be traced once nearly always can be again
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


def _is_live(args: Any, kwargs: dict[str, Any]) -> bool:
    return any(map(_holds_live, args)) or any(map(_holds_live, kwargs.values()))


def _holds_live(x: Any) -> bool:
    if isinstance(x, Tensor):
        return isinstance(x, StandIn) and x.is_live
    if isinstance(x, tuple | list | dict):
        return any(map(_holds_live, x.values() if isinstance(x, dict) else x))
    if hasattr(type(x), "edge_stores"):  # PyG's Data
        return any(_holds_live(store.get("edge_index")) for store in x.edge_stores)
    return isinstance(x, Value)


def _handed_back(x: Deferred) -> Any:
    """A Value, unless it can only be of use to another layer."""
    return x if x.axis or (x.rows and (x.rows.is_split or x.rows.is_uniform)) else x.value


def _replace_stand_ins(module: nn.Module, change: Callable[[Any], Any]) -> None:
    for name, x in vars(module).items():
        if isinstance(x, StandIn | tuple | list) and any(isinstance(each, StandIn) for each in tree_leaves(x)):
            vars(module)[name] = change(x)


def _hooks(layer: Any) -> Iterator[tuple[Any, Callable[..., Any]]]:
    yield layer._propagate_forward_pre_hooks, _before_propagate
    yield layer._edge_update_forward_pre_hooks, _before_edge_update
    yield layer._propagate_forward_hooks, _after_propagate


def _with_stand_in(propagates: bool, layer: Any, inputs: tuple[Any, Any, dict[str, Any]]) -> Any:
    (edge_index, size, kwargs), call = inputs, scope.current.get()
    if call is None or call.module is not layer:
        return None
    names: Any = layer._user_args if propagates else layer._edge_user_args
    if utilities.is_matrix(edge_index):
        return None if propagates and layer.fuse and not layer.explain else _of_matrix(layer, names, *inputs)
    if isinstance(edge_index, EdgeIndex):
        size = edge_index.num_rows, edge_index.num_cols
    counts = _counts(layer, names, size, kwargs)
    if (index := utilities.edge_list(edge_index, counts)) is not None:
        return index, size, kwargs
    if not isinstance(edge_index, Tensor) or (edge_index.layout is torch.strided and edge_index.numel()):
        call.falls_back(f"its edges are a {type(edge_index).__name__} that Fanin does not read")
    return None


_before_propagate = functools.partial(_with_stand_in, True)
_before_edge_update = functools.partial(_with_stand_in, False)


def _counts(layer: Any, names: list[str], size: Any, kwargs: dict[str, Any]) -> dict[str, int]:
    """The nodes at each end, as PyG will find them, so that all of a call's gathers walk one relation."""
    found = list(size or (None, None))
    for name in names:
        if name.endswith(("_i", "_j")):
            data, is_first = kwargs.get(name[:-2]), name.endswith("_j") == (layer.flow == "source_to_target")
            for end, x in enumerate(data) if isinstance(data, tuple | list) else [(1 - is_first, data)]:
                if isinstance(x, Tensor) and found[end] is None:
                    found[end] = x.shape[layer.node_dim]
    src, dst = (found[end] if found[end] is not None else found[1 - end] for end in (0, 1))
    return {} if src is None or dst is None else {"src": src, "dst": dst}


def _of_matrix(layer: Any, names: list[str], adj_t: Tensor, size: Any, kwargs: dict[str, Any]) -> Any:
    """A layer with no sparse product of its own takes the matrix's values as the first of these that it names."""
    if layer.flow != "source_to_target":
        return None  # PyG refuses it
    name = next((name for name in ("edge_weight", "edge_attr", "edge_type") if name in names), None)
    if name and kwargs.get(name) is None:
        kwargs = kwargs | {name: None if name == "edge_attr" and not adj_t.dense_dim() else adj_t.values()}
    return utilities.matrix_edges(adj_t), (adj_t.shape[1], adj_t.shape[0]), kwargs


def _after_propagate(layer: Any, inputs: Any, out: Any) -> Any:
    """The rest of a layer is dense work on nodes, which is torch's."""
    if type(out) is Tensor:
        return None
    if type(out) is Deferred:
        return None if out.is_live or out.is_by_edge else out.tensor()
    by_node = [x for x in tree_leaves(out) if type(x) is Deferred and not x.is_live and not x.is_by_edge]
    deferred.compute(by_node)
    return tree_map(lambda x: x.result if type(x) is Deferred and x.result is not None else x, out) if by_node else None
