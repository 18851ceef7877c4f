"""What the caller says about a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.protocol.commands import check_name

NodeCounts = int | tuple[int, int]

DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "pipe", " ": "space", "::": "'::'"}
OF_TABLES = ("delimiter", "header")
OF_EDGE_LISTS = ("num_nodes", "columns", "ntypes")
_DELIMITER = r'[^"\0-\10\n-\37\ud800-\udfff]{1,16}'
_SPELLED_OUT = {name: mark for mark, name in DELIMITERS.items()} | {r"\t": "\t"}  # A tab is hard to type in a shell.


@dataclass
class Options:
    """The options of `Client.load_graph`, checked. Those that are None follow the file."""

    num_nodes: NodeCounts | None = None
    undirected: bool | None = None
    columns: Sequence[str | int] | None = None
    ntypes: Sequence[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    categories: Sequence[str] | bool | None = None
    day_first: bool | None = None
    max_bytes: int | None = None  # The most that the content may expand to. More is `ResourceExhausted`.

    def __post_init__(self) -> None:
        self.num_nodes = check_num_nodes(self.num_nodes)
        wanted = "the source and the destination, or the head, relation and tail, by header name or index from 0"
        self._require("columns", is_column_list(self.columns) and len(self.columns or ()) in (2, 3), wanted)
        is_pair = is_column_list(self.ntypes) and len(self.ntypes or ()) == 2
        self._require("ntypes", is_pair, "the sources' node type and the destinations', such as ('user', 'item')")
        for ntype in self.ntypes or ():
            check_name(ntype, "node type")
        self._require("header", isinstance(self.header, bool | np.bool_), "True or False")
        self.header = None if self.header is None else bool(self.header)
        is_mark = isinstance(self.delimiter, str) and re.fullmatch(_DELIMITER, self.delimiter)
        self._require("delimiter", is_mark, "the text between two columns, such as ';' or 'tab'")
        self.delimiter = _SPELLED_OUT.get(self.delimiter or "", self.delimiter)

    @property
    def has_two_types(self) -> bool:
        return len(set(self.ntypes or ())) == 2

    def _require(self, name: str, is_valid: object, wanted: str) -> None:
        if getattr(self, name) is not None and not is_valid:
            raise InvalidArgument(f"'{name}' is {quote(getattr(self, name))}; pass {wanted}")

    def refuse(self, format: str, *names: str) -> None:
        """Raise for any of these options that is given, since the format leaves no room for it."""
        for name in names:
            if getattr(self, name) is not None:
                raise InvalidArgument(f"'{name}' does not apply to {format}, which settles that itself; leave it out")

    def both_ways(self, by_format: np.ndarray | bool = False) -> np.ndarray | bool:
        """Whether the edges get a reverse, or which of them do."""
        return by_format if self.undirected is None else bool(self.undirected)


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and 0 <= int(value) < 2**63


def check_num_nodes(value: Any) -> NodeCounts | None:
    if isinstance(value, tuple | list) and len(value) == 2 and all(map(is_count, value)):
        return int(value[0]), int(value[1])
    if value is not None and not is_count(value):
        raise InvalidArgument(f"'num_nodes' is {quote(value)}; pass a count or (num_src, num_dst)")
    return value if value is None else int(value)


def is_column_list(value: Any) -> bool:
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return is_list and all(isinstance(item, str) or is_count(item) for item in value)
