"""PyG's `scatter`, `softmax`, `degree`, `spmm` and self-loop functions, on stand-ins.

Layers import these by name, and they have no hook of their own. So while an accelerated model runs, the function
objects themselves look here first. Any call that is not ours, on any thread, goes on to PyG's code.
"""

import threading
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import utils
from torch_geometric.nn.conv import gcn_conv

from fanin import arrays
from fanin.pyg import given, scope
from fanin.pyg.deferred import Deferred, is_pending, real
from fanin.pyg.edges import REDUCERS, EdgeList, Edges, Ends
from fanin.pyg.scope import Unsupported

_NOT_OURS: Any = NotImplemented

_originals: dict[Any, Any] = {}
_changing = threading.Lock()
_users = 0


def _entry(*args: Any, _fanin: Any, **kwargs: Any) -> Any:
    return _fanin(*args, **kwargs)


def begin() -> None:
    global _users
    with _changing:
        _users += 1
        if _users == 1:
            for function in _originals:
                function.__code__ = _entry.__code__


def end() -> None:
    global _users
    with _changing:
        _users -= 1
        if not _users:
            for function, original in _originals.items():
                function.__code__ = original.__code__


def _replaces(function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        original = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)

        def either(*args: Any, **kwargs: Any) -> Any:
            try:
                if scope.current.get() and (out := ours(*args, **kwargs)) is not _NOT_OURS:
                    return out
            except Unsupported:  # PyG's code will then meet the stand-ins, and say where
                pass
            return original(*args, **kwargs)

        _originals[function] = original
        function.__kwdefaults__ = {"_fanin": either}  # which PyG's own code has no parameter for
        return ours

    return register


def edge_list(x: Any, counts: dict[str, int]) -> EdgeList | None:
    """A stand-in for an `edge_index` within a layer, or None for anything else."""
    if isinstance(x, EdgeList):
        if x.is_current:
            return EdgeList.of(x.edges, {**x.counts, **counts}, x.given) if counts else x
        x = x.tensor()
    call = scope.current.get()
    if call is None or not call.is_layer or not given.is_edge_index(x):
        return None
    return EdgeList.of(given.of_index(x), counts, x.as_tensor() if hasattr(x, "as_tensor") else x)


def is_matrix(x: Any) -> bool:
    if not isinstance(x, Tensor) or x.layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        return False
    return x.sparse_dim() == 2 == x.ndim - x.dense_dim() and x._nnz() > 0 and (not x.is_sparse or x.is_coalesced())


def matrix_edges(adj_t: Tensor) -> EdgeList:
    return EdgeList.of(given.of_matrix(adj_t), {"src": adj_t.shape[1], "dst": adj_t.shape[0]})


def _dtype_name(dtype: torch.dtype | None) -> str:
    return arrays.dtype_name(dtype or torch.get_default_dtype(), "'dtype'")


@_replaces(utils.scatter)
def _scatter(src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum") -> Any:
    if isinstance(index, Ends):
        return index.reduced(src, dim, dim_size, reduce)
    if is_one_graph(index) and is_pending(src) and dim_size == 1 and REDUCERS.get(reduce, "prod") != "prod":
        return getattr(src, {"max": "amax", "min": "amin"}.get(name := REDUCERS[reduce], name))(dim, keepdim=True)
    return _NOT_OURS


def is_one_graph(batch: Any) -> bool:
    """Whether it is the `batch` of zeros that a norm makes when it is given none."""
    if not is_pending(batch) or not batch.is_live or batch.ndim != 1:
        return False
    return bool(batch.value.node.op == "expand" and batch.value.node.args[0].attrs.get("number") == "0.0")


@_replaces(utils.softmax)
def _softmax(src: Tensor, index: Any = None, ptr: Any = None, num_nodes: int | None = None, dim: int = 0) -> Any:
    if not isinstance(index, Ends):
        return _NOT_OURS
    is_widened = src.is_cuda and torch.is_autocast_enabled("cuda") and src.dtype.itemsize < 4  # as its `exp` would be
    return index.normalised(src.float() if is_widened else src, dim, num_nodes)


@_replaces(utils.degree)
def _degree(index: Tensor, num_nodes: int | None = None, dtype: torch.dtype | None = None) -> Any:
    return index.degree(num_nodes, _dtype_name(dtype)) if isinstance(index, Ends) else _NOT_OURS


@_replaces(utils.spmm)
def _spmm(src: Any, other: Tensor, reduce: str = "sum") -> Any:
    call = scope.current.get()
    if not (call and call.is_layer and isinstance(src, Tensor) and other.ndim == 2):
        return _NOT_OURS
    src = src.coalesce() if src.is_sparse else src
    if not is_matrix(src) or src.dense_dim() or reduce not in ("sum", "add", "mean", "min", "max"):
        return _NOT_OURS
    index = matrix_edges(src)
    messages = index.row(0).rows_of(other, 0) * src.values().view(-1, 1).to(other.dtype)
    return index.row(1).reduced(messages, 0, src.shape[0], reduce)


@_replaces(utils.remove_self_loops)
def _remove_self_loops(edge_index: Any, edge_attr: Any = None) -> Any:
    if (index := edge_list(edge_index, {})) is None:
        return _NOT_OURS
    return _listed(*index.edges.without_loops(edge_attr), dict(index.counts))


def _adding(method: str) -> Callable[..., Any]:
    def add(edge_index: Any, edge_attr: Any = None, fill_value: Any = None, num_nodes: Any = None) -> Any:
        if (index := edge_list(edge_index, {})) is None:
            return _NOT_OURS
        if num_nodes is None and not index.is_live:
            num_nodes = utils.num_nodes.maybe_num_nodes(real(edge_index))
        sizes = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
        counts = {} if num_nodes is None else dict(zip(("src", "dst"), sizes, strict=True))
        edges, data = getattr(index.edges, method)(edge_attr, fill_value, min(counts.values(), default=0))
        return _listed(edges, data, counts)

    return add


def _listed(edges: Edges, data: Any, counts: dict[str, int]) -> tuple[Tensor, Any]:
    return EdgeList.of(edges, counts) if edges.count else edges.ids(), data


_replaces(utils.add_self_loops)(_adding("with_loops"))
_with_remaining_loops = _replaces(utils.add_remaining_self_loops)(_adding("with_remaining_loops"))


@_replaces(gcn_conv.gcn_norm)
def _gcn_norm(
    edge_index: Any,
    edge_weight: Any = None,
    num_nodes: int | None = None,
    improved: bool = False,
    add_self_loops: bool = True,
    flow: str = "source_to_target",
    dtype: torch.dtype | None = None,
) -> Any:
    """PyG's, but weights of 1 are never stored, and what follows from a real graph's degrees is kept with it."""
    counts = {} if num_nodes is None else {"src": num_nodes, "dst": num_nodes}
    if (index := edge_list(edge_index, counts)) is None:
        return _NOT_OURS
    if edge_weight is None:
        if add_self_loops:
            index, add_self_loops = _with_remaining_loops(index, num_nodes=num_nodes)[0], False
        if isinstance(index, EdgeList) and isinstance(index.edges, given.GivenEdges) and index.counts:
            side = "dst" if flow == "source_to_target" else "src"
            scale = index.edges.inverse_root_degrees(side, index.counts[side], dtype or torch.get_default_dtype())
            return index, index.row(0).rows_of(scale, 0) * index.row(1).rows_of(scale, 0)
        edge_weight = Deferred.filled(index.shape[1:], 1, _dtype_name(dtype), index)
    return _originals[gcn_conv.gcn_norm](index, edge_weight, num_nodes, improved, add_self_loops, flow, dtype)
