"""The shapes of the request bodies that have nested parts, for their routes and for OpenAPI."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from fanin.protocol import codec
from fanin.protocol.commands import EDITS
from fanin_service.api.wire import npy
from fanin_service.store.mutate.edits import MAX_CHANGES

_LISTS = {"type": "array", "items": {}, "description": "Nested lists of numbers"}
_TYPED = {
    "type": "object",
    "required": ["data"],
    "properties": {
        "data": _LISTS,
        "dtype": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer"}},
    },
}
TENSOR_SCHEMA = {"anyOf": [_LISTS, _TYPED]}

Tensor = Annotated[Any, WithJsonSchema(TENSOR_SCHEMA)]
Ids = Annotated[Any, WithJsonSchema({"type": "array", "items": {"type": "integer", "minimum": 0}})]
Nodes = Annotated[Any, WithJsonSchema({"type": "array", "items": {"type": ["integer", "string"]}})]
Counts = Annotated[
    Any,
    WithJsonSchema(
        {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"type": "integer"}}, {"type": "object"}]}
    ),
]
_MEMBERS = {"type": "array", "items": {"type": ["integer", "string"]}}
_TIME = {"type": ["number", "string"]}
_OF_LAYER = [{"type": "integer"}, {"type": "object", "additionalProperties": {"type": "integer"}}]
ByType = Annotated[Any, WithJsonSchema({"anyOf": [_MEMBERS, {"type": "object", "additionalProperties": _MEMBERS}]})]
Times = Annotated[Any, WithJsonSchema({"anyOf": [_TIME, {"type": "array", "items": _TIME}, {"type": "object"}]})]
Pairs = Annotated[Any, WithJsonSchema({"type": "array", "items": _MEMBERS})]
Fanout = Annotated[Any, WithJsonSchema({"anyOf": [*_OF_LAYER, {"type": "array", "items": {"anyOf": _OF_LAYER}}]})]
EdgeType = Annotated[tuple[str, str, str], Field(strict=False, description="Source type, name, destination type")]

RelationName = str | EdgeType | None


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class EdgeSet(Strict):
    format: Literal["coo", "csr", "csc"] = "coo"
    src: Nodes = None
    dst: Nodes = None
    indptr: Ids = Field(None, description="By source for csr, by destination for csc")
    indices: Ids = None
    edata: dict[str, Tensor] = {}


class TypedEdgeSet(EdgeSet):
    etype: EdgeType


class BatchSizes(Strict):
    ntype: str | None = None
    etype: EdgeType | None = None
    sizes: list[int]


class Coding(Strict):
    ntype: str | None = None
    etype: EdgeType | None = None
    field: str
    unit: str | None = Field(None, description="Of times since 1970 began: D, s, ms, us or ns")
    categories: list[str] | None = Field(None, description="The text of each code from 1")


class GraphUpload(EdgeSet):
    """One set of edges, or `relations`."""

    relations: list[TypedEdgeSet] | None = None
    num_nodes: Counts = Field(None, description="A count, [sources, destinations], or an object by node type")
    keyed: bool = Field(False, description="Whether integers in src and dst are keys, as strings always are")
    keys: Nodes = Field(None, description="Where src and dst are positions: each node's key, or an object by node type")
    ndata: dict[str, Any] = Field({}, description="Tensors by name, or objects of them by node type")
    batch_sizes: list[BatchSizes] = []
    codings: list[Coding] = Field([], description="The fields that hold dates or categories")
    time_field: str | None = Field(None, description="The name of the fields that hold times")
    block: bool = Field(
        False, description="Whether it is one layer of a sample, which is used once and never reordered"
    )


class OperatorCall(Strict):
    """The operator's Python keywords, and these. A tensor may also be `{"field": name}`."""

    model_config = ConfigDict(extra="allow")

    nodes: Nodes = Field(None, description="Return only these nodes' rows")
    store: str | None = Field(None, description="Keep the result as this field, and return nothing")
    dtype: str | None = Field(None, description="For the tensors that name none; by default float32")


class Program(Strict):
    steps: list[dict[str, Any]]
    outputs: list[int]


class GraphInput(Strict):
    graph: str | None = Field(None, description="By default the graph in the path")
    id: str | None = None
    revision: int | None = Field(None, description="Answer 409 if it has had an append, update or removal since")


class FieldInput(GraphInput):
    field: str
    ntype: str | None = None
    etype: RelationName = None
    version: int | None = None


class GraphPart(Strict):
    graph: str
    id: str | None = None
    etypes: list[str | EdgeType] | None = Field(None, description="Only these relations")


