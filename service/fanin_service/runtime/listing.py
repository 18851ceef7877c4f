"""Programs that only list what a graph stores. The result is a reply, not workspace, so any graph can be read back."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fanin.ir import Node
from fanin_service.runtime.bindings import Bindings
from fanin_service.store.model import growth

_MOST_OUTPUTS = 3  # sources, destinations and ids


def lists_inputs(program: Sequence[Node]) -> bool:
    return all(node.op == "input" for node in program)


def lists_edges(program: Sequence[Node]) -> bool:
    return len(program) <= _MOST_OUTPUTS and all(map(_is_column_of_edges, program))


def on_host(bound: Bindings, output: Node) -> Tensor:
    """An output of a program that `lists_edges`, with no merge and no memory on the device."""
    if (column := _uncast(output)).op == "positions":
        return torch.from_numpy(np.arange(bound.count(column.rows), dtype=output.dtype))
    relation = column.args[0]
    edges = bound.graph(relation.args[0]).edges(relation.attrs["etype"])
    return torch.from_numpy(growth.ends_of(edges, column.attrs["side"]).astype(output.dtype, copy=False))


def _is_column_of_edges(output: Node) -> bool:
    if (column := _uncast(output)).op == "positions":
        return column.rows.op == "edges"
    return column.op == "endpoints" and column.args[0].op == "relation"


def _uncast(node: Node) -> Node:
    return node.args[0] if node.op == "cast" and node.dtype in ("int32", "int64") else node
