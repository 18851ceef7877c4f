"""Runs of a program of pairs: the scores of some pairs, and each of some nodes' best destinations."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin.errors import InvalidArgument, ResourceExhausted, quote
from fanin.ir.build import SIDES
from fanin.protocol.commands import Document, Run
from fanin_service import calls
from fanin_service.runtime.steps import dtype_of
from fanin_service.sampling.rules import Period, types_of
from fanin_service.sampling.sampler import Sampler
from fanin_service.serving import ranking
from fanin_service.serving.answers import Answer, widened
from fanin_service.serving.kept import Visit
from fanin_service.store.model.gather import Gather
from fanin_service.store.model.program import Program

MOST_RESULTS = 2**24  # in one reply
_BLOCK_NUMBERS, _BYTES_PER_NUMBER = 2**20, 24
_NARROW = ("float16", "bfloat16", "float32")
_SOURCES, _DESTINATIONS = range(1), range(1, 2)


def answer(asked: Answer) -> Document:
    command = asked.command
    if command.top_k is not None and command.pairs is None and command.nodes is not None:
        return _top_k(asked, command.top_k)
    if command.pairs is None or not all(x is None for x in (command.top_k, command.nodes, command.among)):
        raise InvalidArgument(f"the program {quote(command.name)} is of pairs; pass 'pairs', or 'nodes' and 'top_k'")
    ends = [asked.positions(i, command.pairs[side], f"the pairs' {side!r}") for i, side in enumerate(SIDES)]
    if len(ends[0]) != len(ends[1]):
        raise InvalidArgument(f"'pairs' has {len(ends[0])} sources, but {len(ends[1])} destinations; pass one of each")
    return {"out": scores_of(asked, *asked.rows(_SOURCES, ends[0]), *asked.rows(_DESTINATIONS, ends[1]))}


def scores_of(asked: Answer, sources: Tensor, destinations: Tensor) -> Tensor:
    """Of each row and its like."""
    if not (slots := asked.program.form["pairs"]):
        return (widened(sources) * widened(destinations)).sum(1)
    bindings, values = list(asked.bindings), asked.program.values
    operands = (x.to(dtype_of(value)) for x, value in zip((sources, destinations), values, strict=True))
    for slot, binding in zip(slots, (len(sources), *operands), strict=True):
        bindings[slot] = binding
    return asked.runner(asked.lease, Run(asked.program.outputs[2:], bindings))["out"][0].reshape(-1)


def dtype_of_scores(program: Program) -> str:
    dtype = program.outputs[-1].dtype
    return dtype if program.form["pairs"] else "float32" if dtype in _NARROW else "float64"


def _top_k(asked: Answer, k: int) -> Document:
    calls.may_block()
    command, graph, program = asked.command, asked.graph, asked.program
    nodes, ntype = asked.positions(0, command.nodes, "'nodes'"), program.values[1].rows.attrs["ntype"]
    among = None if command.among is None else np.unique(asked.positions(1, command.among, "'among'"))
    shape = len(nodes), graph.count(ntype) if among is None else len(among)
    if type(k) is not int or k < 0:
        raise InvalidArgument(f"'top_k' is {quote(k)}; pass how many to find for each node")
    if len(nodes) * (k := min(k, shape[1])) > MOST_RESULTS:
        raise ResourceExhausted(
            f"the best {k:,} for {len(nodes):,} nodes are over {MOST_RESULTS:,}; ask for fewer at once"
        )
    period = Period.of(graph, command, len(nodes))
    if period and period.as_of.size != 1 and len(nodes):
        raise InvalidArgument("with 'top_k', 'as_of' is one time for all the nodes; send a request for each time")
    if period and period.as_of.ndim:
        as_of = np.array(period.as_of[0] if len(nodes) else 0)
        command, period = dataclasses.replace(command, as_of=as_of), dataclasses.replace(period, as_of=as_of)
    excluded = _excluded(asked, nodes, among, period)
    asked = Answer(asked.runner, asked.keeper, asked.lease, graph, dataclasses.replace(command, exclude=None))
    (sources,) = asked.rows(_SOURCES, nodes)

    def rank(candidates: Gather | Tensor) -> ranking.Scored:
        width = sum(math.prod(value.shape) for value in program.values)
        is_copied = program.form["pairs"] or isinstance(candidates, Gather) or not asked.runner.target.holds(candidates)
        most = max(1, min(_BLOCK_NUMBERS, (asked.lease.limit or 2**62) // (16 * _BYTES_PER_NUMBER)))
        asked.lease.reserve(_BYTES_PER_NUMBER * min(most, math.prod(shape) * width))
        most = max(1, most * (1 if program.form["pairs"] else min(len(nodes), width)) // width) if is_copied else most
        return ranking.best(asked.runner.target, _scoring(asked, sources, candidates), shape, k, excluded, most)

    def from_kept(visit: Visit) -> ranking.Scored:
        value = asked.keeper.plan(program).values(program, _DESTINATIONS)[0]
        return rank(visit.column(value) if among is None else visit.gathers([value], among)[0])

    found = asked.keeper.visit(asked.lease, graph, asked.slot, from_kept) if asked.is_plain else None
    found = found or rank(*asked.computed(_DESTINATIONS, among))
    positions = found.candidates if among is None else among[found.candidates]
    items = graph.keys[ntype].at(positions) if ntype in graph.keys else positions.tolist()
    scores = [score if score < math.inf else "Infinity" for score in found.scores.tolist()]
    bounds = found.queries.searchsorted(np.arange(len(nodes) + 1)).tolist()
    rows = list(map(slice, bounds, bounds[1:]))
    dtype = "float32" if program.outputs[-1].dtype in _NARROW else "float64"
    return {"items": [items[row] for row in rows], "scores": [scores[row] for row in rows], "dtype": dtype}


def _scoring(asked: Answer, sources: Tensor, candidates: Gather | Tensor) -> ranking.Scoring:
    runner, target = asked.runner, asked.runner.target

    def block_of(block: slice) -> Tensor:
        if isinstance(candidates, Gather):
            return candidates._replace(rows=candidates.rows[block]).onto(target)
        return target.put(candidates[block])

    def by_products(queries: slice, block: slice, then: Callable[[Tensor], Any]) -> Any:
        def work() -> Any:
            with torch.autocast(target.device.type, enabled=False):
                return then(ranking.products(widened(target.put(sources[queries])), widened(block_of(block))))

        calls.check()
        return runner.on_device(
            work, (block.stop - block.start) * (sources[:1].nbytes + 8 * (queries.stop - queries.start))
        )

    def by_program(queries: slice, block: slice, then: Callable[[Tensor], Any]) -> Any:
        def operands() -> list[Tensor]:
            left, right = target.put(sources[queries]), block_of(block)
            found = [left.repeat_interleave(len(right), 0), right.repeat(len(left), *[1] * (right.ndim - 1))]
            target.share(found)
            return found

        with asked.lease.for_a_while():
            scores = scores_of(asked, *runner.on_device(operands, _BYTES_PER_NUMBER * _BLOCK_NUMBERS))
        return then(widened(scores).view(queries.stop - queries.start, -1))

    return by_program if asked.program.form["pairs"] else by_products


def _excluded(
    asked: Answer, nodes: np.ndarray, among: np.ndarray | None, period: Period | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's neighbours in the relation, among the candidates. Within one type, those are its successors."""
    if (name := asked.command.exclude) is None:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    if not isinstance(name, str):
        raise InvalidArgument(f"'exclude' is {quote(name)}; with 'top_k', pass the name of a relation")
    etype, ntypes = types_of(asked.graph).relation(name), tuple(x.rows.attrs["ntype"] for x in asked.program.values)
    if ntypes not in (etype[::2], etype[::-2]):
        raise InvalidArgument(f"'exclude' is {quote(etype)}, but the program's pairs are of {quote(ntypes)}")
    sampler = Sampler(asked.lease.derived, asked.runner.on_host(asked.lease), period=period)
    side = "src" if ntypes == etype[::2] else "dst"
    found = sampler.take(sampler.step(asked.graph, etype, side, sampler.keys(nodes), 0), False)
    queries, neighbours = found.owners.numpy(), found.neighbours.numpy()
    if among is None:
        return queries, neighbours
    is_candidate = np.isin(neighbours, among)
    return queries[is_candidate], among.searchsorted(neighbours[is_candidate])
