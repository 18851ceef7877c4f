"""One immutable version of a graph: its relations, fields, keys and programs."""
