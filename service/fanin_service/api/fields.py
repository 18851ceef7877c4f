"""Routes that store, read and delete node and edge fields."""

import dataclasses
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from fanin import Graph, arrays, commands, evaluation
from fanin.builder import Builder, FieldName, fields_of
from fanin.commands import FieldRef, Frame
from fanin.errors import InvalidArgument, quote
from fanin_service.api import json_tensors, schemas
from fanin_service.api.graphs import GraphDep
from fanin_service.api.messages import BodyDep, EncoderDep

router = APIRouter(prefix="/v1/graphs/{graph}", tags=["fields"])


@dataclasses.dataclass
class _Place:
    graph: Graph
    frame: Frame
    name: str


def find_frame(graph: Graph, kind: str, ntype: str | None, etype: list[str] | None) -> Frame:
    if kind == "edata":
        named = None if not etype else (etype[0], etype[1], etype[2]) if len(etype) == 3 else etype[0]
        return graph.to_canonical_etype(named)
    types = {"srcdata": graph.srctypes, "dstdata": graph.dsttypes}.get(kind, graph.ntypes)
    if ntype is None and len(types) > 1:
        raise InvalidArgument(
            f"the graph has the node types {quote(types)}; name one in 'ntype', or use srcdata or dstdata"
        )
    return graph.to_ntype(types[0] if ntype is None else ntype)


def _add_routes(kind: Literal["ndata", "srcdata", "dstdata", "edata"]) -> None:
    path = f"/{kind}/{{field:path}}"

    async def locate(
        handle: GraphDep,
        field: str,
        ntype: Annotated[str | None, Query(include_in_schema=kind != "edata")] = None,
        etype: Annotated[
            list[str] | None,
            Query(description="A relation's name, or three times for its triple.", include_in_schema=kind == "edata"),
        ] = None,
    ) -> _Place:
        commands.check_name(field, "field")
        return _Place(handle, find_frame(handle, kind, ntype, etype), field)

    @router.put(path, name=f"put_{kind}", openapi_extra=schemas.request_body(schemas.TENSOR_SCHEMA, takes_npy=True))
    def put(
        place: Annotated[_Place, Depends(locate)], body: BodyDep, encode: EncoderDep, dtype: str | None = None
    ) -> Response:
        """Store a tensor, with one row for each node or edge. It replaces a field of that name."""
        raw, label = body.parse(), f"the field {quote(place.name)}"
        if body.is_arrow:
            if len(raw) != 1:
                raise InvalidArgument(
                    f"the Arrow table has the columns {quote(list(raw))}; pass one, of lists for wide rows"
                )
            (raw,) = raw.values()
        builder = Builder()
        rows = builder.operand(operand(raw, label, dtype), label, builder.frame(place.graph, place.frame))
        if dtype not in (None, rows.dtype):
            raise InvalidArgument(
                f"'dtype' is {quote(dtype)}, but {label} came as {rows.dtype}; it is for untyped JSON"
            )
        evaluation.store(builder, [(place.name, rows)])
        return encode(fields_of(place.graph.info(), place.frame).get(place.name, {}))

    @router.get(path, name=f"get_{kind}")
    def get(place: Annotated[_Place, Depends(locate)], encode: EncoderDep) -> Response:
        """The field's tensor, under `out`."""
        builder = Builder()
        rows = builder.operand(FieldName(place.name), "the field", builder.frame(place.graph, place.frame))
        return encode({"out": evaluation.evaluate(builder, [rows], "cpu")[0]})

    @router.delete(path, name=f"delete_{kind}", status_code=204)
    def delete(place: Annotated[_Place, Depends(locate)]) -> None:
        place.graph.client.send(commands.DeleteField(FieldRef(place.graph.ref, place.frame, place.name)))


def operand(raw: object, label: str, dtype: str | None) -> arrays.Array | FieldName:
    """A tensor in a body, which may be `{"field": name}`."""
    if not isinstance(raw, dict) or "field" not in raw:
        return json_tensors.decode(raw, label, dtype)
    if len(raw) != 1 or not isinstance(raw["field"], str):
        raise InvalidArgument(f'{label} is {quote(raw)}; a stored field is just {{"field": name}}')
    return FieldName(raw["field"])


for _kind in ("ndata", "edata", "srcdata", "dstdata"):
    _add_routes(_kind)
