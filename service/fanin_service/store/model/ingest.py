"""Checks an uploaded graph, and builds its resident form."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import InvalidArgument, NotFound, ResourceExhausted, quote
from fanin.ir.build import SIDES, other_side
from fanin.ir.rules import EdgeType
from fanin.protocol import commands, uploads
from fanin.protocol.commands import BIPARTITE, HOMOGENEOUS, CreateGraph, Edges, Frame
from fanin_kernels import host_memory
from fanin_kernels.structure import adjacency
from fanin_kernels.targets.target import Target
from fanin_service.store.model import codings, ids
from fanin_service.store.model.field import Field
from fanin_service.store.model.graph import StoredGraph, new_identity
from fanin_service.store.model.key_index import Keys
from fanin_service.store.model.relation import Relation

MAX_BATCH_SIZES = 2**20  # they are part of the description, which every call may read


class _End(NamedTuple):
    """One side of an uploaded relation."""

    ntype: str
    array: ids.Ids
    label: str
    compressed: bool  # offsets by node, rather than a node per edge


def build_graph(target: Target, command: CreateGraph, defer: bool = False) -> StoredGraph:
    """With `defer`, the edges are sorted by source only when that is first needed."""
    uploads.check(command)
    ends = {etype: _ends(target, etype, command.relations[etype]) for etype in sorted(command.relations)}
    counts = dict(command.num_nodes)
    for end in (end for sides in ends.values() for end in sides.values() if end.ntype not in command.num_nodes):
        needed = len(end.array) - 1 if end.compressed else ids.count_needed(end.array, end.label)
        counts[end.ntype] = max(needed, counts.get(end.ntype, 0))

    rows: dict[Frame, int] = {etype: len(edges.arrays[1]) for etype, edges in command.relations.items()}
    rows.update(counts.items())
    _check_by_frame(command, rows)
    sizes = [(counts[e.ntype], len(command.relations[etype].arrays[1])) for etype in ends for e in ends[etype].values()]
    on_host = [size for size in sizes if target.runs_kernels and not target.builds_structure(max(size))]
    host_memory.require(sum(adjacency.build_bytes(*size) for size in on_host), "storing the graph")
    relations = {etype: _build_relation(target, sides, counts).for_storing(defer) for etype, sides in ends.items()}
    for relation in relations.values():
        relation.clusters = not command.block
    given: list[tuple[Frame, Mapping[str, arrays.Array]]] = [*command.ndata.items()]
    given += [(etype, edges.data) for etype, edges in command.relations.items()]
    fields = {
        (frame, name): _field(target, name, x, rows[frame], frame) for frame, data in given for name, x in data.items()
    }

    for key, coding in command.codings.items():
        if key not in fields:
            raise InvalidArgument(f"'codings' names the field {quote(key[1])}, which {quote(key[0])} does not have")
        fields[key] = codings.coded(fields[key], key[1], coding)

    name, graph_id = new_identity(command.name)
    narrow = all(arrays.dtype_of(end.array) == "int32" for sides in ends.values() for end in sides.values())
    graph = StoredGraph(
        name=name,
        id=graph_id,
        device=str(target.device),
        id_dtype="int32" if narrow else "int64",
        num_nodes=dict(sorted(counts.items())),
        relations=relations,
        keys={ntype: Keys.of(keys) for ntype, keys in command.keys.items()},
        batch_sizes={frame: list(each) for frame, each in command.batch_sizes.items()},
        fields=fields,
        is_block=command.block,
    )
    return timed(graph, command.time) if command.time else graph


def timed(graph: StoredGraph, name: str) -> StoredGraph:
    """With the fields of that name as its times."""
    holders = {frame: field for (frame, each), field in graph.fields.items() if each == name}
    if not holders:
        raise NotFound(f"there is no field {quote(name)}; there are {quote([each for _, each in graph.fields])}")
    for frame, field in holders.items():
        codings.require_times(field.on_host(), name, members(frame))
    codings.check_times(graph := dataclasses.replace(graph, time=name))
    return graph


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
    return Relation.from_endpoints(target, sizes, {side: endpoints(side) for side in SIDES})


def _field(target: Target, name: str, data: arrays.Array, count: int, frame: Frame) -> Field:
    commands.check_name(name, "field")
    if data.shape[:1] != (count,):
        raise InvalidArgument(
            f"the field {quote(name)} has shape {tuple(data.shape)}, but there are {count} {members(frame)}"
        )
    return Field(target.copy_of(arrays.to_torch(data).detach()), 1)


def _check_by_frame(command: CreateGraph, rows: Mapping[Frame, int]) -> None:
    if unknown := {*command.keys, *command.ndata, *command.batch_sizes} - rows.keys():
        raise InvalidArgument(f"the graph has no {quote(next(iter(unknown)))} to give keys, fields or batch sizes to")
    for ntype, keys in command.keys.items():
        if len(keys) != rows[ntype]:
            raise InvalidArgument(f"'keys' has {len(keys)} entries; pass one for each of the {rows[ntype]} nodes")
    sizes = command.batch_sizes
    adds_up = all(
        frame in sizes and sum(sizes[frame]) == n and min(sizes[frame], default=-1) >= 0 for frame, n in rows.items()
    )
    if sizes and not (adds_up and len(set(map(len, sizes.values()))) == 1):
        raise InvalidArgument(
            "'batch_sizes' must share out every node type's and relation's rows among the same graphs"
        )
    check_batch(len(next(iter(sizes.values()), ())), len(rows))


def check_batch(graphs: int, frames: int) -> None:
    if graphs * frames > MAX_BATCH_SIZES:
        raise ResourceExhausted(
            f"batch: {graphs:,} graphs, counted once for each node type and relation, "
            f"pass the limit of {MAX_BATCH_SIZES:,}"
        )
