"""Collects the graphs, fields and arrays that a program refers to, and gives each a slot."""

import contextvars
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from fanin import arrays
from fanin.arrays import Array
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.ir import Node, build, make, rewrite
from fanin.protocol import commands
from fanin.protocol.commands import Binding, FieldRef, Frame, GraphRef
from fanin.protocol.descriptions import count_of, fields_of, frame_of
from fanin.torch_hooks.traceable import Traceable
from fanin.transport.session import Session

_COLLECTORS = ("collect", "edge_collect")  # which PyG generates for each layer

Descriptions = dict[GraphRef, commands.Document]  # so that one call asks about each graph once


class Resident(Traceable):
    """A graph on an engine: all that a program needs to know of its handle."""

    client: Session
    ref: GraphRef

    def describe(self) -> commands.Document:
        """Its counts and fields as they are now, to be read only: an embedded engine hands out its own."""
        return self.client.send(commands.DescribeGraph(self.ref))

    def _call_form(self) -> Hashable:
        """What the programs built on it depend on, or None if they must be built again for each call."""
        return None

    def _trace_guard(self) -> int:
        return self.client.edits.get(self.ref.name, 0)


class Built(NamedTuple):
    """A finished program, and what its caller got for it."""

    outputs: tuple[Node, ...]
    bindings: Sequence[Binding]
    results: list[Any]


# While a call is being cached: each program built, None for each look at something besides the arguments, and
# COUNTED for each use of a number of rows as a number.
Note = Built | str | None
COUNTED = "counted"
notes: contextvars.ContextVar[list[Note] | None] = contextvars.ContextVar("notes", default=None)


def note(built: Note) -> None:
    if (made := notes.get()) is not None:
        made.append(built)


def slot_key(binding: Binding) -> Hashable:
    return binding if isinstance(binding, (int, GraphRef, FieldRef)) else (id(binding),)


class Walk(NamedTuple):
    """How a traced edge value is grouped: by which end of which relation's edges."""

    relation: "Expression"
    side: str
    is_mailbox: bool  # then it has an axis 1 of size 1, which stands for a node's messages


