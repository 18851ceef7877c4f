"""What a client can ask of an engine. Every transport carries these, and replies with a document:
a dict of JSON values and arrays.

A command is declared here once, and handled in the service's engine.py. Its encoding, its schema, its route and its
entry in /docs all follow from the class.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias

from fanin.arrays import Array
from fanin.errors import InvalidArgument, ResourceExhausted, quote
from fanin.ir import Node
from fanin.ir.rules import EdgeType

Document = dict[str, Any]
Frame = str | EdgeType  # whose rows a field has: a node type's or a relation's


class Wire(enum.Enum):
    """Marks a field that the service has to decode, or to look up in the graph."""

    NODE_TYPE, RELATION, NODES, IDS, FLOATS, FIELDS, SEEDS, EDGE_SETS, TIMES, FANOUT, PAIRS = range(11)


NodeType: TypeAlias = Annotated[str, Wire.NODE_TYPE]  # a request may leave these two out if the graph has only one
Relation: TypeAlias = Annotated[EdgeType, Wire.RELATION]
Nodes: TypeAlias = Annotated[Array | list[Any], Wire.NODES]  # keys if their type has keys, and otherwise positions
Ids: TypeAlias = Annotated[Array, Wire.IDS]
Floats: TypeAlias = Annotated[Array, Wire.FLOATS]
FieldRows: TypeAlias = Annotated[Mapping[str, Any], Wire.FIELDS]  # arrays; or text, or dates from `times.portable`
Seeds: TypeAlias = Annotated[Any, Wire.SEEDS]  # `Nodes`, or a dict of them by node type
EdgeSets: TypeAlias = Annotated[Any, Wire.EDGE_SETS]  # `Ids`, or a dict of them by the name of their relation
Times: TypeAlias = Annotated[Any, Wire.TIMES]  # whatever `times.instants` takes
Fanout: TypeAlias = Annotated[Any, Wire.FANOUT]  # a count or a dict of them by relation; or a list, with one a layer
Pairs: TypeAlias = Annotated[Any, Wire.PAIRS]  # `Nodes` under "src" and "dst". A request may list the pairs instead
Label: TypeAlias = Annotated[str, "What errors call them"]
Load: TypeAlias = Annotated[bool, "If false, answer 409 rather than bring the graph back to the device"]
IdempotencyKey: TypeAlias = Annotated[str | None, "A request that is repeated with its key changes nothing"]
IfVersion: TypeAlias = Annotated[int | None, "Answer 409, and change nothing, unless the graph has this version"]
ProgramVersion: TypeAlias = Annotated[int | None, "Of the program. By default, the active one"]
MinVersion: TypeAlias = Annotated[int | None, "Wait until the graph has this version, as a replica may have to"]

HOMOGENEOUS: EdgeType = ("_N", "_E", "_N")
BIPARTITE: EdgeType = ("_U", "_E", "_V")
UNNAMED_PREFIX = "~"
MAX_NAME_LENGTH = 200
DROPOUT_MASK = "a dropout mask"  # its label in a program
MAX_COUNT = 2**31 - 1

EDGE_ARRAYS = {"coo": ("src", "dst"), "csr": ("indptr", "indices"), "csc": ("indptr", "indices")}


@dataclass(frozen=True)
class GraphRef:
    name: str
    id: str | None = None  # if given, a graph that has since taken the name is a Conflict
    revision: int | None = None  # if given, so is one that has since had an append, an update or a removal
    origin: "GraphRef | None" = field(default=None, compare=False)  # an unnamed graph lives as long as its first ref


@dataclass(frozen=True)
class FieldRef:
    graph: GraphRef
    frame: Frame
    name: str
    version: int | None = None  # if given, a field that has since been reassigned is a Conflict


Binding: TypeAlias = Array | GraphRef | FieldRef | int  # an int is a count of rows


class Route(NamedTuple):
    method: str
    path: str  # under /v1. Its parameters are fields of the command, and the others are its body, or a GET's query
    topic: str
    status: int
    example: Document | None


class Command:
    """A subclass takes these keywords.

    route: Its method and path. Without one, it has nested parts, and routes.py and a route of its own carry it.
    topic: Its heading in /docs.
    status: Of a success. 204 has no document.
    example: A body that works on the graph that /docs begins with.
    writes: Whether it changes what is stored, and so needs the read-write key.
    """

    route: ClassVar[Route | None]
    is_write: ClassVar[bool]

    def __init_subclass__(
        cls,
        route: str = "",
        topic: str = "graphs",
        status: int = 200,
        example: Document | None = None,
        writes: bool = False,
    ) -> None:
        method, _, path = route.partition(" ")
        cls.route, cls.is_write = Route(method, path, topic, status, example) if route else None, writes


@dataclass(frozen=True)
class Edges:
    """One relation to upload. `arrays` are those that EDGE_ARRAYS names for the format."""

    format: str
    arrays: tuple[Array, Array]
    data: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Coding:
    """What a field's numbers stand for."""

    unit: str | None = None  # of times since 1970 began: a key of `times.NANOSECONDS`
    categories: Sequence[str] | None = None  # the text of each code from 1. Any other text, or none, has the code 0


