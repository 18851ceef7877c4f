"""Builds the step that asks a value for some rows as of a time, or on a sample."""

import json
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument
from fanin.ir import Node, build, make, query_rules
from fanin.lazy.builder import Builder, Expression
from fanin.protocol import commands, descriptions, drawing, node_keys, times


def rows_at(builder: Builder, value: Expression, nodes: Any, as_of: Any, window: Any, seed: Any, **how: Any) -> Node:
    """`how` has the fanout, the strategy, `prob` and `inclusive`."""
    whole = builder.adopt(value)
    if whole.domain is None or whole.domain.op != "nodes" or builder.client is None:
        raise InvalidArgument(
            "at: the value needs a row for each node of a graph; pass it whole, with no rows selected"
        )
    ref, ntype = builder.bindings[whole.rows.args[0].attrs["slot"]], whole.rows.attrs["ntype"]
    assert isinstance(ref, commands.GraphRef)
    description = builder.describe(ref)
    if nodes is not None and not isinstance(nodes, Expression):
        nodes = node_keys.listed(nodes, "'nodes'")
        if descriptions.entry_of(description, ntype)["keyed"]:
            nodes = builder.client.send(commands.FindNodes(ref, ntype, nodes))["positions"]
    ids = make("positions", whole.rows) if nodes is None else builder.ids(nodes, "'nodes'")

    unit, moments = descriptions.time_unit(description), query_rules.absent()
    if as_of is not None:
        if description.get("time") is None:
            raise InvalidArgument("'as_of' needs times, but the graph has none; name their field with set_time")
        given = as_of if isinstance(as_of, Expression) else times.instants(as_of, unit, "'as_of'")
        is_one = not (given.node.domain if isinstance(given, Expression) else given.ndim)
        moments = builder.parameter(given, "'as_of'") if is_one else builder.operand(given, "'as_of'", ids.rows)
        moments = build.detach(moments) if isinstance(given, Expression) else moments
    length, number = times.duration(window, unit), drawing.seed_of(seed)
    if not isinstance(number, int) or not -(2**63) <= number < 2**64:
        raise InvalidArgument(f"'seed' is {number}; pass an integer of 64 bits")
    numbers = [
        query_rules.absent() if x is None else builder.parameter(np.array(x), label)
        for x, label in ((length, "'window'"), (number - 2**64 * (number >= 2**63), "'seed'"))
    ]
    how["fanout"] = drawing.fanout_of(how["fanout"])
    drawing.arguments(how["strategy"], how["prob"], None, None, None, None)
    try:
        leaves = [
            builder.adopt(Expression(leaf, value.bindings, value.client)) for leaf in query_rules.leaves(value.node)
        ]
        return make("at", ids, moments, *numbers, *leaves, body=value.node, how=json.dumps(how), wrt=())
    except InvalidArgument as error:
        raise InvalidArgument(f"at: {error}") from None
