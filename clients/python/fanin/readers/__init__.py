"""Graphs from the files that people have. What is ambiguous or damaged is refused, never guessed.

A source becomes bytes (`content`, `archives`), whose format is told from their start (`formats`). Text (`delimited`,
`layout`) and binary columns (`columnar`) both become a `Table`, from which `ids`, `keys` and `fields` make arrays.
A new graph format is a module that returns a `GraphFile`, and an entry in `formats` and in `graphs`.
"""

from fanin.readers.graph_file import GraphFile
from fanin.readers.graphs import read_graph
from fanin.readers.nodes import NodeTable, read_node_data

__all__ = ["GraphFile", "NodeTable", "read_graph", "read_node_data"]
