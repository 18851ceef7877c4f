"""What `fanin.DGLGraph(...)` makes. `Graph` lies below the converters, so it is told of this when it is imported."""

from collections.abc import Mapping
from typing import Any

from fanin.errors import InvalidArgument, quote
from fanin.graphs import host_graph
from fanin.graphs.core import GraphCore
from fanin.handles import Graph
from fanin.interop import constructors, converters
from fanin.transport.session import Session


def _constructed(data: Any, ntypes: Any, etypes: Any, node_frames: Any, edge_frames: Any) -> Graph:
    if isinstance(data, Session):  # the released form: `Graph(client, description, torch_device)`
        return Graph.described(data, ntypes, None if isinstance(etypes, tuple) else etypes)
    g = _untyped(data)
    ntype, etype = _only(ntypes, "ntypes", str), _only(etypes, "etypes", str)
    if g.canonical_etypes != [relation := (ntype, etype, ntype)]:
        (edges,) = host_graph.read(g).edges.values()
        g = constructors.heterograph({relation: edges}, {ntype: g.num_nodes()}, g.idtype, g.device)
    for fields, given, name in ((g.ndata, node_frames, "node_frames"), (g.edata, edge_frames, "edge_frames")):
        if given is not None:
            fields.update(_only(given, name, Mapping))
    return g


def _untyped(data: Any) -> Graph:
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if isinstance(data, GraphCore) or "dgl" in libraries:
        advice = "use it as it is, or clone it" if isinstance(data, GraphCore) else "convert it with fanin.from_dgl"
        raise InvalidArgument(f"DGLGraph was given a graph; {advice}")
    if "networkx" in libraries:
        return converters.from_networkx(data, [], [])
    if "scipy" not in libraries:
        return constructors.graph([] if data is None else data)
    if not (g := converters.from_scipy(data, None)).is_homogeneous:
        raise InvalidArgument(f"DGLGraph: the matrix has shape {data.shape}; use fanin.bipartite_from_scipy")
    return g


def _only(given: Any, name: str, kind: Any) -> Any:
    if not isinstance(given, list | tuple) or len(given) != 1 or not isinstance(given[0], kind):
        what = "name" if kind is str else "dict of fields"
        raise InvalidArgument(f"DGLGraph: '{name}' is {quote(given)}; pass a list of one {what}, or use heterograph")
    return given[0]


Graph._constructed = staticmethod(_constructed)
