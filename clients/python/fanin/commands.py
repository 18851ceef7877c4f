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

HOMOGENEOUS: EdgeType = ("_N", "_E", "_N")
BIPARTITE: EdgeType = ("_U", "_E", "_V")
UNNAMED_PREFIX = "~"
MAX_NAME_LENGTH = 200
MAX_COUNT = 2**31 - 1

EDGE_ARRAYS = {"coo": ("src", "dst"), "csr": ("indptr", "indices"), "csc": ("indptr", "indices")}


@dataclass(frozen=True)
class GraphRef:
    name: str
    id: str | None = None  # if given, a graph that has since taken the name is a Conflict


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
    keys: Array | Sequence[str] | None = None
    replace: bool = False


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
class ReadKeys:
    graph: GraphRef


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
    pass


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


Command = (
    CreateGraph
    | DeriveGraph
    | FindEdges
    | DescribeGraph
    | ReadKeys
    | DeleteGraph
    | DeleteField
    | RenewGraphs
    | ListGraphs
    | DescribeService
    | Run
)


def writes(command: Command) -> bool:
    """Whether the command changes what is stored. Such a one needs the read-write key, and is unsafe to repeat."""
    if isinstance(command, Run):
        return bool(command.store)
    return not isinstance(command, DescribeGraph | FindEdges | ReadKeys | RenewGraphs | ListGraphs | DescribeService)


def is_named(graph: str) -> bool:
    return not graph.startswith(UNNAMED_PREFIX)


def check_name(name: Any, what: str) -> None:
    """Names are free text, but must survive as one segment of a URL."""
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InvalidArgument(f"the {what} name is {quote(name)}; use 1 to {MAX_NAME_LENGTH} printable characters")
    if name in (".", "..") or (what == "graph" and "/" in name):
        raise InvalidArgument(f"the {what} name is {quote(name)}; it cannot be a path")


def check_new_graph_name(name: Any) -> None:
    check_name(name, "graph")
    if name.startswith(UNNAMED_PREFIX):
        raise InvalidArgument(f"the graph name is {quote(name)}; a leading ~ marks unnamed graphs")


def check_count(count: int, what: str) -> None:
    if count > MAX_COUNT:
        raise ResourceExhausted(f"{what} is {count:,}, but the limit is {MAX_COUNT:,} (2^31 - 1)")
