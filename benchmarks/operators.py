"""The built-in operators.

Fanin has its edge data in upload order, unless a case says that the graph is reordered. A peer has the order that it
prefers, for free, unless the case is one in which peers are charged for permuting into it.
"""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

import fanin
from benchmarks import compiled, cusparse, peers, report
from benchmarks.compiled import DEGREES, IDS
from benchmarks.harness import Case, Entry
from benchmarks.results import Unfit
from benchmarks.workload import Plan, Workload
from fanin import ops

Peers = dict[str, Callable[[], Entry]]

SOFTMAX_HEADS = (1, 8)
WEIGHTED = {
    "weighted": report.STORED_WEIGHTS,
    "new weights": report.NEW_WEIGHTS,
    "new weights, peers' order free": report.NEW_WEIGHTS_FREE,
}
SOFTMAXES = {
    "softmax": report.SOFTMAX,
    "softmax, reordered": report.SOFTMAX_REORDERED,
    "softmax, peers' order free": report.SOFTMAX_FREE,
}
MOST_EDGE_NUMBERS = {"cuda": 2**30, "cpu": 2**28}  # in one softmax


def _aggregations(widths: list[int]) -> list[tuple[str, int, str]]:
    """Mean and min run the same loops as sum and max, so they and bfloat16 are taken at two widths."""
    some = [width for width in widths if width in (16, 128)] or widths[-1:]
    every = [(kind, width, "float32") for kind in ("sum", "weighted", "new weights", "max", "dot") for width in widths]
    every += [("new weights, peers' order free", width, "float32") for width in widths if width in (1, 16, 128)]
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
            w, reducer = ((dtype, "edges", 1), "sum") if kind in WEIGHTED else (None, kind)
            build = functools.partial(_aggregation, kind=kind, width=width, dtype=dtype)
            signature = compiled.aggregate, (x, w, IDS, IDS, DEGREES, reducer)
        yield Plan(name, build, signatures=[signature])
    for heads in _heads(widths):
        suits = functools.partial(_holds_scores, heads=heads)
        signature = compiled.softmax, (("float32", "edges", heads), IDS, DEGREES)
        for kind in SOFTMAXES:
            yield Plan(
                f"{kind}, width {heads}", functools.partial(_softmax, kind=kind, heads=heads), suits, [signature]
            )


def _holds_scores(work: Workload, heads: int) -> bool:
    return heads * work.num_edges <= MOST_EDGE_NUMBERS[work.device.type] and work.fits(4 * heads)


def _aggregation(work: Workload, kind: str, width: int, dtype: str) -> Case:
    rows, sample, reducer = work.by_dst, work.sample, "sum" if kind in WEIGHTED else kind
    x = work.random(work.num_nodes, width, dtype=dtype)
    w = work.random(work.num_edges, 1, dtype=dtype) if kind in WEIGHTED else None
    sorted_w = None if w is None else w[rows.order]
    values = x.new_ones(work.num_edges) if sorted_w is None else sorted_w.view(-1)
    is_charged = WEIGHTED.get(kind) == report.NEW_WEIGHTS

    def entry(call: Callable[[], Tensor], is_sorted: bool = True) -> Entry:
        def charged() -> Tensor:
            torch.index_select(w.view(-1), 0, rows.order, out=values)
            return call()

        return Entry(charged if is_charged and is_sorted else call, lambda out: out[sample.nodes])

    def without_infinities(out: Tensor) -> Tensor:  # DGL's max of no edges
        return out[sample.nodes].nan_to_num(posinf=0, neginf=0)

    def bag() -> Entry:
        options = {"mode": reducer, "include_last_offset": True, "per_sample_weights": None if w is None else values}
        return entry(lambda: embedding_bag(rows.neighbours, x, rows.offsets, **options))

    def gathered(scatter: Callable[[Tensor], Tensor], src: Tensor, weights: Tensor | None) -> Entry:
        def call() -> Tensor:
            return scatter(x.index_select(0, src) if weights is None else x.index_select(0, src) * weights)

        work.require(width * (1 if w is None else 2) + 4)
        return entry(call, is_sorted=False)

    theirs: Peers = {}
    if work.on_gpu and reducer in ("sum", "mean"):
        out, scaled = torch.empty_like(x), values / work.degrees[rows.rows] if reducer == "mean" else values
        for name in cusparse.algorithms(width):  # none may pass the check on what the one before it wrote
            theirs[f"cuSPARSE {name}"] = lambda n=name: entry(cusparse.Product(n, rows, scaled, x, out.fill_(1e30)))
    if reducer != "min":
        theirs["embedding_bag"] = bag
    if work.on_gpu:
        if reducer in ("max", "min"):
            empty = (work.degrees == 0)[:, None]

            def by_segment(messages: Tensor) -> Tensor:
                return torch.segment_reduce(messages, reducer, offsets=rows.offsets, unsafe=True).masked_fill_(empty, 0)

            theirs["gather, segment_reduce"] = lambda: gathered(by_segment, rows.neighbours, None)
        if work.pyg:
            scatter = functools.partial(work.pyg.utils.scatter, index=work.dst, dim_size=work.num_nodes, reduce=reducer)
            theirs["PyG"] = lambda: gathered(scatter, work.src, w)
    else:
        theirs |= _cpu_products(work, x, values, reducer, entry)
    op = "copy_lhs" if w is None else "mul"
    for (order, ends), weights in zip(work.orders().items(), (w, sorted_w), strict=True):
        if work.dgl and dtype == "float32" and (order or is_charged):
            call = functools.partial(work.dgl.ops.gspmm, work.dgl_graphs[order], op, reducer, x, weights)
            theirs[f"DGL{order}"] = lambda call=call, o=order: entry(call, bool(o))._replace(read=without_infinities)
        if work.compiles:
            arguments = compiled.aggregate, x, weights, *ends, work.degrees, reducer
            theirs[f"torch.compile{order}"] = lambda a=arguments, o=order: entry(compiled.bind(*a), bool(o))

    ours = functools.partial(ops.gspmm, work.graph, op, reducer, x, w)
    if WEIGHTED.get(kind) == report.STORED_WEIGHTS:
        work.graph.edata["w"], features = w, fanin.value(x)

        def ours() -> Tensor:
            return ops.gspmm(work.graph, op, reducer, features, work.graph.edata["w"]).torch()

    messages = x[sample.src].double() * (1 if w is None else w[sample.edges].double())
    return Case(
        WEIGHTED.get(kind, report.SUMS if reducer in ("sum", "mean") else "Max and min"),
        f"{kind}, width {width}",
        sample.reduce(messages, reducer),
        entry(ours, is_sorted=False),
        theirs,
        dtype,
        2 * x.nbytes + 4 * (work.num_edges + work.num_nodes) + (0 if w is None else w.nbytes),
    )


