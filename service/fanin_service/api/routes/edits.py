"""The route that updates rows, which a request may name in three ways."""

from fastapi import APIRouter

from fanin import Client, Graph
from fanin.errors import InvalidArgument
from fanin.protocol import commands
from fanin.protocol.commands import Document, Frame, GraphRef
from fanin.protocol.descriptions import fields_of
from fanin_service.api.routes import quick, schemas
from fanin_service.api.routes.graphs import on_graph
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.messages import read_body

router = APIRouter(prefix="/v1", tags=["changes"])


@quick.route(router, "POST", "/graphs/{graph}/update_rows", schemas.request_body(schemas.reference(schemas.RowUpdate)))
def update_rows(client: Client, body: Body, graph: GraphRef) -> Document:
    """Set some rows of one or more fields."""
    given = read_body(schemas.RowUpdate, body, "data")
    chosen = [name for name in ("nodes", "positions", "edge_ids") if getattr(given, name) is not None]
    if len(chosen) != 1:
        raise InvalidArgument("pass 'nodes' or 'positions', or for edge fields 'edge_ids'")
    (name,) = chosen

    def update(g: Graph) -> Document:
        frame: Frame = g.to_canonical_etype(given.etype) if name == "edge_ids" else g.types.node(given.ntype)
        rows = json_tensors.decode_nodes(getattr(given, name), f"'{name}'")
        data = json_tensors.decode_fields(given.data, fields_of(g.describe(), frame))
        return client.send(commands.UpdateRows(g.ref, frame, rows, data, given.idempotency_key, name == "positions"))

    return on_graph(client, graph, update)
