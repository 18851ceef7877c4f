"""Routes that call one operator by name, with its Python keywords."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import APIRouter, Response

from fanin import Client, Graph, Value, evaluation, ops
from fanin.builder import Builder, FieldName, fields_of
from fanin.commands import Document, check_name
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.ir import build
from fanin_service.api import json_tensors, schemas
from fanin_service.api.fields import operand
from fanin_service.api.graphs import GraphDep
from fanin_service.api.messages import Body, BodyDep, ClientDep, EncoderDep, validate

router = APIRouter(prefix="/v1", tags=["operators"])

_CALL = schemas.request_body(schemas.reference(schemas.OperatorCall))
_TENSORS = frozenset(["lhs_data", "rhs_data", "x", "y", "w", "logits", "value"])
_IDS = frozenset(["eids", "seglen", "offsets", "index"])
_RESULT_NAMES = {1: ("out",), 2: ("out", "arg"), 3: ("out", "arg_u", "arg_e")}


@router.post("/graphs/{graph}/ops/{operator}", openapi_extra=_CALL)
def call_on_graph(handle: GraphDep, operator: str, body: BodyDep, encode: EncoderDep) -> Response:
    """Call an operator such as `gspmm`, `u_dot_v` or `edge_softmax`. The result is under `out`."""
    return encode(_call(handle.client, handle, operator, body))


@router.post("/ops/{operator}", openapi_extra=_CALL)
def call(client: ClientDep, operator: str, body: BodyDep, encode: EncoderDep) -> Response:
    """Call an operator that needs no graph, such as `segment_reduce` or `scatter_add`."""
    return encode(_call(client, None, operator, body))


def _call(client: Client, graph: Graph | None, name: str, body: Body) -> Document:
    if name not in ops.__all__:
        raise NotFound(f"there is no operator {quote(name)}")
    operator, request = getattr(ops, name), validate(schemas.OperatorCall, body.document())
    parameters = _parameters(operator)
    if graph is None and "g" in parameters:
        raise InvalidArgument(f"{name} needs a graph; post to /v1/graphs/{{graph}}/ops/{name}")

    arguments: dict[str, Any] = {"g": graph} if "g" in parameters else {"client": client}
    keywords = [key for key in parameters if key not in arguments]
    for key, raw in (request.model_extra or {}).items():
        if key not in keywords:
            raise InvalidArgument(f"{name} has no argument {quote(key)}; it takes {', '.join(keywords)}")
        if raw is not None:
            arguments[key] = _argument(f"{name}: '{key}'", key, raw, request.dtype, graph, "g" in parameters)
    for key in keywords:
        if key not in arguments and parameters[key].default is inspect.Parameter.empty:
            raise InvalidArgument(f"{name}: '{key}' is missing")

    results = operator(**arguments)
    results = results if isinstance(results, tuple) else (results,)
    return _deliver(client, graph, dict(zip(_RESULT_NAMES[len(results)], results, strict=True)), request)


@functools.cache
def _parameters(operator: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(operator).parameters


def _argument(label: str, key: str, raw: Any, dtype: str | None, graph: Graph | None, knows_rows: bool) -> Any:
    """Tensors become lazy, so that the result can be cut down or stored before it is computed."""
    if key == "return_arg" and not isinstance(raw, bool):
        raise InvalidArgument(f"{label} is {quote(raw)}; pass true or false")
    if key not in _TENSORS | _IDS:
        return json_tensors.decode_number(raw)
    given, builder = operand(raw, label, "int64" if key in _IDS else dtype), Builder()
    if not isinstance(given, FieldName):
        node = builder.ids(given, label) if key in _IDS else builder.operand(given, label)
    elif graph is None:
        raise InvalidArgument(f"{label} names a field, which needs a graph; post to /v1/graphs/{{graph}}/ops/...")
    elif knows_rows and key not in _IDS:
        return given
    else:
        description = graph.info()
        frames = [f for f in graph.frames if given.name in fields_of(description, f)]
        if len(frames) != 1:
            error = InvalidArgument if frames else NotFound
            raise error(f"{label} names the field {quote(given.name)}, and the graph has {len(frames)} of that name")
        node = builder.operand(given, label, builder.frame(graph, frames[0]))
    return Value(node, tuple(builder.bindings), builder.client)


def _deliver(client: Client, graph: Graph | None, results: dict[str, Value], request: schemas.OperatorCall) -> Document:
    builder = Builder(client)
    nodes = {name: builder.adopt(result) for name, result in results.items()}
    if request.store is not None:
        if graph is None or request.nodes is not None or len(nodes) > 1:
            raise InvalidArgument(
                "'store' keeps one whole result on a graph, so it goes with neither 'nodes' nor 'return_arg'"
            )
        check_name(request.store, "field")
        out = nodes["out"]
        if out.rows.op not in ("nodes", "edges"):
            out = build.align(out, builder.frame(graph, graph.to_ntype()), f"the field {quote(request.store)}")
        evaluation.store(builder, [(request.store, out)])
        return {"stored": request.store}
    if request.nodes is not None:
        if nodes["out"].rows.op == "edges":
            raise InvalidArgument("'nodes' selects rows of nodes, but this result has a row for each edge")
        by_key = graph is not None and graph.is_keyed and nodes["out"].rows.op == "nodes"
        wanted = (
            graph.positions(request.nodes) if graph and by_key else json_tensors.decode_ids(request.nodes, "'nodes'")
        )
        rows = builder.ids(wanted, "'nodes'")
        nodes = {name: build.take(node, rows, "'nodes'") for name, node in nodes.items()}
    return dict(zip(nodes, evaluation.evaluate(builder, list(nodes.values()), "cpu"), strict=True))
