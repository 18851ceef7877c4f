"""A connection to an engine, remote or embedded."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.graphs.partitions import directory
from fanin.handles import Graph
from fanin.io import progress
from fanin.protocol import commands, uploads
from fanin.protocol.commands import Document, GraphRef
from fanin.torch_hooks.dynamo import opaque_methods
from fanin.transport import embedded
from fanin.transport.session import Session

if TYPE_CHECKING:
    from fanin.io.graph_file import GraphFile

DEFAULT_TIMEOUT = 300.0
DEFAULT_RETRIES = 3


@opaque_methods
class Client(Session):
    """A connection to an engine, which holds graphs and computes on them. `fanin.connect` makes one.

    It is safe to share between threads. As a context manager, it closes at the end of the block.

    Examples:
        >>> with fanin.connect() as client:
        ...     client.create_graph(([0, 0, 1], [1, 2, 2]))
        <fanin.Graph on cpu: 3 nodes, 3 edges>
    """

    def create_graph(
        self,
        edges: Any,
        *,
        num_nodes: uploads.NodeCounts = None,
        name: str | None = None,
        replace: bool = False,
        keyed: bool = False,
        columns: Sequence[str | int] | None = None,
        ntypes: Sequence[str] | None = None,
        categories: Any = None,
        day_first: bool | None = None,
    ) -> Graph:
        """Upload a graph, which stays on the engine's device.

        Args:
            edges: `(src, dst)`, or a `(2, num_edges)` array; `("csr" or "csc", (indptr, indices))`; a SciPy or torch
                sparse matrix, whose rows are sources and whose values become `edata["weight"]`; or a dict of those by
                `(src_type, relation, dst_type)`. Or a pandas or Arrow table with a row for each edge, whose further
                columns of numbers or dates become edge fields; or a dict with such a table for each relation.
            num_nodes: An int, `(num_src, num_dst)` for a bipartite graph, or a dict by type. By default, one more than
                the largest id.
            name: Without one, the graph lives as long as its handle and the values made from it.
            replace: Whether to take the name from an existing graph, rather than raise `Conflict`.
            keyed: Whether integer ids are keys, as strings always are. Keys are numbered in sorted order.
            columns: Of a table, the source and destination columns, as for `load_graph`. Of several, they may be a
                dict by relation.
            ntypes: Of a table, the sources' and the destinations' node types.
            categories: With `day_first`, of tables, as for `load_graph`.

        Returns:
            A handle. Its edges and degrees come back as torch if `edges` were tensors, and else as NumPy.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]), num_nodes=4, name="toy")
            >>> g.in_degrees()
            array([0, 1, 2, 0])
        """
        said = {"columns": columns, "ntypes": ntypes, "categories": categories, "day_first": day_first}
        if isinstance(edges, Mapping) and any(
            uploads.is_table(x) or isinstance(x, str | os.PathLike) for x in edges.values()
        ):
            return self._from_relations(edges, keyed, num_nodes, name, replace, said)
        if not uploads.is_table(edges):
            for option in (option for option, x in said.items() if x is not None):
                raise InvalidArgument(f"'{option}' is about a table's columns, but 'edges' is no table; leave it out")
            return self.upload(uploads.command_for(edges, num_nodes, name, replace, keyed))
        from fanin.io.in_memory import read_frame  # pyarrow's compute module is slow to import

        return self._upload_file(read_frame(edges, keyed, num_nodes=num_nodes, **said), name, replace)

    def load_graph(
        self,
        path: Any,
        *,
        name: str | None = None,
        num_nodes: int | tuple[int, int] | None = None,
        undirected: bool | None = None,
        columns: Sequence[str | int] | None = None,
        replace: bool = False,
        ntypes: Sequence[str] | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        categories: Any = None,
        day_first: bool | None = None,
    ) -> Graph:
        r"""Upload a graph from a file or a folder, in any format of docs/files.md.

        A file from DGL's `save_graphs` is one of those. If it holds several graphs, they become one batch.

        Args:
            path: The file or the folder, on this machine. Or a pandas or Arrow table; or a dict with a file or a table
                for each `(src_type, relation, dst_type)`.
            name: Without one, the graph lives as long as its handle and the values made from it.
            num_nodes: With it, ids are positions. Without it they are keys, unless the format says otherwise.
            undirected: Whether to add each edge's reverse. By default, if the format says so.
            columns: The source and destination columns, or head, relation and tail; by name or from 0.
            replace: Whether to take the name from an existing graph, rather than raise `Conflict`.
            ntypes: The sources' and the destinations' node types, such as `("user", "movie")`. Each has its own keys.
            encoding: Of a text file. By default UTF-8, unless a byte-order mark or an XML declaration names another.
            delimiter: What is between a text table's columns. By default it is found from the first rows.
            header: Whether a text table's first row names its columns. By default, if it looks so.
            categories: The names of text columns to keep, or True for all. Each becomes a field of codes from 1, with
                its vocabulary, so that an append can send the text. A gap, or text that is new by then, becomes 0.
            day_first: Whether a date such as 03/04/2024 has its day first. It is needed only where the column does not
                show which. Dates become times since 1970 began, in UTC.

        Returns:
            A handle, whose `summary` says how the file was read.

        Examples:
            >>> from pathlib import Path
            >>> _ = Path("ratings.csv").write_text("src,dst,stars\nann,cy,5\nbo,cy,3\n")
            >>> g = fanin.connect().load_graph("ratings.csv")
            >>> g.keys, list(g.edata)
            (['ann', 'bo', 'cy'], ['stars'])
        """
        from fanin.io.graphs import read_graph  # pyarrow's CSV and compute modules are slow to import
        from fanin.io.in_memory import read_frame

        said = {"undirected": undirected, "columns": columns, "ntypes": ntypes, "encoding": encoding}
        said |= {"delimiter": delimiter, "header": header, "categories": categories, "day_first": day_first}
        if isinstance(path, Mapping):
            return self._from_relations(path, num_nodes is None, num_nodes, name, replace, said)
        if uploads.is_table(path):
            return self._upload_file(read_frame(path, num_nodes is None, num_nodes=num_nodes, **said), name, replace)
        with progress.bar(path) as report:
            return self._upload_file(read_graph(path, progress=report, num_nodes=num_nodes, **said), name, replace)

    def from_tables(
        self,
        tables: Mapping[str, Any],
        keys: Mapping[str, str] | None = None,
        links: Mapping[tuple[str, str], str] | None = None,
        time: Mapping[str, str] | None = None,
        *,
        name: str | None = None,
        replace: bool = False,
        categories: Any = None,
        day_first: bool | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
    ) -> Graph:
        """Upload a relational database as a heterograph. Each table is a node type, and each of its rows a node.

        Columns of numbers, booleans and dates become node fields, other than those in `keys` and `links`.

        Args:
            tables: By name, a path to a CSV, Parquet or Arrow file, or a pandas or Arrow table.
            keys: By table, the column of primary keys. The nodes of a table that has none are named by position.
            links: By `(table, column)`, the table that a foreign key refers to. Each gives the relation
                `(table, column, other)`, and its reverse `(other, "rev_" + column, table)`. An empty key gives no edge.
            time: By table, the column that becomes the field `"time"`, which is set as the graph's time. If that column
                is a link, a row has the time of the row that it refers to. Any other column `time` becomes `time_`.
            name: With `replace`, as for `create_graph`.
            categories: As for `load_graph`, or a dict of those by table.
            day_first: With `encoding` and `delimiter`, as for `load_graph`.

        Returns:
            A handle, whose `summary` says what became of each table's columns.

        Examples:
            >>> import pandas as pd
            >>> cards = pd.DataFrame({"id": ["c1", "c2"], "limit": [500, 900]})
            >>> payments = pd.DataFrame({"card": ["c2", "c2"], "at": ["2024-03-01", "2024-03-04"], "amount": [20, 5]})
            >>> g = fanin.connect().from_tables(
            ...     {"cards": cards, "payments": payments},
            ...     keys={"cards": "id"},
            ...     links={("payments", "card"): "cards"},
            ...     time={"payments": "at"},
            ... )
            >>> ops.copy_u_sum(g["card"], g.nodes["payments"].data["amount"]).at(["c2"], as_of="2024-03-02").numpy()
            array([20.])
        """
        from fanin.io.databases import read_database

        said = {"categories": categories, "day_first": day_first, "encoding": encoding, "delimiter": delimiter}
        return self._upload_file(read_database(tables, keys or {}, links or {}, time or {}, **said), name, replace)

    def _from_relations(
        self, tables: Mapping[Any, Any], keyed: bool, num_nodes: Any, name: str | None, replace: bool, said: Document
    ) -> Graph:
        from fanin.io.databases import read_relations

        for option in (option for option in ("ntypes", "undirected") if said.get(option) is not None):
            raise InvalidArgument(f"'{option}' does not apply to a table for each relation; leave it out")
        return self._upload_file(read_relations(tables, keyed, num_nodes, **said), name, replace)

    def _upload_file(self, file: "GraphFile", name: str | None, replace: bool) -> Graph:
        graph = self.upload(file.command(name, replace))
        graph.summary = file.summary
        return graph

    def load_partitions(self, path: str | os.PathLike[str], *, name: str | None = None, replace: bool = False) -> Graph:
        """Upload a partitioned graph to the workers, a part at a time. No device ever holds all of it.

        Args:
            path: A folder that `fanin partition` or `Partition.save` wrote.
            name: Without one, the graph lives as long as its handle and the values made from it.
            replace: Whether to take the name from an existing graph, rather than raise `Conflict`.

        Returns:
            A handle on the distributed graph.

        Examples:
            >>> client = fanin.connect(workers=2)
            >>> client.create_graph(([0, 0, 1], [1, 2, 2])).partition(2).save("parts")
            >>> client.load_partitions("parts").is_distributed
            True
        """
        for command in directory.read(path, name, replace):
            reply = self.send(command)
        return self.handle(reply, None)

    def upload(self, command: commands.CreateGraph) -> Graph:
        return Graph.uploaded(self, command)

    def handle(self, description: Document, torch_device: Any) -> Graph:
        """The first handle on a graph that this client has just made. An unnamed graph goes when it does."""
        return Graph.first_handle(self, description, torch_device)

    def disown(self, graph: Graph) -> None:
        """Leave an unnamed graph on the engine, for whoever knows `graph.ref.name` to delete."""
        self.leases.forget(graph.ref)

    def graph(self, name: str) -> Graph:
        """A handle on the stored graph called `name`. Raises `NotFound` if there is none.

        Examples:
            >>> client = fanin.connect()
            >>> _ = client.create_graph(([0, 0, 1], [1, 2, 2]), name="toy")
            >>> client.graph("toy").num_edges()
            3
        """
        commands.check_name(name, "graph")
        return Graph.described(self, self.send(commands.DescribeGraph(GraphRef(name))))

    def graphs(self) -> list[str]:
        """The names of the named graphs, sorted.

        Examples:
            >>> client = fanin.connect()
            >>> g = client.create_graph(([0], [1]), name="toy")
            >>> client.graphs()
            ['toy']
        """
        return [graph["name"] for graph in self.send(commands.ListGraphs())["graphs"]]

    def info(self) -> Document:
        """A dict of the engine's version, device, workers and totals, such as the `bytes` that it holds.

        Examples:
            >>> fanin.connect(device="cpu").info()["device"]
            'cpu'
        """
        self.leases.flush()
        return self.send(commands.DescribeService())


def connect(
    url: str | None = None,
    *,
    api_key: str | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    device: str = "auto",
    data_dir: str | os.PathLike[str] | None = None,
    memory_limit: int | str | None = None,
    workers: int = 0,
    ca_file: str | os.PathLike[str] | None = None,
    retries: int = DEFAULT_RETRIES,
) -> Client:
    """Connect to a service, or with no URL start an engine in this process, with a store of its own.

    Args:
        url: `http://` or `https://` for REST; `grpc://` or `grpc+tls://` for Arrow Flight.
        api_key: By default `FANIN_API_KEY`, else `FANIN_READ_API_KEY`.
        timeout: Seconds to wait for the service; None waits for ever.
        device: Embedded: `auto`, `cpu`, `cuda` or `cuda:N`.
        data_dir: Embedded: where named graphs are kept, and found again.
        memory_limit: Embedded: bytes, or a size such as "8GB", for graphs and workspace on the device.
        workers: Embedded: how many worker processes to start, for distributed graphs.
        ca_file: The certificates to trust, as PEM. By default `FANIN_CA_FILE`, else the system's.
        retries: How often to repeat a request that the service was too busy for, or that is safe to repeat.

    Returns:
        A client, whose calls and errors are the same embedded and on a service.

    Examples:
        >>> fanin.connect(device="cpu")  # or fanin.connect("http://localhost:8000")
        <fanin.Client embedded>
    """
    if url is None:
        return Client(embedded.start_engine(str(device), data_dir, memory_limit, arrays.as_count(workers, "'workers'")))
    if data_dir is not None or memory_limit is not None or workers:
        raise InvalidArgument(
            "'data_dir', 'memory_limit' and 'workers' are for an embedded engine; a service has its own"
        )
    from fanin.transport import remote  # embedded callers need not load Arrow or an HTTP client

    return Client(remote.RemoteTransport(url, api_key, timeout, ca_file, retries), url)
