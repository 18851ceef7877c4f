"""A full-batch epoch of two layers of `fanin.nn`, beside the same model and weights on each peer's aggregation.

An epoch is forward, the loss, backward and a step of Adam. The rate is 0, so that every contestant's logits and
gradients can be compared with one peer's.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from benchmarks import attention, compiled, cusparse, peers, typed
from benchmarks.harness import Case, Entry
from benchmarks.workload import Grouped, Plan, Workload
from fanin import nn

FEATURES, HIDDEN, CLASSES, RELATIONS = 128, 128, 64, 16
SIZES = (FEATURES, HIDDEN), (HIDDEN, CLASSES)
MOST_TYPED_EDGES = 10**7
COMPILED = "PyG, compiled"

Layer = Callable[[Any, Tensor], Tensor]  # of a layer's weights and its input
Multiply = Callable[[Tensor], Tensor]


def plans(widths: list[int], device: torch.device) -> Iterator[Plan]:
    """Four models, at widths of their own."""
    yield Plan("GCN", _gcn_case)
    yield Plan("GraphSAGE", _sage_case)
    yield Plan("GAT", _gat_case)
    yield Plan("R-GCN", _rgcn_case, lambda work: work.num_edges <= MOST_TYPED_EDGES)


def _gcn_case(work: Workload) -> Case:
    ins, outs = (rows.offsets.diff().clamp(min=1) for rows in (work.by_dst, work.by_src))
    sums = _sums(work, (outs[work.src] * ins[work.dst].float()).rsqrt())
    layers = [nn.GraphConv(*size, allow_zero_in_degree=True) for size in SIZES]
    return _case(work, "GCN", layers, _on_each(work, _gcn, sums))


def _sage_case(work: Workload) -> Case:
    sums, layers = _sums(work, 1 / work.degrees[work.dst]), [nn.SAGEConv(*size, "mean") for size in SIZES]
    return _case(work, "GraphSAGE", layers, _on_each(work, _sage, sums))


def _on_each(work: Workload, layer: Callable[..., Tensor], sums: dict[str, Multiply]) -> dict[str, Layer]:
    """With PyG's gather and scatter, the whole layer is also compiled, which leaves no messages to store."""
    found = {name: functools.partial(layer, multiply) for name, multiply in sums.items() if name != COMPILED}
    if work.compiles and COMPILED in sums:
        found[COMPILED] = functools.partial(compiled.of(layer), sums[COMPILED])
    return found


