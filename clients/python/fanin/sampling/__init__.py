"""Samples of a graph. `Graph.node_flow` and the loaders of `fanin.dataloading` draw from the same sampler."""

from fanin.sampling.neighbors import sample_neighbors

__all__ = ["sample_neighbors"]