@dataclass(frozen=True)
class CreateGraph(Command, writes=True):
    name: str | None
    relations: Mapping[EdgeType, Edges]
    num_nodes: Mapping[str, int]  # a type left out has as many nodes as its ids need
    keys: Mapping[str, Nodes] = field(default_factory=dict)  # by node type
    replace: bool = False
    ndata: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)  # by node type
    batch_sizes: Mapping[Frame, Sequence[int]] = field(default_factory=dict)
    block: bool = False  # one layer of a sample: it is used for one step, so no time goes into ordering its rows
    codings: Mapping[tuple[Frame, str], Coding] = field(default_factory=dict)
    time: str | None = None  # the name of the time fields


@dataclass(frozen=True)
class GraphPart:
    graph: GraphRef
    etypes: Sequence[EdgeType] | None = None  # by default, the whole graph


@dataclass(frozen=True)
class DeriveGraph(Command, writes=True):
    """Make a graph from stored ones: `reverse`, `add_self_loop`, `batch`, or the pattern of a `product` or `sum`."""

    operation: str
    graphs: Sequence[GraphPart] = ()
    name: str | None = None
    ndata: Sequence[str] | None = None  # the fields to take along; by default, all
    edata: Sequence[str] | None = None
    fill_data: float = 1.0  # for the loops' rows of the fields `filled`, by default all. The others get 0
    filled: Sequence[str] | None = None
    etype: EdgeType | None = None
    num_vtypes: int | None = None

    def keeps(self, frame: Frame, name: str) -> bool:
        wanted = self.ndata if isinstance(frame, str) else self.edata
        return wanted is None or name in wanted

    def fill_for(self, name: str) -> float:
        return self.fill_data if self.filled is None or name in self.filled else 0


@dataclass(frozen=True)
class DescribeGraph(Command, route="GET /graphs/{graph}"):
    """Its counts, fields, version, device and bytes."""

    graph: GraphRef


@dataclass(frozen=True)
class FindEdges(Command):
    """Edges by id, all those of some sources or destinations, or all between some pairs. Gives ends and ids."""

    graph: GraphRef
    etype: EdgeType
    label: str = "'edges'"  # for errors
    edge_ids: Array | None = None
    src: Array | None = None
    dst: Array | None = None


@dataclass(frozen=True)
class CountDegrees(Command, route="GET /graphs/{graph}/degree_histogram"):
    """How many nodes have an `in` and an `out` degree of 0, 1, 2 to 3, 4 to 7 and so on."""

    graph: GraphRef
    etype: Annotated[Relation | None, "By default, all edges"] = None
    load: Load = True


@dataclass(frozen=True)
class ReadKeys(Command, route="GET /graphs/{graph}/keys"):
    """Each node's key, or null if nodes are named by position."""

    graph: GraphRef
    ntype: NodeType


@dataclass(frozen=True)
class FindNodes(Command, route="POST /graphs/{graph}/find_nodes", example={"nodes": [2]}):
    """The `positions` of some keys."""

    graph: GraphRef
    ntype: NodeType
    nodes: Nodes
    label: Label = "'nodes'"


@dataclass(frozen=True, kw_only=True)
class Drawing:
    """Which edges count, and how some of those are drawn. What is None has its default."""

    strategy: Annotated[str | None, "uniform, or last for the most recent edges"] = None
    prob: Annotated[str | None, "The edge field to draw by"] = None
    as_of: Annotated[Times | None, "Only earlier edges count: one time, or one for each node"] = None
    window: Annotated[float | int | str | None, "Only edges of this long before as_of count, as in 3600 or 24h"] = None
    inclusive: Annotated[bool | None, "Whether edges of the time as_of count too"] = None
    exclude: Annotated[EdgeSets | None, "The ids of edges that must not be drawn"] = None


