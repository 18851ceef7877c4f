"""The same model served as a PyG user would: `k_hop_subgraph` and two SAGEConv layers, behind FastAPI."""

import socket
import sys

import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from torch import Tensor
from torch_geometric.utils import k_hop_subgraph, to_torch_csr_tensor

from benchmarks.service import model


class Question(BaseModel):
    nodes: list[int]


def create_app(nodes: int) -> FastAPI:
    src, dst, x = map(torch.from_numpy, model.power_law(nodes))
    edges, layers, app = torch.stack([src, dst]), model.in_pyg(model.Sage()), FastAPI()
    adjacency = to_torch_csr_tensor(edges.flip(0), size=nodes)

    @torch.inference_mode()
    def forward(features: Tensor, graph: Tensor) -> Tensor:
        return layers(features, [graph] * 2)

    @app.post("/run")
    def run(question: Question) -> dict[str, dict[str, list[list[float]]]]:
        kept, inner, rows, _ = k_hop_subgraph(
            question.nodes, 2, edges, relabel_nodes=True, num_nodes=nodes, directed=True
        )
        return {"out": {"data": forward(x[kept], inner)[rows].tolist()}}

    @app.post("/full")
    def full_pass() -> None:
        forward(x, adjacency)

    return app


if __name__ == "__main__":
    application, listener = create_app(int(sys.argv[1])), socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(application, log_level="error", timeout_keep_alive=600)).run([listener])
