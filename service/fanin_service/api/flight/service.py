"""Flight's methods. Each names a route: by a descriptor's path or command, a ticket, or an action's type."""

import base64
import contextlib
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Any
from urllib.parse import quote, urlencode

import grpc
import pyarrow as pa
from pyarrow import flight

from fanin.errors import FaninError, InvalidArgument, Unauthenticated
from fanin.protocol.codec.columns import Column, schema_of
from fanin.protocol.commands import Document
from fanin_service.api.flight.bridge import Bridge, Route
from fanin_service.api.server.gate import Gate
from fanin_service.api.wire import flight_messages, problems

Method = Callable[[Bridge, bytes], Awaitable[list[bytes]]]

_SERVICE = "arrow.flight.protocol.FlightService"
_MAX_MESSAGE = 2**31 - 1
_PAYLOAD = 2  # a handshake's field
_MAX_ROUTE = 2**14
_MAX_PENDING_SECONDS = 3600
_ACTIONS = {
    "GET info": "The version, the device and totals",
    "GET graphs/{graph}": "Describe a graph",
    "DELETE graphs/{graph}": "Delete a graph",
    "DELETE graphs/{graph}/ndata/{field}": "Delete a field",
    "POST graphs/{graph}/ops/{operator}": "Call an operator with JSON. Any REST route works in this way",
}


def create_server(gate: Gate) -> grpc.aio.Server:
    options = [
        ("grpc.so_reuseport", 0),  # or a second service would share the port in silence
        ("grpc.max_receive_message_length", min(gate.body_limit, _MAX_MESSAGE)),
        # By default gRPC cancels, with no reason given, a call that a busy event loop has not taken up in 30 seconds.
        ("grpc.server_max_unrequested_time_in_server", _MAX_PENDING_SECONDS),
    ]
    methods = {
        "DoExchange": _do_exchange,
        "DoPut": _do_put,
        "DoGet": _do_get,
        "DoAction": _do_action,
        "ListActions": _list_actions,
        "ListFlights": _list_flights,
        "GetFlightInfo": _get_flight_info,
        "GetSchema": _get_schema,
    }
    # All are declared as streams, so that nothing is read from a caller before its key is.
    handlers = {name: grpc.stream_stream_rpc_method_handler(_handler(gate, each)) for name, each in methods.items()}
    handlers["Handshake"] = grpc.stream_stream_rpc_method_handler(_handshake(gate))
    return grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(_SERVICE, handlers)], options=options)


def _handler(gate: Gate, method: Method) -> Callable[[Any, Any], Awaitable[None]]:
    async def handle(requests: Any, context: Any) -> None:
        bridge = Bridge(gate, context)
        try:
            gate.keys.may_write(bridge.metadata.get("authorization", "").encode())
            first = await gate.unless_idle(bridge.read())
            replies = await method(bridge, first or b"")
        except Unauthenticated:
            replies = [await bridge.call(Route("POST", "/v1/"))]  # the gate refuses it, and records that
        except FaninError as error:
            await bridge.refuse(json.loads(bytes(problems.answer(error).body)))
        for reply in replies:
            await context.write(reply)

    return handle


def _handshake(gate: Gate) -> Callable[[Any, Any], Awaitable[None]]:
    """The key comes as a basic password, or as the payload. It goes back as the token that later calls then send."""

    async def handle(requests: Any, context: Any) -> None:
        bridge = Bridge(gate, context)
        scheme, _, key = bridge.metadata.get("authorization", "").partition(" ")
        with contextlib.suppress(ValueError, FaninError):  # the key is then wrong, and refused below
            if scheme.lower() == "basic":
                user, _, password = base64.b64decode(key + "==").decode("ascii").partition(":")
                key = password or user
            elif not scheme and gate.keys.required:
                first = await gate.unless_idle(bridge.read())
                key = _text(flight_messages.fields_of(first or b"").get(_PAYLOAD, b""))
        key = key if gate.keys.required else "none"
        bridge.metadata["authorization"] = f"Bearer {key}"
        await bridge.call(Route("GET", "/v1/info"))
        await context.send_initial_metadata([("authorization", f"Bearer {key.strip()}")])
        await context.write(flight_messages.message({_PAYLOAD: key.encode()}))

    return handle


async def _do_exchange(bridge: Bridge, first: bytes) -> list[bytes]:
    await bridge.call(_begin_upload(bridge, first, "POST"), reply="batches")
    return []


