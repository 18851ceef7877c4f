"""DGL's loaders, for training on sampled blocks of one large graph, or on batches of many small ones."""

from fanin import dgl_names
from fanin.optional import require_torch

require_torch("fanin.dataloading")

from fanin.dataloading import negative_sampler
from fanin.dataloading.edges import EdgePredictionSampler, as_edge_prediction_sampler
from fanin.dataloading.loaders import DataLoader, GraphDataLoader
from fanin.dataloading.samplers import MultiLayerFullNeighborSampler, NeighborSampler, Sampler

MultiLayerNeighborSampler = NeighborSampler

__all__ = [
    "DataLoader",
    "EdgePredictionSampler",
    "GraphDataLoader",
    "MultiLayerFullNeighborSampler",
    "MultiLayerNeighborSampler",
    "NeighborSampler",
    "Sampler",
    "as_edge_prediction_sampler",
    "negative_sampler",
]
__getattr__ = dgl_names.also_at(__name__, "base", "dataloader", "neighbor_sampler")
