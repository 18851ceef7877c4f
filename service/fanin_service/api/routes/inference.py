"""The Open Inference Protocol over HTTP. A model is a deployed program, named `{graph}.{program}`."""

import contextlib
import re

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from fanin import Client, __version__
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.protocol import commands
from fanin.protocol.commands import Document, GraphRef
from fanin_service import calls
from fanin_service.api.routes import declared, quick
from fanin_service.api.wire import inference
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.messages import validate
from fanin_service.serving.answers import absent
from fanin_service.store.model.program import name_and_number, slot_of, versions_in

router = APIRouter(prefix="/v2", include_in_schema=False)

_MODEL, _VERSION = "/models/{model}", "/models/{model}/versions/{version}"
_PARAMETERS = {*commands.RUN_DEFAULTS, "as_of", "min_version"}


@router.get("")
@router.get("/")
async def server_metadata() -> Document:
    return {"name": "fanin", "version": __version__, "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> Document:
    return {"live": True}


@router.get("/health/ready")
async def server_ready(request: Request) -> Response:
    is_ready = request.app.state.health.state == "ready"
    return JSONResponse({"ready": is_ready}, 200 if is_ready else 400)  # the protocol says false with a 4xx


@router.get(f"{_MODEL}/ready")
@router.get(f"{_VERSION}/ready")
async def model_ready(request: Request) -> Response:
    graph, _ = _described(request.app.state.client, **request.path_params)
    is_ready = request.app.state.health.state == "ready" and "damage" not in graph
    is_ready &= not commands.is_distributed(graph) or request.app.state.engine.cluster is not None
    return JSONResponse({"name": request.path_params["model"], "ready": is_ready}, 200 if is_ready else 400)


@router.get(_MODEL)
@router.get(_VERSION)
def model_metadata(request: Request) -> Document:
    graph, program = _described(request.app.state.client, **request.path_params)
    numbers = sorted(number for name, number in map(name_and_number, versions_in(graph)) if name == program["name"])
    ref, slot = GraphRef(graph["name"]), slot_of(program["name"], program["program_version"])
    signature = request.app.state.engine.programs.signature(ref, slot)
    return {
        "name": request.path_params["model"],
        "versions": list(map(str, numbers)),
        "platform": "fanin",
        "inputs": [
            {"name": name, "datatype": "BYTES" if is_text else "INT64", "shape": [-1]}
            for name, is_text in signature["inputs"].items()
        ],
        "outputs": [
            {"name": name, "datatype": inference.DATATYPES[dtype], "shape": [-1, *shape]}
            for name, (dtype, shape) in signature["outputs"].items()
        ],
    }


@quick.route(router, "POST", f"{_MODEL}/infer", {})
@quick.route(router, "POST", f"{_VERSION}/infer", {})
def infer(client: Client, body: Body, model: str, version: str | None = None) -> Response:
    request, inputs = inference.read(body)
    if others := (request.parameters or {}).keys() & {"top_k", "among", "exclude"}:
        raise InvalidArgument(f"the parameters {quote(sorted(others))} are offered only by the routes under /v1")
    try:
        graph, program = _described(client, model, version)
    except NotFound:
        _await_model(client, model, (request.parameters or {}).get("min_version"))
        graph, program = _described(client, model, version)
    if not graph["keyed"] and any(x.dtype == object for name, x in inputs.items() if name != "as_of"):
        raise InvalidArgument("the graph's nodes have no keys; pass their positions as INT64")
    wanted = ["src", "dst"] if "pairs" in program else ["nodes"]
    if inputs.keys() - {"as_of"} != set(wanted):
        raise InvalidArgument(f"the inputs are {quote(list(inputs))}, but the model takes {quote(wanted)}")
    if wide := [name for name, x in inputs.items() if x.ndim == 2 and 1 not in x.shape and x.size]:
        raise InvalidArgument(f"the input {quote(wide[0])} has shape {inputs[wide[0]].shape}; pass one axis")
    given: Document = {name: x.ravel().tolist() if x.dtype == object else x.ravel() for name, x in inputs.items()}
    if "pairs" in program:
        given["pairs"] = {name: given.pop(name) for name in wanted}
    given = {name: x for name, x in (request.parameters or {}).items() if name in _PARAMETERS} | given
    schema, command_of = declared.READERS[commands.RunProgram]
    given["version"] = None if version is None else program["program_version"]
    reply = client.send(command_of(validate(schema, given), None, graph=GraphRef(graph["name"]), name=program["name"]))
    heading: Document = {"model_name": model, "model_version": str(reply["program_version"])}
    heading |= {"parameters": {"graph_version": reply["graph_version"]}}
    return inference.write(request, heading, out if isinstance(out := reply["out"], dict) else {"out": out})


def _await_model(client: Client, model: str, min_version: object) -> None:
    """A replica may be yet to get it. A run for no nodes waits for the version, and what it then says is no matter."""
    if type(min_version) is int:
        calls.may_block()
        known = [name for name in client.graphs() if model.startswith(f"{name}.")]
        graph = max(known, key=len, default=model.partition(".")[0])
        with contextlib.suppress(NotFound, InvalidArgument):
            client.send(commands.RunProgram(GraphRef(graph), model[len(graph) + 1 :], [], min_version=min_version))


def _described(client: Client, model: str, version: str | None = None) -> tuple[Document, Document]:
    """The graph and the version of its program. Either name may have dots of its own."""
    found = []
    for dot in re.finditer(r"\.", model[: commands.MAX_NAME_LENGTH + 1]):
        with contextlib.suppress(NotFound):
            graph, name = client.send(commands.DescribeGraph(GraphRef(model[: dot.start()]))), model[dot.end() :]
            found += [(graph, name)] * any(each["name"] == name for each in versions_in(graph).values())
    if len(found) > 1:
        raise InvalidArgument(f"the graphs {quote([x['name'] for x, _ in found])} each have a model {quote(model)}")
    if not found:
        raise NotFound(f"there is no model {quote(model)}; name one as graph.program")
    ((graph, name),) = found
    if version is not None and not re.fullmatch(r"[0-9]{1,18}", version):
        raise InvalidArgument(f"the version is {quote(version)}; pass a number")
    listed, number = versions_in(graph), None if version is None else int(version)
    active = (each.get("program_version", 1) for each in graph["programs"] if each["name"] == name)
    if (slot := slot_of(name, next(active, 0) if number is None else number)) not in listed:
        raise absent(graph, name, number)
    return graph, listed[slot]
