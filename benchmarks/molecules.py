"""Small graphs: making one, batching many, and a whole step of training on a batch that was never seen before.

A step is batching, four layers, a mean readout, the loss, backward and Adam. Fanin and DGL run one program, written for
DGL, and PyG runs its own layers. All have the same weights and a rate of 0, so that their predictions can be compared.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, ModuleList, ReLU, Sequential

import fanin
from benchmarks import harness, peers, report
from benchmarks.harness import Case, Entry
from benchmarks.results import Timing

GRAPH = "molecules"  # in the figures, where another case has the name of its graph
MODELS, BATCH_SIZES = ("GCN", "GIN", "GAT", "gated GCN"), (32, 128)
WIDTH, LAYERS, HEADS = 64, 4, 4
POOL = 512  # molecules, from which each batch is drawn

Build = Callable[[], Case]


def bonds(count: int, random: np.random.Generator) -> tuple[int, np.ndarray]:
    """The atoms and edges of chains of 12 to 38 atoms with a few rings, bonded both ways: about the sizes of ZINC's."""
    sizes = random.integers(12, 39, count)
    starts = sizes.cumsum() - sizes
    chain = np.setdiff1d(np.arange(sizes.sum()), starts)
    rings = (starts[:, None] + random.integers(0, 7, (count, 3))).ravel()
    pairs = np.concatenate([[chain - 1, chain], [rings, rings + 5]], 1)
    both = np.concatenate([pairs, pairs[::-1]], 1)
    return int(sizes.sum()), both[:, np.lexsort(both[::-1])]


class Molecule(NamedTuple):
    edges: Tensor
    x: Tensor

    def in_dgl_style(self, library: Any) -> Any:
        graph = library.graph((self.edges[0], self.edges[1]), num_nodes=len(self.x))
        graph.ndata["x"] = self.x
        return graph

    def in_pyg(self) -> Any:
        return peers.pyg().data.Data(self.x, self.edges)


def cases(device: torch.device, compiles: bool) -> dict[str, Build]:
    """What builds each case, by name."""
    found: dict[str, Build] = {"one small graph": functools.partial(_one_graph, device)}
    for size in BATCH_SIZES:
        found[f"a batch of {size}"] = functools.partial(_batch, size, device)
        found |= {f"{model} on {size}": functools.partial(_step, model, size, device, compiles) for model in MODELS}
    return found


def measure(build: Build, *how: Any) -> Timing:
    """Time one of `cases`, with the arguments of `harness.measure`. It counts in the means despite its size."""
    return dataclasses.replace(harness.measure(build(), *how), graph=GRAPH, edges=report.FROM_EDGES)


def _pool(device: torch.device) -> list[Molecule]:
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    made = (bonds(1, random) for _ in range(POOL))
    return [Molecule(torch.tensor(edges, device=device), torch.randn(n, WIDTH, device=device)) for n, edges in made]


def _draws(graphs: Sequence[Any], size: int) -> Callable[[], tuple[list[int], list[Any]]]:
    """Every contestant draws the same batches, and none twice."""
    random = np.random.default_rng(1)

    def draw() -> tuple[list[int], list[Any]]:
        chosen = random.permutation(len(graphs))[:size].tolist()
        return chosen, [graphs[i] for i in chosen]

    return draw


def _joined(molecules: Sequence[Molecule]) -> Molecule:
    starts = itertools.accumulate((len(each.x) for each in molecules), initial=0)
    edges = [each.edges + start for each, start in zip(molecules, starts, strict=False)]
    return Molecule(torch.cat(edges, 1), torch.cat([each.x for each in molecules]))


def _read(graph: Any) -> tuple[Tensor, Tensor]:
    return torch.stack(graph.edges()), graph.ndata["x"]


def _one_graph(device: torch.device) -> Case:
    """PyG's `Data` is no peer, since it only holds the two tensors, and checks and builds nothing."""
    molecule, dgl = _pool(device)[0], peers.dgl(device)
    theirs = {"DGL": lambda: Entry(functools.partial(molecule.in_dgl_style, dgl), _read)} if dgl else {}
    ours = Entry(functools.partial(molecule.in_dgl_style, fanin), _read)
    return Case("Making a small graph", "one small graph", tuple(molecule), ours, theirs)