async def _do_put(bridge: Bridge, first: bytes) -> list[bytes]:
    return [flight_messages.message({1: await bridge.call(_begin_upload(bridge, first, "PUT"))})]


async def _do_get(bridge: Bridge, ticket: bytes) -> list[bytes]:
    route = Route.parse(_text(flight_messages.fields_of(ticket).get(1, b"")), "GET")
    if route.method != "GET":
        raise InvalidArgument(f"do_get only reads, but the ticket names a {route.method}; use do_action")
    await bridge.call(route, reply="batches")
    return []


async def _do_action(bridge: Bridge, action: bytes) -> list[bytes]:
    fields = flight_messages.fields_of(action)
    route, wants_arrow = Route.parse(_text(fields.get(1, b"")), "POST"), "arrow" in bridge.metadata.get("accept", "")
    reply = await bridge.call(route, bytes(fields.get(2, b"")), reply="arrow" if wants_arrow else "json")
    return [flight_messages.message({1: reply})] if reply else []


async def _list_actions(bridge: Bridge, empty: bytes) -> list[bytes]:
    return [flight_messages.message({1: name.encode(), 2: about.encode()}) for name, about in _ACTIONS.items()]


async def _list_flights(bridge: Bridge, criteria: bytes) -> list[bytes]:
    return [_info(graph).serialize() for graph in json.loads(await bridge.call(Route("GET", "/v1/graphs")))["graphs"]]


async def _get_flight_info(bridge: Bridge, descriptor: bytes) -> list[bytes]:
    return [(await _described(bridge, descriptor)).serialize()]


async def _get_schema(bridge: Bridge, descriptor: bytes) -> list[bytes]:
    return [flight_messages.message({1: (await _described(bridge, descriptor)).schema.serialize()})]


async def _described(bridge: Bridge, descriptor: bytes) -> flight.FlightInfo:
    route = _route_of(descriptor, "GET")
    if route.method != "GET" or route.raw_path.split("/")[2:-1] != ["graphs"]:
        raise InvalidArgument("a flight is a graph; name it by the path ('graphs', name)")
    return _info(json.loads(await bridge.call(route)))


def _begin_upload(bridge: Bridge, first: bytes, method: str) -> Route:
    fields = flight_messages.fields_of(first)
    bridge.upload(fields)
    return _route_of(fields.get(flight_messages.DESCRIPTOR, b""), method)


def _route_of(encoded: bytes | memoryview, method: str) -> Route:
    try:
        descriptor = flight.FlightDescriptor.deserialize(bytes(encoded))
    except pa.ArrowException:
        raise InvalidArgument("the call has no valid descriptor; pass a path such as ('graphs', name)") from None
    if descriptor.descriptor_type == flight.DescriptorType.CMD:
        return Route.parse(_text(descriptor.command), method)
    parts = _text(b"\0".join(descriptor.path or ())).split("\0")
    # After 'graphs' comes one name, whatever it holds.
    return Route(
        method, "/v1/" + "/".join(quote(x, "" if parts[:at] == ["graphs"] else "/") for at, x in enumerate(parts))
    )


def _text(encoded: bytes | memoryview) -> str:
    try:
        if len(encoded) <= _MAX_ROUTE:
            return bytes(encoded).decode()
    except UnicodeDecodeError:
        pass
    raise InvalidArgument(f"a route must be UTF-8 text of at most {_MAX_ROUTE:,} bytes")


def _info(graph: Document) -> flight.FlightInfo:
    """A graph's flight is its edges, with an endpoint for each relation. Its metadata is its description."""

    def endpoints() -> Iterator[flight.FlightEndpoint]:
        for relation in graph["relations"]:
            query = urlencode({"etype": relation["etype"]}, doseq=True)
            yield flight.FlightEndpoint(f"graphs/{quote(graph['name'], safe='')}/edges?{query}".encode(), [])

    columns = [Column(side, graph["id_dtype"], (graph["num_edges"],)) for side in ("src", "dst")]
    schema = pa.schema([field.remove_metadata() for field in schema_of(b"", columns)])
    descriptor = flight.FlightDescriptor.for_path("graphs", graph["name"])
    return flight.FlightInfo(schema, descriptor, list(endpoints()), -1, -1, app_metadata=json.dumps(graph))
