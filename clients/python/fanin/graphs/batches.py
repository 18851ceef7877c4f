"""Declaring by hand that a graph is a batch. The sizes belong to the handle, and are not stored with the graph."""

from collections.abc import Callable
from typing import Any

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import by_type
from fanin.protocol.commands import Frame


def set_batch_num_nodes(g: GraphCore, val: Any) -> None:
    """Treat the nodes as those of a batch, for readouts and pooling, as after a transform that forgets the batch.

    The sizes belong to this handle and its copies. `fanin.unbatch` needs `set_batch_num_edges` too.

    Args:
        val: How many nodes each graph has, in turn. With several node types, a dict by type.

    Examples:
        >>> g = fanin.graph(([0, 2], [1, 4]))
        >>> g.set_batch_num_nodes([2, 3])
        >>> fanin.sum_nodes(g, torch.ones(5))
        tensor([2., 3.])
    """
    _set(g, "set_batch_num_nodes", val, g.types.node)


def set_batch_num_edges(g: GraphCore, val: Any) -> None:
    """Like `set_batch_num_nodes`, for the edges.

    Args:
        val: How many edges each graph has, in turn. With several relations, a dict by relation.

    Examples:
        >>> g = fanin.graph(([0, 2], [1, 4]))
        >>> g.set_batch_num_nodes([2, 3])
        >>> g.set_batch_num_edges([1, 1])
        >>> fanin.unbatch(g)[1].edges()
        (tensor([0]), tensor([2]))
    """
    _set(g, "set_batch_num_edges", val, g.types.relation)


def _set(g: GraphCore, name: str, given: Any, resolve: Callable[[Any], Frame]) -> None:
    reader, sizes = FieldReader(g), dict[Frame, list[int]]()
    for frame, each in by_type(given, resolve).items():
        own = sizes[frame] = arrays.as_ids(each, f"{name}: 'val'").tolist()
        if min(own, default=-1) < 0 or sum(own) != reader.count(frame):
            raise InvalidArgument(
                f"{name}: {quote(own)} does not share out the {reader.count(frame)} rows of {quote(frame)}; "
                "pass a count for each graph"
            )
    if len(counts := sorted(set(map(len, sizes.values())))) > 1:
        raise InvalidArgument(f"{name}: the types are shared among {counts[0]} and {counts[1]} graphs; use one number")
    g._sizes = {**g._sizes, **sizes}
