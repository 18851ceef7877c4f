"""The built-in operators. Edge data is in upload order for Fanin; a peer gets whatever order it prefers."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from benchmarks.harness import Case
from benchmarks.workload import Workload
from fanin import ops

SOFTMAX_HEADS = (1, 8)


def cases(edge_file: Path, device: torch.device, width: int) -> Iterator[Case]:
    work = Workload(edge_file, device)
    yield _aggregation(work, width, "sum")
    yield _aggregation(work, width, "max")
    yield _dot(work, width)
    for heads in sorted({*SOFTMAX_HEADS, width}):
        yield _softmax(work, heads)


def _aggregation(work: Workload, width: int, reducer: str) -> Case:
    x, torch_name = work.random(work.num_nodes, width), {"sum": "sum", "max": "amax"}[reducer]
    neighbours, offsets, matrix = work.neighbours.int(), work.offsets.int(), work.matrix(torch.int32)
    peers: dict[str, Callable[[], Tensor]] = {
        "embedding_bag": lambda: embedding_bag(neighbours, x, offsets, mode=reducer, include_last_offset=True)
    }
    if reducer == "sum":
        peers["torch.sparse"] = lambda: torch.sparse.mm(matrix, x)
    if work.device.type == "cpu":  # a different kernel from the plain product, and for the CPU only
        peers["torch.sparse, reduce="] = lambda: torch.sparse.mm(matrix, x, torch_name)
        if work.pyg:
            peers["PyG"] = lambda: work.pyg.utils.spmm(matrix, x, reducer)
    elif work.pyg:
        peers["PyG"] = lambda: work.pyg.utils.scatter(x[work.src], work.dst, 0, work.num_nodes, reducer)
    if work.dgl:
        peers["DGL"] = lambda: work.dgl.ops.gspmm(work.dgl_graph, "copy_lhs", reducer, x, None)
    expected = work.reduce(x.double()[work.src], torch_name)
    return Case(f"{reducer}, width {width}", expected, lambda: ops.gspmm(work.graph, "copy_lhs", reducer, x), peers)


def _dot(work: Workload, width: int) -> Case:
    x, y, matrix = (work.random(work.num_nodes, width), work.random(work.num_nodes, width), work.matrix(torch.int64))
    peers: dict[str, Callable[[], Tensor]] = {
        "torch.sparse": lambda: torch.sparse.sampled_addmm(matrix, y, x.T, beta=0).values(),
        "gather, as in PyG": lambda: (x.index_select(0, work.src) * y.index_select(0, work.dst)).sum(-1),
    }
    if work.dgl:
        peers["DGL"] = lambda: work.dgl.ops.u_dot_v(work.dgl_graph, x, y)
    expected = (x.double()[work.src] * y.double()[work.dst]).sum(-1)
    return Case(
        f"dot, width {width}",
        expected,
        lambda: ops.u_dot_v(work.graph, x, y),
        peers,
        reordered={"torch.sparse": work.order},
    )


def _softmax(work: Workload, heads: int) -> Case:
    scores = work.random(len(work.src), heads)
    by_destination = scores[work.order]
    peers: dict[str, Callable[[], Tensor]] = {"plain torch": lambda: work.softmax(scores)}
    if work.pyg:
        peers["PyG"] = lambda: work.pyg.utils.softmax(scores, work.dst, num_nodes=work.num_nodes)
        peers["PyG, sorted"] = lambda: work.pyg.utils.softmax(by_destination, ptr=work.offsets)
    if work.dgl:
        peers["DGL"] = lambda: work.dgl.ops.edge_softmax(work.dgl_graph, scores)
    return Case(
        f"softmax, width {heads}",
        work.softmax(scores.double()),
        lambda: ops.edge_softmax(work.graph, scores),
        peers,
        reordered={"PyG, sorted": work.order},
    )
