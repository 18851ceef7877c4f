"""`Graph`, the one class of graph handle. Its methods are functions of the modules that this file names."""

from typing import TYPE_CHECKING, Any

from fanin.errors import InvalidArgument
from fanin.graphs import editing, host_graph, members, programs, structure, summaries
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader, Fields
from fanin.graphs.partitions import methods as partitioning
from fanin.graphs.passing import methods as passing
from fanin.sampling import node_flow
from fanin.torch_hooks.dynamo import opaque_methods
from fanin.transforms import copies, derived, rewiring, subgraphs

if TYPE_CHECKING:
    from fanin.client import Client


@opaque_methods
class Graph(GraphCore):
    """Holds no data, so it is cheap to make. Counts and fields are read from the engine as they are now.

    A handle belongs to one graph: if another replaces it under the same name, calls raise `Conflict`.
    """

    client: "Client"

    def __repr__(self) -> str:
        return summaries.of_graph(FieldReader(self))

    def __reduce__(self) -> Any:
        if reduced := self.home.pickled(self):
            return reduced
        if not self.is_block:  # a loader's worker hands a block over, as it would a tensor
            raise InvalidArgument("a handle on a stored graph cannot be pickled; pass its name to client.graph(name)")
        return host_graph.restored, (host_graph.read(self), Graph, type(self.client), self.made_on)

    # Members and their fields.

    @property
    def nodes(self) -> members.Nodes:
        """`g.nodes()` lists the positions; `g.nodes[type].data` holds one type's fields."""
        return members.Nodes(self)

    @property
    def srcnodes(self) -> members.Nodes:
        return members.Nodes(self, "src")

    @property
    def dstnodes(self) -> members.Nodes:
        return members.Nodes(self, "dst")

    @property
    def edges(self) -> members.Edges:
        """`g.edges()` is `(src, dst)` in upload order; `g.edges[relation].data` holds one relation's fields."""
        return members.Edges(self)

    @property
    def ndata(self) -> Fields:
        if self.types.is_block:  # a name that both sides have means the sources
            return Fields(self, list(dict.fromkeys(map(self.types.node, self.ntypes))), by_type=True)
        return Fields(self, self.types.nodes)

    @property
    def srcdata(self) -> Fields:
        return Fields(self, self.types.sides["src"])

    @property
    def dstdata(self) -> Fields:
        return Fields(self, self.types.sides["dst"])

    @property
    def edata(self) -> Fields:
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
    load_node_data = editing.load_node_data

    # Serving and sampling.
    deploy = programs.deploy
    undeploy = programs.undeploy
    run = programs.run
    programs = programs.programs
    node_flow = node_flow.node_flow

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
    local_var = copies.local_var
    to = copies.to
    cpu = copies.cpu
    astype = copies.astype
    int = copies.as_int32
    long = copies.as_int64
    __deepcopy__ = copies.deep_copy
    device = property(copies.device_of)
