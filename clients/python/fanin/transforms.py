"""New graphs from stored ones, made where they live. The originals are left as they are."""

import contextlib
import numbers
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from fanin import commands, values
from fanin.builder import Builder
from fanin.dynamo import opaque
from fanin.errors import FaninError, InvalidArgument, quote, require_choice
from fanin.frames import FieldReader
from fanin.graphs import Graph
from fanin.ir import build
from fanin.ir.rules import EdgeType
from fanin.scopes import DELETED


def derive(operation: str, graphs: Sequence[Graph], **options: Any) -> Graph:
    first, builder = graphs[0], Builder()
    for graph in graphs:
        builder.graph(graph)  # checks that they share an engine
    parts = [commands.GraphPart(graph.ref, graph.canonical_etypes if graph.is_view else None) for graph in graphs]
    result = first.client.handle(first.client.send(commands.DeriveGraph(operation, parts, **options)), first.made_on)
    return _with_private(result, first, {})


@contextlib.contextmanager
def deleted_on_failure(graph: Graph) -> Iterator[Graph]:
    try:
        yield graph
    except BaseException:
        with contextlib.suppress(FaninError):
            graph.delete()
        raise


@opaque
def reverse(g: Graph, copy_ndata: bool = True, copy_edata: bool = False) -> Graph:
    """The graph with each edge turned round, under the same id. It shares the original's memory."""
    result = derive("reverse", [g], copy_ndata=copy_ndata, copy_edata=copy_edata)
    kept = {key: x for key, x in _private(g).items() if (copy_ndata if isinstance(key[0], str) else copy_edata)}
    return _with_private(result, g, {(f if isinstance(f, str) else f[::-1], name): x for (f, name), x in kept.items()})


@opaque
def add_self_loop(
    g: Graph,
    edge_feat_names: Sequence[str] | None = None,
    fill_data: float | str = 1.0,
    etype: str | EdgeType | None = None,
) -> Graph:
    """The graph with one more edge from each node to itself, after the existing edges.

    Args:
        edge_feat_names: The edge fields that get `fill_data`. The others get 0. By default, all.
        fill_data: A number, or the `sum`, `mean`, `max` or `min` of the field over the node's in-edges.
    """
    if not isinstance(fill_data, numbers.Real):
        require_choice("add_self_loop: 'fill_data'", fill_data, build.REDUCERS)
    etype = g.to_canonical_etype(etype)

    def extended(name: str, field: Any) -> Any:
        builder = Builder()
        relation = g.relation(builder, etype)
        old = builder.operand(field, f"the field {quote(name)}", relation.domain)
        fill = fill_data if edge_feat_names is None or name in edge_feat_names else 0
        if isinstance(fill, str):
            loops = build.cast(build.reduce(old, relation, fill), old.dtype)
        else:
            loops = build.expand(build.constant(fill, old.dtype), relation.dst, old.shape)
        return values.finish(builder, [build.join_rows([old, loops])])[0]

    with deleted_on_failure(derive("add_self_loop", [g], etype=etype)) as result:
        _with_private(result, g, {key: x for key, x in _private(g).items() if key[0] != etype})
        reader = FieldReader(g)
        names = [
            n
            for n in reader.names(etype)
            if g.scopes.permanent is not None or (etype, n) not in (g.scopes.fields or ())
        ]
        result.edges[etype].data.update({name: extended(name, reader.read(etype, name)) for name in names})
        return result


@opaque
def batch(graphs: Sequence[Graph]) -> Graph:
    """One graph that holds the given ones side by side, with their fields. Their types and fields must match."""
    if not isinstance(graphs, list | tuple) or not graphs or not all(isinstance(graph, Graph) for graph in graphs):
        raise InvalidArgument(f"batch: 'graphs' is {quote(graphs)}; pass a list of one or more graphs")
    fields = [_private(graph) for graph in graphs]
    for position, each in enumerate(fields):
        if differences := _schema(each) ^ _schema(fields[0]):
            raise InvalidArgument(f"batch: graphs 0 and {position} differ in {quote(sorted(differences))}")
    joined = {key: sys.modules["torch"].cat([each[key] for each in fields]) for key in fields[0]}
    return _with_private(derive("batch", graphs), graphs[0], joined)


def _private(g: Graph) -> dict[Any, Any]:
    """The fields of a graph from `fanin.graph`, which a derived graph takes along. A scope's fields stay behind."""
    fields = g.scopes.fields if g.scopes.permanent is not None else None
    return {key: x for key, x in (fields or {}).items() if x is not DELETED and key[0] in g.frames}


def _schema(fields: dict[Any, Any]) -> set[str]:
    return {f"{name}: {x.dtype}{list(x.shape[1:])} on {frame}" for (frame, name), x in fields.items()}


def _with_private(result: Graph, original: Graph, fields: dict[Any, Any]) -> Graph:
    if original.scopes.permanent is not None:
        result.scopes.permanent = fields
    return result