@dataclass(frozen=True)
class SampleBlocks(Command, Drawing, route="POST /graphs/{graph}/node_flow", example={"seeds": [2], "fanout": [1]}):
    """Sampled `blocks`, the input layer's first. Layer i is the first `sizes[i]` of `nodes`.

    Unless it has just one relation, within one node type, those are under each of `node_types` and `relations`.
    """

    graph: GraphRef
    etype: Annotated[Relation | None, "The only relation to follow"] = field(metadata={"optional": True})
    seeds: Seeds
    fanout: Annotated[Fanout, "For each block, the input layer's first; -1 keeps every edge"]
    seed: int = 0
    etypes: Annotated[Sequence[Relation] | None, "Or several. By default, all"] = None
    by_position: Annotated[bool, "Whether the seeds are positions, even if the nodes have keys"] = False
    replace: Annotated[bool, "Whether an edge can be drawn more than once"] = False
    side: Annotated[str, "dst follows in-edges, and src out-edges"] = "dst"
    revisit: Annotated[bool, "If false, a node's edges are drawn only in the hop after it is first met"] = True
    disjoint: Annotated[bool, "Whether each seed has a neighbourhood of its own, as it has with its own time"] = False
    node_fields: Annotated[Sequence[str] | bool, "The fields to send under ndata, or true for all"] = False
    edge_fields: Annotated[Sequence[str] | bool, "And under edata"] = False


@dataclass(frozen=True)
class SetTime(Command, route="POST /graphs/{graph}/time", topic="changes", writes=True, example={"field": "t"}):
    """Name the field that holds the times of edges and nodes."""

    graph: GraphRef
    field: Annotated[str | None, "Or null, for a graph with no time"]
    unit: Annotated[str | None, "For plain numbers since 1970 began: D, s, ms, us or ns"] = None


@dataclass(frozen=True)
class SetCoding(
    Command, route="POST /graphs/{graph}/coding", topic="fields", writes=True, example={"field": "t", "unit": "s"}
):
    """Say that a field holds dates, or categories, so that an append can send text."""

    graph: GraphRef
    field: str
    ntype: str | None = None
    etype: Relation | None = None
    unit: Annotated[str | None, "Of times since 1970 began: D, s, ms, us or ns"] = None
    categories: Annotated[Sequence[str] | None, "The text of each code from 1"] = None


@dataclass(frozen=True)
class ReadCategories(Command, route="POST /graphs/{graph}/categories", topic="fields", example={"field": "t"}):
    """The text of each of a field's codes from 1, under `categories`, or null if it holds none."""

    graph: GraphRef
    field: str
    ntype: str | None = None
    etype: Relation | None = None


@dataclass(frozen=True)
class AddNodes(Command, route="POST /graphs/{graph}/nodes", topic="changes", writes=True, example={"data": {"x": [8]}}):
    """Append nodes, with their fields. Without `count` or `keys`, as many as `data` has rows."""

    graph: GraphRef
    ntype: NodeType
    count: int | None = field(default=None, metadata={"names": ("count", "num_nodes", "num")})
    keys: Nodes | None = None
    data: FieldRows = field(default_factory=dict)
    idempotency_key: IdempotencyKey = None
    if_version: IfVersion = None


@dataclass(frozen=True)
class AddEdges(
    Command,
    route="POST /graphs/{graph}/edges",
    topic="changes",
    writes=True,
    example={"src": [0], "dst": [1], "data": {"t": [4]}},
):
    """Append edges, with their fields. On a keyed graph, a new key adds its node."""

    graph: GraphRef
    etype: Relation
    src: Nodes
    dst: Nodes
    data: FieldRows = field(default_factory=dict)
    idempotency_key: IdempotencyKey = None
    if_version: IfVersion = None


@dataclass(frozen=True)
class UpdateRows(Command, writes=True):
    graph: GraphRef
    frame: Frame
    rows: Nodes  # or edge ids
    data: Mapping[str, Array]
    idempotency_key: str | None = None
    by_position: bool = False  # even if the nodes have keys
    if_version: int | None = None