def _gat_case(work: Workload) -> Case:
    layers = [nn.GATConv(k, p // attention.HEADS, attention.HEADS, allow_zero_in_degree=True) for k, p in SIZES]
    theirs = {name: functools.partial(_gat, attend) for name, attend in attention.peers(work, len(layers)).items()}
    return _case(work, "GAT", layers, theirs)


def _rgcn_case(work: Workload) -> Case:
    types = typed.random_types(work.num_edges, RELATIONS, work.device)
    norm, layers = 1 / work.degrees[work.dst, None], [nn.RelGraphConv(*size, RELATIONS) for size in SIZES]
    return _case(work, "R-GCN", layers, _rgcn_peers(work, types, norm), types, norm)


def _case(work: Workload, model: str, layers: list[Any], theirs: dict[str, Layer], *edge_data: Tensor) -> Case:
    x, labels = work.random(work.num_nodes, FEATURES), torch.randint(CLASSES, [work.num_nodes], device=work.device)
    parameters = list(torch.nn.ModuleList(layers).to(work.device).parameters())
    optimiser = torch.optim.Adam(parameters, lr=0, fused=True)

    def ours(layer: Any, x: Tensor) -> Tensor:
        return layer(work.graph, x, *edge_data).flatten(1)

    def epoch(layer: Layer) -> tuple[Tensor, Tensor]:
        optimiser.zero_grad()
        logits = layer(layers[1], torch.nn.functional.elu(layer(layers[0], x)))
        (-logits.log_softmax(1).gather(1, labels[:, None]).mean()).backward()
        optimiser.step()
        return logits.detach(), torch.cat([parameter.grad.flatten() for parameter in parameters])

    entries = {name: functools.partial(Entry, functools.partial(epoch, layer)) for name, layer in theirs.items()}
    expected = epoch(next((layer for name, layer in theirs.items() if "cuSPARSE" in name), next(iter(theirs.values()))))
    return Case(f"An epoch of {model}", model, expected, Entry(functools.partial(epoch, ours)), entries, tolerance=10)


def _gcn(multiply: Multiply, layer: Any, x: Tensor) -> Tensor:
    narrows = layer.weight.shape[0] > layer.weight.shape[1]
    return multiply(x @ layer.weight) + layer.bias if narrows else torch.addmm(layer.bias, multiply(x), layer.weight)


def _sage(multiply: Multiply, layer: Any, x: Tensor) -> Tensor:
    narrows = layer.fc_neigh.in_features > layer.fc_neigh.out_features
    return layer.fc_self(x) + (multiply(layer.fc_neigh(x)) if narrows else layer.fc_neigh(multiply(x)))


def _gat(attend: attention.Attend, layer: Any, x: Tensor) -> Tensor:
    h = layer.fc(x).view(len(x), attention.HEADS, -1)
    left, right = ((h * vector).sum(-1, keepdim=True) for vector in (layer.attn_l, layer.attn_r))
    return attend(left, right, h).flatten(1) + layer.bias


def _rgcn_peers(work: Workload, types: Tensor, norm: Tensor) -> dict[str, Layer]:
    sizes, order = types.bincount(minlength=RELATIONS).tolist(), types.argsort(stable=True)
    src, dst, sorted_norm = work.src[order], work.dst[order], norm[order]

    def by_edge(layer: Any, x: Tensor) -> Tensor:
        messages = typed.loop(sizes, x.index_select(0, src), layer.linear_r.W) * sorted_norm
        return torch.addmm(layer.h_bias, x, layer.loop_weight).index_add(0, dst, messages)

    def by_node(multiply: Multiply, layer: Any, x: Tensor) -> Tensor:
        work.require(3 * RELATIONS * HIDDEN * work.num_nodes // work.num_edges)
        every = x @ layer.linear_r.W.transpose(0, 1).flatten(1)
        return torch.addmm(layer.h_bias, x, layer.loop_weight) + multiply(every.view(len(x) * RELATIONS, -1))

    sums = _products(work, work.src * RELATIONS + types, work.num_nodes * RELATIONS, norm[:, 0])
    every = {f"{name}, all types": functools.partial(by_node, multiply) for name, multiply in sums.items()}
    return {**every, "a loop over types, as in PyG": by_edge} if work.fits(8 * HIDDEN) else every


def _sums(work: Workload, weights: Tensor) -> dict[str, Multiply]:
    """Weighted sums over the edges, with the norms folded in."""

    def scatter(x: Tensor) -> Tensor:
        return work.pyg.utils.scatter(x.index_select(0, work.src) * weights[:, None], work.dst, 0, work.num_nodes)

    def pyg(x: Tensor) -> Tensor:
        work.require(3 * HIDDEN)
        return scatter(x)

    found = _products(work, work.src, work.num_nodes, weights)
    if work.dgl:
        g, in_order = work.dgl_graphs[", sorted"], weights[work.by_dst.order, None]
        found["DGL"] = lambda x: work.dgl.ops.u_mul_e_sum(g, x, in_order)
    return found | ({"PyG": pyg, COMPILED: scatter} if work.pyg else {})


def _products(work: Workload, src: Tensor, num_src: int, weights: Tensor) -> dict[str, Multiply]:
    """The peers that take a prebuilt matrix, and its transpose for backward."""
    sides = Grouped.of(work.dst, src, work.num_nodes), Grouped.of(src, work.dst, num_src)

    def bag(rows: Grouped, num_columns: int) -> Multiply:
        options = {"mode": "sum", "include_last_offset": True, "per_sample_weights": weights[rows.order]}
        return lambda x: embedding_bag(rows.neighbours, x.detach(), rows.offsets, **options)

    def sparse(rows: Grouped, num_columns: int) -> Multiply:
        return functools.partial(torch.sparse.mm, rows.matrix(weights[rows.order], num_columns))

    def direct(rows: Grouped, num_columns: int) -> Multiply:
        values, fastest = weights[rows.order], cusparse.Fastest(rows)
        return lambda x: fastest.multiply(values, x, x.new_empty(len(rows.offsets) - 1, x.shape[1]))

    def mkl(rows: Grouped, num_columns: int) -> Multiply:
        multiply = peers.mkl_product(rows.in_scipy(weights[rows.order], num_columns))
        return lambda x: multiply(x, x.new_empty(len(rows.offsets) - 1, x.shape[1]))

    makers = {"cuSPARSE": direct} if work.on_gpu else {"embedding_bag": bag, "torch.sparse": sparse}
    makers |= {"MKL": mkl} if peers.has_mkl() and not work.on_gpu else {}
    return {name: _differentiable(*map(make, sides, (num_src, work.num_nodes))) for name, make in makers.items()}


def _differentiable(into: Multiply, out_of: Multiply) -> Multiply:
    class Sum(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return into(x.contiguous())

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Tensor:
            return out_of(grad.contiguous())

    return Sum.apply
