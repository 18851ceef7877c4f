"""The device memory that a plan takes beyond its inputs, known before any step runs."""

import functools
import math
from collections import Counter
from typing import NamedTuple

from fanin.ir import Kind, Node
from fanin_kernels.launch import dense, softmax_sweep, typed_matmul
from fanin_service.compiler.plan import Plan, Stage, inputs_of, results_of
from fanin_service.runtime import launching, products, relations, steps
from fanin_service.runtime.bindings import Bindings
from fanin_service.store.model import footprint

_SHARED = steps.VIEWS | steps.BORROWED | {"detach"}
_MADE_AND_LENT = frozenset(["endpoints", "edge_order"])  # by a relation that does not keep them
_LOOKUPS = frozenset(["lookup", "part_of", "within_part"])  # several torch calls each
_STATE_COPIES = 2  # a reduction may keep a winner or a softmax's mass beside its value


class Needs(NamedTuple):
    peak: int
    moved: int  # bytes that the steps read and write, as a measure of their time
    outputs: tuple[int, ...]
    inputs: int  # those with plain rows, as a selection's are


def nbytes(bound: Bindings, node: Node) -> int:
    return math.prod(bound.shape(node)) * steps.dtype_of(node).itemsize


class Estimator:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        nodes = [node for step in plan.steps for node in (*inputs_of(step), *results_of(step))]
        ends = [end for node in nodes if node.kind is Kind.RELATION for end in (node.src, node.dst)]
        self._domains = list(dict.fromkeys(filter(None, [*(node.domain for node in nodes), *ends])))
        self._bundles = [node for node in dict.fromkeys(nodes) if node.op == "bundle"]
        self._last: tuple[object, Needs | None] = None, None

    def __call__(self, bound: Bindings) -> Needs:
        built = frozenset(node for node in self._bundles if relations.has_bundle(bound, node))
        key, (last_key, needs) = (built, *map(bound.count, self._domains)), self._last
        if needs is None or key != last_key:
            self._last = key, (needs := _simulate(self._plan, bound, built))
        return needs


def _simulate(plan: Plan, bound: Bindings, built: frozenset[Node]) -> Needs:
    size = functools.cache(lambda node: _size(bound, node) if node not in built else 0)
    owner: dict[Node, Node] = {}  # of each live value's memory
    users: Counter[Node] = Counter()
    live = peak = moved = 0
    for step, frees in zip(plan.steps, plan.frees, strict=True):
        for node in results_of(step):
            if node.op == "input":
                continue
            if isinstance(step, Stage) or not _is_view(node):
                owner[node] = node
                live += size(node)
                moved += size(node)
            elif node.args[0] in owner:
                owner[node] = owner[node.args[0]]
            else:
                continue
            users[owner[node]] += 1
        peak = max(peak, live + _scratch(bound, step))
        moved += _read(bound, step)
        for node in frees:
            if node in owner and node.op != "bundle":  # a bundle is kept
                users[owner[node]] -= 1
                live -= 0 if users[owner[node]] else size(owner[node])
    outputs, seen = tuple(nbytes(bound, node) for node in plan.outputs), set()
    for node, count in zip(plan.outputs, outputs, strict=True):
        if node not in owner or owner[node] in seen or _is_strided(node):  # it is copied on the way out
            live += count
        seen.add(owner.get(node))
    given = [step for step in plan.steps if isinstance(step, Node) and step.op == "input" and step.domain]
    inputs = sum(nbytes(bound, node) for node in given if node.rows.op not in ("nodes", "edges"))
    return Needs(max(peak, live), moved + sum(outputs), outputs, inputs)


def _is_view(node: Node) -> bool:
    return node.op in _SHARED - _MADE_AND_LENT and not (node.op == "reshape" and _is_strided(node.args[0]))


def _is_strided(node: Node) -> bool:
    node = steps.viewed(node)
    return node.op in steps.BORROWED and node.op not in ("input", "first_rows")


def _size(bound: Bindings, node: Node) -> int:
    if node.kind is Kind.TENSOR:
        return nbytes(bound, node)
    if node.op == "relation":
        return 0
    edges = 0 if node.op in ("segments", "whole") else bound.count(node.rows)
    return footprint.of_relation(bound.target, edges, [bound.count(end) for end in (node.src, node.dst) if end])


def _scratch(bound: Bindings, step: Stage | Node) -> int:
    """What a step takes while it runs: packed copies of its operands, and the partial results of cut rows."""
    tensors = [node for node in inputs_of(step) if node.kind is Kind.TENSOR]
    if isinstance(step, Node) and _is_view(step):
        return 0
    total = sum(nbytes(bound, node) for node in tensors if _is_strided(node))
    if isinstance(step, Node):
        widened = [*tensors, step] if products.is_widened(bound.target, step) else []
        if step.op == "outer" and products.is_ours(bound.target, step):
            rows = math.prod(bound.shape(step.args[0])[:-1])
            total += dense.outer_scratch(rows, *step.shape) * steps.dtype_of(step).itemsize
        total += relations.GROUPING_BYTES_PER_EDGE * bound.count(step.rows) if step.op == "into_groups" else 0
        total += _typed_scratch(bound, step) if step.op in products.TYPED else 0
        return total + 2 * sum(nbytes(bound, node) for node in ([step] if step.op in _LOOKUPS else widened))
    if bound.count(step.rows) < launching.strips_from(bound.target, step):
        total += sum(nbytes(bound, node) for node in {*step.products.values()} - {*step.kept})
    if step.relation is not None:
        edges, real_bytes = bound.count(step.relation.rows), 8 if step.functor.double else 4
        rows, columns = bound.count(step.rows), math.prod(step.functor.geometry.shape)
        if softmax_sweep.serves(bound.target, step.functor, rows, edges):
            total += softmax_sweep.scratch_bytes(rows, edges, columns)
        pieces = 2 * edges // bound.target.scheduling(edges).max_edges
        state = max(step.functor.wide_state, _STATE_COPIES * bool(step.functor.narrow_state))
        total += pieces * state * columns * real_bytes
    return total


def _typed_scratch(bound: Bindings, product: Node) -> int:
    x, _, types = product.args
    (rows, k), num_types, outer = bound.shape(x), bound.count(types.end("dst")), product.op == "typed_outer"
    return typed_matmul.scratch_bytes(
        bound.target, steps.dtype_of(product), outer, rows, num_types, k, product.shape[-1]
    )


def _read(bound: Bindings, step: Stage | Node) -> int:
    if isinstance(step, Stage) and step.relation is not None:
        return bound.count(step.relation.rows) * 4 * (1 + math.prod(step.functor.geometry.shape))
    if isinstance(step, Node) and _is_view(step):
        return 0
    return sum(nbytes(bound, node) for node in inputs_of(step) if node.kind is Kind.TENSOR)
