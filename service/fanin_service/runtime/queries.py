"""Answers for some nodes as of their times, or on a sample, with gradients of any order.

Queries are taken some at a time, so that memory follows the graph and never the queries times their degrees. No bit of
a row depends on which others were taken with it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.errors import InvalidArgument
from fanin.ir import Node, build, dtypes, gradients, make, postorder, rewrite
from fanin.ir.rules import parts_of
from fanin_service import calls
from fanin_service.compiler.snapshot import Part, Snapshot
from fanin_service.compiler.timed import TimedSelection
from fanin_service.runtime import exactness
from fanin_service.runtime.bindings import Bindings, Slot
from fanin_service.runtime.plan_cache import bytes_of, plans
from fanin_service.runtime.timed_field import TimedField
from fanin_service.sampling.rules import Period, Rule
from fanin_service.sampling.sampler import BYTES_PER_EDGE, EVERY_EDGE, Sampler
from fanin_service.sampling.timelines import Clock
from fanin_service.store.model import growth
from fanin_service.store.model.footprint import Reserve
from fanin_service.store.model.placement import not_yet
from fanin_service.store.residency.lease import Lease

BUDGET_BYTES = 2**28  # for the queries that are taken together, unless a full pass would take more
_SHARE_OF_LIMIT, _HEADROOM, _MOST_GROWTH = 1 / 8, 0.7, 4

Program = tuple[Node, ...]
# Each gradient in turn, by a leaf or by the position of an earlier seed. The last is taken by several at once.
Gradients = tuple[tuple[Node | int, ...], ...]
Chunk = tuple[np.ndarray | slice, Bindings, str]  # some of the queries, what answers them, and a word for `explain`
Execute = Callable[[Program, Bindings], list[Tensor]]


class Form(NamedTuple):
    """What the program for some queries depends on."""

    bodies: Program  # each has a row for the nodes of one type
    slots: int  # that they may read. The queries' count, their nodes and the seeds are bound next
    time_dtype: str | None
    shares: bool
    wrt: Gradients = ()


class _Rewritten(NamedTuple):
    source: TimedSelection | Snapshot
    outputs: Program
    by_query: tuple[bool, ...]  # of each output; the others are summed over the queries
    seeds_by_query: tuple[bool, ...]
    row_bytes: int


@plans.remembers(lambda made, form: bytes_of([*form.bodies, *made.outputs]))
def _rewritten(form: Form) -> _Rewritten:
    def with_time(node: Node, args: list[Node]) -> Node:
        if node.op != "query_time":
            return node.with_args(args)
        if form.time_dtype is None:
            raise no_time()
        return build.as_float(make("query_time", dtype=form.time_dtype))

    def bound(offset: int, domain: Node | None, like: Node, label: str) -> Node:
        rows = [domain] if domain else []
        return make("input", *rows, slot=form.slots + offset, shape=like.shape, dtype=like.dtype, label=label)

    queries = make("rows", slot=form.slots)
    ids, bodies = bound(1, queries, make("positions", queries), "'nodes'"), rewrite(form.bodies, with_time)
    program, first_free = [build.take(body, ids, "'nodes'") for body in bodies], form.slots + 2 + len(form.wrt)
    learned = {leaf for each in form.wrt for leaf in each if isinstance(leaf, Node)}
    source: TimedSelection | Snapshot = TimedSelection(program, first_free, bool(form.time_dtype), form.shares, learned)
    source = source if source.outputs else Snapshot(program, first_free)

    outputs, seeds = source.outputs, list[Node]()
    for targets in form.wrt:
        seeds.append(bound(2 + len(seeds), outputs[0].domain, outputs[0], "a gradient"))
        inputs = [target if isinstance(target, Node) else seeds[target] for target in targets]
        found = gradients.gradients([(outputs[0], seeds[-1])], inputs)
        outputs = tuple(found.get(each) or build.zeros_like(each) for each in inputs)
    widest = max(
        math.prod(node.shape) * dtypes.itemsize(node.dtype)
        for node in postorder(source.outputs)
        if node.dtype and node.domain
    )
    by_query, seeds_by_query = (tuple(node.domain is queries for node in each) for each in (outputs, seeds))
    return _Rewritten(source, outputs, by_query, seeds_by_query, BYTES_PER_EDGE + 3 * widest)


def no_time() -> InvalidArgument:
    return InvalidArgument("the program reads fanin.query_time(), so it needs 'as_of'; pass that to `at` or to `run`")


@dataclass(frozen=True)
class Queries:
    """Some checked int32 `nodes` of one type, and which edges count for each."""

    lease: Lease
    bound: Bindings
    reserve: Reserve
    nodes: np.ndarray
    rule: Rule
    period: Period | None
    seeds: Sequence[Tensor] = ()  # one for each gradient

    def answer(self, bodies: Program, execute: Execute, wrt: Gradients = ()) -> list[Tensor]:
        calls.may_block()
        made = self._made(bodies, wrt)
        exact, pieces, places = exactness.exact_form(made.outputs), list[list[Tensor]](), []
        paired = exact.paired if exact else [False] * len(made.outputs)
        by_query = [flag for flag, both in zip(made.by_query, paired, strict=True) for _ in range(1 + both)]
        for chosen, bound, _ in self._chunks(made):
            calls.check()
            results = execute(exact.outputs if exact else made.outputs, bound)
            places.append(chosen)
            pieces = pieces or [[] for _ in results]
            for kept, result, is_by_query in zip(pieces, results, by_query, strict=True):
                kept.append(result if is_by_query or not kept else kept.pop().add_(result))
        results = [self._joined(kept, places) if flag else kept[0] for kept, flag in zip(pieces, by_query, strict=True)]
        return exactness.settled(exact, results) if exact else results

    def planned(self, bodies: Program, wrt: Gradients = ()) -> tuple[str, Program, Bindings]:
        """The program for the first queries that would be taken together, with a word on it."""
        made = self._made(bodies, wrt)
        _, bound, note = next(self._chunks(made))
        return note, exact.outputs if (exact := exactness.exact_form(made.outputs)) else made.outputs, bound

    def _made(self, bodies: Program, wrt: Gradients) -> _Rewritten:
        dtype = str(self.period.as_of.dtype) if self.period else None
        return _rewritten(Form(bodies, self.bound.num_slots, dtype, bool(dtype) and self.rule.keeps_all, wrt))

    def _chunks(self, made: _Rewritten) -> Iterator[Chunk]:
        if isinstance(made.source, Snapshot):
            return self._by_time(made, made.source)
        return self._by_field(made, made.source)

    def _by_field(self, made: _Rewritten, selection: TimedSelection) -> Iterator[Chunk]:
        limit, total = self.lease.limit, len(self.nodes)
        budget = min(BUDGET_BYTES, _SHARE_OF_LIMIT * (limit or math.inf)) / made.row_bytes
        budget = budget if limit else max(budget, self._graphs_rows(selection))
        rule = EVERY_EDGE if selection.covered else self.rule
        start, size, order = 0, total, None
        while True:
            chosen = slice(start, start + size) if order is None else order[start : start + size]
            with self.lease.for_a_while():
                period, groups = self._grouped(chosen, bool(selection.hops))
                sampler = Sampler(self.bound.derived, self.reserve, rule, period)
                field = TimedField(
                    selection, self._bound(made, chosen), sampler, budget if size > 1 else math.inf, groups
                )
                if field.is_complete:
                    yield chosen, field.bind(), f"{min(size, total):,} queries at a time; {field.summary()}"
            start += size * field.is_complete
            if start >= total and field.is_complete:
                return
            if order is None and not start and self.period and self.period.as_of.ndim:
                order = self.period.as_of.argsort()  # queries that are near in time share the most
            growth_by = min(_MOST_GROWTH, _HEADROOM * budget / max(1, field.num_edges + field.num_nodes))
            size = max(1, int(min(size, total) * growth_by))

    def _graphs_rows(self, selection: TimedSelection) -> int:
        """About the most that the field of a single time can have."""
        relations = [each.relation for each in selection.blocks] + [each.relation for each in selection.covered]
        return 2 * sum(
            self.bound.count(domain) for each in relations for domain in (each.rows, each.end("src"), each.end("dst"))
        )

    def _grouped(self, chosen: np.ndarray | slice, by_time: bool) -> tuple[Period | None, np.ndarray | None]:
        """Queries of one time have the same rows, so they are one group if that can save a hop's work."""
        if self.period is None or not (period := self.period.for_queries(chosen)).as_of.ndim:
            return self.period, None
        if not by_time:
            return period, np.arange(len(period.as_of))
        distinct, groups = np.unique(period.as_of, return_inverse=True)
        return replace(period, as_of=distinct), groups

    def _bound(self, made: _Rewritten, chosen: np.ndarray | slice) -> Bindings:
        def rows(seed: Tensor) -> Tensor:
            if isinstance(chosen, slice):
                return seed[chosen]
            index = torch.from_numpy(chosen)
            return seed.index_select(0, self.bound.target.put(index) if self.bound.target.holds(seed) else index)

        seeds = [rows(seed) if flag else seed for seed, flag in zip(self.seeds, made.seeds_by_query, strict=True)]
        return self.bound.extended([len(nodes := self.nodes[chosen]), nodes, *seeds], self.bound.target.steady)

    def _joined(self, pieces: list[Tensor], places: list[np.ndarray | slice]) -> Tensor:
        joined = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
        if isinstance(places[0], slice):
            return joined
        back = np.empty(len(self.nodes), np.int64)
        back[np.concatenate(places)] = np.arange(len(back))  # type: ignore[arg-type]
        index, target = torch.from_numpy(back), self.bound.target
        return joined.index_select(0, target.put(index) if target.holds(joined) else index)

    def _by_time(self, made: _Rewritten, snapshot: Snapshot) -> Iterator[Chunk]:
        assert self.period is not None
        if not self.rule.keeps_all:
            raise InvalidArgument("a step of the program needs every row, so as of a time it cannot also be sampled")
        if self.bound.is_distributed:
            raise not_yet("'as_of' in a program that needs every row")
        edges = {part.relation: _Edges.of(self.bound, part.relation) for part in snapshot.needs if part.kind == "count"}
        self.reserve(sum(BYTES_PER_EDGE * len(each.src) for each in edges.values()))
        as_of = np.broadcast_to(self.period.as_of, len(self.nodes))
        distinct, counts = np.unique(as_of, return_counts=True)
        groups = np.split(as_of.argsort(kind="stable"), counts.cumsum()[:-1])
        for time, chosen in zip(distinct if len(distinct) else np.zeros(1, as_of.dtype), groups, strict=True):
            period = replace(self.period, as_of=np.array(time))
            kept = {relation: each.within(period) for relation, each in edges.items()}
            slots: list[Slot] = [
                period.as_of if part.relation is None else self._part(part, edges[part.relation], kept[part.relation])
                for part in snapshot.needs
            ]
            with self.lease.for_a_while():
                note = f"a full pass for each of {len(groups):,} times, since some step needs every row"
                yield chosen, self._bound(made, chosen).selecting(slots, snapshot.needs.values(), {}), note

    def _part(self, part: Part, edges: "_Edges", kept: np.ndarray) -> Slot:
        if part.relation is None or part.within is None:
            return len(kept)
        own, whole = (
            (each.rows if part.kind == "ids" else each.end(part.kind)) for each in (part.relation, part.within)
        )
        start = self.bound.starts(whole)[parts_of(whole).index(own)]
        return torch.from_numpy((kept if part.kind == "ids" else getattr(edges, part.kind)[kept]) + start)


class _Edges(NamedTuple):
    """A relation on the host, in order of id."""

    src: np.ndarray
    dst: np.ndarray
    times: np.ndarray | None
    has_floats: bool

    @classmethod
    def of(cls, bound: Bindings, relation: Node | None) -> "_Edges":
        assert relation is not None
        graph, etype = bound.graph(relation.args[0]), relation.attrs["etype"]
        clock, (src, dst) = Clock.of(graph, etype), (growth.ends_of(graph.edges(etype), side) for side in build.SIDES)
        times = clock.read(edge=np.arange(len(src), dtype=np.int32), src=src, dst=dst) if clock.fields else None
        return cls(src, dst, times, clock.has_floats)

    def within(self, period: Period) -> np.ndarray:
        if self.times is None:
            return np.arange(len(self.src), dtype=np.int32)
        lower, upper = (each.numpy() for each in period.bounds(self.has_floats))
        return np.flatnonzero((self.times < upper) & (self.times >= lower if len(lower) else True)).astype(np.int32)
