"""Routes that run a whole program. The SDK sends every computation this way."""

from typing import Any

from fastapi import APIRouter, Response

from fanin import Client, commands
from fanin.commands import HOMOGENEOUS, Binding, Document, FieldRef, GraphRef
from fanin.errors import InvalidArgument
from fanin.ir import wire
from fanin_service.api import json_tensors, schemas
from fanin_service.api.bodies import Body
from fanin_service.api.graphs import RefDep
from fanin_service.api.messages import ExchangeDep, validate

router = APIRouter(prefix="/v1", tags=["programs"])

_RUN = schemas.request_body(schemas.reference(schemas.ProgramRun))


@router.post("/graphs/{graph}/run", openapi_extra=_RUN)
def run_on_graph(ref: RefDep, exchange: ExchangeDep) -> Response:
    """Evaluate a program on a stored graph. Its results are listed under `out`."""
    exchange.client.send(commands.DescribeGraph(ref))
    return exchange.encode(_run(exchange.client, ref, exchange.body))


@router.post("/run", openapi_extra=_RUN)
def run(exchange: ExchangeDep) -> Response:
    """Evaluate a program that needs no graph."""
    return exchange.encode(_run(exchange.client, None, exchange.body))


def _run(client: Client, graph: GraphRef | None, body: Body) -> Document:
    request = validate(schemas.ProgramRun, body.document())
    outputs = wire.decode(request.program.steps, request.program.outputs)
    bindings = [_binding(raw, f"inputs.{slot}", graph) for slot, raw in enumerate(request.inputs)]
    return client.send(commands.Run(outputs, bindings, request.store, request.explain))


def _binding(raw: Any, where: str, default: GraphRef | None) -> Binding:
    if not isinstance(raw, dict) or "data" in raw:
        return json_tensors.decode(raw, f"'{where}'")
    if "rows" in raw:
        return validate(schemas.RowsInput, raw, f"{where}.").rows
    given = validate(schemas.FieldInput if "field" in raw else schemas.GraphInput, raw, f"{where}.")
    graph = default if given.graph is None else GraphRef(given.graph, given.id)
    if graph is None:
        raise InvalidArgument(f"'{where}.graph' is missing")
    if not isinstance(given, schemas.FieldInput):
        return graph
    return FieldRef(graph, given.etype or given.ntype or HOMOGENEOUS[0], given.field, given.version)
