"""Commands as HTTP requests with Arrow bodies."""

import json
from typing import Any, NamedTuple
from urllib.parse import quote as url_quote

import httpx
import numpy as np

from fanin import codec, commands
from fanin.commands import Binding, Command, Document, FieldRef, Frame, GraphRef
from fanin.errors import ERROR_OF_CODE, DeadlineExceeded, FaninError, InvalidArgument, Unavailable, quote
from fanin.ir import wire


class _Request(NamedTuple):
    method: str
    path: str
    query: dict[str, Any] | None = None
    body: Document | None = None


class RestTransport:
    def __init__(self, url: str, api_key: str | None, timeout: float | None) -> None:
        headers = {"accept": codec.MEDIA_TYPE, "accept-encoding": "identity"}
        if api_key is not None:
            if not (isinstance(api_key, str) and api_key.isascii() and api_key.isprintable()):
                raise InvalidArgument("'api_key' must be printable ASCII text")
            headers["authorization"] = f"Bearer {api_key}"
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)
        except httpx.InvalidURL as error:
            raise InvalidArgument(f"'url' is {quote(url)}: {error}") from None
        self._address = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def send(self, command: Command) -> Document:
        request = _request_for(command)
        content, headers = None, {}
        if request.body is not None:
            encoded = codec.encode(request.body)
            content, headers = (
                encoded.slices(),
                {"content-type": codec.MEDIA_TYPE, "content-length": str(encoded.size)},
            )
        query = {name: value for name, value in (request.query or {}).items() if value is not None}
        if self._http.is_closed:
            raise Unavailable("this client is closed")
        try:
            with self._http.stream(
                request.method, request.path, params=query, content=content, headers=headers
            ) as reply:
                body = _read(reply)
        except httpx.TimeoutException as error:
            raise DeadlineExceeded(f"{self._address} did not answer within {self._http.timeout.read} s") from error
        except httpx.HTTPError as error:
            raise Unavailable(f"cannot reach Fanin at {self._address}: {error}") from error
        if reply.is_success and reply.headers.get("content-type") == codec.MEDIA_TYPE:
            return codec.decode(body)
        if reply.status_code == httpx.codes.NO_CONTENT:
            return {}
        raise self._error(reply.status_code, body)

    def close(self) -> None:
        self._http.close()

    def _error(self, status: int, body: memoryview) -> FaninError:
        try:
            problem = json.loads(bytes(body))
            return ERROR_OF_CODE[problem["code"]](problem["detail"])
        except (ValueError, KeyError, TypeError):
            return Unavailable(f"{self._address} answered {status}, and not as Fanin would: {quote(bytes(body[:200]))}")


def _read(reply: httpx.Response) -> memoryview:
    if "content-length" not in reply.headers or "content-encoding" in reply.headers:
        return memoryview(bytearray(reply.read()))
    body, filled = np.empty(int(reply.headers["content-length"]), np.uint8).data, 0
    for chunk in reply.iter_raw():
        body[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    return body


def _request_for(command: Command) -> _Request:
    match command:
        case commands.Run(outputs, bindings, store, explain):
            graph = next((binding for binding in bindings if isinstance(binding, GraphRef)), None)
            inputs = [_input(binding) for binding in bindings]
            body = {"program": wire.encode(outputs), "inputs": inputs, "store": list(store), "explain": explain}
            return _Request("POST", f"{_path(graph.name) if graph else '/v1'}/run", body=body)
        case commands.CreateGraph(None):
            return _Request("POST", "/v1/graphs", body=_graph_body(command))
        case commands.CreateGraph(str(name)):
            return _Request("PUT", _path(name), {"replace": command.replace}, _graph_body(command))
        case commands.DeriveGraph():
            parts = [{**_input(part.graph), "etypes": part.etypes} for part in command.graphs]
            return _Request("POST", "/v1/derive", body={**vars(command), "graphs": parts})
        case commands.DescribeGraph(graph):
            return _Request("GET", _path(graph.name), {"id": graph.id})
        case commands.FindEdges(graph):
            body = {name: given for name, given in vars(command).items() if name != "graph"}
            return _Request("POST", f"{_path(graph.name)}/find_edges", {"id": graph.id}, body)
        case commands.ReadKeys(graph):
            return _Request("GET", f"{_path(graph.name)}/keys", {"id": graph.id})
        case commands.DeleteGraph(graph):
            return _Request("DELETE", _path(graph.name), {"id": graph.id})
        case commands.DeleteField(FieldRef(graph, frame, name)):
            path = f"{_path(graph.name)}/{'ndata' if isinstance(frame, str) else 'edata'}/{url_quote(name, safe='')}"
            return _Request("DELETE", path, {"id": graph.id, **_frame(frame)})
        case commands.ListGraphs():
            return _Request("GET", "/v1/graphs")
        case commands.DescribeService():
            return _Request("GET", "/v1/info")
    raise AssertionError(command)


def _path(graph: str) -> str:
    return f"/v1/graphs/{url_quote(graph, safe='')}"


def _frame(frame: Frame) -> Document:
    return {"ntype": frame} if isinstance(frame, str) else {"etype": list(frame)}


def _input(binding: Binding) -> Any:
    match binding:
        case GraphRef(name, id):
            return {"graph": name, "id": id}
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
    return {"relations": relations, "num_nodes": dict(command.num_nodes), "keys": command.keys}
