"""Partitioning a stored graph, and the same graph under another placement."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import torch

from fanin import arrays
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.ir.build import SIDES
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Distribute, Document, PartitionGraph, check_count
from fanin_kernels import host_memory
from fanin_kernels.structure import partition
from fanin_kernels.structure.partition import MAX_PARTS
from fanin_kernels.targets.target import Target
from fanin_service.store.disk import parts
from fanin_service.store.io.mapped import MappedTarget
from fanin_service.store.model import growth, ids
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.ingest import members

_BYTES_PER_EDGE, _BYTES_PER_NODE = 24, 16  # of host memory, beside what the partitioner takes


def check_parts(count: int) -> None:
    if type(count) is not int or not 1 <= count <= MAX_PARTS:
        raise InvalidArgument(f"'parts' is {quote(count)}; pass 1 to {MAX_PARTS:,}")


def cut(graph: StoredGraph, command: PartitionGraph) -> Document:
    """All relations are cut together, as one graph of every type's nodes."""
    check_parts(command.parts)
    require_choice("partition: 'method'", command.method, partition.METHODS)
    if not 0 <= command.seed < 2**63:
        raise InvalidArgument(f"partition: 'seed' is {quote(command.seed)}; pass 0 to 2^63 - 1")
    num_nodes, num_edges = graph.description["num_nodes"], graph.description["num_edges"]
    check_count(max(num_nodes, num_edges), "the number of all nodes or all edges")
    host_memory.require(_BYTES_PER_EDGE * num_edges + _BYTES_PER_NODE * num_nodes, "partitioning the graph")
    weights = None if command.weights is None else np.concatenate(_weights(graph, command.weights))
    start = dict(zip(graph.num_nodes, itertools.accumulate(graph.num_nodes.values(), initial=0), strict=False))
    src, dst = (
        np.concatenate([growth.ends_of(r, side) + np.int32(start[etype[end]]) for etype, r in graph.relations.items()])
        for side, end in zip(SIDES, (0, 2), strict=True)
    )
    given = torch.from_numpy(src), torch.from_numpy(dst), num_nodes, command.parts, command.method, command.seed
    edge_part = partition.cut_edges(*given, None if weights is None else torch.from_numpy(weights)).numpy()
    loads = np.bincount(edge_part, weights, command.parts)
    return {
        "parts": command.parts,
        "edge_part": np.split(edge_part, np.cumsum([r.num_edges for r in graph.relations.values()])[:-1]),
        "replication_factor": _replication_factor(src, dst, edge_part, num_nodes),
        "imbalance": float(loads.max() / loads.mean()) if loads.any() else 1.0,
        **{name: graph.description[name] for name in ("num_nodes", "renumbered")},
    }


def distributed(graph: StoredGraph, command: Distribute, mapped: MappedTarget) -> StoredGraph:
    if command.parts is not None:
        check_parts(command.parts)
    edge_part = {}
    for etype, given in _by_relation(graph, command.edge_part, "'partition'").items():
        edge_part[etype] = ids.checked_on_host(given, command.parts or MAX_PARTS, "'partition'", "parts")
    count = command.parts or 1 + max(int(each.max(initial=0)) for each in edge_part.values())

    def read(key: parts.Key) -> Document:
        if key.kind == "placement":
            return {"edge_part": edge_part[key.frame].astype(np.uint16)}
        return parts.extract(graph, key)

    return _moved(graph, parts.assemble(mapped, graph.description | {"parts": count}, read))


def gathered(graph: StoredGraph, target: Target) -> StoredGraph:
    return _moved(graph, parts.assemble(target, on_one_device(graph), lambda key: parts.extract(graph, key)))


def on_one_device(graph: StoredGraph) -> Document:
    return {name: value for name, value in graph.description.items() if name != "parts"}


def _moved(before: StoredGraph, after: StoredGraph) -> StoredGraph:
    return dataclasses.replace(after, version=before.version + 1)


def _by_relation(graph: StoredGraph, given: Sequence[arrays.Array], label: str) -> dict[EdgeType, arrays.Array]:
    if len(given) != len(graph.relations):
        raise InvalidArgument(f"{label} has {len(given)} arrays, but there are {len(graph.relations)} relations")
    for (etype, relation), array in zip(graph.relations.items(), given, strict=True):
        if tuple(array.shape) != (relation.num_edges,):
            raise InvalidArgument(
                f"{label} has shape {tuple(array.shape)}, but there are {relation.num_edges} {members(etype)}; "
                "pass one number for each"
            )
    return dict(zip(graph.relations, given, strict=True))


def _weights(graph: StoredGraph, given: Sequence[arrays.Array]) -> list[np.ndarray]:
    label = "partition: 'weights'"
    weights = [arrays.to_numpy(each).astype(np.float64) for each in _by_relation(graph, given, label).values()]
    for each in weights:
        if len(bad := np.flatnonzero(~((each >= 0) & (each < 1e290)))):
            raise InvalidArgument(f"{label}[{bad[0]}] is {each[bad[0]]}; a weight is finite, and 0 or more")
    return weights


def _replication_factor(src: np.ndarray, dst: np.ndarray, edge_part: np.ndarray, num_nodes: int) -> float:
    """With a bit for each of 64 parts at a time."""
    copies, has_edge = 0, np.zeros(num_nodes, bool)
    for first in range(0, int(edge_part.max(initial=-1)) + 1, 64):
        chosen = slice(None) if first == 0 and edge_part.max() < 64 else np.flatnonzero(edge_part // 64 == first // 64)
        bits, held = np.uint64(1) << (edge_part[chosen] % 64).astype(np.uint8), np.zeros(num_nodes, np.uint64)
        for ends in (src, dst):
            np.bitwise_or.at(held, ends[chosen], bits)
        copies += int(np.count_nonzero(np.unpackbits(held.view(np.uint8))))
        has_edge |= held != 0
    return copies / int(has_edge.sum()) if copies else 1.0