def _batch(size: int, device: torch.device) -> Case:
    pool, dgl, pyg = _pool(device), peers.dgl(device), peers.pyg()

    def entry(convert: Callable[[Molecule], Any], batch: Callable[..., Any], read: Callable[[Any], Any]) -> Entry:
        draw = _draws(list(map(convert, pool)), size)

        def call() -> tuple[list[int], Any]:
            chosen, graphs = draw()
            return chosen, batch(graphs)

        return Entry(call, lambda result: read(result[1]), lambda result: _joined([pool[i] for i in result[0]]))

    theirs: dict[str, Callable[[], Entry]] = {}
    if dgl:
        theirs["DGL"] = lambda: entry(lambda each: each.in_dgl_style(dgl), dgl.batch, _read)
    if pyg:
        theirs["PyG"] = lambda: entry(Molecule.in_pyg, pyg.data.Batch.from_data_list, lambda b: (b.edge_index, b.x))
    ours = entry(lambda each: each.in_dgl_style(fanin), fanin.batch, _read)
    return Case("Batching small graphs", f"a batch of {size}", (), ours, theirs)


class _Gated(torch.nn.Module):
    """The layer of Bresson and Laurent, as it is written for DGL, with the names that PyG gives its weights."""

    def __init__(self, library: Any) -> None:
        super().__init__()
        self.fn = library.function
        self.lin_key, self.lin_query, self.lin_value = (Linear(WIDTH, WIDTH) for _ in range(3))
        self.lin_skip = Linear(WIDTH, WIDTH, bias=False)

    def forward(self, graph: Any, x: Tensor) -> Tensor:
        with graph.local_scope():
            graph.ndata.update({"key": self.lin_key(x), "query": self.lin_query(x), "value": self.lin_value(x)})
            graph.apply_edges(self.fn.u_add_v("query", "key", "gate"))
            graph.edata["gate"] = graph.edata["gate"].sigmoid()
            graph.update_all(self.fn.u_mul_e("value", "gate", "m"), self.fn.sum("m", "sum"))
            return graph.ndata["sum"] + self.lin_skip(x)


def _mlp() -> Sequential:
    return Sequential(Linear(WIDTH, WIDTH), ReLU(), Linear(WIDTH, WIDTH))


