"""Routes that call one operator by name, with its Python keywords."""

from typing import Any

from fastapi import APIRouter

from fanin import Client, Graph, ops
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.ir import Node, build
from fanin.lazy import evaluation
from fanin.lazy.builder import Builder
from fanin.protocol.commands import Document, Frame, GraphRef, check_name
from fanin.transforms.derived import deleted_on_failure
from fanin_service.api.routes import quick, schemas
from fanin_service.api.routes.arguments import Arguments
from fanin_service.api.routes.graphs import on_graph
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.messages import read_body

router = APIRouter(prefix="/v1", tags=["operators"])

_CALL = schemas.request_body(schemas.reference(schemas.OperatorCall))
_MAKE_GRAPHS = ("csrmm", "csrsum")
_WINNERS = ("out", "arg_u", "arg_e", "arg_ntype", "arg_etype")
_RESULT_NAMES = {1: ("out",), 2: ("out", "arg"), 3: _WINNERS[:3], 5: _WINNERS}
_NOT_BY_NODE = "'nodes' selects rows of nodes, but this result has a row for each edge"


@quick.route(router, "POST", "/graphs/{graph}/ops/{operator}", _CALL)
def call_on_graph(client: Client, body: Body, graph: GraphRef, operator: str) -> Document:
    """Call an operator such as `gspmm`, `u_dot_v` or `edge_softmax`. The result is under `out`."""
    request = _request(operator, body)
    return on_graph(client, graph, lambda handle: _call(client, handle, operator, request))


@quick.route(router, "POST", "/ops/{operator}", _CALL)
def call(client: Client, body: Body, operator: str) -> Document:
    """Call an operator that needs no graph, such as `segment_reduce` or `scatter_add`."""
    return _call(client, None, operator, _request(operator, body))


def _request(name: str, body: Body) -> schemas.OperatorCall:
    if name not in ops.__all__:
        raise NotFound(f"there is no operator {quote(name)}")
    request = read_body(schemas.OperatorCall, body)
    if request.store is not None:
        check_name(request.store, "field")
    if name in _MAKE_GRAPHS and request.nodes is not None:
        raise InvalidArgument(_NOT_BY_NODE)
    return request


def _call(client: Client, graph: Graph | None, name: str, request: schemas.OperatorCall) -> Document:
    operator = getattr(ops, name)
    results = operator(**Arguments(client, graph, name, request.dtype).decode(operator, request.model_extra or {}))
    results = results if isinstance(results, tuple) else (results,)
    if name not in _MAKE_GRAPHS:
        return _deliver(client, graph, dict(zip(_RESULT_NAMES[len(results)], results, strict=True)), request)
    made, weights = results
    with deleted_on_failure(made):
        reply = _deliver(client, made, {"out": weights}, request)
    client.disown(made)
    return {"graph": made.info(), **reply}


def _deliver(client: Client, graph: Graph | None, results: dict[str, Any], request: schemas.OperatorCall) -> Document:
    """Each result is a Value, or a dict of them by type."""
    builder = Builder(client)
    nodes = {
        (name, key): builder.adopt(value)
        for name, result in results.items()
        for key, value in (result.items() if isinstance(result, dict) else [(None, result)])
    }
    if request.store is not None:
        if graph is None or request.nodes is not None or len(results) > 1:
            raise InvalidArgument(
                "'store' keeps a whole result on a graph, so it goes with neither 'nodes' nor 'return_arg'"
            )
        evaluation.store(builder, [(request.store, _on_graph(builder, graph, node)) for node in nodes.values()])
        return {"stored": request.store}
    if request.nodes is not None:
        nodes = _select(builder, graph, nodes, request.nodes)
    reply: Document = {}
    for (name, key), tensor in zip(nodes, evaluation.evaluate(builder, list(nodes.values()), "cpu"), strict=True):
        if key is None:
            reply[name] = tensor
        else:
            _put_by_type(reply.setdefault(name, {}), key, tensor)
    return reply


def _put_by_type(results: Document, frame: Frame, tensor: Any) -> None:
    """JSON's keys are text, so a triple is joined."""
    key = frame if isinstance(frame, str) else ":".join(frame)
    if key in results:
        raise InvalidArgument(
            f"two relations would have the key {quote(key)}, since their names hold colons; "
            "'store' the result, and read each relation's field with its triple as 'etype'"
        )
    results[key] = tensor


def _on_graph(builder: Builder, graph: Graph, node: Node) -> Node:
    """Plain rows, such as segments, are stored by node."""
    if node.rows.op in ("nodes", "edges"):
        return node
    return build.align(node, builder.frame(graph, graph.types.node()), "the result to store")


def _select(builder: Builder, graph: Graph | None, nodes: dict[Any, Node], wanted: Any) -> dict[Any, Node]:
    """`wanted` is a list, or a dict of lists by node type."""
    if any(node.rows.op == "edges" for node in nodes.values()):
        raise InvalidArgument(_NOT_BY_NODE)
    types = list(dict.fromkeys(key for _, key in nodes))
    # An object with `data` is one tensor of ids, unless a node type has that name.
    by_type = wanted if isinstance(wanted, dict) and "data" not in wanted.keys() - types else {types[0]: wanted}
    if not by_type.keys() <= set(types) or (len(types) > 1 and by_type is not wanted):
        raise InvalidArgument(f"'nodes' is {quote(wanted)}; pass a list, or for several types an object by type")
    rows = {}
    for key, ids in by_type.items():
        domain = nodes["out", key].rows
        if graph is not None and graph.is_keyed and domain.op == "nodes":
            positions = graph.positions(json_tensors.decode_nodes(ids, "'nodes'"), ntype=domain.attrs["ntype"])
        else:
            positions = json_tensors.decode_ids(ids, "'nodes'")
        rows[key] = builder.ids(positions, "'nodes'")
    return {(name, key): build.take(node, rows[key], "'nodes'") for (name, key), node in nodes.items() if key in rows}
