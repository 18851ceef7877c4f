"""Routes that run a whole program, as the SDK does for every computation, and those of deployed programs."""

import json
from typing import Any

from fastapi import APIRouter, Response

from fanin import Client
from fanin.errors import InvalidArgument
from fanin.ir import Node, wire
from fanin.protocol import commands
from fanin.protocol.commands import HOMOGENEOUS, Binding, Document, FieldRef, GraphRef
from fanin_service.api.routes import quick, schemas
from fanin_service.api.routes.graphs import RefDep, triple
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.messages import ExchangeDep, read_body, validate
from fanin_service.runtime.plan_cache import bytes_of, plans

router = APIRouter(prefix="/v1", tags=["programs"])

_RUN = schemas.request_body(schemas.reference(schemas.ProgramRun))
_REMEMBERED_BELOW = 2**16


@quick.route(router, "POST", "/graphs/{graph}/run", _RUN)
def run_on_graph(client: Client, body: Body, graph: GraphRef) -> Document:
    """Evaluate a program on a stored graph. Its results are listed under `out`."""
    client.send(commands.DescribeGraph(graph))
    return _run(client, graph, body)


@quick.route(router, "POST", "/run", _RUN)
def run(client: Client, body: Body) -> Document:
    """Evaluate a program that needs no graph."""
    return _run(client, None, body)


@router.get("/graphs/{graph}/programs")
def list_programs(ref: RefDep, exchange: ExchangeDep) -> Response:
    """Describe the deployed programs, under `programs`."""
    return exchange.encode({"programs": exchange.client.send(commands.DescribeGraph(ref))["programs"]})


@router.put(
    "/graphs/{graph}/programs/{name}", openapi_extra=schemas.request_body(schemas.reference(schemas.Deployment))
)
def deploy(ref: RefDep, name: str, exchange: ExchangeDep) -> Response:
    """Keep a program, with its tensors, as the next `program_version` of that name."""
    given = read_body(schemas.Deployment, exchange.body)
    outputs = _outputs(given.program)
    bindings = [_binding(exchange.client, raw, f"inputs.{slot}", ref) for slot, raw in enumerate(given.inputs)]
    defaults, form = (
        {key: getattr(given, key) for key in keys} for keys in (commands.RUN_DEFAULTS, commands.PROGRAM_FORM)
    )
    command = commands.Deploy(ref, name, outputs, bindings, defaults, form, given.activate)
    return exchange.encode(exchange.client.send(command))


def _run(client: Client, graph: GraphRef | None, body: Body) -> Document:
    request = read_body(schemas.ProgramRun, body)
    bindings = [_binding(client, raw, f"inputs.{slot}", graph) for slot, raw in enumerate(request.inputs)]
    return client.send(commands.Run(_outputs(request.program), bindings, request.store, request.explain))


def _outputs(program: schemas.Program) -> tuple[Node, ...]:
    """Callers send the same few programs again and again."""
    try:
        text = json.dumps([program.steps, program.outputs])
    except TypeError:
        raise InvalidArgument("'program' holds a tensor; pass those in 'inputs'") from None
    return _decoded(text) if len(text) < _REMEMBERED_BELOW else wire.decode(program.steps, program.outputs)


@plans.remembers(lambda program, text: len(text) + bytes_of(program))
def _decoded(text: str) -> tuple[Node, ...]:
    return wire.decode(*json.loads(text))


def _binding(client: Client, raw: Any, where: str, default: GraphRef | None) -> Binding:
    if not isinstance(raw, dict) or "data" in raw:
        return json_tensors.decode(raw, f"'{where}'")
    if "rows" in raw:
        return validate(schemas.RowsInput, raw, f"{where}.").rows
    given = validate(schemas.FieldInput if "field" in raw else schemas.GraphInput, raw, f"{where}.")
    graph = default if given.graph is None else GraphRef(given.graph, given.id, given.revision)
    if graph is None:
        raise InvalidArgument(f"'{where}.graph' is missing")
    if not isinstance(given, schemas.FieldInput):
        return graph
    frame = triple(client, graph, given.etype) if given.etype else given.ntype or HOMOGENEOUS[0]
    return FieldRef(graph, frame, given.field, given.version)
