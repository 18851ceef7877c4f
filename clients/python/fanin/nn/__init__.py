"""Graph layers, with DGL's arguments and parameter names, so that a DGL checkpoint loads.

Given tensors they return tensors, and given a lazy Value, a lazy Value.
"""

import importlib
from typing import Any

from fanin import dgl_names
from fanin.optional import require_torch

require_torch("fanin.nn")

from fanin.nn.attention import EdgeGATConv, GATConv, GATv2Conv
from fanin.nn.convolution import EdgeWeightNorm, GINConv, GraphConv, SAGEConv
from fanin.nn.edgewise import CFConv, EdgeConv, GINEConv, NNConv
from fanin.nn.hetero import HeteroEmbedding, HeteroGraphConv, HeteroLinear
from fanin.nn.pooling import (
    AvgPooling,
    GlobalAttentionPooling,
    MaxPooling,
    Set2Set,
    SortPooling,
    SumPooling,
    WeightAndSum,
)
from fanin.nn.propagation import APPNPConv, ChebConv, SGConv, TAGConv
from fanin.nn.relational import GatedGraphConv, RelGraphConv, TypedLinear, WeightBasis
from fanin.nn.sequential import Sequential
from fanin.nn.transformer import HGTConv

__all__ = [
    "APPNPConv",
    "AvgPooling",
    "CFConv",
    "ChebConv",
    "EdgeConv",
    "EdgeGATConv",
    "EdgeWeightNorm",
    "GATConv",
    "GATv2Conv",
    "GINConv",
    "GINEConv",
    "GatedGraphConv",
    "GlobalAttentionPooling",
    "GraphConv",
    "HGTConv",
    "HeteroEmbedding",
    "HeteroGraphConv",
    "HeteroLinear",
    "MaxPooling",
    "NNConv",
    "RelGraphConv",
    "SAGEConv",
    "SGConv",
    "Sequential",
    "Set2Set",
    "SortPooling",
    "SumPooling",
    "TAGConv",
    "TypedLinear",
    "WeightAndSum",
    "WeightBasis",
]

# Last, since it reads the names above. Importing it makes DGL's paths importable, such as `fanin.nn.conv`.
_paths = importlib.import_module(f"{__name__}.pytorch")


def __getattr__(name: str) -> Any:
    if name in ("edge_softmax", "expand_as_pair", "Identity"):
        return getattr(_paths, name)
    return dgl_names.attribute(__name__, name)
