"""Runs message, reduce and apply functions on a block: built-ins, traced Python, or `fanin.eager`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanin import fn
from fanin import functional as F
from fanin.errors import InvalidArgument, quote
from fanin.graphs.passing import bucketing
from fanin.graphs.passing.blocks import Block, Fields, node_ids
from fanin.graphs.passing.bucketing import Eager
from fanin.graphs.passing.call import Call, existing, mapped
from fanin.graphs.passing.tracing import trace
from fanin.ir import Node, build, make
from fanin.lazy import values
from fanin.lazy.builder import Builder, Expression
from fanin.lazy.values import Value

_ADVICE = "Wrap it in fanin.eager(...) to run it in this process, on real arrays"


@dataclass
class EdgeBatch:
    src: Mapping[str, Any]
    dst: Mapping[str, Any]
    data: Mapping[str, Any]
    ids: Mapping[str, Any]
    canonical_etype: tuple[str, str, str]
    batch_size: Callable[[], int]

    def edges(self) -> tuple[Any, Any, Any]:
        return self.ids["src"], self.ids["dst"], self.ids["edge"]

    def __len__(self) -> int:
        return self.batch_size()


@dataclass
class NodeBatch:
    data: Mapping[str, Any]
    mailbox: Mapping[str, Any] | None
    ids: Mapping[str, Any]
    ntype: str
    batch_size: Callable[[], int]

    def nodes(self) -> Any:
        return self.ids["node"]

    def __len__(self) -> int:
        return self.batch_size()


def send(call: Call, block: Block, function: Any) -> dict[str, Value]:
    """A value for each edge, by name."""
    if builtins := _builtins(function, fn.Message, "message"):
        return {each.out: _message(block, each) for each in builtins}
    fields, edges = [*(block.on_edges(target) for target in "uve"), block.edge_ids()], block.domain("edge")
    if isinstance(function, Eager):
        fields = [bucketing.fetched(call, each) for each in fields]
    src, dst, data, ids = fields
    return _run(call, function, EdgeBatch(src, dst, data, ids, call.graph.types.name(block.etype), edges.count), edges)


def receive(call: Call, block: Block, messages: Fields, function: Any) -> dict[str, Value]:
    """A value for each destination, by name. One with no messages gets 0, or from a Python function its initial row."""
    messages, nodes = existing(messages, "message"), block.domain("dst")
    ids, ntype = node_ids(nodes, block.receivers), call.graph.types.name(block.etype[2])
    if builtins := _builtins(function, fn.Reduce, "reduce"):
        return {
            each.out: values.across_edges(block.walked(messages[each.message], "dst"), each.reducer)
            for each in builtins
        }
    if isinstance(function, Eager):

        def batch(count: int, by_node: Any, by_edge: Any) -> NodeBatch:
            return NodeBatch(by_node(block.dst), by_edge(messages), by_node(ids), ntype, lambda: count)

        found = bucketing.by_degree(call, block, "dst", lambda *parts: _named(function, function(batch(*parts))), False)
    else:
        mailbox = mapped(messages, lambda x: block.walked(x, "dst", is_mailbox=True))
        results = _run(call, function, NodeBatch(block.dst, mailbox, ids, ntype, nodes.count), nodes)
        found = {name: _zero_if_no_messages(block, x) for name, x in results.items()}
    for name, x in found.items():
        if (initial := call.initial(block.etype[2], name, x, nodes)) is not None:
            found[name] = values.combine("where", [block.has_edges(), x, initial], _where)
    return found


def _where(*operands: Node) -> Node:
    return make("where", *build.with_rank(operands))


def _zero_if_no_messages(block: Block, x: Value) -> Value:
    is_bare = x.node.op == "reduce" and x.node.args[1].op == block.relation.node.op
    return x.with_node(x.node.with_args(x.node.args, empty="0.0")) if is_bare else zero_unless(block.has_edges(), x)


def apply(call: Call, ntype: str, fields: Fields, chosen: Value | None, function: Any) -> dict[str, Value]:
    """A value for each node of a type, or for each of the chosen ones."""
    _require_callable(function, "apply")
    nodes = call.domain(ntype) if chosen is None else call.expression(lambda builder: builder.adopt(chosen).rows)
    data, ids = (
        bucketing.fetched(call, x) if isinstance(function, Eager) else x for x in (fields, node_ids(nodes, chosen))
    )
    return _run(call, function, NodeBatch(data, None, ids, call.graph.types.name(ntype), nodes.count), nodes)


def apply_to_groups(call: Call, block: Block, side: str, function: Any) -> dict[str, Value]:
    """A value for each edge, from a function that sees each node's edges along its second axis."""
    _require_callable(function, "apply")
    fields = [*(block.on_edges(target) for target in "uve"), block.edge_ids()]
    if isinstance(function, Eager):

        def batch(count: int, by_node: Any, by_edge: Any) -> EdgeBatch:
            src, dst, data, ids = map(by_edge, fields)
            return EdgeBatch(src, dst, data, ids, block.etype, lambda: count)

        return bucketing.by_degree(call, block, side, lambda *parts: _named(function, function(batch(*parts))), True)
    src, dst, data, ids = (mapped(each, lambda x: block.walked(x, side, is_mailbox=True)) for each in fields)
    results = _named(
        function, trace(function, _ADVICE, EdgeBatch(src, dst, data, ids, block.etype, block.domain(side).count))
    )

    def by_edge(relation: Node, x: Node) -> Node:
        if x.shape[:1] != (1,) or x.domain not in (relation.domain, relation.end(side)):
            raise InvalidArgument("group_apply_edges: each result needs the shape (nodes, degree, ...)")
        x = build.reshape(x, x.shape[1:])
        return x if x.domain is relation.domain else build.gather(x, relation, side)

    return {name: values.apply_to(by_edge, block.relation, values.value(x).unwalked()) for name, x in results.items()}


