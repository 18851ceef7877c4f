"""Several graphs as one. A step of training does this for hundreds of small ones, so little is done for each."""

from collections.abc import Sequence
from typing import Any

from fanin import arrays
from fanin.base import ALL
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import G, GraphCore
from fanin.graphs.drafts import Draft
from fanin.graphs.field_views import FieldReader
from fanin.graphs.homes import DELETED
from fanin.protocol.commands import DeriveGraph
from fanin.torch_hooks.dynamo import opaque
from fanin.transforms.derived import derive, field_names, held_fields, hidden_fields, holding, refuse_typed_block


@opaque
def batch(graphs: Sequence[G], ndata: Any = ALL, edata: Any = ALL) -> G:
    """One graph that holds the given ones side by side, with their nodes and edges numbered in turn.

    Args:
        graphs: A list of graphs on one engine. Their types must match, and so must their fields.
        ndata: The names of the node fields to take along: by default all, and with None, none.
        edata: The names of the edge fields, likewise.

    Returns:
        A graph that remembers each one's size, for `fanin.readout_nodes`, `fanin.unbatch` and their kin.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> g.edges()
        (tensor([0, 2, 3]), tensor([1, 3, 4]))
    """
    if not isinstance(graphs, list | tuple) or not graphs:
        raise InvalidArgument(f"batch: 'graphs' is {quote(graphs)}; pass a list of one or more graphs")
    first = graphs[0]
    refuse_typed_block("batch", first)
    are_alike = all(type(g) is type(first) and g.types is first.types for g in graphs)
    for graph in () if are_alike else graphs:
        refuse_typed_block("batch", graph)
    nodes, edges = (None if given == ALL else field_names(given or [], "ndata and edata") for given in (ndata, edata))
    command = DeriveGraph("batch", ndata=nodes, edata=edges)
    is_whole = are_alike and not first.types.is_view
    result = (is_whole and _of_drafts(graphs)) or derive(command, graphs)
    if any(g._sizes for g in graphs):
        result._sizes = {frame: [n for g in graphs for n in g.batch_sizes(frame)] for frame in first.types.frames}
    fields = _like_tensors(graphs, command) if is_whole else None
    return holding(result, first, _any_fields(graphs, command) if fields is None else fields)


def _of_drafts(graphs: Sequence[G]) -> G | None:
    first, drafts = graphs[0], [draft for g in graphs if (draft := g._draft) and not draft.edits]
    if len(drafts) < len(graphs) or not (joined := Draft.joined(drafts)):
        return None
    return first.drafted(first.client, joined, first.id_dtype, first.made_on, first.home)


def _like_tensors(graphs: Sequence[GraphCore], command: DeriveGraph) -> dict[Any, Any] | None:
    """The joined private fields, if every graph has the same ones, as tensors of one kind."""
    held = [g.home.private or {} for g in graphs]
    if len(set(map(len, held))) > 1:
        return None
    fields = {}
    for key in held[0]:
        parts: list[Any] = [each.get(key) for each in held]
        if len(set(map(type, parts))) > 1 or not arrays.is_torch(parts[0]) or len({x.dtype for x in parts}) > 1:
            return None
        try:
            if command.keeps(*key):
                fields[key] = arrays.join(parts)
        except RuntimeError:  # their shapes differ, which `_any_fields` allows or names
            return None
    return fields


def _any_fields(graphs: Sequence[GraphCore], command: DeriveGraph) -> dict[Any, Any]:
    held = [held_fields(graph, command) for graph in graphs]
    fields = {}
    for frame, name in dict.fromkeys(key for each in held for key in each):
        # As in DGL, a graph with no rows for a field need not have it.
        parts = {i: each.get((frame, name)) for i, each in enumerate(held) if FieldReader(graphs[i]).count(frame)}
        parts = parts or {i: each[frame, name] for i, each in enumerate(held) if (frame, name) in each}
        kinds = {"no such field" if x is None else arrays.row_type(x): i for i, x in reversed(parts.items())}
        if len(kinds) > 1:
            found = " and ".join(f"{kind} in graph {i}" for kind, i in sorted(kinds.items(), key=lambda pair: pair[1]))
            raise InvalidArgument(f"batch: the graphs differ in the field {quote(name)}: {found}")
        fields[frame, name] = arrays.join([x for x in parts.values() if x is not None])
    return {key: DELETED for g in graphs for key in hidden_fields(g)} | fields