@dataclass(frozen=True)
class RemoveEdges(
    Command, route="POST /graphs/{graph}/remove_edges", topic="changes", writes=True, example={"edge_ids": [0]}
):
    """Remove some edges by id, or every edge between each of `src` and its `dst`. Later ids shift down."""

    graph: GraphRef
    etype: Relation
    edge_ids: Ids | None = None
    idempotency_key: IdempotencyKey = None
    if_version: IfVersion = None
    src: Nodes | None = None
    dst: Nodes | None = None


@dataclass(frozen=True)
class RemoveNodes(
    Command, route="POST /graphs/{graph}/remove_nodes", topic="changes", writes=True, example={"nodes": [0]}
):
    """Remove some nodes, with their edges. Later positions shift down, and keys stay."""

    graph: GraphRef
    ntype: NodeType
    nodes: Nodes
    idempotency_key: IdempotencyKey = None
    if_version: IfVersion = None


@dataclass(frozen=True)
class Expire(Command, route="POST /graphs/{graph}/expire", topic="changes", writes=True, example={"before": 2}):
    """Remove the timed edges and nodes that are older than `before`. The graph needs a time field."""

    graph: GraphRef
    before: Times
    idempotency_key: IdempotencyKey = None
    if_version: IfVersion = None


Removal = RemoveEdges | RemoveNodes | Expire
Edit = AddNodes | AddEdges | UpdateRows | Removal
EDITS: dict[str, Any] = {  # by their `op` in a transaction
    "add_nodes": AddNodes,
    "add_edges": AddEdges,
    "update_rows": UpdateRows,
    "remove_edges": RemoveEdges,
    "remove_nodes": RemoveNodes,
    "expire": Expire,
}


@dataclass(frozen=True)
class Transact(Command):
    """Make some changes as one version, or only see what a program would then answer."""

    graph: GraphRef
    changes: Sequence[Edit]
    run: "RunProgram | None" = None
    commit: bool = True
    idempotency_key: str | None = None
    if_version: int | None = None


@dataclass(frozen=True)
class Compact(Command, route="POST /graphs/{graph}/compact", topic="changes", status=204, writes=True):
    """Write the graph's files anew, so that none holds anything that was removed or overwritten."""

    graph: GraphRef


@dataclass(frozen=True)
class SetStrict(Command, route="POST /graphs/{graph}/strict", topic="changes", writes=True, example={"strict": False}):
    """Whether appends and updates are refused if a field is unknown, missing or not finite."""

    graph: GraphRef
    strict: bool = True


@dataclass(frozen=True)
class Deploy(Command, writes=True):
    graph: GraphRef
    name: str
    outputs: tuple[Node, ...]
    bindings: Sequence[Binding]
    defaults: Document = field(default_factory=dict)  # for those of `RUN_DEFAULTS` that a run leaves out
    form: Document = field(default_factory=dict)  # some of `PROGRAM_FORM`
    activate: bool = True


RUN_DEFAULTS = ("fanout", "seed", "strategy", "prob", "window", "inclusive")
# The outputs' `names`. Or `pairs`, which is empty for the dot product of two outputs; a third output is their score,
# and `pairs` then has the slots of its number of rows and of its two operands. `keep` is false to keep no layers.
PROGRAM_FORM = ("names", "pairs", "keep")


@dataclass(frozen=True)
class Undeploy(Command, route="DELETE /graphs/{graph}/programs/{name}", topic="programs", status=204, writes=True):
    """Delete a deployed program, with all its versions."""

    graph: GraphRef
    name: str


@dataclass(frozen=True)
class ListVersions(Command, route="GET /graphs/{graph}/programs/{name}/versions", topic="programs"):
    """Describe a program's `versions`, oldest first."""

    graph: GraphRef
    name: str


@dataclass(frozen=True)
class Activate(
    Command,
    route="POST /graphs/{graph}/programs/{name}/activate",
    topic="programs",
    writes=True,
    example={"version": 1},
):
    """Make a stored version ready, and then serve it."""

    graph: GraphRef
    name: str
    version: int


@dataclass(frozen=True)
class Rollback(Command, route="POST /graphs/{graph}/programs/{name}/rollback", topic="programs", writes=True):
    """Serve the version that was active before this one."""

    graph: GraphRef
    name: str


