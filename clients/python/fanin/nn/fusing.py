"""Runs a layer on plain tensors as one program, so that its products, biases and norms fuse with its aggregation.

A layer's body is written once, in calls that work on tensors and on lazy Values alike.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from fanin import arrays
from fanin.graphs import bundles
from fanin.graphs.passing.call import Call
from fanin.handles import Graph
from fanin.lazy import call_cache, evaluation
from fanin.lazy.values import Value
from fanin.torch_hooks.dynamo import opaque

Linear = tuple[Any, ...] | Callable[[Any], Any]  # a weight and a bias, neither, or a module that must be called
Body = Callable[..., Any]

_FULL_PRECISION = (torch.float32, torch.float64)
_SETTINGS = call_cache.PLAIN | {float}
_MULTIPLIES_PER_GATHER = 8  # that take as long as reading one number of a neighbour


def is_plain(module: Any, kind: type[nn.Module]) -> bool:
    """Whether calling it would do only what its class does."""
    if type(module) is not kind or "forward" in module.__dict__:
        return False
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return not hooks and not every_module._has_any_global_hook()


def linear(module: Any) -> Linear:
    if is_plain(module, nn.Linear):
        return module.weight, module.bias
    return () if is_plain(module, nn.Identity) else module


def through(layer: Linear, x: Any) -> Any:
    if not isinstance(layer, tuple):
        return layer(x)
    return nn.functional.linear(x, *layer) if layer else x


def leading_layers(module: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """Of a module or a `Sequential`: the first linear layers and ReLUs, as settings of a program, and the rest."""
    parts, leading = list(module) if is_plain(module, nn.Sequential) else [] if module is None else [module], []
    while parts and (is_relu(parts[0]) or is_plain(parts[0], nn.Linear)):
        leading.append("relu" if is_relu(part := parts.pop(0)) else linear(part))
    return tuple(leading), parts


def through_leading(layers: tuple[Any, ...], x: Any) -> Any:
    """Through the first result of `leading_layers`."""
    for layer in layers:
        x = x.relu() if layer == "relu" else through(layer, x)
    return x


def is_relu(activation: Any) -> bool:
    """The one activation that joins the program. Torch has the quicker forms of most others."""
    return activation is torch.relu or activation is nn.functional.relu or is_plain(activation, nn.ReLU)


def multiplies_first(graph: Graph, x: Any, edge_weight: Any, in_width: int, out_width: int) -> bool:
    """Whether a product with a matrix is cheaper before a sum over the edges than after it.

    Where the order is not ours to choose, as with a weight for each column, it is DGL's.
    """
    commutes = edge_weight is None or (isinstance(edge_weight, Tensor) and edge_weight.shape[1:].numel() == 1)
    if in_width <= out_width or not (commutes and _is_dense(x) and graph.client._fuses_layers):
        return in_width > out_width
    # Backward walks the edges again only for what needs a gradient, as a first layer's input does not.
    trains = torch.is_grad_enabled()
    learns_x, edges = trains and x.requires_grad, _MULTIPLIES_PER_GATHER * graph.num_edges()
    product = in_width * out_width * (1 + trains + learns_x)
    before = graph.num_src_nodes() * product + edges * out_width * (1 + trains)
    return before < graph.num_dst_nodes() * product + edges * in_width * (1 + learns_x)


def one_program(always: bool = False, **rows: str) -> Callable[[Body], Body]:
    """For `body(graph, *rows, *others)`. The other arguments are weights, tuples of them, or plain settings.

    Args:
        always: Whether the body needs Values. Otherwise it gets tensors where its products are better left to torch.
        rows: For each of those arguments, by the name that errors give it, whose rows it has: `u`, `e` or `v`.
    """

    def decorate(body: Body) -> Body:
        def traced(graph: Graph, *args: Any) -> Any:
            call, etype = Call(graph), graph.types.relation()
            known: dict[Any, Value] = {}

            def by_row(x: Any, name: str, target: str) -> Any:
                frame = bundles.frame_for(etype, target)
                if x is not None and (id(x), frame) not in known:
                    known[id(x), frame] = call.rows(x, f"the layer's {name!r}", call.domain(frame))
                return known.get((id(x), frame))

            def shared(x: Any) -> Any:
                if not isinstance(x, Tensor):
                    return tuple(map(shared, x)) if type(x) is tuple else x
                found = call.expression(lambda builder: builder.parameter(x, "a weight of the layer"))
                return Value(found.node, found.bindings, found.client)

            token = evaluation.tracing.set(evaluation.Trace(arrays.grad_enabled(), as_torch=True))
            try:
                out = body(graph, *map(by_row, args, rows, rows.values()), *map(shared, args[len(rows) :]))
            finally:
                evaluation.tracing.reset(token)
            return tuple(call.fetch(list(out))) if type(out) is tuple else call.fetch([out])[0]

        @opaque
        @functools.wraps(body)
        def run(graph: Graph, *args: Any) -> Any:
            if not isinstance(args[0], Value) and (always or fuses(graph, args[0], args[len(rows) :])):
                return call_cache.call(body, traced, (graph, *args), {})
            return body(graph, *args)

        return run

    return decorate


def fuses(graph: Graph, x: Any, others: tuple[Any, ...]) -> bool:
    """Products stay with the caller if the features would have to travel, or if torch must choose their precision."""
    if not graph.client._fuses_layers or not _is_dense(x):
        return False
    if (dtype := x.dtype) not in _FULL_PRECISION or x.ndim < 2:
        return False
    for each in others:
        for weight in each if type(each) is tuple else (each,):
            if type(weight) not in _SETTINGS and not (isinstance(weight, Tensor) and weight.dtype is dtype):
                return False
    is_local = len(graph.types.relations) == 1 and (graph._current_draft() or "parts" not in graph.describe())
    return bool(is_local) and not torch.is_autocast_enabled("cpu" if x.is_cpu else x.device.type)


def _is_dense(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout is torch.strided