class Expression(Traceable):
    """A node, and what the slots of its leaves stand for."""

    __slots__ = ("bindings", "client", "node", "walk")

    def __init__(
        self, node: Node, bindings: tuple[Binding, ...], client: Session | None, walk: Walk | None = None
    ) -> None:
        self.node, self.bindings, self.client, self.walk = node, bindings, client, walk

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(x, Tensor)` asks. PyG would take the answer to mean that there is no input, and fail far away."""
        caller = sys._getframe(1)
        in_pyg = caller.f_globals.get("__name__", "").startswith("torch_geometric.nn.conv")
        if (in_pyg or caller.f_code.co_name in _COLLECTORS) and hasattr(caller.f_locals.get("self"), "propagate"):
            raise InvalidArgument(
                "a PyG layer was given a lazy Value; call fanin.pyg.accelerate(model) first, "
                "and take its edge_index from fanin.pyg.data(g)"
            )
        return type(self)

    def _traced_names(self) -> Iterable[str]:
        return Expression.__slots__

    def count(self) -> int:
        """The members of this domain, or the rows of this tensor."""
        builder = Builder()
        node = builder.adopt(self)
        return builder.count(node.domain or node)


@dataclass(frozen=True)
class FieldName(Traceable):
    """An operand that is whichever field has this name, among the rows that the operator needs."""

    name: str


class Builder:
    """Slots are numbered as they are met, so the same call always builds the same interned program."""

    def __init__(self, client: Session | None = None, described: Descriptions | None = None) -> None:
        if client is not None and not isinstance(client, Session):
            raise InvalidArgument(f"'client' is {quote(client)}; pass one from fanin.connect")
        self._described = {} if described is None else described
        self.client = client
        self.bindings: list[Binding] = []
        self.lazy = False  # whether an operand was a Value
        self.walk: Walk | None = None  # of the traced edge values among the operands
        self._slots: dict[Hashable, int] = {}
        self._borrowed: list[int] = []
        self._adopted: dict[int, tuple[Sequence[Binding], list[int], dict[Node, Node]]] = {}
        self._kept: tuple[Binding, ...] = ()

    def slot(self, binding: Binding) -> int:
        slot = self._slots.setdefault(slot_key(binding), len(self.bindings))
        if slot == len(self.bindings):
            self.bindings.append(binding)
        return slot

    def graph(self, graph: Resident) -> Node:
        self._use(graph.client)
        return make("graph", slot=self.slot(graph.ref))

    def frame(self, graph: Resident, frame: Frame) -> Node:
        if isinstance(frame, str):
            return make("nodes", self.graph(graph), ntype=frame)
        return make("edges", self.graph(graph), etype=frame)

    def rows(self, count: int, label: str) -> Node:
        note(COUNTED)
        return self._rows(count, label)

    def _rows(self, count: int, label: str) -> Node:
        commands.check_count(count, label)
        return make("rows", slot=self.slot(count))

    def field(self, domain: Node, name: str, label: str, *, pinned: bool) -> Node:
        """A stored field. Unless pinned, it is whatever has that name when the program runs."""
        graph, frame = self.bindings[domain.args[0].attrs["slot"]], frame_of(domain)
        stored = fields_of(self.describe(graph), frame)
        if name not in stored:
            kind = "node" if isinstance(frame, str) else "edge"
            raise NotFound(f"there is no {kind} field {quote(name)}; there are {quote(list(stored))}")
        found = stored[name]
        slot = self.slot(FieldRef(graph, frame, name, found["version"] if pinned else None))
        return make("input", domain, slot=slot, shape=tuple(found["shape"][1:]), dtype=found["dtype"], label=label)

    def adopt(self, expression: Expression) -> Node:
        """The expression's node, with its leaves renumbered into this builder's slots."""
        self.lazy = True
        self._use(expression.client)
        if expression.walk:
            if self.walk and self.walk != expression.walk:
                raise InvalidArgument("values of in-edges and of out-edges cannot be combined; reduce each first")
            self.walk = expression.walk
        if id(expression.bindings) not in self._adopted:  # an operator's results share theirs, and much of their DAG
            found = [self.slot(binding) for binding in expression.bindings]
            self._adopted[id(expression.bindings)] = (
                expression.bindings,
                found if found != list(range(len(found))) else [],
                {},
            )
        _, slots, done = self._adopted[id(expression.bindings)]
        if not slots:
            return expression.node

        def renumber(node: Node, args: list[Node]) -> Node:
            return node.with_args(args, **({"slot": slots[node.attrs["slot"]]} if "slot" in node.attrs else {}))

        return rewrite([expression.node], renumber, done)[0]

    def operand(self, x: Any, label: str, domain: Node | None = None) -> Node:
        """A Value or an array, with one row for each member of `domain`, or with rows of its own."""
        if isinstance(x, FieldName) and domain is not None and domain.op in ("nodes", "edges"):
            self.lazy = True
            return self.field(domain, x.name, label, pinned=False)
        if isinstance(x, Expression):
            if x.walk and x.walk.is_mailbox:
                raise InvalidArgument(f"{label} is a mailbox, which operators do not take")
            return self.with_rows(self.adopt(x), label, domain)
        array = arrays.as_array(x, label)
        if array.ndim == 0:
            raise InvalidArgument(f"{label} is a single number; pass an array with one row each")
        domain = domain or self._rows(int(array.shape[0]), f"the length of {label}")
        return self._input(array, (domain,), tuple(array.shape[1:]), label)

    def ids(self, x: Any, label: str, domain: Node | None = None) -> Node:
        return self.operand(x if isinstance(x, Expression | FieldName) else arrays.as_ids(x, label), label, domain)

    def parameter(self, x: Any, label: str) -> Node:
        """A Value or an array, whole, to be shared by all rows."""
        if isinstance(x, Expression):
            return self.as_parameter(self.adopt(x))
        array = arrays.as_array(x, label)
        return self._input(array, (), tuple(array.shape), label)

    def as_parameter(self, x: Node) -> Node:
        return make("as_parameter", x, count=self.count(x.domain)) if x.domain else x

    def with_rows(self, x: Node, label: str, domain: Node | None = None) -> Node:
        if x.domain is None:
            if not x.shape:
                raise InvalidArgument(f"{label} is a single number; pass a value with one row each")
            return make("as_rows", x, domain or self.rows(x.shape[0], f"the length of {label}"), label=label)
        if domain is None:
            return x
        if {x.domain.op, domain.op} == {"nodes", "edges"} and x.domain.args == domain.args:
            raise InvalidArgument(f"{label} has a row for each of the {x.domain.op}, but needs the {domain.op}")
        return build.align(x, domain, label)

    def count(self, domain: Node) -> int:
        """How many rows a domain has now. For a stored graph, this asks the engine."""
        if domain.op == "one_row":
            return 1
        if domain.op == "union":
            return sum(map(self.count, domain.args))
        bound = self.bindings[(domain.args[0] if domain.args else domain).attrs["slot"]]
        if isinstance(bound, int):
            note(COUNTED)
            return bound
        note(None)
        return count_of(self.describe(bound), frame_of(domain))

    def kept_bindings(self) -> tuple[Binding, ...]:
        """The bindings of a lazy result. The caller's arrays are copied, since they may change before it runs."""
        while self._borrowed:
            slot = self._borrowed.pop()
            self.bindings[slot] = arrays.snapshot(cast(Array, self.bindings[slot]))
        if len(self._kept) != len(self.bindings):
            self._kept = tuple(self.bindings)
        return self._kept

    def describe(self, graph: GraphRef) -> commands.Document:
        if graph not in self._described:
            assert self.client is not None
            self._described[graph] = self.client.send(commands.DescribeGraph(graph))
        return self._described[graph]

    def _input(self, array: Array, domain: Sequence[Node], shape: tuple[int, ...], label: str) -> Node:
        known = len(self.bindings)
        slot = self.slot(array)
        if slot == known:
            self._borrowed.append(slot)
        return make(
            "input", *domain, slot=slot, shape=tuple(map(int, shape)), dtype=arrays.dtype_of(array), label=label
        )

    def _use(self, client: Session | None) -> None:
        if self.client is None:
            self.client = client
        elif client is not None and client is not self.client and (not client.url or client.url != self.client.url):
            raise InvalidArgument("the operands live on different engines; fetch one with .numpy() or .torch()")