@dataclass(frozen=True)
class RunProgram(
    Command, Drawing, route="POST /graphs/{graph}/programs/{name}/run", topic="programs", example={"nodes": [2]}
):
    """A deployed program's rows for some nodes, under `out`, on the graph as it is now.

    One of pairs gives a score for each of `pairs`, or the `top_k` best `items` and their `scores` for each of `nodes`.
    """

    graph: GraphRef
    name: str
    nodes: Annotated[Nodes | None, "By default, all"] = None
    fanout: Annotated[Fanout | None, "Sample: one count, or one a layer, the input layer's first"] = None
    seed: int | None = None
    pairs: Annotated[Pairs | None, "A list of [source, destination]"] = None
    top_k: Annotated[int | None, "With it, exclude may name a relation, whose neighbours are then left out"] = None
    among: Annotated[Nodes | None, "The candidates for top_k. By default, all"] = None
    version: ProgramVersion = None
    min_version: MinVersion = None


@dataclass(frozen=True)
class Attribute(
    Command, Drawing, route="POST /graphs/{graph}/programs/{name}/attribute", topic="programs", example={"node": 2}
):
    """The `edges` and `nodes` that moved one number of a node's row most, by gradient, with their `score`."""

    graph: GraphRef
    name: str
    node: Annotated[Any, "Its key, or its position if the nodes have no keys"]
    limit: Annotated[int, "The most edges, and the most nodes, to list"] = 20
    column: Annotated[int | None, "Of the flattened row. By default, that of its largest number"] = None
    output: Annotated[str | None, "Among named outputs. By default, the first"] = None
    fanout: Fanout | None = None
    seed: int | None = None
    version: ProgramVersion = None
    min_version: MinVersion = None


@dataclass(frozen=True)
class DescribePlan(Command, route="GET /graphs/{graph}/programs/{name}/plan", topic="programs"):
    """The `steps` of a deployed program's run for every node, and the `tensors` between them. It runs nothing."""

    graph: GraphRef
    name: str
    load: Load = True


@dataclass(frozen=True)
class PartitionGraph(Command, route="POST /graphs/{graph}/partition", topic="partitions", example={"parts": 2}):
    """A vertex cut: `edge_part` for each relation, `replication_factor` and `imbalance`. The graph is not changed."""

    graph: GraphRef
    parts: int
    method: Annotated[str, "ne or libra"] = "ne"
    seed: int = 0
    weights: Annotated[Sequence[Floats] | None, "For each relation, in sorted order: a load for each edge"] = None


@dataclass(frozen=True)
class Distribute(
    Command,
    route="POST /graphs/{graph}/distribute",
    topic="partitions",
    writes=True,
    example={"edge_part": [[0, 0, 0]]},
):
    """Move the graph and its fields to the workers, and describe it. The service needs `--workers`."""

    graph: GraphRef
    edge_part: Annotated[Sequence[Ids], "For each relation, in sorted order: a part for each edge"]
    parts: Annotated[int | None, "By default, as many as edge_part names"] = None


@dataclass(frozen=True)
class Undistribute(Command, route="POST /graphs/{graph}/undistribute", topic="partitions", writes=True):
    """Bring the graph back to the service's own device, and describe it."""

    graph: GraphRef


@dataclass(frozen=True)
class Share:
    """The rows of one node type or relation that are a part's own. Ids are positions in the whole graph."""

    total: int
    ids: Array
    data: Mapping[str, Array] = field(default_factory=dict)
    src: Array | None = None
    dst: Array | None = None
    keys: Nodes | None = None
    batch_sizes: Sequence[int] | None = None


@dataclass(frozen=True)
class LoadPart(Command, writes=True):
    """The parts of one `load` come in order. The last makes the graph, on the workers, and is answered with it."""

    load: str
    part: int
    parts: int
    shares: Mapping[Frame, Share]
    id_dtype: str = "int64"
    name: str | None = None
    replace: bool = False


@dataclass(frozen=True)
class DeleteGraph(Command, route="DELETE /graphs/{graph}", status=204, writes=True):
    """Delete a graph, with its fields and programs."""

    graph: GraphRef


@dataclass(frozen=True)
class DeleteField(Command, writes=True):
    field: FieldRef


@dataclass(frozen=True)
class RenewGraphs(Command, route="POST /leases", status=204, example={"graphs": []}):
    """Keep unnamed graphs for another `expires_after` seconds."""

    names: Sequence[str] = field(metadata={"names": ("graphs",)})


