"""A layered sample of a graph: layers of nodes, and a block of edges from each layer to the next."""

import dataclasses
import itertools
from collections.abc import Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fanin import arrays
from fanin.base import ALL, EID, NID, is_all
from fanin.errors import Conflict, InvalidArgument, NotFound, quote
from fanin.graphs.field_views import Fields
from fanin.graphs.graph_types import Relation
from fanin.graphs.homes import PrivateFields
from fanin.graphs.members import Members
from fanin.graphs.programs import integers
from fanin.ir.rules import EdgeType
from fanin.lazy import evaluation, values
from fanin.lazy.builder import Builder
from fanin.protocol import commands, node_keys, uploads
from fanin.protocol.commands import BIPARTITE, Document, Frame

if TYPE_CHECKING:
    from fanin.handles import Graph


class _BlockFields(MutableMapping[tuple[Frame, str], Any]):
    """A block's private fields. Its destinations' are the next block's sources'."""

    def __init__(self, sources: dict[str, Any], destinations: dict[str, Any]) -> None:
        self._frames: dict[Frame, dict[str, Any]] = {BIPARTITE[0]: sources, BIPARTITE[2]: destinations, BIPARTITE: {}}

    def __getitem__(self, key: tuple[Frame, str]) -> Any:
        return self._frames[key[0]][key[1]]

    def __setitem__(self, key: tuple[Frame, str], data: Any) -> None:
        self._frames[key[0]][key[1]] = data

    def __delitem__(self, key: tuple[Frame, str]) -> None:
        del self._frames[key[0]][key[1]]

    def __iter__(self) -> Iterator[tuple[Frame, str]]:
        return ((frame, name) for frame, fields in self._frames.items() for name in fields)

    def __len__(self) -> int:
        return sum(map(len, self._frames.values()))


