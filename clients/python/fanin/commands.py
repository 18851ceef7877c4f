"""What a client can ask of an engine. Every transport carries these, and replies with a document:
a dict of JSON values and arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fanin.arrays import Array
from fanin.errors import InvalidArgument, ResourceExhausted, quote
from fanin.ir import Node
from fanin.ir.rules import EdgeType

Document = dict[str, Any]
Frame = str | EdgeType  # whose rows a field has: a node type's or a relation's
Nodes = Any  # an array or a list: keys if their type has keys, and otherwise positions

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


Binding = Any  # an array, a GraphRef, a FieldRef or a row count


@dataclass(frozen=True)
class Edges:
    """One relation to upload. `arrays` are those that EDGE_ARRAYS names for the format."""

    format: str
    arrays: tuple[Array, Array]
    data: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class CreateGraph:
    name: str | None
    relations: Mapping[EdgeType, Edges]
    num_nodes: Mapping[str, int]  # a type left out has as many nodes as its ids need
    keys: Mapping[str, Nodes] = field(default_factory=dict)  # by node type
    replace: bool = False
    ndata: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)  # by node type
    batch_sizes: Mapping[Frame, Sequence[int]] = field(default_factory=dict)
    block: bool = False  # one layer of a sample: it is used for one step, so no time goes into ordering its rows


@dataclass(frozen=True)
class GraphPart:
    graph: GraphRef
    etypes: Sequence[EdgeType] | None = None  # by default, the whole graph


@dataclass(frozen=True)
class DeriveGraph:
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
class DescribeGraph:
    graph: GraphRef


@dataclass(frozen=True)
class FindEdges:
    """Edges by id, all those of some sources or destinations, or all between some pairs. Gives ends and ids."""

    graph: GraphRef
    etype: EdgeType
    label: str = "'edges'"  # for errors
    edge_ids: Array = None
    src: Array = None
    dst: Array = None


@dataclass(frozen=True)
class CountDegrees:
    """Histograms of the in-degrees and the out-degrees, in bins that double."""

    graph: GraphRef
    etype: EdgeType | None = None  # by default, all edges
    load: bool = True  # if not, a graph that is off the device is a Conflict


@dataclass(frozen=True)
class ReadKeys:
    graph: GraphRef
    ntype: str


@dataclass(frozen=True)
class FindNodes:
    """The positions of some nodes."""

    graph: GraphRef
    ntype: str
    nodes: Nodes
    label: str = "'nodes'"


@dataclass(frozen=True)
class SampleBlocks:
    graph: GraphRef
    etype: EdgeType
    seeds: Nodes
    fanout: Sequence[int]
    seed: int = 0


@dataclass(frozen=True)
class AddNodes:
    graph: GraphRef
    ntype: str
    count: int | None = None
    keys: Nodes = None
    data: Mapping[str, Array] = field(default_factory=dict)
    idempotency_key: str | None = None


@dataclass(frozen=True)
class AddEdges:
    graph: GraphRef
    etype: EdgeType
    src: Nodes
    dst: Nodes
    data: Mapping[str, Array] = field(default_factory=dict)
    idempotency_key: str | None = None


@dataclass(frozen=True)
class UpdateRows:
    graph: GraphRef
    frame: Frame
    rows: Nodes  # or edge ids
    data: Mapping[str, Array]
    idempotency_key: str | None = None
    by_position: bool = False  # even if the nodes have keys


@dataclass(frozen=True)
class RemoveEdges:
    graph: GraphRef
    etype: EdgeType
    edge_ids: Array
    idempotency_key: str | None = None


Edit = AddNodes | AddEdges | UpdateRows | RemoveEdges


@dataclass(frozen=True)
class Deploy:
    graph: GraphRef
    name: str
    output: Node
    bindings: Sequence[Binding]


@dataclass(frozen=True)
class Undeploy:
    graph: GraphRef
    name: str


@dataclass(frozen=True)
class RunProgram:
    graph: GraphRef
    name: str
    nodes: Nodes = None  # by default, all
    fanout: int | Sequence[int] | None = None
    seed: int = 0


@dataclass(frozen=True)
class DescribePlan:
    """Of a deployed program, for every node."""

    graph: GraphRef
    name: str
    load: bool = True  # as in CountDegrees


@dataclass(frozen=True)
class PartitionGraph:
    graph: GraphRef
    parts: int
    method: str = "ne"
    seed: int = 0
    weights: Sequence[Array] | None = None  # for each relation, in sorted order


@dataclass(frozen=True)
class Distribute:
    graph: GraphRef
    edge_part: Sequence[Array]  # for each relation, in sorted order
    parts: int | None = None  # by default, as many as `edge_part` names


@dataclass(frozen=True)
class Undistribute:
    graph: GraphRef


@dataclass(frozen=True)
class Share:
    """The rows of one node type or relation that are a part's own. Ids are positions in the whole graph."""

    total: int
    ids: Array
    data: Mapping[str, Array] = field(default_factory=dict)
    src: Array = None
    dst: Array = None
    keys: Nodes = None
    batch_sizes: Sequence[int] | None = None


@dataclass(frozen=True)
class LoadPart:
    """The parts of one `load` come in order. The last makes the graph, on the workers, and is answered with it."""

    load: str
    part: int
    parts: int
    shares: Mapping[Frame, Share]
    id_dtype: str = "int64"
    name: str | None = None
    replace: bool = False


@dataclass(frozen=True)
class DeleteGraph:
    graph: GraphRef


@dataclass(frozen=True)
class DeleteField:
    field: FieldRef


@dataclass(frozen=True)
class RenewGraphs:
    """Keep unnamed graphs from expiring."""

    names: Sequence[str]


@dataclass(frozen=True)
class ListGraphs:
    """In order of name. If `limit` leaves some out, the reply's `next` is what to pass as `after`."""

    after: str | None = None
    limit: int | None = None


@dataclass(frozen=True)
class DescribeService:
    pass


@dataclass(frozen=True)
class Run:
    """Evaluate a program. The last `len(store)` outputs are kept as fields, together; the rest come back."""

    outputs: tuple[Node, ...]
    bindings: Sequence[Binding]
    store: Sequence[str] = ()
    explain: str | None = None  # "text", "dot" or "source": describe the plan and run nothing


_Read = DescribeGraph | FindEdges | FindNodes | ReadKeys | SampleBlocks | RunProgram | ListGraphs | DescribeService
_Write = CreateGraph | DeriveGraph | Edit | Deploy | Undeploy | DeleteGraph | DeleteField
Move = Distribute | Undistribute | LoadPart
Inspection = CountDegrees | DescribePlan
Command = _Read | Inspection | _Write | Move | PartitionGraph | RenewGraphs | Run


def writes(command: Command) -> bool:
    """Whether the command changes what is stored, and so needs the read-write key."""
    return bool(command.store) if isinstance(command, Run) else isinstance(command, _Write | Move)


def edited_graphs(command: Command) -> list[str]:
    """The names of those whose edges, nodes or fields it may change."""
    if isinstance(command, Run):
        return [x.name for x in command.bindings if isinstance(x, GraphRef)] if command.store else []
    if isinstance(command, DeleteField):
        return [command.field.graph.name]
    return [command.graph.name] if isinstance(command, Edit) else []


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
