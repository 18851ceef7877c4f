"""The built-in operators. Edge data is in upload order for Fanin; a peer gets whatever order it prefers."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from benchmarks import compiled, cusparse
from benchmarks.compiled import DEGREES, IDS
from benchmarks.harness import Case, Entry
from benchmarks.peers import TORCH_REDUCERS
from benchmarks.results import Unfit
from benchmarks.workload import Plan, Workload
from fanin import ops

Peers = dict[str, Callable[[], Entry]]

SOFTMAX_HEADS = (1, 8)
MOST_EDGE_NUMBERS = {"cuda": 2**30, "cpu": 2**28}  # in one softmax


def _aggregations(widths: list[int]) -> list[tuple[str, int, str]]:
    """Mean and min run the same loops as sum and max, so they and bfloat16 are taken at two widths."""
    some = [width for width in widths if width in (16, 128)] or widths[-1:]
    every = [(kind, width, "float32") for kind in ("sum", "weighted", "max", "dot") for width in widths]
    every += [(kind, width, "float32") for kind in ("mean", "min") for width in some]
    return every + [(kind, some[-1], "bfloat16") for kind in ("sum", "max", "dot")]


def _heads(widths: list[int]) -> list[int]:
    return sorted({*SOFTMAX_HEADS, *(width for width in widths if width <= 64)})


def plans(widths: list[int], device: torch.device) -> Iterator[Plan]:
    """Each aggregation and dot product at these widths, and softmax at the narrower ones."""
    for kind, width, dtype in _aggregations(widths):
        name, x = f"{kind}, width {width}" + ("" if dtype == "float32" else f", {dtype}"), (dtype, "nodes", width)
        if kind == "dot":
            build, signature = functools.partial(_dot, width=width, dtype=dtype), (compiled.dot, (x, x, IDS, IDS))
        else:
            w, reducer = ((dtype, "edges", 1), "sum") if kind == "weighted" else (None, kind)
            build = functools.partial(_aggregation, kind=kind, width=width, dtype=dtype)
            signature = compiled.aggregate, (x, w, IDS, IDS, DEGREES, reducer)
        yield Plan(name, build, signatures=[signature])
    for width in (width for width in widths if width in (1, 16, 128) and device.type == "cpu"):
        yield Plan(f"new weights, width {width}", functools.partial(_new_weights, width=width))
    for heads in _heads(widths):
        build, suits = (functools.partial(function, heads=heads) for function in (_softmax, _holds_scores))
        signature = compiled.softmax, (("float32", "edges", heads), IDS, DEGREES)
        yield Plan(f"softmax, width {heads}", build, suits, [signature])


def _holds_scores(work: Workload, heads: int) -> bool:
    return heads * work.num_edges <= MOST_EDGE_NUMBERS[work.device.type] and work.fits(4 * heads)


def _aggregation(work: Workload, kind: str, width: int, dtype: str) -> Case:
    rows, sample, reducer = work.by_dst, work.sample, "sum" if kind == "weighted" else kind
    x = work.random(work.num_nodes, width, dtype=dtype)
    w = work.random(work.num_edges, 1, dtype=dtype) if kind == "weighted" else None
    sorted_w = None if w is None else w[rows.order]
    values = x.new_ones(work.num_edges) if sorted_w is None else sorted_w.view(-1)

    def entry(call: Callable[[], Tensor]) -> Entry:
        return Entry(call, lambda out: out[sample.nodes])

    def bag() -> Entry:
        options = {"mode": reducer, "include_last_offset": True, "per_sample_weights": None if w is None else values}
        return entry(lambda: embedding_bag(rows.neighbours, x, rows.offsets, **options))

    def gathered(scatter: Callable[[Tensor], Tensor], src: Tensor, weights: Tensor | None) -> Entry:
        work.require(width * (1 if w is None else 2) + 4)
        return entry(lambda: scatter(x.index_select(0, src) if weights is None else x.index_select(0, src) * weights))

    peers: Peers = {}
    if work.on_gpu and reducer in ("sum", "mean"):
        out, scaled = torch.empty_like(x), values / work.degrees[rows.rows] if reducer == "mean" else values
        for name in cusparse.algorithms(width):  # none may pass the check on what the one before it wrote
            peers[f"cuSPARSE {name}"] = lambda n=name: entry(cusparse.Product(n, rows, scaled, x, out.fill_(1e30)))
    if reducer != "min":
        peers["embedding_bag"] = bag
    if work.compiles:
        for (order, ends), weights in zip(work.orders().items(), (w, sorted_w), strict=True):
            arguments = compiled.aggregate, x, weights, *ends, work.degrees, reducer
            peers[f"torch.compile{order}"] = lambda arguments=arguments: entry(compiled.bind(*arguments))
    if work.on_gpu:
        if reducer in ("max", "min"):
            empty = (work.degrees == 0)[:, None]

            def by_segment(messages: Tensor) -> Tensor:
                return torch.segment_reduce(messages, reducer, offsets=rows.offsets, unsafe=True).masked_fill_(empty, 0)

            peers["gather, segment_reduce"] = lambda: gathered(by_segment, rows.neighbours, None)
        if work.pyg:
            scatter = functools.partial(work.pyg.utils.scatter, index=work.dst, dim_size=work.num_nodes, reduce=reducer)
            peers["PyG"] = lambda: gathered(scatter, work.src, w)
    else:
        peers |= _cpu_products(work, x, values, reducer, entry)
        if work.dgl and dtype == "float32":
            op, g = "copy_lhs" if w is None else "mul", work.dgl_graphs[", sorted"]
            peers["DGL"] = lambda: entry(lambda: work.dgl.ops.gspmm(g, op, reducer, x, sorted_w))

    messages = x[sample.src].double() * (1 if w is None else w[sample.edges].double())
    ours = functools.partial(ops.gspmm, work.graph, "copy_lhs" if w is None else "mul", reducer, x, w)
    return Case(
        "SpMM sum, mean, weighted" if reducer in ("sum", "mean") else "SpMM max, min",
        f"{kind}, width {width}",
        sample.reduce(messages, reducer),
        entry(ours),
        peers,
        dtype,
        2 * x.nbytes + 4 * (work.num_edges + work.num_nodes) + (0 if w is None else w.nbytes),
    )


def _new_weights(work: Workload, width: int) -> Case:
    """Fanin keeps a sorted copy of weights that keep coming. Here they never do, and the peers still have theirs."""
    case = _aggregation(work, "weighted", width, "float32")
    *arguments, w = case.fanin.call.args
    turns = itertools.cycle([(scale, w * scale) for scale in (1, 2, 4)])

    def call() -> tuple[Tensor, int]:
        scale, weights = next(turns)
        return ops.gspmm(*arguments, weights), scale

    ours = Entry(call, lambda result: result[0][work.sample.nodes] / result[1])
    row = "SpMM weighted, with new weights at each call"
    return dataclasses.replace(case, row=row, name=f"new weights, width {width}", fanin=ours)


def _cpu_products(work: Workload, x: Tensor, values: Tensor, reducer: str, entry: Callable[..., Entry]) -> Peers:
    matrix = work.by_dst.matrix(values, work.num_nodes)
    peers: Peers = {"torch.sparse, reduce=": lambda: entry(lambda: torch.sparse.mm(matrix, x, TORCH_REDUCERS[reducer]))}
    if work.pyg:
        peers["PyG"] = lambda: entry(lambda: work.pyg.utils.spmm(matrix, x, reducer))
    if reducer == "sum" and x.dtype == torch.float32:
        from scipy.sparse import csr_array

        theirs = csr_array((values.numpy(), work.by_dst.neighbours.numpy(), work.by_dst.offsets.numpy()), matrix.shape)
        out = torch.empty_like(x)  # torch.sparse.mm would also zero its result, and then copy it
        peers["torch.sparse"] = lambda: entry(lambda: torch.addmm(out, matrix, x, beta=0, out=out))
        if x.shape[1] == 1:
            peers["torch.sparse, 1-D"] = lambda: entry(functools.partial(torch.mv, matrix, x.view(-1)))
        peers["SciPy"] = lambda: entry(lambda: torch.from_numpy(theirs @ x.numpy()))
    return peers


def _by_edge(work: Workload, order: str, call: Callable[[], Tensor]) -> Entry:
    return Entry(call, lambda out: out[work.sample.places if order else work.sample.edges])


def _dot(work: Workload, width: int, dtype: str) -> Case:
    (x, y), sample = (work.random(work.num_nodes, width, dtype=dtype) for _ in range(2)), work.sample

    def sampled() -> Entry:
        if dtype != "float32":
            raise Unfit(f"it has no {dtype}")
        matrix = work.by_dst.matrix(x.new_ones(work.num_edges), work.num_nodes, torch.int64)
        return _by_edge(work, "sorted", lambda: torch.sparse.sampled_addmm(matrix, y, x.T, beta=0).values())

    def gathered() -> Entry:
        work.require(3 * width + 1)
        return _by_edge(work, "", lambda: compiled.dot(x, y, work.src, work.dst))

    peers: Peers = {"torch.sparse": sampled}
    if work.on_gpu:
        out = x.new_zeros(work.num_edges)
        peers = {"cuSPARSE": lambda: _by_edge(work, "sorted", cusparse.Product(cusparse.SDDMM, work.by_dst, out, x, y))}
    if work.compiles:
        for order, ends in work.orders().items():
            peers[f"torch.compile{order}"] = lambda o=order, e=ends: _by_edge(
                work, o, compiled.bind(compiled.dot, x, y, *e)
            )
    for order, g in work.dgl_graphs.items() if dtype == "float32" else ():
        peers[f"DGL{order}"] = lambda o=order, g=g: _by_edge(work, o, lambda: work.dgl.ops.u_dot_v(g, x, y))
    return Case(
        "SDDMM dot",
        f"dot, width {width}",
        (x[sample.src].double() * y[sample.dst].double()).sum(-1),
        _by_edge(work, "", functools.partial(ops.gsddmm, work.graph, "dot", x, y)),
        {**peers, "gather, as in PyG": gathered},
        dtype,
        2 * x.nbytes + (4 + x.itemsize) * work.num_edges,
    )


def _softmax(work: Workload, heads: int) -> Case:
    scores, offsets = work.random(work.num_edges, heads), work.by_dst.offsets.long()
    in_order = scores[work.by_dst.order]
    peers: Peers = {}
    for (order, (_, dst)), given in zip(work.orders().items(), (scores, in_order), strict=True):
        arguments, bind = (
            (compiled.softmax, given, dst, work.degrees),
            compiled.bind if work.compiles else functools.partial,
        )
        name = f"{'torch.compile' if work.compiles else 'plain torch'}{order}"
        peers[name] = lambda order=order, arguments=arguments, bind=bind: _by_edge(work, order, bind(*arguments))
    if work.pyg:
        softmax = work.pyg.utils.softmax
        peers["PyG"] = lambda: _by_edge(work, "", lambda: softmax(scores, work.dst, num_nodes=work.num_nodes))
        peers["PyG, sorted"] = lambda: _by_edge(work, "sorted", lambda: softmax(in_order, ptr=offsets))
    if work.dgl:
        g = work.dgl_graphs[", sorted"]
        peers["DGL"] = lambda: _by_edge(work, "sorted", lambda: work.dgl.ops.edge_softmax(g, in_order))
    return Case(
        "Edge softmax",
        f"softmax, width {heads}",
        work.sample.softmax(scores[work.sample.edges].double()),
        _by_edge(work, "", functools.partial(ops.edge_softmax, work.graph, scores)),
        peers,
        least_bytes=2 * scores.nbytes,
    )
