"""The route of each command. REST and Flight share them. Only commands with nested parts are spelled out here."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple
from urllib.parse import quote as url_quote
from urllib.parse import urlencode

from fanin.ir import Node, wire
from fanin.protocol import codec, commands
from fanin.protocol.commands import Binding, Command, Document, FieldRef, Frame, GraphRef

_PARAMETER = re.compile(r"{(\w+)}")


class Request(NamedTuple):
    method: str
    path: str
    query: dict[str, Any] | None = None
    body: Document | None = None

    @property
    def target(self) -> str:
        given = {name: value for name, value in (self.query or {}).items() if value is not None}
        return f"{self.path}?{urlencode(given, doseq=True)}" if given else self.path


def request_for(command: Command) -> Request:
    if command.route:
        return _declared(command, command.route)
    body: Document
    match command:
        case commands.Run(outputs, bindings, store, explain):
            graph = next((binding for binding in bindings if isinstance(binding, GraphRef)), None)
            inputs = [_input(binding) for binding in bindings]
            body = {"program": _program(outputs), "inputs": inputs, "store": list(store), "explain": explain}
            return Request("POST", f"{_path(graph.name) if graph else '/v1'}/run", body=body)
        case commands.CreateGraph(None):
            return Request("POST", "/v1/graphs", body=_graph_body(command))
        case commands.CreateGraph(str(name)):
            return Request("PUT", _path(name), {"replace": command.replace}, _graph_body(command))
        case commands.DeriveGraph():
            parts = [{**_input(part.graph), "etypes": part.etypes} for part in command.graphs]
            return Request("POST", "/v1/derive", body={**vars(command), "graphs": parts})
        case commands.Deploy(graph, name, outputs, bindings, defaults, form, activate):
            body = {"program": _program(outputs), "inputs": list(map(_input, bindings)), **defaults, **form}
            body |= {} if activate else {"activate": False}
            return Request("PUT", _program_path(graph, name), {"id": graph.id}, body)
        case commands.UpdateRows(graph, frame, rows, data, key, by_position, if_version):
            named_by = "edge_ids" if not isinstance(frame, str) else "positions" if by_position else "nodes"
            body = {
                **_frame(frame),
                named_by: rows,
                "data": dict(data),
                "idempotency_key": key,
                "if_version": if_version,
            }
            return Request("POST", f"{_path(graph.name)}/update_rows", {"id": graph.id}, body)
        case commands.Transact(graph, changes, run):
            ops = {kind: op for op, kind in commands.EDITS.items()}
            body = {name: x for name, x in vars(command).items() if name != "graph"}
            body["changes"] = [{"op": ops[type(each)], **_given(each)} for each in changes]
            body["run"] = run and {"program": run.name, **_given(run)}
            return Request("POST", f"{_path(graph.name)}/changes", {"id": graph.id}, body)
        case commands.LoadPart():
            shares = [_frame(frame) | vars(share) for frame, share in command.shares.items()]
            return Request("POST", "/v1/parts", body=vars(command) | {"shares": shares})
        case commands.DeleteField(FieldRef(graph, frame, name)):
            path = f"{_path(graph.name)}/{'ndata' if isinstance(frame, str) else 'edata'}/{url_quote(name, safe='')}"
            return Request("DELETE", path, {"id": graph.id, **_frame(frame)})
        case commands.FindEdges(graph):
            body = {name: x for name, x in vars(command).items() if name != "graph"} | {"keyed": False}
            return Request("POST", f"{_path(graph.name)}/find_edges", {"id": graph.id}, body)
    raise TypeError(f"{type(command).__name__} has no route")


def _given(command: Command) -> Document:
    return {name: x for name, x in (request_for(command).body or {}).items() if x is not None}


def _declared(command: Command, route: commands.Route) -> Request:
    kind: Any = type(command)
    given, query = {_wire_names(kind)[name]: x for name, x in vars(command).items()}, {}
    if graph := given.get("graph"):
        given["graph"], query["id"] = graph.name, graph.id
    path = "/v1" + route.path.format_map({name: url_quote(given.pop(name), safe="") for name in in_path(route)})
    return Request("POST", path, query, given) if route.method == "POST" else Request(route.method, path, query | given)


def in_path(route: commands.Route) -> list[str]:
    return _PARAMETER.findall(route.path)


@functools.cache
def _wire_names(kind: Any) -> dict[str, str]:
    return {field.name: field.metadata.get("names", [field.name])[0] for field in dataclasses.fields(kind)}


def _program_path(graph: GraphRef, name: str) -> str:
    return f"{_path(graph.name)}/programs/{url_quote(name, safe='')}"


@functools.lru_cache(256)
def _program(outputs: tuple[Node, ...]) -> codec.Plain:
    return codec.Plain(wire.encode(outputs))


def _path(graph: str) -> str:
    return f"/v1/graphs/{url_quote(graph, safe='')}"


def _frame(frame: Frame) -> Document:
    return {"ntype": frame} if isinstance(frame, str) else {"etype": list(frame)}


def _input(binding: Binding) -> Any:
    match binding:
        case GraphRef(name, id, revision):
            return {"graph": name, "id": id} | ({} if revision is None else {"revision": revision})
        case FieldRef(graph, frame, name, version):
            return {**_input(graph), **_frame(frame), "field": name, "version": version}
        case int(count):
            return {"rows": count}
    return binding


def _graph_body(command: commands.CreateGraph) -> Document:
    relations = [
        {
            "etype": list(etype),
            "format": edges.format,
            **dict(zip(commands.EDGE_ARRAYS[edges.format], edges.arrays, strict=True)),
            "edata": dict(edges.data),
        }
        for etype, edges in command.relations.items()
    ]
    sizes = [{**_frame(frame), "sizes": list(each)} for frame, each in command.batch_sizes.items()]
    by_type = {"keys": dict(command.keys), "ndata": {ntype: dict(data) for ntype, data in command.ndata.items()}}
    body = {"relations": relations, "num_nodes": dict(command.num_nodes), **by_type, "batch_sizes": sizes}
    codings = [{**_frame(frame), "field": name, **vars(each)} for (frame, name), each in command.codings.items()]
    extras = {"block": command.block, "codings": codings, "time_field": command.time}
    return body | {name: x for name, x in extras.items() if x}
