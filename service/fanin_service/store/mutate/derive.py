"""Graphs made from stored ones. Stored tensors never change, so a result shares whatever it can."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import BIPARTITE, HOMOGENEOUS, DeriveGraph, Frame, check_count
from fanin_kernels.launch import sparse
from fanin_kernels.structure import device_structure
from fanin_kernels.targets.devices import select_target
from fanin_kernels.targets.target import Target
from fanin_service.store.model import growth
from fanin_service.store.model.field import Field
from fanin_service.store.model.footprint import Reserve
from fanin_service.store.model.graph import StoredGraph, Structure, new_identity
from fanin_service.store.model.idempotency import IdempotencyKeys
from fanin_service.store.model.ingest import check_batch
from fanin_service.store.model.placement import not_yet
from fanin_service.store.model.relation import Relation


def derive(
    target: Target, command: DeriveGraph, graphs: Sequence[StoredGraph], reserve: Reserve, defer: bool
) -> StoredGraph:
    """The graph that `command` makes of `graphs`.

    Args:
        reserve: Told the bytes of a product or a sum as they are counted, in one or more parts. It may raise.
        defer: Leaves one side of a new relation to be sorted when it is first needed.
    """
    require_choice("'operation'", command.operation, _OPERATIONS)
    operation, count = _OPERATIONS[command.operation]
    if not graphs or count not in (None, len(graphs)):
        raise InvalidArgument(f"{command.operation} takes {count or 'one or more'} graphs, not {len(graphs)}")
    if placement := next(filter(None, (graph.placement for graph in graphs)), None):
        if command.operation not in ("reverse", "add_self_loop"):
            raise not_yet({"product": "csrmm", "sum": "csrsum"}.get(command.operation, command.operation))
        target = placement.mapped
    parts = [_only(graph, part.etypes) for graph, part in zip(graphs, command.graphs, strict=True)]
    if (command.ndata, command.edata) != (None, None):
        parts = [
            dataclasses.replace(g, fields={k: f for k, f in g.fields.items() if command.keeps(*k)}) if g.fields else g
            for g in parts
        ]
    result = operation(target, command, reserve, *parts)
    # The other operations share relations, which are as their graph left them.
    if command.operation in ("batch", "product", "sum"):
        for etype in result.relations:
            result.relation(etype).for_storing(defer)
    name, graph_id = new_identity(command.name)
    return dataclasses.replace(
        result,
        name=name,
        id=graph_id,
        version=1,
        relations=dict(sorted(result.relations.items())),
        fields={key: field.as_of(1) for key, field in result.fields.items()},
        structure=Structure(),
        programs={},
        idempotency_keys=IdempotencyKeys(),
        is_strict=False,
        revision=min(1, result.revision),  # it may share a field that is yet to be merged
        renumbered=0,
        nodes_renumbered=0,
        placement=placement and placement.for_relations(result.relations, turned=command.operation == "reverse"),
    )


def _only(graph: StoredGraph, etypes: Sequence[EdgeType] | None) -> StoredGraph:
    if etypes is None:
        return graph
    frames: set[Frame] = {*etypes, *(ntype for src, _, dst in etypes for ntype in (src, dst))}
    return dataclasses.replace(
        graph,
        relations={etype: graph.edges(etype) for etype in etypes},
        keys={ntype: keys for ntype, keys in graph.keys.items() if ntype in frames},
        num_nodes={ntype: count for ntype, count in graph.num_nodes.items() if ntype in frames},
        fields={key: field for key, field in graph.fields.items() if key[0] in frames},
    )


def _reverse(target: Target, command: DeriveGraph, reserve: Reserve, graph: StoredGraph) -> StoredGraph:
    def turned(frame: Frame) -> Frame:
        return frame if isinstance(frame, str) else frame[::-1]

    return dataclasses.replace(
        graph,
        # Both graphs would otherwise sort, and keep, a side that was still waiting.
        relations={etype[::-1]: graph.relation(etype).with_both_sides().reversed() for etype in graph.relations},
        fields={(turned(frame), name): field for (frame, name), field in graph.fields.items()},
        batch_sizes={turned(frame): sizes for frame, sizes in graph.batch_sizes.items()},
    )


def _add_self_loop(target: Target, command: DeriveGraph, reserve: Reserve, graph: StoredGraph) -> StoredGraph:
    etype = command.etype or _sole_relation("add_self_loop", graph)[0]
    relation = graph.relation(etype)
    if etype[0] != etype[2]:
        raise InvalidArgument(f"add_self_loop: {quote(etype)} joins two node types, so it can have no loops")
    count = graph.count(etype[0])
    is_small = target.plans_on_host(count + relation.num_edges)
    nodes = device_structure.steps(select_target("cpu") if is_small else target, count)
    loops = Relation.from_endpoints(target, relation.counts, {"src": nodes, "dst": nodes})
    looped = Relation.joined(relation.counts, [relation, loops]).with_both_sides()
    fields = dict(graph.fields)
    for frame, name in graph.fields:
        if frame == etype:
            filled = arrays.with_filled_rows(fields[etype, name].tensor, count, command.fill_for(name), name)
            fields[etype, name] = Field(target.put(arrays.to_torch(filled)), 1)
    return dataclasses.replace(graph, relations={**graph.relations, etype: looped}, fields=fields, batch_sizes={})


def _batch(target: Target, command: DeriveGraph, reserve: Reserve, *graphs: StoredGraph) -> StoredGraph:
    first = graphs[0]
    members = sum(len(next(iter(graph.batch_sizes.values()))) if graph.batch_sizes else 1 for graph in graphs)
    check_batch(members, len(first.num_nodes) + len(first.relations))
    for position, graph in enumerate(graphs):
        if graph.schema != first.schema:
            raise InvalidArgument(
                f"batch: graphs 0 and {position} differ in {quote(sorted(graph.schema ^ first.schema))}"
            )
    sizes: dict[Frame, list[int]] = {ntype: [graph.num_nodes[ntype] for graph in graphs] for ntype in first.num_nodes}
    starts = {ntype: list(itertools.accumulate(each, initial=0)) for ntype, each in sizes.items()}
    num_nodes = {ntype: starts[ntype].pop() for ntype in first.num_nodes}
    sizes |= {etype: [graph.relations[etype].num_edges for graph in graphs] for etype in first.relations}
    if members > len(graphs):
        sizes = {frame: [n for g in graphs for n in g.batch_sizes.get(frame, [g.count(frame)])] for frame in sizes}

    def relation(etype: EdgeType) -> Relation:
        ends, parts = {"src": etype[0], "dst": etype[2]}, [growth.whole(graph.relations[etype]) for graph in graphs]
        counts = {side: num_nodes[ntype] for side, ntype in ends.items()}
        return Relation.joined(counts, parts, {side: starts[ntype] for side, ntype in ends.items()})

    def field(key: tuple[Frame, str]) -> Field:
        parts = [graph.fields[key].tensor for graph in graphs]
        return Field(torch.cat(parts, out=target.empty([sum(sizes[key[0]]), *parts[0].shape[1:]], parts[0].dtype)), 1)

    return dataclasses.replace(
        first,
        num_nodes=num_nodes,
        relations={etype: relation(etype) for etype in first.relations},
        fields={key: field(key) for key in first.fields},
        keys={},
        batch_sizes=sizes,
    )


def _product(
    target: Target, command: DeriveGraph, reserve: Reserve, left: StoredGraph, right: StoredGraph
) -> StoredGraph:
    (_, a), (_, b) = _sole_relation("csrmm", left), _sole_relation("csrmm", right)
    counts = {"src": a.counts["src"], "dst": b.counts["dst"]}
    if a.counts["dst"] != b.counts["src"]:
        raise InvalidArgument(f"csrmm: 'a' has {a.counts['dst']} destinations, but 'b' has {b.counts['src']} sources")
    is_square = counts["src"] == counts["dst"]
    if command.num_vtypes == 1 and not is_square:
        raise InvalidArgument(f"csrmm: 'num_vtypes' is 1, but the product is {counts['src']} by {counts['dst']}")
    pattern = sparse.product_pattern(target, _csr(a), _csr(b), counts["dst"], reserve)
    return _matrix(target, left, counts, pattern, is_square and command.num_vtypes != 2)


def _sum(target: Target, command: DeriveGraph, reserve: Reserve, *graphs: StoredGraph) -> StoredGraph:
    etypes, terms = zip(*(_sole_relation("csrsum", graph) for graph in graphs), strict=True)
    counts = terms[0].counts
    for position, term in enumerate(terms):
        if term.counts != counts:
            shapes = [f"{each['src']} by {each['dst']}" for each in (term.counts, counts)]
            raise InvalidArgument(f"csrsum: 'graphs[{position}]' is {shapes[0]}, but 'graphs[0]' is {shapes[1]}")
    # The identity times all the edges sorts them and drops the repeats.
    steps = device_structure.steps(target, counts["src"] + 1)
    every_edge = Relation.joined(counts, terms)
    pattern = sparse.product_pattern(target, (steps, steps[:-1]), _csr(every_edge), counts["dst"], reserve)
    return _matrix(target, graphs[0], counts, pattern, etypes[0][0] == etypes[0][2])


def _sole_relation(name: str, graph: StoredGraph) -> tuple[EdgeType, Relation]:
    if len(graph.relations) != 1:
        raise InvalidArgument(f"{name} needs a graph of one relation, but got {quote(list(graph.relations))}")
    return next((etype, graph.relation(etype)) for etype in graph.relations)


def _csr(relation: Relation) -> tuple[Tensor, Tensor]:
    rows = relation.adjacency("src")
    return rows.offsets, rows.neighbours


def _matrix(
    target: Target, like: StoredGraph, counts: Mapping[str, int], pattern: tuple[Tensor, Tensor], one_type: bool
) -> StoredGraph:
    (offsets, columns), etype = pattern, HOMOGENEOUS if one_type else BIPARTITE
    check_count(len(columns), "the number of edges")
    relation = Relation.from_csr(target, counts, offsets, columns)
    num_nodes = {etype[0]: counts["src"], etype[2]: counts["dst"]}
    return StoredGraph(like.name, like.id, like.device, like.id_dtype, num_nodes, {etype: relation})


# Each operation, and how many graphs it takes.
_OPERATIONS: dict[str, tuple[Callable[..., StoredGraph], int | None]] = {
    "reverse": (_reverse, 1),
    "add_self_loop": (_add_self_loop, 1),
    "batch": (_batch, None),
    "product": (_product, 2),
    "sum": (_sum, None),
}
