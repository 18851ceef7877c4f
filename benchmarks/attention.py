"""GAT's aggregation: from each node's two scores and its projected features, to the attended features."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

import fanin
from benchmarks import compiled, cusparse
from benchmarks.compiled import DEGREES, IDS, LEARNED, SLOPE
from benchmarks.harness import Case, Entry, with_backward
from benchmarks.workload import Plan, Workload
from fanin import functional as F

HEADS = 8

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


@fanin.vertex_program
def gat(v: Any) -> Any:
    return v.sum(v.softmax(F.leaky_relu(v.innbs.left + v.right, SLOPE)) * v.innbs.h)


def _widths(widths: list[int]) -> list[int]:
    """Shared among the heads."""
    return [width for width in widths if width in (64, 128)]


def plans(widths: list[int], device: torch.device) -> Iterator[Plan]:
    """Forward, and forward with backward."""
    for width, backward in itertools.product(_widths(widths), (False, True)):
        name, dtype = f"GAT, {HEADS} heads of {width // HEADS}", LEARNED if backward else "float32"
        name += ", and backward" if backward else ""
        score, h = (dtype, "nodes", HEADS, 1), (dtype, "nodes", HEADS, width // HEADS)
        signatures = [
            (_weights_by_head, (score, score, IDS, IDS, DEGREES)),
            (compiled.gat, (score, score, h, IDS, IDS, DEGREES)),
        ]
        yield Plan(name, functools.partial(_case, name=name, width=width, backward=backward), signatures=signatures)


def _case(work: Workload, name: str, width: int, backward: bool) -> Case:
    sample, inputs = work.sample, [work.random(work.num_nodes, HEADS, size) for size in (1, 1, width // HEADS)]
    seed = torch.randn_like(inputs[2])

    def entry(attend: Attend) -> Entry:
        if backward:
            return Entry(with_backward(attend, inputs, seed))
        return Entry(functools.partial(attend, *inputs), lambda out: out[sample.nodes])

    ours = entry(lambda left, right, h: gat(work.graph, left=left, right=right, h=h))
    theirs = {peer: functools.partial(entry, attend) for peer, attend in peers(work).items()}
    if backward:
        return Case("GAT aggregation, forward and backward", name, _in_float64(work, inputs, seed), ours, theirs)
    left, right, h = (x[ids].double() for x, ids in zip(inputs, (sample.src, sample.dst, sample.src), strict=True))
    expected = sample.reduce(sample.softmax(leaky_relu(left + right, SLOPE)) * h, "sum")
    least = 4 * work.num_edges + seed.nbytes + sum(x.nbytes for x in inputs)
    return Case("GAT aggregation, forward", name, expected, ours, theirs, least_bytes=least)


def _in_float64(work: Workload, inputs: list[Tensor], seed: Tensor) -> tuple[Tensor, ...]:
    """The result and the gradients in plain torch, a run of destinations at a time."""
    left, right, h = leaves = [x.double().requires_grad_() for x in inputs]
    rows, out = work.by_dst, torch.empty_like(h)
    step = max(1, work.num_nodes * 2 ** (29 if work.on_gpu else 25) // (work.num_edges * h[0].numel()))
    for first in range(0, work.num_nodes, step):
        last = min(first + step, work.num_nodes)
        src, dst = (ids[rows.offsets[first] : rows.offsets[last]] for ids in (rows.neighbours, rows.rows))
        weights = leaky_relu(left.index_select(0, src) + right.index_select(0, dst), SLOPE).exp()
        totals = torch.zeros_like(left[first:last]).index_add(0, dst - first, weights)
        part = torch.zeros_like(h[first:last]).index_add(0, dst - first, weights * h.index_select(0, src))
        part = part / totals.where(totals > 0, 1)
        part.backward(seed[first:last].double())
        out[first:last] = part.detach()
    return out, *(x.grad for x in leaves)


def peers(work: Workload, layers: int = 1) -> dict[str, Attend]:
    """DGL and PyG make the calls that their own GAT layers make. A model holds the messages of all its `layers`."""

    def dgl(left: Tensor, right: Tensor, h: Tensor) -> Tensor:
        g, ops = work.dgl_graphs[", sorted"], work.dgl.ops
        return ops.u_mul_e_sum(g, h, ops.edge_softmax(g, leaky_relu(ops.u_add_v(g, left, right), SLOPE)))

    def pyg(left: Tensor, right: Tensor, h: Tensor) -> Tensor:
        work.require(layers * (h[0].numel() * (4 if h.requires_grad else 2) + 6 * HEADS))
        scores = leaky_relu(left.index_select(0, work.src) + right.index_select(0, work.dst), SLOPE)
        weights = work.pyg.utils.softmax(scores, work.dst, num_nodes=work.num_nodes)
        return work.pyg.utils.scatter(weights * h.index_select(0, work.src), work.dst, 0, work.num_nodes)

    def fused(ends: tuple[Tensor, Tensor], *inputs: Tensor) -> Tensor:
        return compiled.bind(compiled.gat, *inputs, *ends, work.degrees)()

    found: dict[str, Attend] = {}
    if work.compiles:
        found |= {f"torch.compile{order}": functools.partial(fused, ends) for order, ends in work.orders().items()}
    if work.on_gpu:
        found[f"{'torch.compile' if work.compiles else 'plain torch'}, then cuSPARSE"] = _by_head(work)
    found |= {name: call for name, call in {"DGL": work.dgl and dgl, "PyG": work.pyg and pyg}.items() if call}
    return found or {"plain torch": lambda *inputs: compiled.gat(*inputs, work.src, work.dst, work.degrees)}


def _weights_by_head(left: Tensor, right: Tensor, src: Tensor, dst: Tensor, degrees: Tensor) -> Tensor:
    return compiled.attention(left, right, src, dst, degrees)[:, :, 0].T.contiguous()


def _by_head(work: Workload) -> Attend:
    """A softmax, and then a sparse product for each head. It stores no messages, so it fits where PyG does not."""
    bind = compiled.bind if work.compiles else functools.partial
    rows, into, out_of = work.by_dst, cusparse.Fastest(work.by_dst), cusparse.Fastest(work.by_src)
    turned = rows.order.argsort().int()[work.by_src.order]

    class Products(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, weights: Tensor, h: Tensor) -> Tensor:
            ctx.save_for_backward(weights, h)
            out = torch.empty_like(h)
            for head in range(HEADS):
                into.multiply(weights[head], h[:, head], out[:, head])
            return out

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
            (weights, h), grad = ctx.saved_tensors, grad.contiguous()
            of_weights, of_h = torch.zeros_like(weights), torch.empty_like(h)
            for head in range(HEADS):
                into.sample(of_weights[head], h[:, head], grad[:, head])
                out_of.multiply(weights[head].index_select(0, turned), grad[:, head], of_h[:, head])
            return of_weights, of_h

    def attend(left: Tensor, right: Tensor, h: Tensor) -> Tensor:
        weights = bind(_weights_by_head, left, right, rows.neighbours, rows.rows, work.degrees)()
        return Products.apply(weights, h.contiguous())

    return attend
