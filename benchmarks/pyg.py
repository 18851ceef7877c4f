"""A training step of PyG's own two-layer models, accelerated, beside the same models on PyG alone.

With a file, every step is on that graph. The peers are eager PyG, `torch.compile`, and a sparse adjacency where the
layer takes one. With `--new-graphs`, every step has a graph that has not been seen, and the peer is eager PyG.
"""

import argparse
import copy
import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import degree, to_torch_csr_tensor

import fanin.pyg
from benchmarks import graphs, harness, molecules, peers
from benchmarks.memory import peak_megabytes
from fanin_kernels.targets.devices import select_target

WIDTH, HEADS, CLASSES, BATCHES = 64, 4, 16, 80  # more batches than Fanin keeps the edges of
FANOUT, SEEDS = (10, 10), 1024
Batch = tuple[Tensor, Tensor]  # the features and the edges
OURS = "Fanin"


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, width))


def _pna(width: int, degrees: Tensor) -> nn.Module:
    return pyg.PNAConv(
        WIDTH, width, ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"], degrees
    )


LAYERS: dict[str, Callable[[int, Tensor], nn.Module]] = {
    "GCN": lambda width, _: pyg.GCNConv(WIDTH, width),
    "GraphSAGE": lambda width, _: pyg.SAGEConv(WIDTH, width),
    "GIN": lambda width, _: pyg.GINConv(_mlp(width)),
    "GAT": lambda width, _: pyg.GATConv(WIDTH, width // HEADS, HEADS),
    "GATv2": lambda width, _: pyg.GATv2Conv(WIDTH, width // HEADS, HEADS),
    "Transformer": lambda width, _: pyg.TransformerConv(WIDTH, width // HEADS, HEADS),
    "PNA": _pna,
}
TAKE_A_MATRIX = ("GCN", "GraphSAGE", "GIN")


class Model(nn.Module):
    def __init__(self, name: str, edge_index: Tensor) -> None:
        super().__init__()
        degrees = degree(edge_index[1], dtype=torch.long).bincount().cpu()
        self.first, self.second = LAYERS[name](WIDTH, degrees), LAYERS[name](CLASSES, degrees)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.second(self.first(x, edges).relu(), edges)


def trainer(model: Callable[..., Tensor], weights: nn.Module, batches: Iterator[Batch]) -> Callable[[], Tensor]:
    """A step: forward, a loss, backward and Adam. It gives the model's output."""
    optimiser = torch.optim.Adam(weights.parameters(), 1e-3)

    def step() -> Tensor:
        optimiser.zero_grad()
        out = model(*next(batches))
        nn.functional.cross_entropy(out, torch.arange(len(out), device=out.device) % CLASSES).backward()
        optimiser.step()
        return out.detach()

    return step


def timed(steps: dict[str, Callable[[], Tensor]], device: torch.device, warm: int, rounds: int) -> dict[str, float]:
    """Median milliseconds, in turns. All start from the same weights, and their first outputs must agree."""
    first = {name: step() for name, step in steps.items()}
    for name, out in first.items():
        if name.startswith(OURS):
            harness.check(out, first["eager" if name == OURS else "sparse"], 1e-3)
    for step in [*steps.values()] * warm:
        step()
    # Whoever goes first brings the batch into the cache.
    turns = [list(steps)[:: -1 if turn % 2 else 1] for turn in range(rounds)]
    times = [{name: harness.milliseconds(steps[name], device) for name in names} for names in turns]
    return {name: statistics.median(each[name] for each in times) for name in steps}


def on_one_graph(name: str, x: Tensor, edge_index: Tensor, rounds: int) -> dict[str, float]:
    torch.manual_seed(0)
    model, device = Model(name, edge_index).to(x.device), x.device

    def step(prepare: Callable[[nn.Module], Callable[..., Tensor]], edges: Tensor) -> Callable[[], Tensor]:
        return trainer(prepare(own := copy.deepcopy(model)), own, itertools.repeat((x, edges)))

    def accelerated(own: nn.Module) -> nn.Module:
        return fanin.pyg.accelerate(own, strict=True)

    torch.compiler.reset()
    steps = {OURS: step(accelerated, edge_index), "eager": step(lambda own: own, edge_index)}
    steps["compiled"] = step(torch.compile, edge_index)
    if name in TAKE_A_MATRIX:
        adj_t = to_torch_csr_tensor(edge_index.flip(0), size=len(x))
        steps |= {"sparse": step(lambda own: own, adj_t), f"{OURS}, sparse": step(accelerated, adj_t)}
    found = timed(steps, device, 2, rounds)
    return found | {f"{each} MB": peak_megabytes(steps[each], device) for each in (OURS, "eager", "compiled")}


def sampled(edge_index: Tensor, random: np.random.Generator) -> tuple[int, np.ndarray]:
    """Two hops around some seeds, as one graph, as PyG's `NeighborLoader` gives."""
    src, dst = edge_index.cpu().numpy()
    order, offsets = np.argsort(dst, kind="stable"), np.r_[0, np.bincount(dst).cumsum()]
    seen = frontier = random.choice(len(offsets) - 1, SEEDS, replace=False)
    chosen = []
    for fanout in FANOUT:
        drawn = offsets[frontier, None] + random.random((len(frontier), fanout)) * np.diff(offsets)[frontier, None]
        chosen.append(order[np.unique(drawn[np.diff(offsets)[frontier] > 0].astype(int))])
        frontier = np.setdiff1d(src[chosen[-1]], seen)
        seen = np.r_[seen, frontier]
    position = np.zeros(max(src.max(), dst.max()) + 1, int)
    position[seen] = np.arange(len(seen))
    return len(seen), position[np.stack([src, dst])[:, np.concatenate(chosen)]]


def on_new_graphs(name: str, batches: list[Batch], rounds: int, strict: bool) -> dict[str, float]:
    def fresh() -> Iterator[Batch]:
        return ((x, edges.clone()) for x, edges in itertools.cycle(batches))

    torch.manual_seed(0)
    theirs = Model(name, batches[0][1]).to(device := batches[0][0].device)
    ours = fanin.pyg.accelerate(copy.deepcopy(theirs), strict)
    found = timed({OURS: trainer(ours, ours, fresh()), "eager": trainer(theirs, theirs, fresh())}, device, 20, rounds)
    return found | {"layers fused": sum(layer.fused for layer in fanin.pyg.report(ours))}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pyg", description=__doc__)
    parser.add_argument("graph", help=f"an edge file, or one of {', '.join(graphs.GENERATED)}")
    parser.add_argument("--new-graphs", action="store_true", help="molecules, and batches sampled from the graph")
    parser.add_argument("--strict", action="store_true", help="fuse even on small new graphs")
    parser.add_argument("--models", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    peers.spare_page_faults()
    device = (target := select_target(args.device)).device
    _, src, dst, num_nodes = graphs.load(args.graph, device, None)
    edge_index, ratios = torch.stack([src, dst]).long(), []
    print(target.describe())

    def show(label: str, found: dict[str, float]) -> None:
        ratios.append(min(found["eager"], found.get("compiled", np.inf)) / found[OURS])
        print(f"{label}: {ratios[-1]:.2f} times; " + ", ".join(f"{k} {x:,.1f}" for k, x in found.items()), flush=True)

    if args.new_graphs:
        random = np.random.default_rng(0)
        kinds = {f"{n} molecules": [molecules.bonds(n, random) for _ in range(BATCHES)] for n in (32, 128)}
        kinds[f"{SEEDS} seeds"] = [sampled(edge_index, random) for _ in range(8)]
        for (kind, made), name in itertools.product(kinds.items(), args.models):
            batches = [(torch.randn(n, WIDTH, device=device), torch.tensor(e, device=device)) for n, e in made]
            show(f"{kind}, {name}", on_new_graphs(name, batches, args.rounds * len(batches) // 4, args.strict))
    else:
        x = torch.randn(num_nodes, WIDTH, device=device)
        for name in args.models:
            show(name, on_one_graph(name, x, edge_index, args.rounds))
    print(f"Times are in milliseconds. The geometric mean is {statistics.geometric_mean(ratios):.2f} times.")


if __name__ == "__main__":
    main()
