"""Graphs from the files that people have. What is ambiguous or damaged is refused, never guessed."""

from fanin.readers.edges import EdgeTable, read_edges

__all__ = ["EdgeTable", "read_edges"]