def _cpu_products(work: Workload, x: Tensor, values: Tensor, reducer: str, entry: Callable[..., Entry]) -> Peers:
    matrix, name = work.by_dst.matrix(values, work.num_nodes), peers.TORCH_REDUCERS[reducer]
    found: Peers = {"torch.sparse, reduce=": lambda: entry(lambda: torch.sparse.mm(matrix, x, name))}
    if work.pyg:
        found["PyG"] = lambda: entry(lambda: work.pyg.utils.spmm(matrix, x, reducer))
    if reducer in ("sum", "mean") and x.dtype == torch.float32:
        scaled = values / work.degrees[work.by_dst.rows] if reducer == "mean" else values
        matrix_of_sum, out = work.by_dst.matrix(scaled, work.num_nodes), torch.empty_like(x)
        in_scipy = work.by_dst.in_scipy(scaled, work.num_nodes)
        # torch.sparse.mm would also zero its result, and then copy it.
        found["torch.sparse"] = lambda: entry(lambda: torch.addmm(out, matrix_of_sum, x, beta=0, out=out))
        if x.shape[1] == 1:
            found["torch.sparse, 1-D"] = lambda: entry(functools.partial(torch.mv, matrix_of_sum, x.view(-1)))
        found["MKL"] = lambda: entry(functools.partial(peers.mkl_product(in_scipy), x, out.fill_(1e30)))
        found["SciPy"] = lambda: entry(lambda: torch.from_numpy(in_scipy @ x.numpy()))
    return found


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

    theirs: Peers = {"torch.sparse": sampled}
    if work.on_gpu:
        out = x.new_zeros(work.num_edges)
        theirs = {
            "cuSPARSE": lambda: _by_edge(work, "sorted", cusparse.Product(cusparse.SDDMM, work.by_dst, out, x, y))
        }
    if work.compiles:
        for order, ends in work.orders().items():
            theirs[f"torch.compile{order}"] = lambda o=order, e=ends: _by_edge(
                work, o, compiled.bind(compiled.dot, x, y, *e)
            )
    for order, g in work.dgl_graphs.items() if dtype == "float32" else ():
        theirs[f"DGL{order}"] = lambda o=order, g=g: _by_edge(work, o, lambda: work.dgl.ops.u_dot_v(g, x, y))
    return Case(
        "Dot",
        f"dot, width {width}",
        (x[sample.src].double() * y[sample.dst].double()).sum(-1),
        _by_edge(work, "", functools.partial(ops.gsddmm, work.graph, "dot", x, y)),
        {**theirs, "gather, as in PyG": gathered},
        dtype,
        2 * x.nbytes + (4 + x.itemsize) * work.num_edges,
    )


def _softmax(work: Workload, kind: str, heads: int) -> Case:
    scores, offsets = work.random(work.num_edges, heads), work.by_dst.offsets.long()
    row, order = SOFTMAXES[kind], work.by_dst.order
    in_order, places = scores[order], order.argsort().int()

    def entry(is_sorted: str, softmax: Callable[[Tensor], Tensor]) -> Entry:
        if is_sorted and row == report.SOFTMAX:
            return _by_edge(work, "", lambda: softmax(scores.index_select(0, order)).index_select(0, places))
        return _by_edge(work, is_sorted, functools.partial(softmax, in_order if is_sorted else scores))

    def in_torch(dst: Tensor, given: Tensor) -> Tensor:
        return (compiled.bind if work.compiles else functools.partial)(compiled.softmax, given, dst, work.degrees)()

    forms: dict[tuple[str, str], Callable[[Tensor], Tensor]] = {}
    if work.pyg:
        forms["PyG", ", sorted"] = functools.partial(work.pyg.utils.softmax, ptr=offsets)
        forms["PyG", ""] = functools.partial(work.pyg.utils.softmax, index=work.dst, num_nodes=work.num_nodes)
    for is_sorted, (_, dst) in work.orders().items():
        forms["torch.compile" if work.compiles else "plain torch", is_sorted] = functools.partial(in_torch, dst)
        if work.dgl:
            forms["DGL", is_sorted] = functools.partial(work.dgl.ops.edge_softmax, work.dgl_graphs[is_sorted])
    is_reordered = row == report.SOFTMAX_REORDERED
    graph, given = (work.reordered, in_order) if is_reordered else (work.graph, scores)
    return Case(
        row,
        f"{kind}, width {heads}",
        work.sample.softmax(scores[work.sample.edges].double()),
        _by_edge(work, "sorted" * is_reordered, functools.partial(ops.edge_softmax, graph, given)),
        {"".join(name): functools.partial(entry, name[1], form) for name, form in forms.items()},
        least_bytes=2 * scores.nbytes,
    )
