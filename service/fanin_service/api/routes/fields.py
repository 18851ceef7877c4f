"""Routes that store, read and delete node and edge fields."""

import dataclasses
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response

from fanin import Graph
from fanin.errors import InvalidArgument, quote
from fanin.lazy import evaluation
from fanin.lazy.builder import Builder, FieldName
from fanin.protocol import commands
from fanin.protocol.commands import Document, FieldRef, Frame, GraphRef
from fanin.protocol.descriptions import fields_of
from fanin_service.api.routes import schemas
from fanin_service.api.routes.graphs import EtypeQuery, RefDep, find_etype, on_graph
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.messages import ExchangeDep

router = APIRouter(prefix="/v1/graphs/{graph}", tags=["fields"])


@dataclasses.dataclass
class _Place:
    """A field, as a route names it."""

    ref: GraphRef
    kind: str
    ntype: str | None
    etype: list[str] | None
    name: str

    def frame(self, graph: Graph) -> Frame:
        if self.kind == "edata":
            return find_etype(graph, self.etype)
        types = {"srcdata": graph.srctypes, "dstdata": graph.dsttypes}.get(self.kind, graph.ntypes)
        if self.ntype is None and len(types) > 1:
            raise InvalidArgument(
                f"the graph has the node types {quote(types)}; name one in 'ntype', or use srcdata or dstdata"
            )
        return graph.types.node(types[0] if self.ntype is None else self.ntype)


def _add_routes(kind: Literal["ndata", "srcdata", "dstdata", "edata"]) -> None:
    path = f"/{kind}/{{field:path}}"

    async def of_nodes(ref: RefDep, field: str, ntype: str | None = None) -> _Place:
        commands.check_name(field, "field")
        return _Place(ref, kind, ntype, None, field)

    async def of_edges(ref: RefDep, field: str, etype: EtypeQuery = None) -> _Place:
        commands.check_name(field, "field")
        return _Place(ref, kind, None, etype, field)

    locate = Depends(of_edges if kind == "edata" else of_nodes)

    @router.put(path, name=f"put_{kind}", openapi_extra=schemas.request_body(schemas.TENSOR_SCHEMA, takes_npy=True))
    def put(place: Annotated[_Place, locate], exchange: ExchangeDep, dtype: str | None = None) -> Response:
        """Store a tensor, with one row for each node or edge. It replaces a field of that name."""
        label = f"the field {quote(place.name)}"
        given = json_tensors.decode_operand(_tensor_in(exchange.body), label, dtype)

        def store(graph: Graph) -> Document:
            builder, frame = Builder(), place.frame(graph)
            rows = builder.operand(given, label, builder.frame(graph, frame))
            if dtype not in (None, rows.dtype):
                raise InvalidArgument(
                    f"'dtype' is {quote(dtype)}, but {label} came as {rows.dtype}; it is for untyped JSON"
                )
            evaluation.store(builder, [(place.name, rows)])
            return fields_of(graph.describe(), frame).get(place.name, {})

        return exchange.encode(on_graph(exchange.client, place.ref, store))

    @router.get(path, name=f"get_{kind}")
    def get(place: Annotated[_Place, locate], exchange: ExchangeDep) -> Response:
        """The field's tensor, under `out`."""

        def read(graph: Graph) -> Document:
            builder = Builder()
            rows = builder.operand(FieldName(place.name), "the field", builder.frame(graph, place.frame(graph)))
            return {"out": evaluation.evaluate(builder, [rows], "cpu")[0]}

        return exchange.encode(on_graph(exchange.client, place.ref, read))

    @router.delete(path, name=f"delete_{kind}", status_code=204)
    def delete(place: Annotated[_Place, locate], exchange: ExchangeDep) -> Response:
        """If deployed programs read the field, the reply is a 200 that names them."""

        def remove(graph: Graph) -> Document:
            return graph.client.send(commands.DeleteField(FieldRef(graph.ref, place.frame(graph), place.name)))

        reply = on_graph(exchange.client, place.ref, remove)
        return exchange.encode(reply) if reply else Response(status_code=204)


def _tensor_in(body: Body) -> Any:
    raw = body.parse()
    if not body.is_arrow:
        return raw
    if len(raw) != 1:
        raise InvalidArgument(f"the Arrow table has the columns {quote(list(raw))}; pass one, of lists for wide rows")
    return next(iter(raw.values()))


for _kind in ("ndata", "edata", "srcdata", "dstdata"):
    _add_routes(_kind)
