"""Finds a program's *tables*: its weights that have a row for each node, as an embedding has.

Those must grow and shrink with the nodes, so each gets a slot of its own, and the nodes as its domain.
"""

from collections.abc import Sequence
from typing import Any

from fanin import arrays
from fanin.ir import Node, make, postorder, rewrite
from fanin.ir.functions import WITHIN_ROWS


def with_tables(outputs: Sequence[Node], given: Sequence[Any]) -> tuple[tuple[Node, ...], list[Any], dict[int, str]]:
    """The program and its bindings, and the node type of each slot that holds a table."""
    bindings, slots = list(given), dict[tuple[int, str], int]()

    def is_weight(node: Node) -> bool:
        return node.op == "input" and node.attrs["slot"] < len(given) and arrays.is_array(given[node.attrs["slot"]])

    def table(weight: Node, nodes: Node) -> Node:
        slot = slots.setdefault((weight.attrs["slot"], nodes.attrs["ntype"]), len(bindings))
        bindings.extend([given[weight.attrs["slot"]]][: slot == len(bindings)])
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

    def rule(node: Node, args: list[Node]) -> Node:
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
