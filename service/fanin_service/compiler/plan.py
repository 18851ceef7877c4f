"""A program as an ordered list of steps. A plan serves any device, and graphs of any size."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fanin.errors import ResourceExhausted
from fanin.ir import Kind, Node, postorder, wire
from fanin_kernels.limits import MAX_ROW_WIDTH
from fanin_kernels.targets.target import Functor
from fanin_service.compiler import emit, fuser
from fanin_service.compiler.fuser import Group, Leaning
from fanin_service.compiler.layout import lay_out
from fanin_service.compiler.lowering import Body, Use
from fanin_service.compiler.simplify import simplify
from fanin_service.compiler.terms import Role


@dataclass(frozen=True, eq=False)
class Stage:
    """One fused kernel, parallel over `rows`. With a relation, it walks each row's edges on that side."""

    rows: Node
    relation: Node | None
    side: str
    reads: tuple[Use, ...]
    writes: tuple[Use, ...]
    functor: Functor
    scalars: tuple[float, ...]
    # The dense products that it computes for itself, by the position of the read that is one or a view of one.
    products: Mapping[int, Node] = dataclasses.field(default_factory=dict)
    kept: tuple[Node, ...] = ()  # those of them that are outputs too


Step = Stage | Node  # a lone node is torch's to compute


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    outputs: tuple[Node, ...]
    frees: tuple[tuple[Node, ...], ...]  # after each step, what no later one reads


def inputs_of(step: Step) -> list[Node]:
    if isinstance(step, Node):
        return fuser.step_args(step)
    factors = [arg for product in step.products.values() for arg in product.args]
    reads = [node for position, (node, _) in enumerate(step.reads) if position not in step.products]
    return [*factors, *reads, *([step.relation] if step.relation else [])]


def results_of(step: Step) -> list[Node]:
    return [step] if isinstance(step, Node) else [*step.kept, *(node for node, _ in step.writes)]


def make_plan(program: Sequence[Node], leaning: Leaning | None = None) -> Plan:
    nodes = postorder(program)
    wire.check_size(len(nodes), max((node.depth for node in program), default=0))
    # Relations are built first, and even if nothing is left to use them, so that bad ids are always refused.
    relations = [node for node in nodes if node.kind is Kind.RELATION]
    leaning = leaning or Leaning()
    wanted = simplify([*relations, *program], leaning.groups_types)
    outputs, homes = wanted[len(relations) :], fuser.fuse(wanted, leaning)

    def needs(node: Node) -> list[Node]:
        body = homes[node].body
        if body is None:
            return fuser.step_args(node)
        term = body.roots.get((node, Role.ROW)) or body.roots[node, Role.EDGE]
        return [*fuser.loaded_by([term]), *([body.relation] if body.relation else [])]

    live = dict.fromkeys(postorder(wanted, needs))
    step_of: dict[Group, Step] = {}
    for node in live:
        if (group := homes[node]) not in step_of:
            step_of[group] = _stage(group.body, live) if group.body else node

    groups = postorder((homes[n] for n in wanted), lambda group: [homes[n] for n in inputs_of(step_of[group])])
    steps = _with_products([step_of[group] for group in groups], outputs)

    kept = set(outputs)
    last_reader = {node: i for i, step in enumerate(steps) for node in inputs_of(step) if node not in kept}
    frees: list[list[Node]] = [[] for _ in steps]
    for node, i in last_reader.items():
        frees[i].append(node)
    return Plan(steps, outputs, tuple(map(tuple, frees)))


def _with_products(steps: Sequence[Step], outputs: Sequence[Node]) -> tuple[Step, ...]:
    """A stage with no edges takes over each dense product that no other step reads, and so becomes its epilogue."""
    readers = Counter(node for step in steps for node in set(inputs_of(step)))
    taken: set[Step] = set()

    def with_products(stage: Stage) -> Stage:
        products = {}
        for position, (node, role) in enumerate(stage.reads):
            views = []
            while node.op in ("align", "reshape") and readers[node] == 1 and node not in outputs:
                views.append(node)
                node = node.args[0]
            if role is Role.ROW and node.op == "matmul" and len(node.shape) == 1 and node.domain and readers[node] == 1:
                products[position] = node
                taken.update([node, *views])
        kept = tuple(node for node in dict.fromkeys(products.values()) if node in outputs)
        return dataclasses.replace(stage, products=products, kept=kept)

    steps = [with_products(step) if isinstance(step, Stage) and not step.relation else step for step in steps]
    return tuple(step for step in steps if step not in taken)


def _stage(body: Body, live: dict[Node, None]) -> Stage:
    writes = {use: term for use, term in body.roots.items() if use[0] in live}
    layout = lay_out(writes)
    assert layout is not None
    if (width := math.prod(layout.geometry.shape)) > MAX_ROW_WIDTH:
        raise ResourceExhausted(
            f"a row of shape {layout.geometry.shape} holds {width:,} numbers, but the limit is {MAX_ROW_WIDTH:,}"
        )
    functor, scalars = emit.emit(layout, body.double, body.relation is not None)
    reads = tuple((term.source, term.role) for term in layout.loads if term.role)
    return Stage(body.rows, body.relation, body.side, reads, tuple(writes), functor, scalars)
