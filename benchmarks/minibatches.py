"""A step of training on a sample, or on a batch of small graphs: from making the batch to the weights' gradients."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import fanin
from benchmarks import peers
from benchmarks.harness import Case, Entry
from benchmarks.service import model
from benchmarks.workload import Grouped

SEEDS, FANOUT = 1024, [10, 10]
SMALL_GRAPHS, SMALL_NODES = 32, 30
ROW, TOLERANCE = "Mini-batches", 5  # times the usual, through two layers


def sampled(g: fanin.Graph, rows: Grouped, x: Tensor, sage: model.Sage) -> Case:
    """Each contestant draws its own sample, and is checked on that. `g` has `x` as a field, and the edges of `rows`.

    PyG's own sampler is in an extension, and runs on the host. Here its layers get one in torch, on the device.
    """
    batches = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)).split(SEEDS)
    batches = [seeds for seeds in batches if len(seeds) == len(batches[0])]

    def ours(turn: int, seeds: Tensor) -> tuple[Tensor, Any]:
        flow = g.node_flow(seeds, FANOUT, seed=turn)
        flow.copy_from_parent([["x"], [], []], device=x.device)
        return _trained(
            sage, sage.second(flow.blocks[1], sage.first(flow.blocks[0], flow.layers[0].data["x"]).relu())
        ), flow

    def on_the_flow(flow: Any) -> Tensor:
        def here(ids: Any) -> Tensor:
            return torch.as_tensor(ids).to(x.device).long()

        blocks = [(*map(here, block.edges()), flow.layer_size(i + 1)) for i, block in enumerate(flow.blocks)]
        return model.in_float64(sage, blocks, x[here(flow.layer_parent_nid(0))])

    def pyg() -> Entry:
        forward = model.in_pyg(sage)

        def step(turn: int, seeds: Tensor) -> tuple[Tensor, Any]:
            nodes, blocks = sample(rows, seeds.to(x.device), FANOUT)
            out = forward(x[nodes], [torch.stack(block[:2]) for block in blocks], [block[2] for block in blocks])
            return _trained(sage, out), (nodes, blocks)

        return entry(step, lambda drawn: model.in_float64(sage, drawn[1], x[drawn[0]]))

    def entry(step: Callable[[int, Tensor], tuple[Tensor, Any]], expected: Callable[[Any], Tensor]) -> Entry:
        turns = enumerate(itertools.cycle(batches))
        return Entry(lambda: step(*next(turns)), lambda result: result[0], lambda result: expected(result[1]))

    theirs = {"PyG, sampled by torch": pyg}
    return Case(ROW, "a sampled batch", (), entry(ours, on_the_flow), theirs, tolerance=TOLERANCE)


def sample(rows: Grouped, seeds: Tensor, fanout: list[int]) -> tuple[Tensor, list[model.Block]]:
    """The input nodes and the blocks, drawn without replacement. A block's first sources are its destinations."""
    nodes, blocks = seeds, []
    for most in reversed(fanout):
        starts = rows.offsets[nodes].long()
        degrees = rows.offsets[nodes + 1] - starts
        owners = torch.repeat_interleave(degrees)
        places = torch.arange(len(owners), device=nodes.device) - (degrees.cumsum(0) - degrees)[owners]
        shuffled = (owners + torch.rand_like(owners, dtype=torch.float64)).argsort()
        kept = shuffled[places < most]
        src, count = rows.neighbours[starts[owners[kept]] + places[kept]].long(), len(nodes)
        number = torch.full_like(rows.offsets, -1, dtype=torch.int64)
        number[nodes] = 0
        nodes = torch.cat([nodes, src[number[src] < 0].unique()])
        number[nodes] = torch.arange(len(nodes), device=nodes.device)
        blocks.insert(0, (number[src], owners[kept], count))
    return nodes, blocks


def joined(device: torch.device) -> Case:
    """`fanin.batch` beside PyG's `Batch`, of graphs whose edges and features are on the device."""
    sage, count = model.Sage().to(device), SMALL_GRAPHS * SMALL_NODES
    edges = torch.randint(SMALL_NODES, (SMALL_GRAPHS, 2, 3 * SMALL_NODES), device=device)
    x = torch.randn(SMALL_GRAPHS, SMALL_NODES, model.WIDTH, device=device)
    small = [fanin.graph(tuple(ends), num_nodes=SMALL_NODES) for ends in edges]
    for g, features in zip(small, x, strict=True):
        g.ndata["x"] = features

    def ours() -> Tensor:
        g = fanin.batch(small)
        return _trained(sage, sage(g, g.ndata["x"]))

    def pyg() -> Entry:
        forward, data = model.in_pyg(sage), peers.pyg().data
        theirs = [data.Data(features, ends) for features, ends in zip(x, edges, strict=True)]

        def step() -> Tensor:
            batch = data.Batch.from_data_list(theirs)
            return _trained(sage, forward(batch.x, [batch.edge_index] * 2))

        return Entry(step)

    src, dst = (edges + torch.arange(0, count, SMALL_NODES, device=device)[:, None, None]).transpose(0, 1).flatten(1)
    expected = model.in_float64(sage, [(src, dst, count)] * 2, x.flatten(0, 1))
    return Case(ROW, "a batch of small graphs", expected, Entry(ours), {"PyG": pyg}, tolerance=TOLERANCE)


def _trained(sage: model.Sage, out: Tensor) -> Tensor:
    torch.autograd.grad(out.square().mean(), list(sage.parameters()))
    return out.detach()
