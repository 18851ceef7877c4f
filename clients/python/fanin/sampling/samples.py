"""Asks an engine for a sample with its features, in one request, and makes blocks of the reply."""

import itertools
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fanin import arrays
from fanin.base import EID, NID
from fanin.errors import InvalidArgument, Unavailable, quote
from fanin.graphs import host_graph
from fanin.graphs.drafts import Draft
from fanin.graphs.graph_types import Relation, block_relation, block_type
from fanin.graphs.homes import DELETED, PrivateFields
from fanin.graphs.host_graph import HostGraph
from fanin.ir import build
from fanin.ir.rules import EdgeType
from fanin.lazy import evaluation
from fanin.lazy.builder import Builder
from fanin.lazy.values import Value
from fanin.protocol import commands, drawing, node_keys
from fanin.protocol.commands import HOMOGENEOUS, Document, Frame
from fanin.transport.session import Session

if TYPE_CHECKING:
    from fanin.handles import Graph

Names = Sequence[str] | bool  # of some fields, or whether all are wanted
_BY_THE_ENGINE_FROM = 2**23  # bytes of rows, which it copies a few times as fast as torch does


class Sample:
    """`nodes` has an entry for each node type, and `edges` one for each relation and block, as `SampleBlocks` gives.

    Args:
        seeds: Positions if `by_position`. With several types, a dict by type.
        options: The other fields of `SampleBlocks`.
    """

    def __init__(
        self,
        g: "Graph",
        seeds: Any,
        fanout: Any,
        seed: int | None = None,
        etype: Relation = None,
        node_fields: Names = False,
        edge_fields: Names = False,
        **options: Any,
    ) -> None:
        how = {
            name: options.pop(name, None) for name in ("strategy", "prob", "as_of", "window", "inclusive", "exclude")
        }
        how = drawing.arguments(**how)
        for name in filter(None, (how["prob"], g.home.time_field)):
            g.home.show_engine(g, name)
        relation = None if etype is None else g.types.relation(etype)
        private = {key: x for key, x in (g.home.private or {}).items() if x is not DELETED}
        wanted = {"node_fields": _stored(node_fields, private), "edge_fields": _stored(edge_fields, private)}
        options |= how | wanted | {"etypes": g.types.relations if g.is_view and relation is None else None}
        command = commands.SampleBlocks(
            g.ref, relation, seeds, drawing.fanout_of(fanout), drawing.seed_of(seed), **options
        )
        reply = g.client.send(command)
        self.parent, self.version, self.is_read_only = g, reply["version"], "read_only" in reply
        self.nodes: dict[str, Document] = {each["ntype"]: each for each in reply.get("node_types", [reply])}
        self.edges: dict[EdgeType, list[Document]] = {
            tuple(each["etype"]): each["blocks"] for each in reply.get("relations", [reply])
        }
        self.num_blocks = len(next(iter(self.edges.values())))
        self._wanted = node_fields, edge_fields

    def fields(self, frame: Frame, ids: arrays.Array, fetched: Mapping[str, arrays.Array]) -> dict[str, Any]:
        """Those that were asked for, as the parent's kind of array. Private ones keep their gradients."""
        wanted, found = self._wanted[not isinstance(frame, str)], {name: self.ours(x) for name, x in fetched.items()}
        for (owner, name), x in (self.parent.home.private or {}).items() if wanted else ():
            if owner == frame and x is DELETED:
                found.pop(name, None)
            elif owner == frame and (isinstance(wanted, bool) or name in wanted):
                found[name] = _rows(self.parent.client, x, ids)
        return found

    def ours(self, x: arrays.Array) -> arrays.Array:
        return arrays.to_numpy(x) if (device := self.parent.torch_device) is None else arrays.to_device(x, device)

    def blocks(self, client: Session, keeps_names: bool = True) -> list["Graph"]:
        """Bipartite graphs with private fields. Without `keeps_names`, the one relation becomes an untyped one."""
        parent, numbered = self.parent, [(etype, i) for etype in self.edges for i in range(self.num_blocks)]
        parts = [*(each["nodes"] for each in self.nodes.values()), *(self.edges[e][i]["edge_ids"] for e, i in numbered)]
        # They are joined so that they go to a GPU in one copy.
        joined = self.ours(
            arrays.to_torch(arrays.join(parts)).long()
            if arrays.is_torch(parts[0])
            else np.concatenate(parts, dtype="i8")
        )
        starts = itertools.pairwise(itertools.accumulate(map(len, parts), initial=0))
        ids = dict(zip([*self.nodes, *numbered], (joined[start:stop] for start, stop in starts), strict=True))

        layers: list[dict[str, dict[str, Any]]] = [{} for _ in range(self.num_blocks + 1)]
        for ntype, entry in self.nodes.items():
            fields = self.fields(ntype, ids[ntype], entry.get("ndata", {})) | {NID: ids[ntype]}
            for layer, size in zip(layers, entry["sizes"], strict=True):
                layer[ntype] = {name: x[:size] for name, x in fields.items()}

        def block(i: int) -> "Graph":
            frames: dict[Frame, dict[str, Any]] = {}
            host = HostGraph({}, {}, parent.id_dtype, is_block=True)
            for (ntype, entry), (side, layer) in itertools.product(self.nodes.items(), (("src", i), ("dst", i + 1))):
                own = block_type(ntype if keeps_names else HOMOGENEOUS[0], side)
                host.num_nodes[own], frames[own] = entry["sizes"][layer], layers[layer][ntype]
            for etype, each in self.edges.items():
                host.edges[name := block_relation(etype if keeps_names else HOMOGENEOUS)] = (
                    each[i]["src"],
                    each[i]["dst"],
                )
                frames[name] = self.fields(etype, ids[etype, i], each[i].get("edata", {})) | {EID: ids[etype, i]}
            return made_of(parent, client, host, PrivateFields(_SharedFields(frames)))

        return list(map(block, range(self.num_blocks)))

    def client_for_blocks(self, prefers_local: bool) -> Session:
        """A caller who may only read cannot store a block on the service, so that one trains in its own process."""
        client = self.parent.client
        try:
            is_local = client.url and (prefers_local or self.is_read_only)
            return type(client).nearest(self.parent.torch_device) if is_local else client
        except Unavailable:  # the SDK is installed alone
            return client


