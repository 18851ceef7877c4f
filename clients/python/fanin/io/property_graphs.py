"""Formats that list their nodes as well as their edges, each with properties: Neo4j's, GEXF, GraphML, GML and GDF."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fanin.errors import InvalidArgument, quote
from fanin.io.content import Budget
from fanin.io.fields import is_filled, read_fields
from fanin.io.graph_file import GraphFile, coo, describe_direction, summarise
from fanin.io.id_columns import Keys, describe_keys, number_keys, refuse_repeats, written_ids
from fanin.io.options import Options
from fanin.io.table import MAX_COLUMNS, Table, text_array
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import HOMOGENEOUS


def build_graph(
    nodes: Mapping[str, Table], edges: Mapping[EdgeType, Table], both_ways: np.ndarray | bool, notes: Sequence[str]
) -> GraphFile:
    """Join tables of text that begin with a node's id, or with an edge's source and destination.

    A node type that has a table must list every node. `both_ways` has a flag per edge only if there is one relation.
    """
    if not edges:
        raise InvalidArgument("the file has no edges; pass a file of nodes with its edges, or to load_node_data")
    mentions: dict[str, list[tuple[EdgeType, int]]] = defaultdict(list, {ntype: [] for ntype in nodes})
    for etype in edges:
        if etype[0] != etype[2] and np.any(both_ways):
            raise InvalidArgument(f"{quote(etype)} joins two node types, so it cannot be 'undirected'")
        mentions[etype[0]].append((etype, 0))
        mentions[etype[2]].append((etype, 1))

    keys: dict[str, Keys] = {}
    ends: dict[tuple[EdgeType, int], np.ndarray] = {}
    ndata, field_notes = {}, []
    for ntype, places in sorted(mentions.items()):
        listing = [written_ids(nodes[ntype], 0)] if ntype in nodes else []
        ranks, keys[ntype] = number_keys([written_ids(edges[etype], side) for etype, side in places] + listing)
        ends |= dict(zip(places, ranks, strict=False))
        if listing:
            refuse_repeats(nodes[ntype], 0, listing[0])
            known = np.bincount(ranks[-1], minlength=len(keys[ntype])) > 0
            for etype, side in places:
                edges[etype].refuse(~known[ends[etype, side]], side, "which is not among the nodes; add the node")
            fields, found = _properties(nodes[ntype], 1)
            if fields:
                order = np.argsort(ranks[-1])
                ndata[ntype] = {name: values[order] for name, values in fields.items()}
            field_notes += [f"{'node' if ntype == HOMOGENEOUS[0] else quote(ntype)} {note}" for note in found]
    relations = {}
    for etype, table in edges.items():
        fields, found = _properties(table, 2)
        relations[etype] = coo(ends[etype, 0], ends[etype, 1], fields, both_ways)
        field_notes += [f"{'edge' if etype == HOMOGENEOUS else quote(etype[1])} {note}" for note in found]
    ids = sorted({describe_keys(each) for each in keys.values()})
    summary = summarise([*notes, describe_direction(both_ways), *ids, "; ".join(field_notes)])
    return GraphFile(relations, {ntype: len(each) for ntype, each in keys.items()}, keys, ndata, summary=summary)


def attribute_table(ids: Mapping[str, Sequence[Any]], items: Sequence[Mapping[str, Any]], options: Options) -> Table:
    """The `ids`, then a column for each attribute that any of the items has."""
    names = list(dict.fromkeys(name for item in items for name in item))
    if len(names) > MAX_COLUMNS:
        raise InvalidArgument(f"there are over {MAX_COLUMNS} attributes; export fewer")
    Budget(options.max_bytes).spend(8 * len(names) * len(items))
    columns = [*ids.values(), *([item.get(name, "") for item in items] for name in names)]
    return Table([text_array(list(map(str, cells))) for cells in columns], [*ids, *names], np.arange(1, len(items) + 1))


def constant(text: str, rows: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, pa.large_string()), rows)


def _properties(table: Table, first: int) -> tuple[dict[str, np.ndarray], list[str]]:
    # Types share one header, so an empty column is another type's property.
    return read_fields(table, [at for at, cells in enumerate(table.columns) if at < first or not is_filled(cells)])
