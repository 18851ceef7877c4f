"""A connection to an engine, remote or embedded."""

import functools
import os
from collections.abc import Sequence
from typing import Any, Self

from fanin import commands, uploads
from fanin.commands import Command, Document, GraphRef
from fanin.dynamo import opaque_methods
from fanin.errors import InvalidArgument, quote
from fanin.graphs import Graph
from fanin.leases import Leases
from fanin.transport import Transport, embedded

DEFAULT_TIMEOUT = 300.0


@opaque_methods
class Client:
    """Made by `fanin.connect`. Safe to share between threads."""

    def __init__(self, transport: Transport, url: str | None = None) -> None:
        self.url = url
        self._transport = transport
        self._leases = Leases(transport, in_background=url is not None)

    def __repr__(self) -> str:
        return f"<fanin.Client {'remote' if self.url else 'embedded'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, command: Command) -> Document:
        return self._transport.send(command)

    def close(self) -> None:
        """Delete this client's unnamed graphs, and close its connections."""
        self._leases.release_all()
        self._transport.close()

    def create_graph(
        self, edges: Any, *, num_nodes: uploads.NodeCounts = None, name: str | None = None, replace: bool = False
    ) -> Graph:
        """Upload a graph, which stays on the engine's device.

        Args:
            edges: `(src, dst)`; `("csr" or "csc", (indptr, indices))`; a SciPy or torch sparse matrix, whose
                rows are sources and whose values become `edata["weight"]`; or a dict of those by
                `(src_type, relation, dst_type)`.
            num_nodes: An int, `(num_src, num_dst)` for a bipartite graph, or a dict by type. By default, one
                more than the largest id.
            name: Without one, the graph lives as long as its handle and the values made from it.
            replace: Whether to take the name from an existing graph, rather than raise `Conflict`.
        """
        relations, counts = uploads.describe(edges, num_nodes)
        return self.upload(commands.CreateGraph(name, relations, counts, replace=replace))

    def load_graph(
        self,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        num_nodes: int | tuple[int, int] | None = None,
        undirected: bool | None = None,
        columns: Sequence[str | int] | None = None,
        replace: bool = False,
    ) -> Graph:
        """Upload an edge list in a text or CSV file, gzipped or not. Further numeric columns become edge fields.

        Args:
            num_nodes: With it, ids are positions. Without it they are keys, numbered in sorted order.
            undirected: Whether to add each edge's reverse.
            columns: The source and destination columns, by name or from 0.
        """
        from fanin.readers import read_edges  # pyarrow's CSV and compute modules are slow to import

        table = read_edges(path, num_nodes=num_nodes, undirected=undirected, columns=columns)
        return self.upload(uploads.from_table(table, name, replace))

    def upload(self, command: commands.CreateGraph) -> Graph:
        uploads.check(command)
        return self.handle(self.send(command), uploads.torch_device(command))

    def handle(self, description: Document, torch_device: Any) -> Graph:
        """The first handle on a graph that this client has just made. An unnamed graph goes when it does."""
        graph = Graph(self, description, torch_device)
        if graph.name is None:
            self._leases.hold(graph.ref)
        return graph

    def disown(self, graph: Graph) -> None:
        """Leave an unnamed graph on the engine, for whoever knows `graph.ref.name` to delete."""
        self._leases.forget(graph.ref)

    def graph(self, name: str) -> Graph:
        """A handle on a stored graph."""
        commands.check_name(name, "graph")
        return Graph(self, self.send(commands.DescribeGraph(GraphRef(name))))

    def graphs(self) -> list[str]:
        """The names of the named graphs, sorted."""
        return [graph["name"] for graph in self.send(commands.ListGraphs())["graphs"]]

    def info(self) -> Document:
        """The engine's version, device and totals."""
        self._leases.flush()
        return self.send(commands.DescribeService())


def connect(
    url: str | None = None, *, api_key: str | None = None, timeout: float | None = DEFAULT_TIMEOUT, device: str = "auto"
) -> Client:
    """Connect to a service, or with no URL start an engine in this process, with a store of its own.

    Args:
        api_key: Sent as a bearer token.
        timeout: Seconds to wait for the service; None waits for ever.
        device: For an embedded engine: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    if url is None:
        return Client(embedded.start_engine(str(device)))
    if not isinstance(url, str) or not url.lower().startswith(("http://", "https://")):
        raise InvalidArgument(f"'url' is {quote(url)}; pass one like http://localhost:8000, or none to run embedded")
    from fanin.transport.rest import RestTransport  # embedded callers need not load httpx

    return Client(RestTransport(url, api_key, timeout), url)


@functools.cache
def default_client(device: str) -> Client:
    """The embedded engine that serves calls with no graph and no client."""
    return connect(device=device)
