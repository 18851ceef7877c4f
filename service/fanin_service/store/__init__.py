"""Graphs and their fields, on a device and off it. Each folder imports only those below it.

residency   The catalog of graphs by name, the leases that requests hold, and the memory limit
mutate      New versions: edits, and graphs derived from others
disk        The data directory: manifests, parts and journals
model       One version of a graph, which never changes, and the data derived from it
io          Files, spilled tensors and mapped tensors
"""
