"""One graph, prebuilt in the form that each contestant is fastest with."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fanin
from benchmarks import peers
from benchmarks.compiled import Signature
from benchmarks.graphs import EdgeList
from benchmarks.harness import Case
from benchmarks.results import Unfit
from fanin_kernels.targets.devices import select_target
from fanin_service.engine import Engine

CHECKED_EDGES = 200_000  # about this many, with the largest hub's, are worked out again in float64


class Grouped(NamedTuple):
    """Edges sorted by one end, in int32."""

    offsets: Tensor
    rows: Tensor
    neighbours: Tensor
    order: Tensor  # the id of the edge at each place

    @classmethod
    def of(cls, rows: Tensor, neighbours: Tensor, num_rows: int) -> "Grouped":
        rows, order = rows.int().sort(stable=True)
        steps = torch.arange(num_rows + 1, dtype=torch.int32, device=rows.device)
        return cls(torch.searchsorted(rows, steps, out_int32=True), rows, neighbours.int()[order], order.int())

    def matrix(self, values: Tensor, num_columns: int, index_dtype: torch.dtype = torch.int32) -> Tensor:
        indices = self.offsets.to(index_dtype), self.neighbours.to(index_dtype)
        return torch.sparse_csr_tensor(*indices, values, (len(self.offsets) - 1, num_columns), check_invariants=False)

    def in_scipy(self, values: Tensor, num_columns: int) -> Any:
        """It shares the memory of `values`."""
        from scipy.sparse import csr_matrix

        parts = values.numpy(), self.neighbours.numpy(), self.offsets.numpy()
        return csr_matrix(parts, (len(self.offsets) - 1, num_columns))


class Sample:
    """Some destinations with all their edges, on which results are checked against plain torch in float64."""

    def __init__(self, work: "Workload") -> None:
        chosen = torch.rand(work.num_nodes, device=work.device) < CHECKED_EDGES / work.num_edges
        chosen[work.degrees.argmax()] = True
        self.nodes, self.places = chosen.nonzero()[:, 0], chosen[work.by_dst.rows].nonzero()[:, 0]
        self.edges = work.by_dst.order[self.places].long()
        self.src, self.dst = work.src[self.edges], work.dst[self.edges]
        self.groups = torch.searchsorted(self.nodes, self.dst)

    def reduce(self, messages: Tensor, reducer: str) -> Tensor:
        index = self.groups.view(-1, *[1] * (messages.ndim - 1)).expand_as(messages)
        out, name = messages.new_zeros(len(self.nodes), *messages.shape[1:]), peers.TORCH_REDUCERS[reducer]
        return out.scatter_reduce(0, index, messages, name, include_self=False)

    def softmax(self, scores: Tensor) -> Tensor:
        weights = (scores - self.reduce(scores.detach(), "max")[self.groups]).exp()
        return weights / self.reduce(weights, "sum")[self.groups]


class Workload:
    def __init__(self, edges: EdgeList, compiles: bool = False) -> None:
        self.compiles = compiles  # `torch.compile` is among the peers
        self.name, self.src, self.dst, self.num_nodes = edges
        self.num_edges, self.device = len(self.src), self.src.device
        self.on_gpu, self.target = self.device.type == "cuda", select_target(str(self.device))
        self.engine = Engine(self.target)
        self.client = fanin.Client(self.engine)
        self.graph = self.client.create_graph((self.src, self.dst), num_nodes=self.num_nodes)
        self.dgl, self.pyg = peers.dgl(self.device), peers.pyg()
        self.src32, self.dst32 = self.src.int(), self.dst.int()
        self.by_dst = Grouped.of(self.dst, self.src, self.num_nodes)
        self.degrees = self.by_dst.offsets.diff()
        self.sample = Sample(self)

    def random(self, *shape: int, dtype: str = "float32") -> Tensor:
        return torch.randn(shape, device=self.device, dtype=getattr(torch, dtype))

    def fits(self, numbers_per_edge: int) -> bool:
        return 4 * numbers_per_edge * self.num_edges < 0.8 * self.target.available()

    def require(self, numbers_per_edge: int) -> None:
        """For a peer that holds this many numbers for each edge."""
        if not self.fits(numbers_per_edge):
            raise Unfit("its messages do not fit in memory")

    def orders(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Sources and destinations in each order that a peer which scatters might prefer."""
        return {"": (self.src32, self.dst32), ", sorted": (self.by_dst.neighbours, self.by_dst.rows)}

    @cached_property
    def reordered(self) -> fanin.Graph:
        """Its edges are in the order of `by_dst`."""
        bare = self.client.create_graph((self.src, self.dst), num_nodes=self.num_nodes)
        return fanin.reorder_graph(bare, edge_permute_algo="dst", store_ids=False)

    @cached_property
    def by_src(self) -> Grouped:
        return Grouped.of(self.src, self.dst, self.num_nodes)

    @cached_property
    def dgl_graphs(self) -> dict[str, Any]:
        """For each of `orders`. DGL too reads edge data faster when it is in order of destination."""
        if not self.dgl:
            return {}
        graphs = {order: self.dgl.graph(ends, num_nodes=self.num_nodes) for order, ends in self.orders().items()}
        for graph in graphs.values():
            graph.create_formats_()
        return graphs


class Plan(NamedTuple):
    """A case whose tensors are not made yet, so that it can be listed, chosen or skipped at no cost."""

    name: str
    build: Callable[[Workload], Case]
    suits: Callable[[Workload], bool] = lambda work: True
    signatures: Sequence[Signature] = ()  # of what its peers compile
