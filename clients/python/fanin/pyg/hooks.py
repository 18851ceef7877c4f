"""The hooks, in PyG's own lists, that hand a layer stand-ins and compute its results."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch_geometric import EdgeIndex

from fanin.pyg import deferred, scope, utilities
from fanin.pyg.deferred import Deferred

_KEY = "fanin"


def install(layer: Any) -> None:
    layer._propagate_forward_pre_hooks[_KEY] = _before_propagate
    layer._edge_update_forward_pre_hooks[_KEY] = _before_edge_update
    _put_first(layer._propagate_forward_hooks, _after_propagate)


def remove(layer: Any) -> None:
    for name, hooks in vars(layer).items():
        if name.endswith("_hooks") and isinstance(hooks, dict):
            hooks.pop(_KEY, None)


def precede_the_users(layer: Any) -> None:
    """What the user's own hooks see is computed first, so that gradients flow through it as they do in PyG."""
    for hooks, ours in (
        (layer._message_forward_pre_hooks, _computed_inputs),
        (layer._message_forward_hooks, _computed_result),
        (layer._edge_update_forward_hooks, _computed_result),
    ):
        if len(hooks) > (_KEY in hooks):
            _put_first(hooks, ours)
        elif hooks:
            del hooks[_KEY]


def _put_first(hooks: Any, ours: Callable[..., Any]) -> None:
    hooks[_KEY] = ours
    hooks.move_to_end(_KEY, last=False)


def _computed(x: Any) -> Any:
    return tree_map_only(Deferred, lambda each: each if each.is_live else each.tensor(), x)


def _computed_inputs(layer: Any, inputs: Any) -> Any:
    return _computed(inputs)


def _computed_result(layer: Any, inputs: Any, out: Any) -> Any:
    return _computed(out)


def _with_stand_in(propagates: bool, layer: Any, inputs: tuple[Any, Any, dict[str, Any]]) -> Any:
    (edge_index, size, kwargs), call = inputs, scope.current.get()
    if call is None or call.module is not layer:
        return None
    names: Any = layer._user_args if propagates else layer._edge_user_args
    if utilities.is_matrix(edge_index):
        call.has_edges = True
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
