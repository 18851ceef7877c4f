"""Routes that run a whole program. The SDK sends every computation this way."""

import functools
import json
from typing import Any

from fastapi import APIRouter

from fanin import Client, commands
from fanin.commands import HOMOGENEOUS, Binding, Document, FieldRef, GraphRef
from fanin.errors import InvalidArgument
from fanin.ir import Node, wire
from fanin_service.api import json_tensors, quick, schemas
from fanin_service.api.bodies import Body
from fanin_service.api.messages import validate

router = APIRouter(prefix="/v1", tags=["programs"])

_RUN = schemas.request_body(schemas.reference(schemas.ProgramRun))
_REMEMBERED_BELOW = 2**16


@quick.post(router, "/graphs/{graph}/run", _RUN)
def run_on_graph(client: Client, body: Body, graph: GraphRef) -> Document:
    """Evaluate a program on a stored graph. Its results are listed under `out`."""
    client.send(commands.DescribeGraph(graph))
    return _run(client, graph, body)


@quick.post(router, "/run", _RUN)
def run(client: Client, body: Body) -> Document:
    """Evaluate a program that needs no graph."""
    return _run(client, None, body)


def _run(client: Client, graph: GraphRef | None, body: Body) -> Document:
    request = validate(schemas.ProgramRun, body.document())
    bindings = [_binding(raw, f"inputs.{slot}", graph) for slot, raw in enumerate(request.inputs)]
    return client.send(commands.Run(_outputs(request.program), bindings, request.store, request.explain))


def _outputs(program: schemas.Program) -> tuple[Node, ...]:
    """Callers send the same few programs again and again."""
    try:
        text = json.dumps([program.steps, program.outputs])
    except TypeError:
        raise InvalidArgument("'program' holds a tensor; pass those in 'inputs'") from None
    return _decoded(text) if len(text) < _REMEMBERED_BELOW else wire.decode(program.steps, program.outputs)


@functools.lru_cache(1024)
def _decoded(text: str) -> tuple[Node, ...]:
    return wire.decode(*json.loads(text))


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