@dataclass(frozen=True)
class ListGraphs(Command, route="GET /graphs"):
    """Describe the named graphs in order of name, under `graphs`. Any that cannot be read are under `damaged`."""

    after: Annotated[str | None, "The `next` of the page before"] = None
    limit: Annotated[int | None, "The most to describe. By default, all"] = None


@dataclass(frozen=True)
class DescribeService(Command, route="GET /info", topic="service"):
    """The version, the device, totals, and any damaged graphs."""


@dataclass(frozen=True)
class BeginSnapshot(Command, route="POST /snapshots", topic="copies", example={"graphs": ["example"]}):
    """Set aside the named graphs as they are at one moment. Gives the `snapshot`'s name, and lists its `files`."""

    graphs: Annotated[Sequence[str] | None, "By default, all"] = None


@dataclass(frozen=True)
class ReadSnapshot(Command, route="GET /snapshots/{snapshot}", topic="copies"):
    """Up to 8 MiB of one of its files, as `data`. A snapshot that nobody reads for a minute is dropped."""

    snapshot: str
    file: Annotated[int, "Its place in `files`"] = 0
    offset: int = 0


@dataclass(frozen=True)
class EndSnapshot(Command, route="POST /snapshots/{snapshot}/end", topic="copies", status=204):
    """Drop a snapshot that has been read."""

    snapshot: str


@dataclass(frozen=True)
class Follow(Command, route="POST /follow", topic="copies", example={"replica": "example", "positions": {}, "wait": 0}):
    """For a replica: each graph's position under `heads`, and the `records` that lead there, or else `copy`."""

    replica: Annotated[str, "What to list it as"]
    positions: Annotated[dict[str, list[str | int | None]], "The id, version and stamp of each graph that it has"]
    wait: Annotated[float, "The most seconds to wait for a change, up to 10"] = 0
    lag_seconds: Annotated[float | None, "As it reckons"] = None
    paused: Annotated[Sequence[str], "The graphs that it wants nothing of for now"] = ()


@dataclass(frozen=True)
class Run(Command):
    """Evaluate a program. The last `len(store)` outputs are kept as fields, together; the rest come back."""

    outputs: tuple[Node, ...]
    bindings: Sequence[Binding]
    store: Sequence[str] = ()
    explain: str | None = None  # "text", "dot" or "source": describe the plan and run nothing
    then: tuple[Node, ...] = ()  # a program that is likely to follow, which an embedded engine compiles with this one


def writes(command: Command) -> bool:
    if isinstance(command, Run):
        return bool(command.store)
    return command.commit if isinstance(command, Transact) else command.is_write


def edited_graphs(command: Command) -> list[str]:
    """The names of those whose edges, nodes or fields it may change."""
    if isinstance(command, Run):
        return [x.name for x in command.bindings if isinstance(x, GraphRef)] if command.store else []
    if isinstance(command, DeleteField):
        return [command.field.graph.name]
    return [command.graph.name] if isinstance(command, Edit | SetTime | Transact) else []


def is_safe_to_repeat(command: Command) -> bool:
    return not writes(command) or getattr(command, "idempotency_key", None) is not None


def is_named(graph: str) -> bool:
    return not graph.startswith(UNNAMED_PREFIX)


def is_distributed(description: Document) -> bool:
    """Only such a graph is described with its number of `parts`."""
    return "parts" in description


def check_name(name: Any, what: str) -> None:
    """Names are free text, but must survive as one segment of a URL."""
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InvalidArgument(f"the {what} name is {quote(name)}; use 1 to {MAX_NAME_LENGTH} printable characters")
    if name in (".", "..") or (what in ("graph", "program") and "/" in name):
        raise InvalidArgument(f"the {what} name is {quote(name)}; it cannot be a path")


def check_new_graph_name(name: Any) -> None:
    check_name(name, "graph")
    if name.startswith(UNNAMED_PREFIX):
        raise InvalidArgument(f"the graph name is {quote(name)}; a leading ~ marks unnamed graphs")


def check_count(count: int, what: str) -> None:
    if count > MAX_COUNT:
        raise ResourceExhausted(f"{what} is {count:,}, but the limit is {MAX_COUNT:,} (2^31 - 1)")
