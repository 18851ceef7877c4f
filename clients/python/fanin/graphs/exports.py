"""A graph in the forms of other libraries: NetworkX's graphs, and torch's and SciPy's sparse matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import arrays, optional
from fanin.errors import InvalidArgument, NotFound, quote, require_choice
from fanin.graphs import host_graph, structure
from fanin.graphs.core import GraphCore, require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import Relation
from fanin.protocol.commands import Frame
from fanin.torch_hooks.dynamo import opaque


@opaque
def to_networkx(
    g: GraphCore,
    node_attrs: Sequence[str] | None = None,
    edge_attrs: Sequence[str] | None = None,
    ntype_attr: str = "ntype",
    etype_attr: str = "etype",
    eid_attr: str = "id",
) -> Any:
    """Convert to a NetworkX `MultiDiGraph`, whose nodes are the positions.

    With several types, nodes and edges are numbered as `fanin.to_homogeneous` numbers them.

    Args:
        node_attrs: The node fields that become attributes, on each type that has them. By default, none.
        edge_attrs: The edge fields, likewise.
        ntype_attr: The attribute that holds each node's type, if the graph has several types.
        etype_attr: The attribute that holds each edge's triple, likewise.
        eid_attr: The attribute that holds each edge's id.

    Examples:
        >>> list(fanin.to_networkx(fanin.graph(([0, 1], [1, 2]))).edges(data=True))
        [(0, 1, {'id': 0}), (1, 2, {'id': 1})]
    """
    result = optional.require("networkx", "to_networkx").MultiDiGraph()
    types, found = require_graph("to_networkx", "g", g).types, host_graph.read(g, ndata=False, edata=False)
    node_tags, edge_tags = ([], []) if g.is_homogeneous else ([ntype_attr], [etype_attr])
    nodes = _attributes(g, types.nodes, "node_attrs", node_attrs, node_tags)
    edges = _attributes(g, types.relations, "edge_attrs", edge_attrs, edge_tags)
    if edge_tags and eid_attr in (edge_attrs or ()):
        raise InvalidArgument(f"to_networkx: {quote(eid_attr)} is both a field and 'eid_attr'; choose another name")
    src, dst = found.end_to_end()
    result.add_nodes_from(enumerate(nodes))
    result.add_edges_from(
        zip(src.tolist(), dst.tolist(), ({eid_attr: i} | x for i, x in enumerate(edges)), strict=True)
    )
    return result


def _attributes(
    g: GraphCore, frames: Sequence[Frame], argument: str, names: Sequence[str] | None, tags: list[str]
) -> list[dict[str, Any]]:
    """A dict for each row of the frames. Each of `tags` holds the row's type."""
    if isinstance(names, str):
        raise InvalidArgument(f"to_networkx: '{argument}' is {quote(names)}; pass a list of names")
    reader, wanted = FieldReader(g), list(names or ())
    held = {frame: reader.names(frame) for frame in frames}
    for name in wanted:
        if name in tags:
            raise InvalidArgument(f"to_networkx: {quote(name)} is both a field and the type's attribute; rename one")
        if not any(name in each for each in held.values()):
            raise NotFound(f"to_networkx: '{argument}' has {quote(name)}, but there is no such field")
    rows = []
    for frame in frames:
        own = [dict[str, Any].fromkeys(tags, g.types.name(frame)) for _ in range(reader.count(frame))]
        for name in (name for name in wanted if name in held[frame]):
            x = reader.read(frame, name)
            for row, cell in zip(own, x if arrays.is_array(x) else g.fetch(x)[0], strict=True):
                row[name] = cell
        rows += own
    return rows


def metagraph(g: GraphCore) -> Any:
    """A NetworkX `MultiDiGraph` with an edge between node types for each relation, whose name is its key.

    Examples:
        >>> list(fanin.heterograph({("user", "buys", "item"): ([0], [0])}).metagraph().edges)
        [('user', 'item', 'buys')]
    """
    result = optional.require("networkx", "metagraph").MultiDiGraph()
    for src, name, dst in g.canonical_etypes:
        result.add_edge(src, dst, name)
    return result


def adj_external(
    g: GraphCore, transpose: bool = False, ctx: Any = "cpu", scipy_fmt: str | None = None, etype: Relation = None
) -> Any:
    """The adjacency matrix, with a row for each source and an entry of 1 for each edge, parallel ones too.

    Args:
        transpose: Whether the rows are the destinations instead.
        ctx: The device of a torch tensor.
        scipy_fmt: `coo`, `csr` or `csc`, for a SciPy matrix of integers. By default it is a sparse float32 tensor.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.graph(([0, 0], [0, 1]))
        >>> g.adj_external().to_dense().tolist()
        [[1.0, 1.0], [0.0, 0.0]]
        >>> g.adj_external(transpose=True, scipy_fmt="csr").toarray().tolist()
        [[1, 0], [1, 0]]
    """
    if not isinstance(transpose, bool | np.bool_):
        raise InvalidArgument(
            f"adj_external: 'transpose' is {quote(transpose)}; pass a bool, and a relation as 'etype'"
        )
    relation, step = g.types.relation(etype), -1 if transpose else 1
    shape = tuple(map(FieldReader(g).count, relation[::2]))[::step]
    if scipy_fmt is None:
        optional.require_torch("adj_external with no 'scipy_fmt'")
        import torch

        device = arrays.torch_device(ctx)
        ends = torch.stack([arrays.to_torch(x).to(device, torch.int64) for x in structure.all_edges(g, etype=relation)])
        ones = torch.ones(ends.shape[1], dtype=torch.float32, device=device)
        return torch.sparse_coo_tensor(ends.flip(0) if transpose else ends, ones, shape, check_invariants=False)
    require_choice("adj_external: 'scipy_fmt'", scipy_fmt, ["coo", "csr", "csc"])
    matrix = getattr(optional.require("scipy", "adj_external with 'scipy_fmt'").sparse, f"{scipy_fmt}_matrix")
    entries = np.ones(g.num_edges(relation), g.id_dtype)
    if scipy_fmt == "coo":
        return matrix((entries, tuple(structure.endpoints(g, relation)[::step])), shape)
    grouped = structure.adj_tensors(g, "csr" if (scipy_fmt == "csr") != transpose else "csc", relation)
    return matrix((entries, arrays.to_numpy(grouped[1]), arrays.to_numpy(grouped[0])), shape)