def zero_unless(condition: Value, x: Value) -> Value:
    def body(keep: Node, rows: Node) -> Node:
        return make("where", *build.with_rank([keep, rows]), build.constant(0, rows.dtype))

    return values.combine("where", [condition, x], body)


def _run(call: Call, function: Any, batch: EdgeBatch | NodeBatch, domain: Expression) -> dict[str, Value]:
    results = _named(function, function(batch) if isinstance(function, Eager) else trace(function, _ADVICE, batch))
    for name, x in results.items():
        if isinstance(x, Value) and x.walk:
            raise InvalidArgument(f"the result {quote(name)} still has a row for each message; reduce its axis 1")
    return {name: call.rows(x, f"the result {quote(name)}", domain) for name, x in results.items()}


def _named(function: Any, results: Any) -> Mapping[str, Any]:
    if not isinstance(results, Mapping):
        name = getattr(function, "__name__", "a function")
        raise InvalidArgument(f"{name} returned {quote(results)}; return a dict by field name")
    return results


def _builtins(function: Any, kind: type, what: str) -> Sequence[Any]:
    listed = function if isinstance(function, list | tuple) else [function]
    if listed and all(isinstance(each, kind) for each in listed):
        return listed
    _require_callable(function, what)
    return ()


def _require_callable(function: Any, what: str) -> None:
    if not callable(function):
        choices = "a function" if what == "apply" else f"a function, a built-in {what} function or a list of built-ins"
        raise InvalidArgument(f"the {what} function is {quote(function)}; pass {choices}")


def _message(block: Block, message: fn.Message) -> Value:
    operands = [block.on_edges(target)[field] for target, field in message.operands]
    if len(operands) == 1:
        return operands[0]
    labels = [quote(field) for _, field in message.operands]
    return values.apply_to(lambda lhs, rhs: fn.combine(message.op, (labels[0], lhs), (labels[1], rhs)), *operands)


CROSS_REDUCERS = ("sum", "mean", "max", "min", "stack")


def across_relations(call: Call, ntype: str, parts: Sequence[tuple[Block, Value]], reducer: Any) -> Value:
    """Combines each relation's result for one node type."""
    rows = [x for _, x in parts]
    if isinstance(reducer, Eager):
        return call.rows(reducer(list(call.fetch(rows))), "the result of 'cross_reducer'", call.domain(ntype))
    if callable(reducer):
        combined = trace(reducer, _ADVICE, rows)
        if not isinstance(combined, Value):
            raise InvalidArgument(
                f"multi_update_all: 'cross_reducer' returned {quote(combined)}; return a value by node"
            )
        return combined
    if reducer == "stack":
        return F.cat([x.unsqueeze(1) for x in rows], 1)
    if reducer in ("sum", "mean"):
        total = values.combine("multi_update_all", rows, lambda *nodes: build.add_all(build.promote(nodes)))
        return total / len(rows) if reducer == "mean" else total
    return _best(parts, reducer)


def _best(parts: Sequence[tuple[Block, Value]], reducer: str) -> Value:
    """Each relation's result is one message to its node, so ties and NaN go as they do among edges."""
    builder = Builder()
    rows = build.promote([builder.adopt(x) for _, x in parts])
    nodes, shapes = rows[0].rows, {x.shape for x in rows}
    if len(shapes) > 1:
        raise InvalidArgument(f"multi_update_all: the relations' results have rows of shapes {quote(sorted(shapes))}")
    # A max or min over no edges is left out, by being the worst there is. Any other result counts, as 0.
    optional = [x.node.op == "reduce" and x.node.attrs["reducer"] in ("max", "min") for _, x in parts]
    arrivals = [builder.adopt(block.has_edges()) for block, _ in parts]
    worst = -math.inf if reducer == "max" else math.inf
    messages = [
        build.where(has, x, worst) if skip else x for has, x, skip in zip(arrivals, rows, optional, strict=True)
    ]
    owners = make("index", build.join_rows([make("positions", nodes)] * len(rows)), nodes, label="the relations")
    best = build.reduce(build.join_rows(messages), owners, reducer)
    if all(optional):
        best = build.where(build.add_all([build.cast(has, "float32") for has in arrivals]), best, 0)
    return values.lazy(builder, best)
