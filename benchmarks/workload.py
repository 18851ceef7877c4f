"""One graph, prebuilt in the form that each contestant is fastest with."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import fanin
from benchmarks import peers
from fanin.readers import read_edges


class Workload:
    def __init__(self, edge_file: Path, device: torch.device) -> None:
        table = read_edges(edge_file)
        self.src, self.dst = torch.tensor(table.src, device=device), torch.tensor(table.dst, device=device)
        self.num_nodes, self.device = table.num_nodes, device
        self.client = fanin.connect(device=str(device))
        self.graph = self.client.create_graph((self.src, self.dst), num_nodes=self.num_nodes)
        self.dgl, self.pyg = peers.dgl(device), peers.pyg()

        self.order = self.dst.argsort(stable=True)
        self.offsets = torch.nn.functional.pad(self.dst.bincount(minlength=self.num_nodes).cumsum(0), (1, 0))
        self.neighbours = self.src[self.order]

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)

    def matrix(self, index_dtype: torch.dtype) -> Tensor:
        """Destinations by sources, as CSR."""
        indices = self.offsets.to(index_dtype), self.neighbours.to(index_dtype)
        ones = torch.ones(len(self.src), device=self.device)
        return torch.sparse_csr_tensor(*indices, ones, (self.num_nodes,) * 2, check_invariants=False)

    @cached_property
    def dgl_graph(self) -> Any:
        graph = self.dgl.graph((self.src.int(), self.dst.int()), num_nodes=self.num_nodes)
        graph.create_formats_()
        return graph

    def reduce(self, messages: Tensor, reducer: str) -> Tensor:
        """Plain torch, for expected values."""
        index = self.dst.view(-1, *[1] * (messages.ndim - 1)).expand_as(messages)
        out = messages.new_zeros(self.num_nodes, *messages.shape[1:])
        return out.scatter_reduce(0, index, messages, reducer, include_self=False)

    def softmax(self, scores: Tensor) -> Tensor:
        weights = (scores - self.reduce(scores.detach(), "amax")[self.dst]).exp()
        return weights / self.reduce(weights, "sum")[self.dst]
