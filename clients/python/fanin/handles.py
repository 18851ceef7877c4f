"""`Graph`, the one class of graph handle. Its methods are functions of the modules that this file names."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from fanin.dgl_names import AbsentMethods
from fanin.errors import InvalidArgument
from fanin.graphs import (
    batches,
    editing,
    exports,
    host_graph,
    meanings,
    members,
    programs,
    schemes,
    structure,
    summaries,
    transactions,
)
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader, Fields
from fanin.graphs.partitions import methods as partitioning
from fanin.graphs.passing import methods as passing
from fanin.sampling import neighbors, node_flow
from fanin.torch_hooks.dynamo import opaque_methods
from fanin.transforms import copies, derived, formats, paths, reordering, rewiring, subgraphs

if TYPE_CHECKING:
    from fanin.client import Client


@opaque_methods
class Graph(GraphCore, AbsentMethods):
    """A handle on a graph that an engine holds. `Client.create_graph`, `Client.load_graph` and `fanin.graph` make one.

    Counts and stored fields are read from the engine as they are now. A handle belongs to one graph: if another
    replaces it under the same name, calls raise `Conflict`.

    Edges are numbered in upload order. Nodes are numbered from 0, and those numbers are their *positions*. On a keyed
    graph, an argument that takes nodes takes their keys, but answers and the rows of fields are always by position. Ids
    come back as torch if the graph was made from torch, and else as NumPy.

    An `etype` is a relation's name, or its `(src_type, relation, dst_type)` triple.

    Calling the class, as DGL's older programs call `DGLGraph()`, gives what `fanin.graph` does. It can be
    subclassed.

    Args:
        gidx: Edges as for `fanin.graph`, a NetworkX graph or a square SciPy matrix. By default the graph is empty.
        ntypes: A list of the node type's name.
        etypes: A list of the relation's name.
        node_frames: A list of one dict, of the node fields.
        edge_frames: Likewise, of the edge fields.
        **deprecate_kwargs: `multigraph`, `readonly` and the like, which have no effect, as in DGL.

    Attributes:
        client: The `Client` of its engine.
        is_keyed: Whether any of its node types has keys.
        summary: How the file or table that this handle was loaded from was read, or None.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.update_all(fn.copy_u("x", "m"), fn.sum("m", "h"))
        >>> g.ndata["h"].numpy()
        array([0., 1., 3.])
    """

    client: "Client"
    _constructed: ClassVar[Callable[..., "Graph"]]  # by interop/graph_class.py

    def __init__(
        self,
        gidx: Any = None,
        ntypes: Sequence[str] = ("_N",),
        etypes: Sequence[str] = ("_E",),
        node_frames: Sequence[Mapping[str, Any]] | None = None,
        edge_frames: Sequence[Mapping[str, Any]] | None = None,
        **deprecate_kwargs: Any,
    ) -> None:
        vars(self).update(vars(Graph._constructed(gidx, ntypes, etypes, node_frames, edge_frames)))

    def __repr__(self) -> str:
        return summaries.of_graph(FieldReader(self))

    def __reduce__(self) -> Any:
        if not (reduced := self.home.pickled(self)):
            if not self.is_block:  # a loader's worker hands a block over, as it would a tensor
                raise InvalidArgument(
                    "a handle on a stored graph cannot be pickled; pass its name to client.graph(name)"
                )
            reduced = host_graph.restored, (host_graph.read(self), Graph, type(self.client), self.made_on)
        state = self._extras() or None
        # The second part of a pair is restored with `setattr`.
        return *reduced, state if type(self) is Graph else (state, {"__class__": type(self)})

    # Members and their fields.

    @property
    def nodes(self) -> members.Nodes:
        """The nodes: call it for their positions, or index it for their fields.

        `g.nodes(ntype=None)` lists the positions of one type. `g.nodes[ntype].data` holds that type's fields, and
        `g.nodes[some_nodes].data` reads and writes only their rows.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.nodes("user")
            array([0, 1])
            >>> g.nodes["user"].data["age"] = np.array([30.0, 40.0])
        """
        return members.Nodes(self)

    @property
    def srcnodes(self) -> members.Nodes:
        """Like `nodes`, for the source side of a block or a bipartite graph.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.srcnodes()
            array([0, 1])
        """
        return members.Nodes(self, "src")

    @property
    def dstnodes(self) -> members.Nodes:
        """Like `nodes`, for the destination side of a block or a bipartite graph.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.dstnodes()
            array([0])
        """
        return members.Nodes(self, "dst")

    @property
    def edges(self) -> members.Edges:
        """The edges: call it for their ends, or index it for their fields.

        `g.edges(form="uv", order="eid", etype=None)` is `all_edges`, and by default gives `(src, dst)` in upload order.
        `g.edges[relation].data` holds one relation's fields. `g.edges[ids].data` and `g.edges[u, v].data` read and
        write only some rows.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.edges()
            (array([0, 0, 1]), array([1, 2, 2]))
        """
        return members.Edges(self)

    @property
    def ndata(self) -> Fields:
        """The node fields, as a mutable mapping from a name to a row per node.

        Assigning an array or a Value stores it on the engine, and reading gives a lazy `Value`. `update` sets several
        fields at once, all or none. Inside `local_scope`, and on a graph from `fanin.graph`, a field is private to the
        handle instead, and reads back as it was given. With several node types, a field is a dict by type.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
            >>> g.ndata["x"]
            <fanin.Value float64[3 nodes], the field 'x'>
            >>> g.ndata["x"].numpy()
            array([1., 2., 4.])
        """
        if self.types.is_block:  # a name that both sides have means the sources
            return Fields(self, list(dict.fromkeys(map(self.types.node, self.ntypes))), by_type=True)
        return Fields(self, self.types.nodes)

    @property
    def srcdata(self) -> Fields:
        """Like `ndata`, for the source side of a block or a bipartite graph. On other graphs it is `ndata`.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.srcdata["age"] = np.array([30.0, 40.0])
        """
        return Fields(self, self.types.sides["src"])

    @property
    def dstdata(self) -> Fields:
        """Like `ndata`, for the destination side of a block or a bipartite graph. On other graphs it is `ndata`.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.dstdata["price"] = np.array([9.5])
        """
        return Fields(self, self.types.sides["dst"])

    @property
    def edata(self) -> Fields:
        """Like `ndata`, with a row per edge in upload order. With several relations, a field is a dict by relation.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.edata["w"] = np.array([10.0, 20.0, 30.0])
            >>> g.edata["w"].numpy()
            array([10., 20., 30.])
        """
        return Fields(self, self.types.relations)

    # Edges and degrees.
    all_edges = structure.all_edges
    endpoints = structure.endpoints
    in_edges = structure.in_edges
    out_edges = structure.out_edges
    predecessors = structure.predecessors
    successors = structure.successors
    find_edges = structure.find_edges
    edge_ids = structure.edge_ids
    has_edges_between = structure.has_edges_between
    has_nodes = structure.has_nodes
    in_degrees = structure.in_degrees
    out_degrees = structure.out_degrees
    adj_tensors = structure.adj_tensors
    is_multigraph = property(structure.is_multigraph)

    # Other libraries' forms.
    adj_external = exports.adj_external
    to_networkx = exports.to_networkx
    metagraph = exports.metagraph

    # The handle's settings, and what its fields are like.
    set_batch_num_nodes = batches.set_batch_num_nodes
    set_batch_num_edges = batches.set_batch_num_edges
    set_n_initializer = schemes.set_n_initializer
    set_e_initializer = schemes.set_e_initializer
    node_attr_schemes = schemes.node_attr_schemes
    edge_attr_schemes = schemes.edge_attr_schemes
    create_formats_ = formats.create_formats_
    formats = formats.formats

    # Message passing.
    update_all = passing.update_all
    multi_update_all = passing.multi_update_all
    pull = passing.pull
    push = passing.push
    send_and_recv = passing.send_and_recv
    send = passing.send
    recv = passing.recv
    apply_nodes = passing.apply_nodes
    apply_edges = passing.apply_edges
    group_apply_edges = passing.group_apply_edges
    prop_nodes = passing.prop_nodes
    prop_edges = passing.prop_edges
    filter_nodes = passing.filter_nodes
    filter_edges = passing.filter_edges

    # Changes in place.
    add_nodes = editing.add_nodes
    add_edges = editing.add_edges
    update_rows = editing.update_rows
    remove_edges = editing.remove_edges
    remove_nodes = editing.remove_nodes
    expire = editing.expire
    compact = editing.compact
    set_strict = editing.set_strict
    version = property(editing.version)
    transaction = transactions.transaction
    load_node_data = editing.load_node_data

    # Times and categories.
    set_time = meanings.set_time
    categories = meanings.categories

    # Serving and sampling.
    deploy = programs.deploy
    undeploy = programs.undeploy
    versions = programs.versions
    activate = programs.activate
    rollback = programs.rollback
    attribute = programs.attribute
    run = programs.run
    top_k = programs.top_k
    explain = programs.explain
    programs = programs.programs
    node_flow = node_flow.node_flow
    sample_neighbors = neighbors.sample_neighbors

    # Workers.
    partition = partitioning.partition
    distribute = partitioning.distribute
    undistribute = partitioning.undistribute
    is_distributed = property(partitioning.is_distributed)

    # New graphs, and other handles on this one.
    reverse = derived.reverse
    add_self_loop = derived.add_self_loop
    clone = derived.clone
    remove_self_loop = rewiring.remove_self_loop
    to_simple = rewiring.to_simple
    subgraph = subgraphs.node_subgraph
    edge_subgraph = subgraphs.edge_subgraph
    in_subgraph = subgraphs.in_subgraph
    out_subgraph = subgraphs.out_subgraph
    khop_in_subgraph = subgraphs.khop_in_subgraph
    khop_out_subgraph = subgraphs.khop_out_subgraph
    edge_type_subgraph = subgraphs.edge_type_subgraph
    node_type_subgraph = subgraphs.node_type_subgraph
    line_graph = paths.line_graph
    reorder_graph = reordering.reorder_graph
    local_var = copies.local_var
    to = copies.to
    cpu = copies.cpu
    astype = copies.astype
    int = copies.as_int32
    long = copies.as_int64
    __deepcopy__ = copies.deep_copy
    device = property(copies.device_of)
