"""A layered sample of a graph: layers of nodes, and a block of edges from each layer to the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fanin import arrays
from fanin.base import ALL, NID, is_all
from fanin.errors import Conflict, InvalidArgument, NotFound, quote
from fanin.graphs.field_views import Fields
from fanin.graphs.graph_types import Relation
from fanin.graphs.members import Members
from fanin.lazy import evaluation, values
from fanin.lazy.builder import Builder
from fanin.protocol import node_keys
from fanin.protocol.commands import Frame
from fanin.sampling.samples import Sample, seeds_of

if TYPE_CHECKING:
    from fanin.handles import Graph


class _Place(NamedTuple):
    """One field of one layer or block."""

    ours: Fields
    frame: Frame  # the parent's
    ids: np.ndarray  # in the parent
    name: str


class NodeFlow:
    """A layered sample of a graph, for training on mini-batches. `Graph.node_flow` makes one.

    Layer 0 is the input, and the last layer is the distinct seeds, or every seed if each has its own time. A layer or a
    block may be counted from the end, as -1. A node of a layer is named by its position among those of its type in that
    layer. Fields are held here, with their gradients, and are never stored.

    Attributes:
        parent: The graph that was sampled.
        blocks: Block i is a bipartite `Graph` from layer i to layer i + 1, whose first sources are its destinations.
            The layers of `fanin.nn` take it in place of a graph.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> flow = g.node_flow([2], fanout=[-1])
        >>> flow.copy_from_parent()
        >>> ops.copy_u_sum(flow.blocks[0], flow.layers[0].data["x"])
        array([3.])
    """

    def __init__(self, sample: Sample) -> None:
        self.parent, self._sample = sample.parent, sample
        self._is_typed = len(sample.nodes) > 1 or len(sample.edges) > 1
        self.blocks = sample.blocks(sample.client_for_blocks(prefers_local=False), self._is_typed)

    def __repr__(self) -> str:
        sizes = " -> ".join(f"{self.layer_size(i):,}" for i in range(self.num_layers))
        return f"<fanin.NodeFlow: layers of {sizes} nodes>"

    @property
    def num_layers(self) -> int:
        """How many layers of nodes it has, which is one more than its blocks.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[5, 5]).num_layers
            3
        """
        return len(self.blocks) + 1

    @property
    def num_blocks(self) -> int:
        """How many blocks of edges it has, which is one for each fanout.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[5, 5]).num_blocks
            2
        """
        return len(self.blocks)

    @property
    def layers(self) -> list[Members]:
        """The layers. `flow.layers[i].data` holds one's fields, among them its parent's positions as `fanin.NID`.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1])
            >>> flow.layers[0].data[fanin.NID]
            array([2, 0, 1])
        """
        return [Members(self._layer_data(i)) for i in range(self.num_layers)]

    def layer_size(self, layer_id: int, ntype: str | None = None) -> int:
        """How many nodes the layer `layer_id` has: of the type `ntype`, or by default of all.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).layer_size(0)
            3
        """
        ntypes = self._sample.nodes if ntype is None else [self._ntype(ntype)]
        return sum(self._sample.nodes[each]["sizes"][self._layer(layer_id)] for each in ntypes)

    def block_size(self, block_id: int, etype: Relation = None) -> int:
        """How many edges the block `block_id` has: of the relation `etype`, or by default of all.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).block_size(0)
            2
        """
        etypes = self._sample.edges if etype is None else [self._etype(etype)]
        return sum(len(self._sample.edges[each][self._block(block_id)]["edge_ids"]) for each in etypes)

    def layer_parent_nid(self, layer_id: int, ntype: str | None = None) -> arrays.Array:
        """The position in the parent of each node of the layer `layer_id`. With several types, name one as `ntype`.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).layer_parent_nid(0)
            array([2, 0, 1])
        """
        return self.parent.as_ours(self._ids(self._ntype(ntype), self._layer(layer_id)))

    def block_parent_eid(self, block_id: int, etype: Relation = None) -> arrays.Array:
        """The id in the parent of each edge of the block `block_id`. With several relations, name one as `etype`.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).block_parent_eid(0)
            array([1, 2])
        """
        return self.parent.as_ours(self._ids(self._etype(etype), self._block(block_id)))

    def map_from_parent_nid(self, layer_id: int, nodes: Any, ntype: str | None = None) -> arrays.Array:
        """The positions in a layer of some of the parent's nodes.

        Args:
            layer_id: The layer.
            nodes: Keys, if the parent has keys. One that is not in the layer raises `NotFound`.
            ntype: The node type, if the sample has several.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).map_from_parent_nid(0, [1, 2])
            array([2, 0])
        """
        own = self._ntype(ntype)
        wanted, layer = self.parent.positions(nodes, ntype=own), self._ids(own, self._layer(layer_id))
        local = {node: i for i, node in reversed(list(enumerate(layer.tolist())))}
        if absent := [i for i, node in enumerate(wanted.tolist()) if node not in local]:
            node = np.array(node_keys.listed(nodes, "'nodes'"), object)[absent[0]]
            raise NotFound(f"'nodes'[{absent[0]}] is {quote(node)}, which is not in layer {layer_id}")
        return self.parent.as_ours(np.array([local[node] for node in wanted.tolist()], np.int64))

    def copy_from_parent(self, node_fields: Any = None, edge_fields: Any = None, *, device: Any = None) -> None:
        """Fetch the sampled rows of the parent's fields, in one request.

        Args:
            node_fields: Names, or a list of names for each layer. By default, all.
            edge_fields: Names, or a list of names for each block. By default, all.
            device: Fetch torch tensors onto it. By default, the parent's kind of array.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1])
            >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
            >>> flow.copy_from_parent([["x"], []])  # only the input layer needs it
            >>> flow.layers[0].data["x"]
            array([4., 1., 2.])
        """
        rows = [
            (ours, name, arrays.rows_at(Fields(self.parent, [frame])[name], ids))
            for ours, frame, ids, name in self._places(node_fields, edge_fields, lambda ours, theirs: theirs)
        ]
        builder, own_device = Builder(), self.parent.torch_device
        device = None if device is None else arrays.torch_device(device)
        lazy = [builder.adopt(x) for _, _, x in rows if isinstance(x, values.Value)]
        fetched = iter(evaluation.evaluate(builder, lazy, device or own_device) if lazy else ())
        for ours, name, x in rows:
            if isinstance(x, values.Value):
                x = next(fetched)
                x = (
                    arrays.to_torch(x).float() if own_device is None and arrays.dtype_of(x) == "bfloat16" else x
                )  # as NumPy gets it
            ours[name] = x if device is None else arrays.to_device(x, device)

    def copy_to_parent(self, node_fields: Any = None, edge_fields: Any = None) -> None:
        """Write rows back, as `Graph.update_rows` does. Where a node or an edge is in several layers, the last counts.

        Args:
            node_fields: Names, or a list of names for each layer. By default, all.
            edge_fields: Names, or a list of names for each block. By default, all.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1])
            >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
            >>> flow.layers[-1].data["x"] = np.array([9.0])
            >>> flow.copy_to_parent()
            >>> g.ndata["x"].numpy()
            array([1., 2., 9.])
        """
        writes: dict[tuple[Frame, str], list[tuple[np.ndarray, arrays.Array]]] = {}
        for ours, frame, ids, name in self._places(node_fields, edge_fields, lambda ours, theirs: ours):
            x = ours[name]
            writes.setdefault((frame, name), []).append((ids, x.numpy() if isinstance(x, values.Value) else x))
        for (_, name), parts in writes.items():
            if len({tuple(x.shape[1:]) for _, x in parts}) > 1:
                raise InvalidArgument(f"the field {quote(name)} has another shape in each layer; name it for one only")
        for (frame, name), parts in writes.items():
            ids, data = np.concatenate([ids for ids, _ in parts]), arrays.join([x for _, x in parts])
            if isinstance(frame, str):
                self.parent.update_rows(name, data=data, positions=ids, ntype=frame)
            else:
                self.parent.update_rows(name, data=data, edges=ids, etype=frame)

    def apply_layer(self, layer_id: int, func: Any, v: Any = ALL, ntype: str | None = None) -> None:
        """`Graph.apply_nodes` on a layer.

        Args:
            layer_id: The layer.
            func: A function of `nodes`, which reads `nodes.data` and returns a dict by field name.
            v: Positions in the layer. By default, all.
            ntype: The node type, if the sample has several.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1])
            >>> flow.layers[0].data["x"] = np.array([4.0, 1.0, 2.0])
            >>> flow.apply_layer(0, lambda nodes: {"y": nodes.data["x"] * 2})
            >>> flow.layers[0].data["y"]
            array([8., 2., 4.])
        """
        block, own = self._side(self._ntype(ntype), self._layer(layer_id))
        block.apply_nodes(func, v, own)

    def apply_block(self, block_id: int, func: Any, edges: Any = ALL, etype: Relation = None) -> None:
        """`Graph.apply_edges` on a block.

        Args:
            block_id: The block.
            func: A message function. Each message becomes the edge field of its name.
            edges: Ids in the block, or a tuple `(u, v)`. By default, all.
            etype: The relation, if the sample has several.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1])
            >>> flow.layers[0].data["x"] = np.array([4.0, 1.0, 2.0])
            >>> flow.apply_block(0, fn.copy_u("x", "y"))
            >>> flow.blocks[0].edata["y"]
            array([1., 2.])
        """
        self.blocks[self._block(block_id)].apply_edges(func, edges, etype if self._is_typed else None)

    def block_compute(
        self, block_id: int, message_func: Any, reduce_func: Any, apply_node_func: Any = None, v: Any = ALL
    ) -> None:
        """Pass messages along a block, and write the results to the next layer.

        Args:
            block_id: The block, which leads from the layer of this number to the next.
            message_func: The message function, as for `Graph.update_all`.
            reduce_func: The reduce function, as for `Graph.update_all`.
            apply_node_func: A function of `nodes` that then runs on the updated nodes.
            v: The positions in the next layer to update. By default, all.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1])
            >>> flow.layers[0].data["x"] = np.array([4.0, 1.0, 2.0])
            >>> flow.block_compute(0, fn.copy_u("x", "m"), fn.sum("m", "h"))
            >>> flow.layers[1].data["h"]
            array([3.])
        """
        block = self.blocks[self._block(block_id)]
        if is_all(v):
            block.update_all(message_func, reduce_func, apply_node_func)
        else:
            block.pull(v, message_func, reduce_func, apply_node_func)

    def prop_flow(
        self, message_funcs: Any, reduce_funcs: Any, apply_node_funcs: Any = None, flow_range: Any = ALL
    ) -> None:
        """`block_compute` on each block in turn, from the input layer to the seeds.

        Args:
            message_funcs: One message function, or a list with one for each block.
            reduce_funcs: One reduce function, or a list with one for each block.
            apply_node_funcs: One apply function, or a list with one for each block.
            flow_range: A slice of the blocks. By default, all.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1, -1])
            >>> flow.layers[0].data["x"] = np.array([4.0, 1.0, 2.0])
            >>> flow.prop_flow(fn.copy_u("x", "m"), fn.sum("m", "x"))
            >>> flow.layers[-1].data["x"]
            array([1.])
        """
        if not isinstance(flow_range, slice) and not is_all(flow_range):
            raise InvalidArgument(f"prop_flow: 'flow_range' is {quote(flow_range)}; pass a slice of the blocks")
        given = [message_funcs, reduce_funcs, apply_node_funcs]
        if any(isinstance(funcs, list) and len(funcs) != self.num_blocks for funcs in given):
            raise InvalidArgument(f"prop_flow: a list needs a function for each of the {self.num_blocks} blocks")
        for i in range(self.num_blocks)[flow_range if isinstance(flow_range, slice) else slice(None)]:
            message, reduce, apply = (funcs[i] if isinstance(funcs, list) else funcs for funcs in given)
            self.block_compute(i, message, reduce, apply)

    def _places(self, node_fields: Any, edge_fields: Any, every: Any) -> list[_Place]:
        """Each thing to copy. Where several types have rows, a name stands for those of them that have such a field."""
        places = []
        kinds: list[tuple[Any, int, Any]] = [
            (node_fields, self.num_layers, self._sample.nodes),
            (edge_fields, self.num_blocks, self._sample.edges),
        ]
        for wanted, count, frames in kinds:
            wanted = [wanted] if isinstance(wanted, str) else wanted
            by_frame = wanted and not isinstance(wanted[0], str)
            if by_frame and len(wanted) != count:
                raise InvalidArgument(f"{quote(wanted)} needs a list of names for each of {count} layers or blocks")
            for i in range(count):
                own = {frame: self._fields(frame, i) for frame in frames}
                held = {
                    frame: list(every(own[frame], Fields(self.parent, [frame])))
                    for frame in frames
                    if wanted is None or len(frames) > 1
                }
                names = (
                    dict.fromkeys(n for each in held.values() for n in each if n != NID)
                    if wanted is None
                    else wanted[i]
                    if by_frame
                    else wanted
                )
                for name in names:
                    holders = [frame for frame in held if name in held[frame]] or list(frames)[:1]
                    places += [_Place(own[frame], frame, self._ids(frame, i), name) for frame in holders]
        uses_edges = any(not isinstance(place.frame, str) for place in places)
        if places and self.parent.describe().get("nodes_renumbered", 0) > self._sample.version:
            raise Conflict("nodes were removed from the parent after this sample was drawn; draw it again")
        if uses_edges and self.parent.describe()["renumbered"] > self._sample.version:
            raise Conflict("edges were removed from the parent after this flow was sampled; sample it again")
        return places

    def _ids(self, frame: Frame, position: int) -> np.ndarray:
        """In the parent, of a layer's nodes or a block's edges."""
        if not isinstance(frame, str):
            return arrays.to_numpy(self._sample.edges[frame][position]["edge_ids"]).astype(np.int64)
        entry = self._sample.nodes[frame]
        return arrays.to_numpy(entry["nodes"][: entry["sizes"][position]]).astype(np.int64)

    def _fields(self, frame: Frame, position: int) -> Fields:
        if isinstance(frame, str):
            block, own = self._side(frame, position)
            return Fields(block, [own])
        block = self.blocks[position]
        return Fields(block, [block.types.relation(frame if self._is_typed else None)])

    def _layer_data(self, layer: int) -> Fields:
        sides = [self._side(ntype, layer) for ntype in self._sample.nodes]
        return Fields(sides[0][0], [own for _, own in sides])

    def _side(self, ntype: str, layer: int) -> tuple["Graph", str]:
        block = self.blocks[max(0, layer - 1)]
        return block, block.types.node(ntype if self._is_typed else None, "dst" if layer else "src")

    def _ntype(self, ntype: str | None) -> str:
        return _one_of(self._sample.nodes, ntype, "node type")

    def _etype(self, etype: Relation) -> Any:
        return _one_of(self._sample.edges, etype and self.parent.types.relation(etype), "relation")

    def _layer(self, layer_id: int) -> int:
        return _index(layer_id, self.num_layers, "layer")

    def _block(self, block_id: int) -> int:
        return _index(block_id, self.num_blocks, "block")


def node_flow(
    g: Any,
    seeds: Any,
    fanout: Any,
    seed: int | None = 0,
    etype: Relation = None,
    *,
    ntype: str | None = None,
    prob: str | None = None,
    strategy: str = "uniform",
    as_of: Any = None,
    window: Any = None,
    inclusive: bool = False,
    exclude: Any = None,
    node_fields: Sequence[str] | bool = False,
    edge_fields: Sequence[str] | bool = False,
) -> NodeFlow:
    """Sample the in-edges of some nodes, then those of the nodes that they reach, and so on.

    `Graph.run` and `Value.at` draw the same edges from the same arguments.

    Args:
        seeds: The nodes whose outputs are wanted, or a boolean mask. With several node types, a dict by type.
        fanout: For each block, the input layer's first: the most edges that a node keeps in each relation, or -1 for
            all, or a dict of those by relation. They are drawn without replacement. A single one gives one block.
        seed: Chooses the sample. A node's edges depend only on this, the layer and the node. None takes a new one from
            torch's generator.
        etype: The only relation to follow. By default, all.
        ntype: The seeds' type, if they are not a dict.
        prob: The edge field to draw by. A weight of 0 is never drawn. A relation without that field is drawn uniformly.
        strategy: `"uniform"`, or `"last"` for the most recent edges, and among equal times the highest ids.
        as_of: Only edges before this time count, at every hop. With one time for each seed, or a dict of those by node
            type, each seed has a neighbourhood of its own.
        window: How far back from `as_of` edges count, as a number or as a duration such as `"24h"`.
        inclusive: Whether edges of the time `as_of` count too.
        exclude: The ids of edges that must not be drawn. With several relations, a dict by relation.
        node_fields: Names of fields, or True for all, to give every layer, in the same request.
        edge_fields: Likewise for the blocks.

    Returns:
        A `NodeFlow`, whose `blocks` a model's layers take in turn.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.node_flow([2], fanout=[1])
        <fanin.NodeFlow: layers of 2 -> 1 nodes>
    """
    if etype is not None and ntype is None:
        ntype = g.types.relation(etype)[2]
    nodes, by_position = seeds_of(g, seeds, ntype)
    how = {"prob": prob, "strategy": strategy, "as_of": as_of, "window": window, "inclusive": inclusive}
    if exclude is not None and not isinstance(exclude, dict) and (etype is not None or g.is_view):
        exclude = {g.types.relation(etype): exclude}
    return NodeFlow(
        Sample(g, nodes, fanout, seed, etype, node_fields, edge_fields, by_position=by_position, exclude=exclude, **how)
    )


def _one_of(frames: Any, given: Any, what: str) -> Any:
    if given is None and len(frames) > 1:
        raise InvalidArgument(f"name one {what} of {quote(list(frames))}")
    if given is not None and given not in frames:
        raise NotFound(f"the sample has no {what} {quote(given)}; it has {quote(list(frames))}")
    return next(iter(frames)) if given is None else given


def _index(given: int, count: int, what: str) -> int:
    if not isinstance(given, int | np.integer) or not -count <= given < count:
        raise InvalidArgument(f"there is no {what} {quote(given)}; there are {count}")
    return int(given) % count
