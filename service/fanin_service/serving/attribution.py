"""Why a node got its answer: the edges and nodes of its receptive field, in order of how much they moved it."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from fanin import arrays
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.ir import Node, dtypes
from fanin.ir.build import SIDES
from fanin.protocol import node_keys
from fanin.protocol.commands import Attribute, Document, FieldRef, Frame
from fanin_service.compiler.attribution import Attribution
from fanin_service.compiler.selection import Edges, Need, Space
from fanin_service.runtime import exactness
from fanin_service.runtime.bindings import Bindings, Slot, frame_of
from fanin_service.runtime.plan_cache import bytes_of, plans
from fanin_service.runtime.runner import checks_of
from fanin_service.runtime.steps import dtype_of
from fanin_service.runtime.timed_field import TimedField
from fanin_service.sampling.rules import Period, Rule
from fanin_service.sampling.sampler import Sampler
from fanin_service.serving.answers import Answer
from fanin_service.store.model import growth
from fanin_service.store.model.graph import StoredGraph

MOST_LISTED = 2**20

Totals = dict[Frame, tuple[np.ndarray, np.ndarray]]  # distinct ids, and their scores


@plans.remembers(lambda made, *_: bytes_of([*made.selection.outputs, *(each.value for each in made.scores)]))
def _attribution(value: Node, slots: int, fields: frozenset[int], time_dtype: str | None) -> Attribution:
    return Attribution(value, slots, fields, time_dtype)


class _Field(TimedField):
    def __init__(self, made: Attribution, bound: Bindings, sampler: Sampler) -> None:
        self._weights = set(made.weighted.values())
        super().__init__(made.selection, bound, sampler, math.inf, None)

    def ids(self, space: Space) -> np.ndarray:
        return self._ids(space)

    def _binding(self, need: Need) -> Slot:
        if need.kind == "rows" and need.node in self._weights:
            return torch.ones(len(self._ids(need.space)), dtype=dtype_of(need.node))
        return super()._binding(need)


def of(asked: Answer, command: Attribute) -> Document:
    graph, program, runner, lease = asked.graph, asked.program, asked.runner, asked.lease
    value, how = _chosen_value(asked, command), asked.command
    node, period = asked.positions(0, node_keys.listed([command.node], "'node'"), "'node'"), Period.of(graph, how, 1)
    period = period and Period(period.as_of.reshape(()), period.window, period.inclusive)
    fields = frozenset([*program.tables, *(i for i, x in enumerate(program.bindings) if isinstance(x, FieldRef))])
    made = _attribution(value, len(program.bindings), fields, str(period.as_of.dtype) if period else None)
    seed = torch.zeros((1, *value.shape), dtype=dtype_of(value))
    ones = [torch.ones(1, dtype=dtype_of(x)).expand(graph.count(frame_of(edges))) for edges, x in made.weighted.items()]
    (bound := Bindings(runner.target.steady, lease, [*program.bindings, 1, node, seed, *ones])).check_references()
    if not period:
        checks_of((value,)).verify(bound)
    sampler = Sampler(lease.derived, runner.on_host(lease), Rule.of(graph, how.fanout, how.seed or 0, how), period)
    field = _Field(made, bound, sampler)

    def computed(outputs: tuple[Node, ...]) -> list[np.ndarray]:
        steps = exact.outputs if (exact := exactness.exact_form(outputs)) else outputs
        with lease.for_a_while():
            found = runner.execute(lease, steps, field.bind(), len(steps), None) if steps else []
        found = exactness.settled(exact, found) if exact else found
        return [arrays.to_numpy(runner.target.fetch([x])[0] if runner.target.holds(x) else x) for x in found]

    (out,) = computed(made.selection.outputs)
    seed.view(-1)[column := int(out.argmax()) if command.column is None else command.column] = 1
    found: dict[Frame, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for (domain, space, _), scores in zip(made.scores, computed(tuple(x.value for x in made.scores)), strict=True):
        found[frame_of(domain)].append((np.arange(len(scores)) if space is None else field.ids(space), scores))
    totals = {frame: _added(parts) for frame, parts in found.items()}
    hops = [
        (frame_of(x.domain), x.space.level + 1, field.ids(x.space)) for x in made.scores if isinstance(x.space, Edges)
    ]
    return {
        "out": out[0:1],
        "column": column,
        "ntype": program.ntype,
        "node": _keys(graph, program.ntype, node)[0],
        "edges": _edges(graph, _largest(totals, False, command.limit), hops),
        "nodes": _nodes(graph, _largest(totals, True, command.limit)),
        "receptive_field": {"num_nodes": field.num_nodes, "num_edges": field.num_edges},
    }


def _chosen_value(asked: Answer, command: Attribute) -> Node:
    program, names = asked.program, asked.program.form.get("names", ["out"])
    if program.is_paired or asked.graph.placement:
        raise InvalidArgument(
            f"a {'program of pairs' if program.is_paired else 'distributed graph'} has no attribution"
        )
    if type(command.node) not in (int, str):
        raise InvalidArgument(f"'node' is {quote(command.node)}; pass one key or position")
    if command.output not in (None, *names):
        raise NotFound(f"there is no output {quote(command.output)}; there are {quote(names)}")
    value = program.values[0 if command.output is None else names.index(command.output)]
    if value.dtype not in dtypes.FLOATS or not (width := math.prod(value.shape)):
        raise InvalidArgument(f"the output is {value.dtype}{list(value.shape)}, which has no gradient")
    if command.column is not None and not 0 <= command.column < width:
        raise InvalidArgument(f"'column' is {command.column}, but a row has {width} numbers; pass 0 to {width - 1}")
    if not 0 <= command.limit <= MOST_LISTED:
        raise InvalidArgument(f"'limit' is {command.limit}; pass 0 to {MOST_LISTED:,}")
    return value


def _added(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """An edge or a node may be met in several layers."""
    if len(parts) == 1:
        return parts[0]
    ids, places = np.unique(np.concatenate([ids for ids, _ in parts]), return_inverse=True)
    return ids, np.bincount(places, np.concatenate([scores for _, scores in parts]), len(ids))


def _largest(totals: Totals, of_nodes: bool, limit: int) -> Totals:
    """Of each frame, those that are among the largest of all. A score of 0 is left out, and NaN comes first."""
    own = {frame: each for frame, each in totals.items() if isinstance(frame, str) == of_nodes}
    sizes = np.nan_to_num(np.abs(np.concatenate([np.empty(0), *(scores for _, scores in own.values())])), nan=np.inf)
    is_chosen = np.zeros(len(sizes), bool)
    is_chosen[np.argpartition(-sizes, limit)[:limit] if limit < len(sizes) else slice(None)] = True
    masks = np.split(is_chosen & (sizes > 0), np.cumsum([len(ids) for ids, _ in own.values()]))
    return {frame: (ids[mask], scores[mask]) for (frame, (ids, scores)), mask in zip(own.items(), masks, strict=False)}


def _edges(graph: StoredGraph, chosen: Totals, hops: list[tuple[Frame, int, np.ndarray]]) -> list[Document]:
    listed = []
    for etype, (ids, scores) in chosen.items():
        assert not isinstance(etype, str)
        nearest = np.full(len(ids), None)
        for frame, hop, met in sorted(hops, key=lambda each: -each[1]):
            nearest[np.isin(ids, met) & (frame == etype)] = hop
        ends = [
            _keys(graph, ntype, growth.ends_of(graph.edges(etype), side, ids))
            for side, ntype in zip(SIDES, etype[::2], strict=True)
        ]
        for edge, src, dst, hop, score in zip(ids.tolist(), *ends, nearest, scores.tolist(), strict=True):
            listed.append({"etype": list(etype), "id": edge, "src": src, "dst": dst, "hop": hop, "score": score})
    return _in_order(listed)


def _nodes(graph: StoredGraph, chosen: Totals) -> list[Document]:
    return _in_order(
        [
            {"ntype": ntype, "node": key, "score": score}
            for ntype, (ids, scores) in chosen.items()
            for key, score in zip(_keys(graph, str(ntype), ids), scores.tolist(), strict=True)
        ]
    )


def _in_order(listed: list[Document]) -> list[Document]:
    """JSON has no number for a score that is not finite."""
    listed.sort(key=lambda each: -abs(each["score"]) if math.isfinite(each["score"]) else -math.inf)
    return [each if math.isfinite(each["score"]) else each | {"score": None} for each in listed]


def _keys(graph: StoredGraph, ntype: str, positions: np.ndarray) -> list[Any]:
    return graph.keys[ntype].at(positions) if ntype in graph.keys else positions.tolist()
