"""Checks an uploaded graph, and builds its resident form."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin import arrays, commands, uploads
from fanin.commands import BIPARTITE, HOMOGENEOUS, CreateGraph, Edges, Frame
from fanin.errors import InvalidArgument, quote
from fanin.ir.build import SIDES, other_side
from fanin.ir.rules import EdgeType
from fanin_kernels import adjacency, host_memory
from fanin_kernels.target import Target
from fanin_service.store import ids
from fanin_service.store.graph import Field, StoredGraph, new_identity
from fanin_service.store.relation import Relation


class _End(NamedTuple):
    """One side of an uploaded relation."""

    ntype: str
    array: ids.Ids
    label: str
    compressed: bool  # offsets by node, rather than a node per edge


def build_graph(target: Target, command: CreateGraph) -> StoredGraph:
    uploads.check(command)
    ends = {etype: _ends(target, etype, command.relations[etype]) for etype in sorted(command.relations)}
    counts = dict(command.num_nodes)
    for end in (end for sides in ends.values() for end in sides.values() if end.ntype not in command.num_nodes):
        needed = len(end.array) - 1 if end.compressed else ids.count_needed(end.array, end.label)
        counts[end.ntype] = max(needed, counts.get(end.ntype, 0))

    sizes = [(counts[e.ntype], len(command.relations[etype].arrays[1])) for etype in ends for e in ends[etype].values()]
    host_memory.require(
        sum(adjacency.build_bytes(*size) for size in sizes if not target.builds_structure(max(size))),
        "storing the graph",
    )
    relations = {etype: _build_relation(target, sides, counts) for etype, sides in ends.items()}
    fields: dict[tuple[Frame, str], Field] = {
        (etype, name): Field(_edge_field(target, name, data, relations[etype].num_edges), 1)
        for etype, edges in command.relations.items()
        for name, data in edges.data.items()
    }

    name, graph_id = new_identity(command.name)
    narrow = all(arrays.dtype_of(end.array) == "int32" for sides in ends.values() for end in sides.values())
    return StoredGraph(
        name=name,
        id=graph_id,
        device=str(target.device),
        id_dtype="int32" if narrow else "int64",
        num_nodes=dict(sorted(counts.items())),
        relations=relations,
        keys=_checked_keys(command.keys, counts),
        fields=fields,
    )


def members(frame: Frame) -> str:
    """What a frame's rows are, in a message."""
    if not isinstance(frame, str):
        return "edges" if frame in (HOMOGENEOUS, BIPARTITE) else f"{quote(frame[1])} edges"
    plain = {HOMOGENEOUS[0]: "nodes", BIPARTITE[0]: "source nodes", BIPARTITE[2]: "destination nodes"}
    return plain.get(frame, f"{quote(frame)} nodes")


def _ends(target: Target, etype: EdgeType, edges: Edges) -> dict[str, _End]:
    prefix = "" if etype in (HOMOGENEOUS, BIPARTITE) else f"relation {quote(etype[1])}: "
    sides = ("dst", "src") if edges.format == "csc" else SIDES
    ntypes = {"src": etype[0], "dst": etype[2]}
    return {
        side: _End(ntypes[side], ids.readable(target, array), f"{prefix}'{name}'", name == "indptr")
        for side, array, name in zip(sides, edges.arrays, commands.EDGE_ARRAYS[edges.format], strict=True)
    }


def _build_relation(target: Target, ends: Mapping[str, _End], counts: Mapping[str, int]) -> Relation:
    def endpoints(side: str) -> Tensor:
        end, count = ends[side], counts[ends[side].ntype]
        if not end.compressed:
            return ids.checked_ids(end.array, count, end.label, members(end.ntype))
        if len(end.array) - 1 > count:
            raise InvalidArgument(
                f"{end.label} has {len(end.array)} offsets, but there are {count} {members(end.ntype)}; "
                "pass one offset per node, and one for the end"
            )
        num_edges = len(ends[other_side(side)].array)
        offsets = ids.checked_offsets(end.array, num_edges, end.label, "entries in 'indices'")
        return torch.repeat_interleave(offsets.diff(), output_size=num_edges)

    sizes = {side: counts[ends[side].ntype] for side in SIDES}
    return Relation.from_endpoints(target, sizes, {side: endpoints(side) for side in SIDES}).with_both_sides()


def _edge_field(target: Target, name: str, data: arrays.Array, num_edges: int) -> Tensor:
    commands.check_name(name, "field")
    if data.shape[:1] != (num_edges,):
        raise InvalidArgument(f"the field {quote(name)} has shape {tuple(data.shape)}, but there are {num_edges} edges")
    return target.copy(target.put(arrays.to_torch(data).detach()))


def _checked_keys(keys: arrays.Array | Sequence[str] | None, counts: Mapping[str, int]) -> arrays.Array:
    if keys is None:
        return None
    keys = np.array(arrays.to_numpy(arrays.as_ids(keys, "'keys'"))) if arrays.is_array(keys) else list(keys)
    distinct = len(set(keys) if isinstance(keys, list) else np.unique(keys))
    if list(counts.values()) != [len(keys)] or distinct != len(keys):
        raise InvalidArgument(f"'keys' has {len(keys)} entries, {distinct} distinct; pass one for each node")
    return keys
