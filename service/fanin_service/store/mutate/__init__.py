"""Changes to a stored graph, and graphs made from stored ones."""
