"""Graphs from the files that people have. What is ambiguous or damaged is refused, never guessed."""

from fanin.readers.edges import EdgeTable, read_edges
from fanin.readers.graph_file import GraphFile
from fanin.readers.graphs import read_graph
from fanin.readers.nodes import NodeTable, read_node_data

__all__ = ["EdgeTable", "GraphFile", "NodeTable", "read_edges", "read_graph", "read_node_data"]
