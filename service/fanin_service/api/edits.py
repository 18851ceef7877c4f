"""Routes that change a graph in place: appends, row updates and removals."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Header, Response

from fanin import Graph, arrays, commands
from fanin.builder import fields_of
from fanin.commands import Frame
from fanin.errors import InvalidArgument
from fanin_service.api import json_tensors, schemas
from fanin_service.api.graphs import RefDep, on_graph
from fanin_service.api.messages import ExchangeDep, read_body

router = APIRouter(prefix="/v1/graphs/{graph}", tags=["changes"])

_KeyHeader = Annotated[str | None, Header(description="A request that is repeated with its key changes nothing.")]


def _post(path: str, model: type[schemas.Edit]) -> Callable[[Any], Any]:
    """The decorated function turns a graph and the body into a command."""

    def register(command_for: Callable[[Graph, Any], commands.Edit]) -> Any:
        def endpoint(ref: RefDep, exchange: ExchangeDep, idempotency_key: _KeyHeader = None) -> Response:
            given = read_body(model, exchange.body, "data")
            given.idempotency_key = idempotency_key if given.idempotency_key is None else given.idempotency_key
            return exchange.encode(on_graph(exchange.client, ref, lambda g: g.client.send(command_for(g, given))))

        body = schemas.request_body(schemas.reference(model))
        router.post(path, name=command_for.__name__, description=command_for.__doc__, openapi_extra=body)(endpoint)
        return command_for

    return register


@_post("/edges", schemas.NewEdges)
def add_edges(g: Graph, given: schemas.NewEdges) -> commands.Edit:
    """Append edges, with their fields. On a keyed graph, a new key adds its node."""
    etype = g.to_canonical_etype(given.etype)
    src, dst = json_tensors.decode_nodes(given.src, "'src'"), json_tensors.decode_nodes(given.dst, "'dst'")
    return commands.AddEdges(g.ref, etype, src, dst, _data(g, etype, given.data), given.idempotency_key)


@_post("/nodes", schemas.NewNodes)
def add_nodes(g: Graph, given: schemas.NewNodes) -> commands.Edit:
    """Append nodes, with their fields. Without `count` or `keys`, as many as `data` has rows."""
    ntype = g.types.node(given.ntype)
    named = None if given.keys is None else json_tensors.decode_nodes(given.keys, "'keys'")
    data, count = _data(g, ntype, given.data), given.count
    if count is None and named is None:
        count = next((len(rows) for rows in data.values() if rows.ndim), None)
    return commands.AddNodes(g.ref, ntype, count, named, data, given.idempotency_key)


@_post("/update_rows", schemas.RowUpdate)
def update_rows(g: Graph, given: schemas.RowUpdate) -> commands.Edit:
    """Set some rows of one or more fields."""
    chosen = {
        name: getattr(given, name) for name in ("nodes", "positions", "edge_ids") if getattr(given, name) is not None
    }
    if len(chosen) != 1:
        raise InvalidArgument("pass 'nodes' or 'positions', or for edge fields 'edge_ids'")
    ((name, raw),) = chosen.items()
    frame: Frame = g.to_canonical_etype(given.etype) if name == "edge_ids" else g.types.node(given.ntype)
    rows, data = json_tensors.decode_nodes(raw, f"'{name}'"), _data(g, frame, given.data)
    return commands.UpdateRows(g.ref, frame, rows, data, given.idempotency_key, name == "positions")


@_post("/remove_edges", schemas.EdgeRemoval)
def remove_edges(g: Graph, given: schemas.EdgeRemoval) -> commands.Edit:
    """Later ids shift down."""
    edge_ids = json_tensors.decode_ids(given.edge_ids, "'edge_ids'")
    return commands.RemoveEdges(g.ref, g.to_canonical_etype(given.etype), edge_ids, given.idempotency_key)


def _data(g: Graph, frame: Frame, raw: Mapping[str, Any]) -> dict[str, arrays.Array]:
    dtypes = {name: field["dtype"] for name, field in fields_of(g.describe(), frame).items()}
    return json_tensors.decode_fields(raw, dtypes)
