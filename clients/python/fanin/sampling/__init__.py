"""Samples of a graph. `Graph.node_flow` and the loaders of `fanin.dataloading` draw from the same sampler."""

from fanin import dgl_names
from fanin.sampling.neighbors import sample_neighbors
from fanin.sampling.walks import pack_traces, random_walk

__all__ = ["pack_traces", "random_walk", "sample_neighbors"]
__getattr__ = dgl_names.also_at(__name__, "neighbor", "randomwalks")
