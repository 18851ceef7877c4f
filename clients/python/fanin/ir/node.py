"""The one node type. Nodes are interned, so equal subexpressions are the same object."""

import enum
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

Shape = tuple[int, ...]
Item = TypeVar("Item", bound=Hashable)


class Kind(enum.Enum):
    GRAPH = "graph"
    DOMAIN = "domain"  # what rows stand for: nodes of one type, edges of one relation, plain rows
    RELATION = "relation"  # a domain of edges, each tied to a source and a destination
    TENSOR = "tensor"


class Type(NamedTuple):
    kind: Kind
    domain: "Node | None" = None
    shape: Shape = ()
    dtype: str = ""
    src: "Node | None" = None
    dst: "Node | None" = None


class Node:
    """A step of a program.

    A tensor has one row of `shape` for each member of its `domain`; with no domain it is a parameter.
    Row counts are not part of a type, so one plan serves graphs of every size.
    """

    __slots__ = ("__weakref__", "args", "attrs", "depth", "domain", "dst", "dtype", "kind", "op", "shape", "src")

    def __init__(self, op: str, args: tuple["Node", ...], attrs: dict[str, Any]) -> None:
        self.op, self.args, self.attrs = op, args, attrs
        self.kind, self.domain, self.shape, self.dtype, self.src, self.dst = TYPE_RULES[op](*args, **attrs)
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)

    def __repr__(self) -> str:
        return f"<{self.op} {self.attrs} {self.dtype}{list(self.shape)}>"

    def with_args(self, args: Sequence["Node"], **attrs: Any) -> "Node":
        return make(self.op, *args, **self.attrs | attrs)

    def end(self, side: str) -> "Node":
        """The domain of a relation's sources or destinations."""
        domain = self.src if side == "src" else self.dst
        assert domain is not None
        return domain

    @property
    def rows(self) -> "Node":
        """The domain of something known not to be a parameter."""
        assert self.domain is not None
        return self.domain


TYPE_RULES: dict[str, Callable[..., Type]] = {}
_interned: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_interning = threading.RLock()


def make(op: str, *args: Node, **attrs: Any) -> Node:
    key = (op, args, *sorted(attrs.items()))
    node = _interned.get(key)
    if node is None:
        node = Node(op, args, attrs)
        with _interning:
            node = _interned.setdefault(key, node)
    return node


def postorder(roots: Iterable[Item], children: Callable[[Item], Iterable[Item]] | None = None) -> list[Item]:
    """Everything under `roots`, each once and after its children (by default its `args`). Never recurses."""
    below: Callable[[Any], Iterable[Item]] = children or (lambda item: item.args)
    order: list[Item] = []
    seen: set[Item] = set()
    stack: list[tuple[Any, Any]] = [(None, iter(roots))]
    while stack:
        for item in stack[-1][1]:
            if item not in seen:
                seen.add(item)
                stack.append((item, iter(below(item))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def rewrite(
    roots: Sequence[Node], rule: Callable[[Node, list[Node]], Node], done: dict[Node, Node] | None = None
) -> tuple[Node, ...]:
    """Rebuild from the leaves up. `rule` gets each old node and its new arguments; `done` remembers between calls."""
    new = {} if done is None else done
    for node in postorder(roots, lambda each: () if each in new else each.args):
        if node not in new:
            new[node] = rule(node, [new[arg] for arg in node.args])
    return tuple(new[root] for root in roots)
