"""The calls that most users make. Their kernels are the ones worth compiling ahead."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from fanin import Client, Graph, nn, ops

_SRC, _DST = [0, 0, 1, 2, 2], [1, 2, 2, 0, 1]
_NODES = 3
_CROWDED = 32  # copies of each edge, in a graph that has as many for each node as any plan asks for
_HEADS = (1, 4, 8)
_HEAD_WIDTHS = range(8, 65)

Call = Callable[[], Any]


def make_calls(client: Client, groups: Iterable[str], widths: Iterable[int], dtypes: Iterable[str]) -> None:
    """Each call is made for inference and for training, which fuse differently."""
    graphs = []
    for copies in (1, _CROWDED):
        src, dst = (torch.tensor(ends).repeat_interleave(copies) for ends in (_SRC, _DST))
        # Edge results are written from the side that the edges are sorted by, and each side has its own kernel.
        graphs += [client.create_graph(ends, num_nodes=_NODES) for ends in ((src, dst), (dst, src))]
    for group, width, dtype, g in itertools.product(groups, widths, dtypes, graphs):
        for call in GROUPS[group](client, g, width, getattr(torch, dtype)):
            with torch.no_grad():
                call()
            out = call()
            out.backward(torch.ones_like(out))


def _learned(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.ones(shape, dtype=dtype, requires_grad=True)


def _three_kinds(g: Graph) -> Tensor:
    """One for each edge, out of order."""
    return (torch.arange(g.num_edges()) + 1) % _NODES


def _aggregation(client: Client, g: Graph, width: int, dtype: torch.dtype) -> Iterator[Call]:
    x, weights = _learned(dtype, _NODES, width), _learned(dtype, g.num_edges(), 1)
    for reducer in ("sum", "mean", "max"):
        yield functools.partial(ops.gspmm, g, "copy_lhs", reducer, x, None)
    yield lambda: ops.u_mul_e_sum(g, x, weights)
    yield lambda: ops.u_mul_e_sum(g, x, weights.detach())
    yield lambda: ops.copy_e_sum(g, _learned(dtype, g.num_edges(), width))


def _edges(client: Client, g: Graph, width: int, dtype: torch.dtype) -> Iterator[Call]:
    x, y = _learned(dtype, _NODES, width), _learned(dtype, _NODES, width)
    yield lambda: ops.u_dot_v(g, x, y)
    yield lambda: ops.u_dot_v(g, x, x)
    yield lambda: ops.u_add_v(g, x, y)
    for heads in _HEADS:
        yield functools.partial(ops.edge_softmax, g, _learned(dtype, g.num_edges(), heads))


def _segments(client: Client, g: Graph, width: int, dtype: torch.dtype) -> Iterator[Call]:
    lengths, rows = torch.tensor([2, g.num_edges() - 2]), _learned(dtype, g.num_edges(), width)
    for reducer in ("sum", "mean", "max"):
        yield functools.partial(ops.segment_reduce, lengths, rows, reducer, client=client)
    yield lambda: ops.segment_softmax(lengths, _learned(dtype, g.num_edges(), 1), client=client)
    yield lambda: ops.scatter_add(rows, _three_kinds(g), _NODES, client=client)


def _products(client: Client, g: Graph, width: int, dtype: torch.dtype) -> Iterator[Call]:
    rows, matrices = _learned(dtype, g.num_edges(), width), _learned(dtype, _NODES, width, width)
    yield lambda: ops.segment_mm(rows, matrices, torch.tensor([1, 1, g.num_edges() - 2]), client=client)
    yield lambda: ops.gather_mm(rows, matrices, idx_b=_three_kinds(g), client=client)
    a, b = _learned(dtype, g.num_edges()), _learned(dtype, g.num_edges())
    yield lambda: ops.csrmm(g, a, g, b)[1]
    yield lambda: ops.csrsum([g, g], [a, b])[1]
    yield lambda: ops.csrmask(g, a, g)


def _layers(client: Client, g: Graph, width: int, dtype: torch.dtype) -> Iterator[Call]:
    """Each as one program, and in the parts that a service, or a host with no compiler, runs."""
    layers = [nn.GraphConv(width, width), nn.SAGEConv(width, width, "mean"), nn.GINConv()]
    for heads in _HEADS:
        if width % heads == 0 and width // heads in _HEAD_WIDTHS:
            layers += [kind(width, width // heads, heads) for kind in (nn.GATConv, nn.GATv2Conv)]
    x = _learned(dtype, _NODES, width)
    for fuses in (False, True):
        client._fuses_layers = fuses
        for layer in layers:
            yield functools.partial(layer.to(dtype), g, x)
        yield functools.partial(nn.RelGraphConv(width, width, _NODES).to(dtype), g, x, _three_kinds(g))


GROUPS = {"aggregation": _aggregation, "edges": _edges, "segments": _segments, "products": _products, "layers": _layers}
