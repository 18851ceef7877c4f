"""Another service's journal records, as revisions of this one's copy of their graph."""

import dataclasses
from collections.abc import Callable, Mapping

from fanin import arrays
from fanin.protocol.commands import Document
from fanin_kernels.targets.target import Target
from fanin_service.store.disk import manifest, parts
from fanin_service.store.disk.journal import Record, position_of
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.trail import Trail
from fanin_service.store.mutate.changes import Change, Deltas, Revision


class Diverged(Exception):
    """A record does not fit the graph, which must be copied afresh."""


def revision_for(target: Target, graph: StoredGraph, record: Record, reserve: Callable[[int], None]) -> Revision:
    """The graph ends up described exactly as the record says, or else this raises Diverged."""
    if record.after != position_of(graph.description):
        raise Diverged
    wanted, whole = record.amended(manifest.lasting(graph.description)), dict(record.whole)
    replaced, deltas = set(whole), Deltas()
    for change, version in Change.listed_in(list(record.deltas)):
        reserve(change.growth_bytes(target, graph))
        replaced, deltas = replaced | change.replaced(graph), deltas + change.deltas(graph, version)
        graph = dataclasses.replace(graph, time=None) if graph.time != wanted.get("time") else graph
        graph = change.apply(target, graph, version)
    if whole or _essence(graph.description) != _essence(wanted):
        reserve(sum(x.nbytes for part in whole.values() for x in _arrays_in(part)))
        replaced |= set(parts.keys_of(graph.description)) - set(parts.keys_of(wanted))
        graph = redescribed(target, graph, wanted, whole)
    else:
        graph = graph.succeeded((), (), stamp=wanted["stamp"])
    if _essence(graph.description) != _essence(wanted):
        raise Diverged
    return Revision(graph, replaced, deltas)


def redescribed(
    target: Target, graph: StoredGraph, description: Document, whole: Mapping[parts.Key, Document]
) -> StoredGraph:
    """With some fields or programs replaced or gone."""
    found = parts.refitted(
        graph.placement.mapped if graph.placement else target, graph, description, whole.__getitem__, whole
    )
    has_same_rows = found.fields.keys() == graph.fields.keys() and all(key.kind != "field" for key in whole)
    return found if has_same_rows else dataclasses.replace(found, trail=Trail())


def _arrays_in(part: Document) -> list[arrays.Array]:
    return [x for x in (part.get("data"), *part.get("inputs", ())) if arrays.is_array(x)]


def _essence(description: Document) -> Document:
    """The bytes follow whether the edges have been merged."""
    return manifest.lasting(description) | {"bytes": 0, "stamp": ""}
