"""An operator's Python arguments, from the keys of a request. Its signature says what each one is."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanin import Client, Graph, Value
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.lazy.builder import Builder, FieldName
from fanin.protocol.descriptions import fields_of
from fanin_service.api.wire import json_tensors

_IDS = frozenset(["eids", "seglen", "seglen_a", "offsets", "index", "idx_a", "idx_b", "idx_c"])


@functools.cache
def _parameters(operator: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(operator).parameters


@dataclass
class Arguments:
    """Tensors become lazy, so that a result can be cut down or stored before it is computed."""

    client: Client
    graph: Graph | None  # the one in the path
    operator: str
    dtype: str | None

    def decode(self, operator: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
        parameters = _parameters(operator)
        first = next(iter(parameters.values()))
        arguments: dict[str, Any] = {"client": self.client} if "client" in parameters else {}
        if first.annotation is Graph and first.name not in given:
            if self.graph is None:
                raise InvalidArgument(
                    f"{self.operator} needs a graph; post to /v1/graphs/{{graph}}/ops/{self.operator}"
                )
            arguments[first.name] = self.graph
        keywords = [key for key in parameters if key not in arguments]
        for key, raw in given.items():
            if key not in keywords:
                raise InvalidArgument(f"{self.operator} has no argument {quote(key)}; it takes {', '.join(keywords)}")
            if raw is not None:
                arguments[key] = self._argument(key, parameters[key].annotation, raw, "client" not in parameters)
        for key in keywords:
            if key not in arguments and parameters[key].default is inspect.Parameter.empty:
                raise InvalidArgument(f"{self.operator}: '{key}' is missing")
        return arguments

    def _argument(self, key: str, kind: Any, raw: Any, on_graph: bool) -> Any:
        label = f"{self.operator}: '{key}'"
        if kind is bool and not isinstance(raw, bool):
            raise InvalidArgument(f"{label} is {quote(raw)}; pass true or false")
        if kind in (Sequence[Graph], Sequence[Any]):
            if not isinstance(raw, list):
                raise InvalidArgument(f"{label} is {quote(raw)}; pass a list")
            return [self._argument(f"{key}[{i}]", kind.__args__[0], each, on_graph) for i, each in enumerate(raw)]
        if kind is Graph:
            return self.client.graph(raw)
        if kind is not Any:
            return json_tensors.decode_number(raw)
        if on_graph and self._is_by_type(raw):
            return {name: self._tensor(f"{label} of {quote(name)}", each, False, True) for name, each in raw.items()}
        return self._tensor(label, raw, key in _IDS, on_graph)

    def _is_by_type(self, raw: Any) -> bool:
        """An object is a tensor, a field, or tensors by type. A type may itself be called `data` or `field`."""
        if not isinstance(raw, dict) or self.graph is None or isinstance(raw.get("field"), str):
            return False
        return "data" not in raw or "data" in (*self.graph.ntypes, *self.graph.etypes)

    def _tensor(self, label: str, raw: Any, is_ids: bool, on_graph: bool) -> Value | FieldName:
        given, builder = json_tensors.decode_operand(raw, label, "int64" if is_ids else self.dtype), Builder()
        if not isinstance(given, FieldName):
            node = builder.ids(given, label) if is_ids else builder.operand(given, label)
        elif on_graph and not is_ids:  # the operator knows whose rows it needs
            return given
        elif self.graph is None:
            raise InvalidArgument(f"{label} names a field, which needs a graph; post to /v1/graphs/{{graph}}/ops/...")
        else:
            description = self.graph.info()
            frames = [frame for frame in self.graph.frames if given.name in fields_of(description, frame)]
            if len(frames) != 1:
                error = InvalidArgument if frames else NotFound
                raise error(
                    f"{label} names the field {quote(given.name)}, and the graph has {len(frames)} of that name"
                )
            node = builder.operand(given, label, builder.frame(self.graph, frames[0]))
        return Value(node, tuple(builder.bindings), builder.client)