class NodeFlow:
    """A layered sample of a graph, for training on mini-batches. `Graph.node_flow` makes one.

    Layer 0 is the input, and the last layer is the distinct seeds. A layer or a block may be counted from the end, as
    -1. A node of a layer is named by its position in that layer. Fields are held here, with their gradients, and are
    never stored.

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

    def __init__(self, parent: "Graph", etype: EdgeType, sample: Document) -> None:
        self.parent, self._etype, self._version = parent, etype, sample["version"]
        self._nodes = [sample["nodes"][:size].astype(np.int64) for size in sample["sizes"]]
        self._edge_ids = [block["edge_ids"].astype(np.int64) for block in sample["blocks"]]
        every = [*self._nodes, *self._edge_ids]
        ours, starts = parent.as_ours(np.concatenate(every)), np.cumsum([0, *map(len, every)]).tolist()
        ids = [ours[start:stop] for start, stop in itertools.pairwise(starts)]
        layers = [{NID: nodes} for nodes in ids[: len(self._nodes)]]
        self.blocks: list[Graph] = []
        for i, edges in enumerate(sample["blocks"]):
            ends = tuple(edges[side].astype(parent.id_dtype) for side in ("src", "dst"))
            command = uploads.command_for(ends, tuple(sample["sizes"][i : i + 2]), None, False)
            block = parent.uploaded(parent.client, dataclasses.replace(command, block=True))
            block.types, block.made_on = block.types.as_block(), parent.torch_device
            block.home = PrivateFields(fields := _BlockFields(layers[i], layers[i + 1]))
            fields[BIPARTITE, EID] = ids[len(layers) + i]
            self.blocks.append(block)

    def __repr__(self) -> str:
        return f"<fanin.NodeFlow: layers of {' -> '.join(f'{len(nodes):,}' for nodes in self._nodes)} nodes>"

    @property
    def num_layers(self) -> int:
        """How many layers of nodes it has, which is one more than its blocks.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[5, 5]).num_layers
            3
        """
        return len(self._nodes)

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

    def layer_size(self, layer_id: int) -> int:
        """How many nodes the layer `layer_id` has.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).layer_size(0)
            3
        """
        return len(self._nodes[self._layer(layer_id)])

    def block_size(self, block_id: int) -> int:
        """How many edges the block `block_id` has.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).block_size(0)
            2
        """
        return len(self._edge_ids[self._block(block_id)])

    def layer_parent_nid(self, layer_id: int) -> arrays.Array:
        """The position in the parent of each node of the layer `layer_id`.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).layer_parent_nid(0)
            array([2, 0, 1])
        """
        return self.parent.as_ours(self._nodes[self._layer(layer_id)].copy())

    def block_parent_eid(self, block_id: int) -> arrays.Array:
        """The id in the parent of each edge of the block `block_id`.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).block_parent_eid(0)
            array([1, 2])
        """
        return self.parent.as_ours(self._edge_ids[self._block(block_id)].copy())

    def map_from_parent_nid(self, layer_id: int, nodes: Any) -> arrays.Array:
        """The positions in a layer of some of the parent's nodes.

        Args:
            layer_id: The layer.
            nodes: Keys, if the parent has keys. One that is not in the layer raises `NotFound`.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.node_flow([2], fanout=[-1]).map_from_parent_nid(0, [1, 2])
            array([2, 0])
        """
        wanted, layer = self.parent.positions(nodes, ntype=self._etype[2]), self._nodes[self._layer(layer_id)]
        local = {node: i for i, node in enumerate(layer.tolist())}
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
        places = self._places(node_fields, edge_fields, lambda ours, theirs: theirs)
        rows = [(ours, name, arrays.rows_at(theirs[name], ids)) for ours, theirs, ids, name in places]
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
        writes: dict[tuple[bool, str], list[tuple[np.ndarray, arrays.Array]]] = {}
        for ours, _, ids, name in self._places(node_fields, edge_fields, lambda ours, theirs: ours):
            x = ours[name]
            writes.setdefault((ours.frames == [BIPARTITE], name), []).append(
                (ids, x.numpy() if isinstance(x, values.Value) else x)
            )
        for (_, name), parts in writes.items():
            if len({tuple(x.shape[1:]) for _, x in parts}) > 1:
                raise InvalidArgument(f"the field {quote(name)} has another shape in each layer; name it for one only")
        for (on_edges, name), parts in writes.items():
            ids, data = np.concatenate([ids for ids, _ in parts]), arrays.join([x for _, x in parts])
            if on_edges:
                self.parent.update_rows(name, data=data, edges=ids, etype=self._etype)
            else:
                self.parent.update_rows(name, data=data, positions=ids, ntype=self._etype[2])

    def apply_layer(self, layer_id: int, func: Any, v: Any = ALL) -> None:
        """`Graph.apply_nodes` on a layer.

        Args:
            layer_id: The layer.
            func: A function of `nodes`, which reads `nodes.data` and returns a dict by field name.
            v: Positions in the layer. By default, all.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1])
            >>> flow.layers[0].data["x"] = np.array([4.0, 1.0, 2.0])
            >>> flow.apply_layer(0, lambda nodes: {"y": nodes.data["x"] * 2})
            >>> flow.layers[0].data["y"]
            array([8., 2., 4.])
        """
        block, ntype = self._side(layer_id)
        block.apply_nodes(func, v, ntype)

    def apply_block(self, block_id: int, func: Any, edges: Any = ALL) -> None:
        """`Graph.apply_edges` on a block.

        Args:
            block_id: The block.
            func: A message function. Each message becomes the edge field of its name.
            edges: Ids in the block, or a tuple `(u, v)`. By default, all.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> flow = g.node_flow([2], fanout=[-1])
            >>> flow.layers[0].data["x"] = np.array([4.0, 1.0, 2.0])
            >>> flow.apply_block(0, fn.copy_u("x", "y"))
            >>> flow.blocks[0].edata["y"]
            array([1., 2.])
        """
        self.blocks[self._block(block_id)].apply_edges(func, edges)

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

    def _places(self, node_fields: Any, edge_fields: Any, every: Any) -> list[tuple[Fields, Fields, np.ndarray, str]]:
        """Our fields, the parent's, the parent's ids and a name, for each thing to copy."""
        layers, parent = list(map(self._layer_data, range(self.num_layers))), self.parent
        kinds = [
            (node_fields, layers, Fields(parent, [self._etype[2]]), self._nodes),
            (edge_fields, [block.edata for block in self.blocks], Fields(parent, [self._etype]), self._edge_ids),
        ]
        places = []
        for wanted, frames, theirs, ids in kinds:
            wanted = [wanted] if isinstance(wanted, str) else wanted
            by_frame = wanted and not isinstance(wanted[0], str)
            if by_frame and len(wanted) != len(frames):
                raise InvalidArgument(
                    f"{quote(wanted)} needs a list of names for each of {len(frames)} layers or blocks"
                )
            for i, ours in enumerate(frames):
                names = every(ours, theirs) if wanted is None else wanted[i] if by_frame else wanted
                places += [(ours, theirs, ids[i], name) for name in names if wanted is not None or name != NID]
        uses_edges = any(ours.frames == [BIPARTITE] for ours, *_ in places)
        if uses_edges and self.parent.describe()["renumbered"] > self._version:
            raise Conflict("edges were removed from the parent after this flow was sampled; sample it again")
        return places

    def _layer_data(self, layer_id: int) -> Fields:
        block, ntype = self._side(layer_id)
        return Fields(block, [ntype])

    def _side(self, layer_id: int) -> tuple["Graph", str]:
        layer = self._layer(layer_id)
        return (self.blocks[layer - 1], BIPARTITE[2]) if layer else (self.blocks[0], BIPARTITE[0])

    def _layer(self, layer_id: int) -> int:
        return _index(layer_id, self.num_layers, "layer")

    def _block(self, block_id: int) -> int:
        return _index(block_id, self.num_blocks, "block")


def node_flow(g: Any, seeds: Any, fanout: int | Sequence[int], seed: int = 0, etype: Relation = None) -> NodeFlow:
    """Sample the in-edges of some nodes, then those of the nodes that they reach, and so on.

    Args:
        seeds: The nodes whose outputs are wanted.
        fanout: For each block, the input layer's first: the most edges that a node keeps, or -1 for all. They are drawn
            uniformly without replacement. A single count gives one block.
        seed: Chooses the sample. A node's edges depend only on this, the layer and the node.
        etype: The relation, if the graph has several. Both its ends must have one node type.

    Returns:
        A `NodeFlow`, whose `blocks` a model's layers take in turn.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.node_flow([2], fanout=[1])
        <fanin.NodeFlow: layers of 2 -> 1 nodes>
    """
    counts = integers(fanout, "'fanout'")
    relation, layers = g.types.relation(etype), [counts] if isinstance(counts, int) else counts
    command = commands.SampleBlocks(
        g.ref, relation, node_keys.listed(seeds, "'seeds'"), layers, integers(seed, "'seed'")
    )
    return NodeFlow(g, relation, g.client.send(command))


def _index(given: int, count: int, what: str) -> int:
    if not isinstance(given, int | np.integer) or not -count <= given < count:
        raise InvalidArgument(f"there is no {what} {quote(given)}; there are {count}")
    return int(given) % count
