"""Other libraries' graphs, with their fields. No library is imported until a caller brings one of its graphs.

By default the result is embedded and behaves as DGL's does, like `fanin.graph`'s. With `client`, it is stored on
that engine instead, under `name` if one is given.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.arrays import Array
from fanin.client import Client
from fanin.errors import InvalidArgument, quote
from fanin.graphs import host_graph
from fanin.graphs.graph_types import block_relation, block_type
from fanin.graphs.host_graph import HostGraph
from fanin.handles import Graph
from fanin.interop import constructors
from fanin.interop.dgl_rules import as_dgl_graph
from fanin.protocol.commands import BIPARTITE, HOMOGENEOUS, Frame
from fanin.torch_hooks.dynamo import opaque

_PYG_STRUCTURE = ("edge_index", "ptr", "num_nodes")


@opaque
def from_dgl(g: Any, *, client: Client | None = None, name: str | None = None, replace: bool = False) -> Graph:
    """Convert a DGL graph, heterograph, block or batch, with all its fields.

    Args:
        g: A `dgl.DGLGraph`.
        client: Store the graph on this engine. By default it is embedded, with torch fields, like `fanin.graph`'s.
        name: The stored graph's name. It needs `client`.
        replace: Whether to take the name from an existing graph, rather than raise `Conflict`.

    Examples:
        >>> import dgl
        >>> fanin.from_dgl(dgl.graph(([0, 0, 1], [1, 2, 2]))).in_degrees()
        tensor([0, 1, 2])
    """
    _require("from_dgl", g, "dgl", "DGLGraph")
    found = HostGraph({}, {}, arrays.id_dtype(g.idtype), is_block=g.is_block)
    sizes: dict[Frame, Any] = {}
    sides = [("src", g.srctypes, g.srcnodes), ("dst", g.dsttypes, g.dstnodes)]
    for side, ntypes, nodes in sides if g.is_unibipartite else sides[:1]:
        for ntype in ntypes:
            ours = block_type(ntype, side) if g.is_block else ntype
            found.num_nodes[ours], sizes[ours] = getattr(g, f"num_{side}_nodes")(ntype), g.batch_num_nodes(ntype)
            found.set_fields(ours, dict(nodes[ntype].data))
    for etype in g.canonical_etypes:
        relation = block_relation(etype) if g.is_block else etype
        found.edges[relation], sizes[relation] = g.edges(etype=etype), g.batch_num_edges(etype)
        found.set_fields(relation, dict(g.edges[etype].data))
    if g.batch_size > 1:
        found.batch_sizes = {frame: each.tolist() for frame, each in sizes.items()}
    return _placed(found, g.device, client, name, replace)


@opaque
def from_pyg(data: Any, *, client: Client | None = None, name: str | None = None, replace: bool = False) -> Graph:
    """Convert a graph of PyTorch Geometric's.

    Each tensor with a row for each node or edge becomes the field of its name. `g.summary` names what is left out.

    Args:
        data: `Data`, `HeteroData`, or a `Batch` of either.
        client: Store the graph on this engine. By default it is embedded, with torch fields, like `fanin.graph`'s.
        name: The stored graph's name. It needs `client`.
        replace: Whether to take the name from an existing graph, rather than raise `Conflict`.

    Examples:
        >>> from torch_geometric.data import Data
        >>> g = fanin.from_pyg(Data(x=torch.ones(3, 2), edge_index=torch.tensor([[0, 1], [2, 2]])))
        >>> g.num_edges(), list(g.ndata)
        (2, ['x'])
    """
    _require("from_pyg", data, "torch_geometric.data", "Data", "HeteroData")
    if hasattr(type(data), "node_items"):
        nodes, edges = dict(data.node_items()), dict(data.edge_items())
    else:
        nodes, edges = {HOMOGENEOUS[0]: data.stores[0]}, {HOMOGENEOUS: data.stores[0]}
    if not edges:
        raise InvalidArgument("from_pyg: 'data' has no edge types; give it one, even if that has no edges")
    found = HostGraph({}, {ntype: n for ntype, store in nodes.items() if (n := store.num_nodes) is not None}, "int64")
    for etype, store in edges.items():
        if "edge_index" not in store and any(key in store for key in ("adj", "adj_t")):
            raise InvalidArgument("from_pyg: 'data' has a sparse matrix in place of 'edge_index'; pass it as it was")
        index = store["edge_index"] if "edge_index" in store else np.empty((2, 0), np.int64)
        if not arrays.is_array(index) or index.ndim != 2 or len(index) != 2:
            raise InvalidArgument(f"from_pyg: 'edge_index' is {quote(index)}; it needs the shape (2, edges)")
        found.edges[etype] = arrays.as_ids(index[0], "'edge_index'"), arrays.as_ids(index[1], "'edge_index'")
        found.set_fields(etype, _pyg_fields(store, store.is_edge_attr, index.shape[1]))
    for ntype, count in found.num_nodes.items():
        found.set_fields(ntype, _pyg_fields(nodes[ntype], nodes[ntype].is_node_attr, count))
    if hasattr(data, "to_data_list") and all("ptr" in store for store in nodes.values()):
        starts = {ntype: arrays.to_numpy(store["ptr"]) for ntype, store in nodes.items()}
        found.batch_sizes = {ntype: np.diff(each).tolist() for ntype, each in starts.items()}
        for etype, (src, _) in found.edges.items():
            owners = np.searchsorted(starts[etype[0]], arrays.to_numpy(src), "right") - 1
            if (np.diff(owners) < 0).any():
                raise InvalidArgument("from_pyg: the batch's edges are not in the order of their graphs; sort them")
            found.batch_sizes[etype] = np.bincount(owners, minlength=len(starts[etype[0]]) - 1).tolist()
    tensors = (x for x in (*(src for src, _ in found.edges.values()), *found.fields.values()) if arrays.is_torch(x))
    graph = _placed(found, next((x.device for x in tensors), None), client, name, replace)
    kept = {id(x) for x in found.fields.values()}
    others = (key for store in data.stores for key, x in store.items() if id(x) not in kept)
    graph.summary = _left_out("having no numbers for each node or edge", (k for k in others if k not in _PYG_STRUCTURE))
    return graph


def _pyg_fields(store: Any, belongs: Any, count: int) -> dict[str, Array]:
    return {
        key: arrays.as_array(x, f"from_pyg: {quote(key)}")
        for key, x in store.items()
        if key not in _PYG_STRUCTURE and _is_numeric(x) and x.shape[:1] == (count,) and belongs(key)
    }


def _left_out(reason: str, names: Iterable[Any]) -> str | None:
    listed = ", ".join(dict.fromkeys(map(quote, names)))
    return f"left out as {reason}: {listed}" if listed else None


@opaque
def from_networkx(
    nx_graph: Any,
    node_attrs: Sequence[str] | None = None,
    edge_attrs: Sequence[str] | None = None,
    edge_id_attr_name: str | None = None,
    idtype: Any = None,
    device: Any = None,
    *,
    client: Client | None = None,
    name: str | None = None,
    replace: bool = False,
) -> Graph:
    """Convert a NetworkX graph. Nodes are numbered in sorted order, and an undirected edge goes both ways.

    With `client`, nodes that are strings, or integers other than 0 to n - 1, also become the graph's keys.

    Args:
        nx_graph: A graph of any of NetworkX's kinds.
        node_attrs: The attributes that become node fields; by default, each that is numeric, of one shape, and on every
            node; `g.summary` names the others. Python floats become float32, unless they are too large for it to keep
            their whole parts.
        edge_attrs: The attributes that become edge fields, likewise.
        edge_id_attr_name: The attribute that holds each edge's id.
        idtype: int32, or by default int64, for the ids that the graph gives back.
        device: The torch device of an embedded graph, by default the CPU. A stored graph's ids come back on it.
        client: Store the graph on this engine. By default it is embedded, with torch fields, like `fanin.graph`'s.
        name: The stored graph's name. It needs `client`.
        replace: Whether to take the name from an existing graph, rather than raise `Conflict`.

    Examples:
        >>> import networkx
        >>> fanin.from_networkx(networkx.path_graph(3)).edges()
        (tensor([0, 1, 1, 2]), tensor([1, 0, 2, 1]))
    """
    networkx = _require("from_networkx", nx_graph, "networkx", "Graph")
    try:
        labels = sorted(nx_graph)
    except TypeError as error:
        raise InvalidArgument(f"from_networkx: the nodes cannot be sorted ({error}); relabel them") from None
    numbered = networkx.relabel_nodes(nx_graph, {label: i for i, label in enumerate(labels)})
    edges = list((numbered if numbered.is_directed() else numbered.to_directed()).edges(data=True))
    if edge_id_attr_name is not None:
        ids = _attributes("edge", [data for _, _, data in edges], [edge_id_attr_name])[edge_id_attr_name].tolist()
        if sorted(ids) != list(range(len(edges))):
            raise InvalidArgument(
                f"from_networkx: {quote(edge_id_attr_name)} must number the directed edges from 0 to {len(edges) - 1}"
            )
        edges = [edges[i] for i in np.argsort(ids)]
    src, dst = (np.fromiter((edge[end] for edge in edges), np.int64, len(edges)) for end in (0, 1))
    ntype = HOMOGENEOUS[0]
    found = HostGraph({HOMOGENEOUS: (src, dst)}, {ntype: len(labels)}, arrays.id_dtype(idtype or "int64"))
    kinds: list[tuple[Frame, str, list[Any], Sequence[str] | None]] = [
        (ntype, "node", [nx_graph.nodes[label] for label in labels], node_attrs),
        (HOMOGENEOUS, "edge", [data for _, _, data in edges], edge_attrs),
    ]
    others: list[Any] = []
    for frame, kind, rows, names in kinds:
        found.set_fields(frame, fields := _attributes(kind, rows, names))
        others += dict.fromkeys(key for row in rows for key in row if key not in fields) if names is None else ()
    if client is not None and labels != list(range(len(labels))):
        if all(isinstance(label, str) for label in labels):
            found.keys[ntype] = list(map(str, labels))
        elif all(isinstance(label, int | np.integer) and -(2**63) <= int(label) < 2**63 for label in labels):
            found.keys[ntype] = np.array(labels, np.int64)
    graph = _placed(found, device, client, name, replace)
    graph.summary = _left_out("not numbers of one shape on every node or edge", others)
    return graph


def _attributes(kind: str, rows: Sequence[Mapping[Any, Any]], names: Sequence[str] | None) -> dict[str, Array]:
    if isinstance(names, str):
        raise InvalidArgument(f"from_networkx: '{kind}_attrs' is {quote(names)}; pass a list of names")
    fields = {}
    for name in [key for key in (rows[0] if rows else ()) if isinstance(key, str)] if names is None else names:
        if (stacked := _stacked([row.get(name) for row in rows])) is not None:
            fields[name] = stacked
        elif names is not None:
            raise InvalidArgument(
                f"from_networkx: the attribute {quote(name)} must be on every {kind}, as numbers of one shape"
            )
    return fields


def _stacked(cells: list[Any]) -> Array | None:
    try:
        if cells and all(map(arrays.is_torch, cells)):
            return sys.modules["torch"].stack(cells)
        array = np.array(cells)
    except (ValueError, RuntimeError):  # of several shapes
        return None
    if array.dtype == np.float64 and not any(isinstance(cell, np.ndarray | np.generic) for cell in cells):
        large = np.abs(array[np.isfinite(array)]).max(initial=0) > 2**24  # such as times, which float32 would merge
        return array if large else array.astype(np.float32)
    return array.view(array.dtype.name) if _is_numeric(array) else None  # torch knows uint64 by only one of its names


@opaque
def from_scipy(
    sp_mat: Any,
    eweight_name: str | None = "weight",
    idtype: Any = None,
    device: Any = None,
    *,
    client: Client | None = None,
    name: str | None = None,
    replace: bool = False,
) -> Graph:
    """Convert a SciPy sparse matrix. A row is a source, and edge ids follow storage order.

    Args:
        sp_mat: A sparse matrix or array. If it is not square, the graph is bipartite.
        eweight_name: The edge field that gets the values, or None to leave them out.
        idtype: int32, or by default int64, for the ids that the graph gives back.
        device: The torch device of an embedded graph, by default the CPU. A stored graph's ids come back on it.
        client: Store the graph on this engine. By default it is embedded, with torch fields, like `fanin.graph`'s.
        name: The stored graph's name. It needs `client`.
        replace: Whether to take the name from an existing graph, rather than raise `Conflict`.

    Examples:
        >>> import scipy.sparse
        >>> g = fanin.from_scipy(scipy.sparse.csr_array([[0, 5], [7, 0]]))
        >>> g.edges(), g.edata["weight"]
        ((tensor([0, 1]), tensor([1, 0])), tensor([5, 7]))
    """
    entries, (rows, columns) = _entries("from_scipy", sp_mat), map(int, sp_mat.shape)
    etype = HOMOGENEOUS if rows == columns else BIPARTITE
    counts = {etype[0]: rows, etype[2]: columns}
    found = HostGraph({etype: (entries.row, entries.col)}, counts, arrays.id_dtype(idtype or "int64"))
    if eweight_name is not None:
        found.fields[etype, eweight_name] = arrays.as_array(entries.data.copy(), "from_scipy: 'sp_mat'")
    return _placed(found, device, client, name, replace)


@opaque
def bipartite_from_scipy(
    sp_mat: Any,
    utype: str,
    etype: str,
    vtype: str,
    eweight_name: str | None = None,
    idtype: Any = None,
    device: Any = None,
) -> Graph:
    """Convert a SciPy sparse matrix to an embedded graph of the one relation `(utype, etype, vtype)`.

    Args:
        sp_mat: A sparse matrix or array, with a row for each node of `utype` and a column for each of `vtype`.
        eweight_name: The edge field that gets the values. By default they are left out.
        idtype: With `device`, as for `from_scipy`.

    Examples:
        >>> import scipy.sparse
        >>> fanin.bipartite_from_scipy(scipy.sparse.csr_array([[0, 5, 7]]), "user", "buys", "item").num_nodes("item")
        3
    """
    entries = _entries("bipartite_from_scipy", sp_mat)
    counts = constructors.counts_of("bipartite_from_scipy", utype, vtype, entries.shape)
    g = constructors.heterograph({(utype, etype, vtype): (entries.row, entries.col)}, counts, idtype, device)
    if eweight_name is not None:
        weights = arrays.as_array(entries.data.copy(), "bipartite_from_scipy: 'sp_mat'")
        g.edata[eweight_name] = arrays.to_device(weights, g.device)
    return g


def _entries(function: str, sp_mat: Any) -> Any:
    _require(function, sp_mat, "scipy.sparse", "spmatrix", "sparray")
    if sp_mat.ndim != 2:
        raise InvalidArgument(f"{function}: 'sp_mat' has shape {sp_mat.shape}; pass a matrix")
    return sp_mat.tocoo()


def _require(function: str, given: Any, library: str, *classes: str) -> Any:
    """The library, which whoever has one of its graphs has imported."""
    module = sys.modules.get(library)
    if module is None or not isinstance(given, tuple(getattr(module, each) for each in classes)):
        raise InvalidArgument(f"{function} was given {quote(given)}; pass a {library}.{' or '.join(classes)}")
    return module


def _is_numeric(x: Any) -> bool:
    return arrays.is_torch(x) or (isinstance(x, np.ndarray) and x.dtype.kind in "biuf")


def _placed(found: HostGraph, device: Any, client: Client | None, name: str | None, replace: bool) -> Graph:
    if client is None:
        if name is not None:
            raise InvalidArgument(f"'name' is {quote(name)}, but only a stored graph has one; pass 'client' too")
        return as_dgl_graph(found, arrays.torch_device("cpu" if device is None else device))
    if not isinstance(client, Client):
        raise InvalidArgument(f"'client' is {quote(client)}; pass one from fanin.connect")
    made_on = None if device is None else arrays.torch_device(device)
    graph = host_graph.stored(found, Graph, client, name, replace)
    graph.made_on = made_on
    return graph