class Derivation(Strict):
    operation: Literal["reverse", "add_self_loop", "batch", "product", "sum"]
    graphs: list[GraphPart]
    name: str | None = Field(None, description="Without one, the graph is unlisted and the caller deletes it")
    ndata: list[str] | None = Field(None, description="The node fields to take along; by default, all")
    edata: list[str] | None = Field(None, description="The edge fields to take along; by default, all")
    fill_data: int | float = Field(1, description="For add_self_loop: the loops' value in the fields `filled`")
    filled: list[str] | None = Field(None, description="By default all. The others get 0")
    etype: RelationName = Field(None, description="For add_self_loop")
    num_vtypes: Literal[1, 2] | None = Field(None, description="For product")


class EdgeSearch(Strict):
    """`edge_ids`; `src` or `dst`, for all their edges; or both, for the edges between those pairs."""

    etype: RelationName = None
    label: str = Field("'edges'", max_length=200, description="What errors call the selection")
    edge_ids: Ids = None
    src: Nodes = None
    dst: Nodes = None
    keyed: bool | None = Field(None, description="Whether integers in src and dst are keys, as strings always are")


class RowUpdate(Strict):
    idempotency_key: str | None = Field(None, description="Or the header of that name")
    ntype: str | None = None
    nodes: Nodes = None
    positions: Ids = Field(None, description="In place of nodes, even if they have keys")
    etype: RelationName = None
    edge_ids: Ids = None
    data: dict[str, Tensor]
    if_version: int | None = Field(
        None, description="Answer 409, and change nothing, unless the graph has this version"
    )


class Transaction(Strict):
    changes: list[dict[str, Any]] = Field(
        max_length=MAX_CHANGES, description=f"Each has the body of its own route, and an op: {', '.join(EDITS)}"
    )
    run: dict[str, Any] | None = Field(
        None, description="The body of a deployed program's run, and its name as program"
    )
    commit: bool = True
    idempotency_key: str | None = Field(None, description="Or the header of that name")
    if_version: int | None = None


class Share(Strict):
    """A part's own rows of one node type, or of one relation."""

    ntype: str | None = None
    etype: EdgeType | None = None
    total: int = Field(description="The rows of the whole graph")
    ids: Ids
    data: dict[str, Tensor] = {}
    src: Ids = None
    dst: Ids = None
    keys: Nodes = None
    batch_sizes: list[int] | None = None


class PartUpload(Strict):
    load: str = Field(max_length=200, description="Any text that no other load has, the same for all its parts")
    part: int
    parts: int
    shares: list[Share]
    id_dtype: str = "int64"
    name: str | None = None
    replace: bool = False


class RowsInput(Strict):
    rows: int


class BoundProgram(Strict):
    program: Program
    inputs: list[Any] = Field([], description="By slot: a tensor, {graph}, {field} or {rows}")


class Deployment(BoundProgram):
    """`fanout` and the keys after it are the defaults of a run."""

    names: list[str] | None = Field(None, description="One for each output, if it has several")
    pairs: list[int] | None = Field(
        None,
        description="Empty for two outputs' dot products; or the slots of the rows and operands of a third",
    )
    keep: bool | None = Field(None, description="False keeps no layers")
    activate: bool = Field(True, description="False stores the version without serving it")
    fanout: Fanout = None
    seed: int | None = None
    strategy: str | None = None
    prob: str | None = None
    window: float | int | str | None = None
    inclusive: bool | None = None


class ProgramRun(BoundProgram):
    store: list[str] = Field([], description="Names for the last outputs, which are kept rather than returned")
    explain: str | None = None


class Problem(BaseModel):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    request_id: str | None = None
    retry_after: float | None = Field(None, description="Seconds. Given only if the request was never begun")


MODELS = (
    GraphUpload,
    Derivation,
    EdgeSearch,
    RowUpdate,
    Transaction,
    PartUpload,
    OperatorCall,
    ProgramRun,
    Deployment,
    Problem,
)
BINARY = {"schema": {"type": "string", "format": "binary"}}


def reference(model: type[BaseModel]) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def request_body(
    json_schema: dict[str, Any], *, takes_npy: bool = False, takes_file: bool = False, example: Any = None
) -> dict[str, Any]:
    """A route's `openapi_extra`. Routes read their own bodies, so that large ones are never copied."""
    media = [codec.MEDIA_TYPE, *[npy.MEDIA_TYPE] * takes_npy, *["text/csv"] * takes_file]
    return {
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {"schema": json_schema, "example": example},
                **dict.fromkeys(media, BINARY),
            },
        }
    }