def made_of(parent: "Graph", client: Session, host: HostGraph, home: Any) -> "Graph":
    """A graph of edges that the engine numbered. Those on the host wait in the handle until they are first needed."""
    if any(arrays.is_torch(src) for src, _ in host.edges.values()):
        graph = host_graph.upload(host, type(parent), client, {})
        graph.made_on, graph.home = parent.torch_device, home
        return graph
    edges = {etype: np.stack(host.edges[etype]) for etype in sorted(host.edges)}
    counts: dict[Frame, int] = dict(sorted(host.num_nodes.items()))
    counts |= {etype: ends.shape[1] for etype, ends in edges.items()}
    return parent.drafted(client, Draft(edges, counts, {}, host.is_block), host.id_dtype, parent.torch_device, home)


def seeds_of(g: "Graph", given: Any, ntype: str | None) -> tuple[Any, bool]:
    """A caller's nodes or masks, by type if they say whose they are, and whether they are positions by now."""
    by_type = given if isinstance(given, Mapping) else {ntype: given}
    found = {own: x.numpy() if isinstance(x, Value) else x for own, x in by_type.items()}
    if not any(map(_is_mask, found.values())):
        listed = {own and g.types.node(own): node_keys.listed(x, "'seeds'") for own, x in found.items()}
        return listed.get(None, listed), False
    if None in found:
        ends = {etype[2] for etype in g.types.relations}
        found = {g.types.node(ends.pop() if len(ends) == 1 else None): found[None]}
    return {g.types.node(own): positions_of(g, x, own, "'seeds'") for own, x in found.items()}, True


def positions_of(g: "Graph", nodes: Any, ntype: str | None, label: str) -> np.ndarray:
    """Of some nodes, or of those in a mask."""
    nodes = nodes.numpy() if isinstance(nodes, Value) else nodes
    if not _is_mask(nodes):
        return arrays.to_numpy(g.positions(node_keys.listed(nodes, label), label, ntype))
    mask = arrays.to_numpy(arrays.as_array(nodes, label))
    if mask.shape != (count := g.num_nodes(ntype),):
        raise InvalidArgument(f"{label} is a mask of shape {mask.shape}, but there are {count} nodes")
    return np.flatnonzero(mask)


def require_forkable(g: "Graph", has_workers: bool) -> None:
    if has_workers and not g.client.url and g.describe()["device"].startswith("cuda"):
        raise InvalidArgument(
            "a worker process cannot use this process's GPU, which holds the graph; pass num_workers=0"
        )


def _is_mask(x: Any) -> bool:
    return (
        arrays.dtype_of(x) == "bool"
        if arrays.is_array(x)
        else isinstance(x, list) and x[:1] != [] and type(x[0]) is bool
    )


def _stored(names: Names, private: Mapping[tuple[Frame, str], Any]) -> Names:
    if isinstance(names, bool):
        return names
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"the fields to fetch are {quote(names)}; pass a list of names, or True for all")
    own = {name for _, name in private}
    return [name for name in names if name not in own]


def _rows(client: Session, x: Any, ids: arrays.Array) -> Any:
    if not arrays.is_torch(x):
        return x[arrays.to_numpy(ids)]
    is_plain = x.is_cpu and x.is_floating_point() and not (x.requires_grad or x.is_sparse) and x.is_contiguous()
    if is_plain and len(ids) * x[:1].nbytes >= _BY_THE_ENGINE_FROM and not client.url:
        builder = Builder(type(client).nearest(x.device))
        taken = build.take(builder.operand(x, "the field"), builder.ids(arrays.to_numpy(ids), "the rows"), "the rows")
        return evaluation.evaluate(builder, [taken], x.device)[0]
    return x.index_select(0, arrays.to_device(ids, x.device))


class _SharedFields(MutableMapping[tuple[Frame, str], Any]):
    """A block's private fields. Its destinations' are the next block's sources'."""

    def __init__(self, frames: dict[Frame, dict[str, Any]]) -> None:
        self._frames = frames

    def __getitem__(self, key: tuple[Frame, str]) -> Any:
        return self._frames[key[0]][key[1]]

    def __setitem__(self, key: tuple[Frame, str], data: Any) -> None:
        self._frames[key[0]][key[1]] = data

    def __delitem__(self, key: tuple[Frame, str]) -> None:
        del self._frames[key[0]][key[1]]

    def __iter__(self) -> Iterator[tuple[Frame, str]]:
        return ((frame, name) for frame, fields in self._frames.items() for name in fields)

    def __len__(self) -> int:
        return sum(map(len, self._frames.values()))
