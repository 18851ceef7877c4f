"""The routes that follow from a command's declaration: its fields are the path, and the body or a GET's query."""

import collections.abc
import dataclasses
import functools
import operator
import re
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any

import pydantic
from fastapi import APIRouter

from fanin import Client, Graph
from fanin.protocol import commands, drawing, routes
from fanin.protocol.commands import Command, Document, Wire
from fanin.protocol.descriptions import fields_of
from fanin_service.api.routes import quick, schemas
from fanin_service.api.routes.graphs import on_graph
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.messages import read_body

# From a field as it came, the field's name, the graph, and the fields before it.
Decoder = Callable[[Any, str, Any, dict[str, Any]], Any]

router = APIRouter(prefix="/v1")
MODELS: list[type[pydantic.BaseModel]] = []
# By command: its body's model, and what makes the command of such a body, the graph's handle and the path's parameters.
READERS: dict[Any, tuple[type[pydantic.BaseModel], Callable[..., Any]]] = {}


def _field_rows(raw: Any, name: str, g: Graph, earlier: dict[str, Any]) -> Any:
    return json_tensors.decode_fields(raw, fields_of(g.describe(), earlier.get("etype") or earlier["ntype"]))


def _edge_sets(raw: Any, name: str, *_: Any) -> Any:
    """Or for `top_k`, a relation."""
    if isinstance(raw, list) and len(raw) == 3 and all(isinstance(part, str) for part in raw):
        return drawing.name_of(tuple(raw))
    return raw if isinstance(raw, str) else json_tensors.decode_by_type(raw, f"'{name}'", json_tensors.decode_ids)


_WIRE: dict[Wire, tuple[Any, Decoder]] = {
    Wire.NODE_TYPE: (str | None, lambda raw, name, g, _: g.types.node(raw)),
    Wire.RELATION: (schemas.RelationName, lambda raw, name, g, _: g.to_canonical_etype(raw)),
    Wire.NODES: (schemas.Nodes, lambda raw, name, *_: json_tensors.decode_nodes(raw, f"'{name}'")),
    Wire.IDS: (schemas.Ids, lambda raw, name, *_: json_tensors.decode_ids(raw, f"'{name}'")),
    Wire.FLOATS: (schemas.Tensor, lambda raw, name, *_: json_tensors.decode(raw, f"'{name}'", "float64")),
    Wire.SEEDS: (
        schemas.ByType,
        lambda raw, name, *_: json_tensors.decode_by_type(raw, f"'{name}'", json_tensors.decode_nodes),
    ),
    Wire.EDGE_SETS: (schemas.ByType, _edge_sets),
    Wire.TIMES: (schemas.Times, lambda raw, name, *_: json_tensors.decode_times(raw, f"'{name}'")),
    Wire.PAIRS: (schemas.Pairs, lambda raw, name, *_: json_tensors.decode_pairs(raw, f"'{name}'")),
    Wire.FANOUT: (schemas.Fanout, lambda raw, *_: raw),
    Wire.FIELDS: (dict[str, schemas.Tensor], _field_rows),
}
_OF_THE_GRAPH = (commands.NodeType, commands.Relation)


def _wire_form(kind: Any) -> tuple[Any, Decoder | None]:
    """The type that a field has in a request, and how it becomes the command's if that is another."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _WIRE[parts[1]] if isinstance(parts[1], Wire) else _wire_form(parts[0])
    if origin is collections.abc.Sequence:
        item, decode = _wire_form(parts[0])
        return types.GenericAlias(list, item), decode and (lambda raw, *context: [decode(x, *context) for x in raw])
    if origin in (typing.Union, types.UnionType):
        forms, decoders = zip(*map(_wire_form, parts), strict=True)
        present = next(filter(None, decoders), None)
        untyped = [
            form
            for form in forms
            if form in (schemas.Nodes, schemas.ByType, schemas.Times, schemas.Fanout, schemas.Pairs)
        ]
        form = untyped[0] if untyped else functools.reduce(operator.or_, forms)
        return form, present and (lambda raw, *context: None if raw is None else present(raw, *context))
    return kind, None


def _model(kind: Any, fields: list[dataclasses.Field[Any]]) -> type[pydantic.BaseModel]:
    definitions: dict[str, Any] = {}
    for field in fields:
        about = next((note for note in getattr(field.type, "__metadata__", ()) if isinstance(note, str)), None)
        options: dict[str, Any] = {"description": about} | ({"max_length": 200} if field.name == "label" else {})
        if field.type in _OF_THE_GRAPH or field.metadata.get("optional"):
            options["default"] = None
        elif field.default is not dataclasses.MISSING:
            options["default"] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            options["default_factory"] = field.default_factory
        if names := field.metadata.get("names"):
            options["validation_alias"] = pydantic.AliasChoices(*names)
        definitions[field.name] = _wire_form(field.type)[0], pydantic.Field(**options)
    return pydantic.create_model(kind.__name__, __base__=schemas.Strict, **definitions)


def _add(kind: Any, route: commands.Route) -> None:
    fields = [field for field in dataclasses.fields(kind) if field.name not in routes.in_path(route)]
    model, decoders = _model(kind, fields), {field.name: _wire_form(field.type)[1] for field in fields}
    has_body = route.method == "POST" and bool(fields)
    rows_key = next((field.name for field in fields if field.type == commands.FieldRows), None)
    reads_graph = "etype" in decoders or "ntype" in decoders

    def command_of(given: Any, g: Graph | None, **in_path: Any) -> Any:
        found = in_path | ({"graph": g.ref} if g else {})
        for name, decode in decoders.items():
            found[name] = decode(getattr(given, name), name, g, found) if decode else getattr(given, name)
        return kind(**found)

    def handle(client: Client, body: Body, **in_path: Any) -> Document:
        given = read_body(model, body, rows_key, has_body)
        if reads_graph:
            return on_graph(client, in_path["graph"], lambda g: client.send(command_of(given, g, **in_path)))
        return client.send(command_of(given, None, **in_path))

    READERS[kind] = model, command_of
    handle.__name__, handle.__doc__ = re.sub(r"(?<=.)(?=[A-Z])", "_", kind.__name__).lower(), kind.__doc__
    if has_body:
        MODELS.append(model)
        spec = schemas.request_body(schemas.reference(model), example=route.example)
    else:
        schema = model.model_json_schema()["properties"]
        spec = {"parameters": [{"name": name, "in": "query", "schema": each} for name, each in schema.items()]}
    is_slow = kind.is_write and not issubclass(kind, commands.Edit)
    quick.route(router, route.method, route.path, spec, route.status, route.topic, is_slow)(handle)


for _kind in Command.__subclasses__():
    if _kind.route:
        _add(_kind, _kind.route)
