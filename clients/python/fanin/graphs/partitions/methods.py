"""The methods that cut a graph, and move it to the workers and back."""

from collections.abc import Callable, Mapping
from typing import Any

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.partitions.partition import Partition
from fanin.lazy.values import Value
from fanin.protocol import commands


def partition(g: GraphCore, parts: int, method: str = "ne", *, seed: int = 0, weights: Any = None) -> Partition:
    """Share the edges out evenly, so that few nodes are in several parts. The graph is not changed.

    Args:
        parts: How many parts to make, up to 1,024. For `distribute`, make one for each worker.
        method: `ne`, neighbourhood expansion, splits fewer nodes. `libra` streams the edges, and is quicker.
        seed: The same seed gives the same parts on every host.
        weights: Each edge's load, in place of 1. With several relations, a dict by relation.

    Returns:
        A `Partition`, to look at, to save or to pass to `distribute`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 1, 2, 3], [1, 0, 3, 2]))
        >>> g.partition(2)
        <fanin.Partition: 2 parts by ne, replication factor 1.00, imbalance 1.00>
    """
    g, seed = _whole(g, "partition"), arrays.as_count(seed, "partition: 'seed'")
    loads = None if weights is None else _by_relation(g, weights, "partition: 'weights'", arrays.as_array)
    command = commands.PartitionGraph(g.ref, arrays.as_count(parts, "partition: 'parts'"), method, seed, loads)
    return Partition(g, method, seed, g.client.send(command))


def distribute(g: GraphCore, partition: Any) -> None:
    """Move the graph and its fields to the workers. Its handles, Values and programs work as before.

    Args:
        partition: From `g.partition`; or a part for each edge, which with several relations is a dict.

    Examples:
        >>> g = fanin.connect(workers=2).create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.distribute(g.partition(2))
        >>> ops.copy_u_sum(g, np.array([1.0, 2.0, 4.0]))
        array([0., 1., 3.])
    """
    g = _whole(g, "distribute")
    if isinstance(partition, Partition):
        if partition.graph.ref == g.ref:
            partition.check_current()
        parts, given = partition.parts, partition.by_relation
    else:
        parts, given = None, partition
    g.client.send(commands.Distribute(g.ref, _by_relation(g, given, "distribute: 'partition'", arrays.as_ids), parts))


def undistribute(g: GraphCore) -> None:
    """Bring the graph and its fields back from the workers, to the engine's own device.

    Examples:
        >>> g = fanin.connect(workers=2).create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.distribute(g.partition(2))
        >>> g.undistribute()
        >>> g.is_distributed
        False
    """
    g = _whole(g, "undistribute")
    g.client.send(commands.Undistribute(g.ref))


def is_distributed(g: GraphCore) -> bool:
    """Whether the workers hold the graph, as they do after `distribute`.

    Examples:
        >>> fanin.connect().create_graph(([0], [1])).is_distributed
        False
    """
    return commands.is_distributed(g.describe())


def _whole(g: GraphCore, action: str) -> GraphCore:
    if g.is_block:
        raise InvalidArgument(f"this is a block of a sample; {action} the graph that it came from")
    if g.is_view:
        raise InvalidArgument(f"this is a view of some relations; {action} the graph that it came from")
    return g


def _by_relation(
    g: GraphCore, given: Any, label: str, convert: Callable[[Any, str], arrays.Array]
) -> list[arrays.Array]:
    etypes = g.canonical_etypes
    if not isinstance(given, Mapping) and len(etypes) > 1:
        raise InvalidArgument(f"{label} needs rows for each of {quote(etypes)}; pass a dict by relation")
    found = (
        {g.to_canonical_etype(key): x for key, x in given.items()} if isinstance(given, Mapping) else {etypes[0]: given}
    )
    if missing := [etype for etype in etypes if etype not in found]:
        raise InvalidArgument(f"{label} has no entry for {quote(missing[0])}")
    return [convert(x.numpy() if isinstance(x := found[etype], Value) else x, label) for etype in etypes]
