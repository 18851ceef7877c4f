"""GEXF and GraphML. A document that declares entities is refused, so nothing is expanded or fetched."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.io.content import Budget, Text
from fanin.io.graph_file import GraphFile, listed
from fanin.io.options import OF_EDGE_LISTS, OF_TABLES, Options
from fanin.io.property_graphs import build_graph
from fanin.io.table import Table, text_array
from fanin.protocol.commands import HOMOGENEOUS

_FORMATS = {"gexf": "GEXF", "graphml": "GraphML"}
_NUMERIC = ("int", "integer", "long", "short", "byte", "float", "double", "boolean")
_BOTH_WAYS = {
    "directed": False,
    "true": False,
    "1": False,
    "undirected": True,
    "mutual": True,
    "false": True,
    "0": True,
}
_MAX_ATTRIBUTES = 4096


@dataclass
class _Attribute:
    name: str
    numeric: bool
    default: str = ""


@dataclass
class _Item:
    """A node or an edge."""

    kind: str
    line: int
    ids: list[str]
    values: dict[str, str] = field(default_factory=dict)


class _Document:
    """Collects what expat reports. The two formats differ in little but their names."""

    def __init__(self) -> None:
        self.parser = expat.ParserCreate("utf-8")
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler = lambda text: self._text.append(text)
        self.parser.EntityDeclHandler = self.parser.AttlistDeclHandler = self._refuse_declaration
        self.format = ""
        self.attributes: dict[str, dict[str, _Attribute]] = defaultdict(dict)
        self.items: dict[str, list[_Item]] = {"node": [], "edge": []}
        self.both_ways: list[bool] = []
        self._open: list[_Item] = []
        self._text: list[str] = []
        self._directions: list[str] = []
        self._declared = _Attribute("", False)
        self._class = self._key = ""
        self._has_graph = False

    def _error(self, problem: str) -> InvalidArgument:
        return InvalidArgument(f"line {self.parser.CurrentLineNumber}: {problem}")

    def _refuse_declaration(self, *_: Any) -> None:
        raise self._error("the XML declares an entity or a default, which is not expanded; remove the DOCTYPE")

    def _start(self, tag: str, given: dict[str, str]) -> None:
        self._text.clear()
        if not self.format:
            if tag not in _FORMATS:
                raise self._error(f"the XML begins with {quote(tag)}; pass GEXF or GraphML")
            self.format = _FORMATS[tag]
        elif tag == "graph":
            if self._has_graph and not self._directions:
                raise self._error("a second graph begins; save one graph in a file")
            self._has_graph = True
            default = "undirected" if self.format == "GEXF" else "directed"
            self._directions.append(given.get("defaultedgetype", given.get("edgedefault", default)))
        elif tag == "attributes":
            self._class = given.get("class", "node")
        elif tag in ("attribute", "key"):
            self._declare(given)
        elif tag in self.items:
            self._begin_item(tag, given)
        elif tag == "attvalue":
            self._set(given.get("for", given.get("id", "")), given.get("value", ""))
        elif tag == "data":
            self._key = given.get("key", "")
        elif tag == "hyperedge":
            raise self._error("a hyperedge has no source and destination; write it as a node with edges")

    def _end(self, tag: str) -> None:
        if tag == "default":
            self._declared.default = "".join(self._text).strip()
        elif tag == "data":
            self._set(self._key, "".join(self._text))
        elif tag == "graph":
            self._directions.pop()
        elif tag in self.items:
            self._open.pop()

    def _declare(self, given: dict[str, str]) -> None:
        key, kind = given.get("id", ""), given.get("type", given.get("attr.type", "string"))
        self._declared = _Attribute(given.get("title", given.get("attr.name", key)), kind.lower() in _NUMERIC)
        owner = self._class or given.get("for", "all")
        for each in self.items if owner == "all" else [owner]:
            self.attributes[each][key] = self._declared
            if len(self.attributes[each]) > _MAX_ATTRIBUTES:
                raise self._error(f"there are over {_MAX_ATTRIBUTES} attributes; export fewer")

    def _begin_item(self, kind: str, given: dict[str, str]) -> None:
        if not self._directions:
            raise self._error(f"a {kind} is outside any graph")
        ids = [given.get(name, "") for name in (("id",) if kind == "node" else ("source", "target"))]
        item = _Item(kind, self.parser.CurrentLineNumber, ids)
        self.items[kind].append(item)
        self._open.append(item)
        if kind == "edge":
            direction = given.get("type", given.get("directed", self._directions[-1]))
            if direction.lower() not in _BOTH_WAYS:
                raise self._error(f"the edge's direction is {quote(direction)}; write directed or undirected")
            self.both_ways.append(_BOTH_WAYS[direction.lower()])
            if "weight" in given:
                # Gephi leaves out a weight of 1.
                self.attributes[kind].setdefault("weight", _Attribute("weight", True, "1"))
                item.values["weight"] = given["weight"].strip()

    def _set(self, key: str, value: str) -> None:
        if not self._open:
            return
        item = self._open[-1]
        if key not in self.attributes[item.kind]:
            raise self._error(f"the {item.kind} attribute {quote(key)} is not declared")
        if item.values.setdefault(key, value.strip()) != value.strip():
            self.attributes[item.kind][key].numeric = False  # It changes over time, so it is no one number.

    def table(self, kind: str, ids: list[str], budget: Budget) -> Table:
        items = self.items[kind]
        numeric = {key: attribute for key, attribute in self.attributes[kind].items() if attribute.numeric}
        budget.spend(len(items) * sum(8 + len(attribute.default) for attribute in numeric.values()))
        columns = [[item.ids[side] for item in items] for side in range(len(ids))]
        columns += [[item.values.get(key, each.default) for item in items] for key, each in numeric.items()]
        names = [*ids, *(attribute.name for attribute in numeric.values())]
        return Table(list(map(text_array, columns)), names, np.array([item.line for item in items], np.int64))


def read_graph_xml(text: Text, options: Options) -> GraphFile:
    document = _Document()
    try:
        for block in text.blocks():
            document.parser.Parse(block)
        document.parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise InvalidArgument(f"line {error.lineno}: the XML is damaged ({expat.ErrorString(error.code)})") from None
    options.refuse(document.format, *OF_EDGE_LISTS, *OF_TABLES)
    if not any(document.items.values()):
        raise InvalidArgument(f"the {document.format} file has no nodes and no edges")
    budget = Budget(options.max_bytes)
    nodes = {HOMOGENEOUS[0]: document.table("node", ["id"], budget)} if document.items["node"] else {}
    edges = {HOMOGENEOUS: document.table("edge", ["source", "target"], budget)}
    both_ways = options.both_ways(np.array(document.both_ways, bool))
    left_out = (each.name for of in document.attributes.values() for each in of.values() if not each.numeric)
    notes = [document.format, listed("left out as not one number", dict.fromkeys(left_out))]
    return build_graph(nodes, edges, both_ways, notes)
