"""Finds a program's *tables*: its weights that have a row for each node, as an embedding has.

Those must grow and shrink with the nodes, so each gets a slot of its own, and the nodes as its domain.
"""

from collections.abc import Sequence
from typing import Any

from fanin import arrays
from fanin.ir import Node, build, dtypes, make, postorder, rewrite
from fanin.ir.functions import WITHIN_ROWS


def with_tables(outputs: Sequence[Node], given: Sequence[Any]) -> tuple[tuple[Node, ...], list[Any], dict[int, str]]:
    """The program and its bindings, and the node type of each slot that holds a table."""
    bindings, slots = list(given), dict[tuple[int, str], int]()

    def is_weight(node: Node) -> bool:
        return (
            node.op == "input" and node.attrs["slot"] < len(bindings) and arrays.is_array(bindings[node.attrs["slot"]])
        )

    def table(weight: Node, nodes: Node) -> Node:
        slot = slots.setdefault((weight.attrs["slot"], nodes.attrs["ntype"]), len(bindings))
        bindings.extend([bindings[weight.attrs["slot"]]][: slot == len(bindings)])
        shape = weight.shape if weight.domain else weight.shape[1:]
        return make("input", nodes, **weight.attrs | {"slot": slot, "shape": shape})

    def on_nodes(x: Node, nodes: Node) -> Node | None:
        """A value with rows of its own, if each comes from the same row of some weights."""
        steps = postorder([x], lambda node: [arg for arg in node.args if arg.domain is x.domain and arg is not x.rows])
        if x.rows.op != "rows" or not all(node.op in WITHIN_ROWS or is_weight(node) for node in steps):
            return None
        moved: dict[Node, Node] = {}
        for node in steps:
            moved[node] = (
                table(node, nodes) if is_weight(node) else node.with_args([moved.get(a, a) for a in node.args])
            )
        return moved[x]

    def looked_up(node: Node, weight: Node, index: Node) -> Node:
        """Fixed ids give a table. An id from the graph that is beyond the weights, as a new node's is, gives 0."""
        ids, count = index.args[0], len(rows := bindings[weight.attrs["slot"]])
        if count and ids.rows.op in ("nodes", "edges"):
            is_known = build.apply("lt", ids := build.cast(ids, "int64"), count)
            inside = make("where", is_known, ids, build.constant(0, "int64"))
            found = node.with_args([weight, index.with_args([inside, *index.args[1:]])])
            return build.where(is_known, found, 0)
        if is_weight(ids):
            chosen = arrays.to_torch(bindings[ids.attrs["slot"]]).long()
            if ((chosen >= 0) & (chosen < count)).all():
                bindings.append((rows := arrays.to_torch(rows).detach())[chosen.to(rows.device)])
                return make("input", ids.rows, **weight.attrs | {"slot": len(bindings) - 1, "shape": node.shape})
        return node.with_args([weight, index])

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op == "gather" and args[1].op == "index" and args[0].rows.op == "rows" and node.dtype in dtypes.FLOATS:
            return looked_up(node, *args) if is_weight(args[0]) else node.with_args(args)
        if node.op in ("input", "as_rows", "align") and node.domain and node.rows.op == "nodes":
            if is_weight(weight := args[0] if node.op == "as_rows" else node):
                return table(weight, node.rows)
            if node.op == "align" and (moved := on_nodes(args[0], node.rows)):
                return moved
        return node.with_args(args)

    outputs = rewrite(outputs, rule)
    read = {node.attrs["slot"] for node in postorder(outputs) if node.op == "input"}
    bindings = [0 if arrays.is_array(x) and slot not in read else x for slot, x in enumerate(bindings)]
    return outputs, bindings, {slot: ntype for (_, ntype), slot in slots.items()}


def on_edges(outputs: Sequence[Node], bindings: Sequence[Any]) -> bool:
    """Whether some weights have a row for each edge. Those are not tables, and go by the edges' ids."""
    for node in postorder(outputs):
        if node.op in ("input", "as_rows", "align") and node.domain and node.rows.op == "edges":
            if node.op == "input" and arrays.is_array(bindings[node.attrs["slot"]]):
                return True
            if node.op == "as_rows" or (node.op == "align" and node.args[0].rows.op == "rows"):
                return True
    return False
