"""GAT's aggregation: from each node's two scores and its projected features, to the attended features."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

import fanin
from benchmarks.harness import Case, with_backward
from benchmarks.workload import Workload
from fanin import functional as F

HEADS = 8
SLOPE = 0.2


@fanin.vertex_program
def gat(v: Any) -> Any:
    return v.sum(v.softmax(F.leaky_relu(v.innbs.left + v.right, SLOPE)) * v.innbs.h)


def cases(edge_file: Path, device: torch.device, width: int) -> Iterator[Case]:
    """`width` is shared among the heads. The peers make the calls that their own GAT layers make."""
    work = Workload(edge_file, device)

    def ours(left: Tensor, right: Tensor, h: Tensor) -> Tensor:
        return gat(work.graph, left=left, right=right, h=h)

    def plain(left: Tensor, right: Tensor, h: Tensor) -> Tensor:
        weights = work.softmax(leaky_relu(left[work.src] + right[work.dst], SLOPE))
        return torch.zeros_like(h).index_add(0, work.dst, weights * h[work.src])

    def dgl(left: Tensor, right: Tensor, h: Tensor) -> Tensor:
        g, ops = work.dgl_graph, work.dgl.ops
        return ops.u_mul_e_sum(g, h, ops.edge_softmax(g, leaky_relu(ops.u_add_v(g, left, right), SLOPE)))

    def pyg(left: Tensor, right: Tensor, h: Tensor) -> Tensor:
        scores = leaky_relu(left.index_select(0, work.src) + right.index_select(0, work.dst), SLOPE)
        weights = work.pyg.utils.softmax(scores, work.dst, num_nodes=work.num_nodes)
        return work.pyg.utils.scatter(weights * h.index_select(0, work.src), work.dst, 0, work.num_nodes)

    installed = {"DGL": work.dgl and dgl, "PyG": work.pyg and pyg}
    peers: dict[str, Callable[..., Tensor]] = {name: call for name, call in installed.items() if call} or {
        "plain torch": plain
    }
    inputs = [work.random(work.num_nodes, HEADS, size) for size in (1, 1, width // HEADS)]
    seed, name = torch.randn_like(inputs[2]), f"GAT, {HEADS} heads of {width // HEADS}"
    expected = with_backward(plain, [x.double() for x in inputs], seed.double())()

    forward = {peer: lambda call=call: call(*inputs) for peer, call in peers.items()}
    yield Case(name, expected[0], lambda: ours(*inputs), forward)
    backward = {peer: with_backward(call, inputs, seed) for peer, call in peers.items()}
    yield Case(f"{name}, and backward", expected, with_backward(ours, inputs, seed), backward)
