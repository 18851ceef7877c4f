"""The route that updates rows, which a request may name in three ways, and that of a transaction."""

from typing import Any

from fastapi import APIRouter

from fanin import Client, Graph, arrays
from fanin.errors import InvalidArgument, NotFound, require_choice
from fanin.protocol import commands
from fanin.protocol.commands import Document, Frame, GraphRef
from fanin.protocol.descriptions import fields_of
from fanin_service import calls
from fanin_service.api.routes import declared, quick, schemas
from fanin_service.api.routes.graphs import on_graph
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.messages import read_body, validate

router = APIRouter(prefix="/v1", tags=["changes"])


@quick.route(
    router,
    "POST",
    "/graphs/{graph}/update_rows",
    schemas.request_body(schemas.reference(schemas.RowUpdate)),
)
def update_rows(client: Client, body: Body, graph: GraphRef) -> Document:
    """Set some rows of one or more fields."""
    given = read_body(schemas.RowUpdate, body, "data")
    return on_graph(client, graph, lambda g: client.send(_update(given, g)))


@quick.route(router, "POST", "/graphs/{graph}/changes", schemas.request_body(schemas.reference(schemas.Transaction)))
def transact(client: Client, body: Body, graph: GraphRef) -> Document:
    """Make several changes as one version, and run a program on the result. With `commit` false, nothing is stored."""
    if (given := read_body(schemas.Transaction, body)).run is not None:
        calls.may_block()

    def send(g: Graph) -> Document:
        begun: dict[tuple[Any, ...], str] = {}
        changes = [_change(dict(raw), g, i, begun) for i, raw in enumerate(given.changes)]
        run = None if given.run is None else _run(dict(given.run), g)
        return client.send(
            commands.Transact(g.ref, changes, run, given.commit, given.idempotency_key, given.if_version)
        )

    return on_graph(client, graph, send)


def _update(given: Any, g: Graph) -> commands.UpdateRows:
    chosen = [name for name in ("nodes", "positions", "edge_ids") if getattr(given, name) is not None]
    if len(chosen) != 1:
        raise InvalidArgument("pass 'nodes' or 'positions', or for edge fields 'edge_ids'")
    (name,) = chosen
    frame: Frame = g.to_canonical_etype(given.etype) if name == "edge_ids" else g.types.node(given.ntype)
    rows = json_tensors.decode_nodes(getattr(given, name), f"'{name}'")
    data = json_tensors.decode_fields(given.data, fields_of(g.describe(), frame))
    return commands.UpdateRows(g.ref, frame, rows, data, given.idempotency_key, name == "positions", given.if_version)


def _change(raw: Document, g: Graph, position: int, begun: dict[tuple[Any, ...], str]) -> commands.Edit:
    """`begun` has the dtype of each field that an earlier change makes, which untyped numbers then take."""
    require_choice(f"'changes.{position}.op'", op := raw.pop("op", None), commands.EDITS)
    model, command_of = declared.READERS.get(commands.EDITS[op], (schemas.RowUpdate, _update))
    given: Any = validate(model, raw, f"changes.{position}.")
    try:
        if data := getattr(given, "data", None):
            on_edges = op == "add_edges" or getattr(given, "edge_ids", None) is not None
            frame: Frame = g.to_canonical_etype(given.etype) if on_edges else g.types.node(given.ntype)
            for name in data.keys() - fields_of(g.describe(), frame).keys():
                if isinstance(data[name], list) and (frame, name) in begun:
                    data[name] = {"data": data[name], "dtype": begun[frame, name]}
                elif arrays.is_array(rows := json_tensors.decode_fields({name: data[name]}, {})[name]):
                    data[name] = rows
                    begun.setdefault((frame, name), arrays.dtype_of(rows))
        return command_of(given, g)
    except (InvalidArgument, NotFound) as error:
        raise type(error)(f"'changes'[{position}]: {error}") from None


def _run(raw: Document, g: Graph) -> commands.RunProgram:
    commands.check_name(name := raw.pop("program", None), "program")
    model, command_of = declared.READERS[commands.RunProgram]
    return command_of(validate(model, raw, "run."), g, name=name)