def _dgl_style_layer(model: str, library: Any) -> Any:
    return {
        "GCN": lambda: library.nn.GraphConv(WIDTH, WIDTH, allow_zero_in_degree=True),
        "GIN": lambda: library.nn.GINConv(_mlp(), "sum"),
        "GAT": lambda: library.nn.GATConv(WIDTH, WIDTH // HEADS, HEADS, allow_zero_in_degree=True),
        "gated GCN": lambda: _Gated(library),
    }[model]()


def _pyg_layer(model: str, ours: Any) -> Any:
    """With the weights of one of Fanin's."""
    layers, given = peers.pyg().nn, ours.state_dict()
    if model == "GCN":
        layer = layers.GCNConv(WIDTH, WIDTH, add_self_loops=False)
        weights = {"lin.weight": given["weight"].T, "bias": given["bias"]}
    elif model == "GIN":
        layer, weights = layers.GINConv(_mlp()), {name.replace("apply_func", "nn"): x for name, x in given.items()}
    elif model == "GAT":
        layer = layers.GATConv(WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False)
        names = {"lin.weight": "fc.weight", "att_src": "attn_l", "att_dst": "attn_r", "bias": "bias"}
        weights = {theirs: given[name] for theirs, name in names.items()}
    else:
        layer, weights = layers.ResGatedGraphConv(WIDTH, WIDTH, bias=False), given
    layer.load_state_dict(weights)
    return layer


def _step(model: str, size: int, device: torch.device, compiles: bool) -> Case:
    pool, dgl, pyg = _pool(device), peers.dgl(device), peers.pyg()
    our_layers = ModuleList(_dgl_style_layer(model, fanin) for _ in range(LAYERS))
    head = Linear(WIDTH, 1).to(device)

    def dgl_style(library: Any, layers: ModuleList) -> tuple[list[Any], Callable[[list[Any]], Tensor]]:
        def predict(graphs: list[Any]) -> Tensor:
            batch = library.batch(graphs)
            x = batch.ndata["x"]
            for layer in layers:
                x = layer(batch, x).flatten(1).relu()
            batch.ndata["h"] = x
            return head(library.mean_nodes(batch, "h"))

        return [each.in_dgl_style(library) for each in pool], predict

    def entry(layers: ModuleList, graphs: list[Any], predict: Callable[[list[Any]], Tensor]) -> Entry:
        optimiser = torch.optim.Adam([*layers.to(device).parameters(), *head.parameters()], lr=0, fused=True)
        draw = _draws(graphs, size)

        def step() -> tuple[list[int], Tensor]:
            optimiser.zero_grad()
            chosen, drawn = draw()
            (predicted := predict(drawn)).abs().mean().backward()
            optimiser.step()
            return chosen, predicted.detach()

        return Entry(step, lambda result: result[1], lambda result: expected([pool[i] for i in result[0]]))

    def expected(molecules: list[Molecule]) -> Tensor:
        """One molecule at a time, in plain torch."""
        return torch.stack([head(_plainly(model, our_layers, each).mean(0)) for each in molecules]).detach()

    def with_dgl() -> Entry:
        layers = ModuleList(_dgl_style_layer(model, dgl) for _ in range(LAYERS))
        layers.load_state_dict(our_layers.state_dict())
        return entry(layers, *dgl_style(dgl, layers))

    def with_pyg(compiles: bool) -> Entry:
        layers = ModuleList(_pyg_layer(model, layer) for layer in our_layers)

        def forward(x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
            for layer in layers:
                x = layer(x, edge_index).relu()
            return head(pyg.nn.global_mean_pool(x, batch, size))

        run = peers.compiled(forward, dynamic=True) if compiles else forward

        def predict(graphs: list[Any]) -> Tensor:
            batch = pyg.data.Batch.from_data_list(graphs)
            return run(batch.x, batch.edge_index, batch.batch)

        return entry(layers, [each.in_pyg() for each in pool], predict)

    theirs: dict[str, Callable[[], Entry]] = {"DGL": with_dgl} if dgl else {}
    if pyg:
        theirs["PyG"] = functools.partial(with_pyg, False)
    if pyg and compiles:
        theirs["PyG, compiled"] = functools.partial(with_pyg, True)
    ours = entry(our_layers, *dgl_style(fanin, our_layers))
    return Case("A step on molecules", f"{model} on {size}", (), ours, theirs, tolerance=5)


@torch.no_grad()
def _plainly(model: str, layers: ModuleList, molecule: Molecule) -> Tensor:
    (src, dst), x = molecule
    counts = x.new_zeros(len(x), len(x)).index_put_((dst, src), x.new_ones(()), accumulate=True)
    for layer in layers:
        if model == "GCN":
            scale = counts.sum(1, keepdim=True).rsqrt()
            x = scale * counts * scale.T @ x @ layer.weight + layer.bias
        elif model == "GIN":
            x = layer.apply_func(x + counts @ x)
        elif model == "GAT":
            h = layer.fc(x).view(len(x), HEADS, -1)
            scores = (h * layer.attn_r).sum(-1).T[:, :, None] + (h * layer.attn_l).sum(-1).T[:, None]
            weights = (torch.nn.functional.leaky_relu(scores, 0.2) + counts.log()).softmax(-1)
            x = torch.einsum("hvu,uhd->vhd", weights, h).flatten(1) + layer.bias
        else:
            gates = (layer.lin_key(x)[:, None] + layer.lin_query(x)).sigmoid()
            x = (counts[:, :, None] * gates * layer.lin_value(x)).sum(1) + layer.lin_skip(x)
        x = x.relu()
    return x
