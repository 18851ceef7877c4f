"""A batch for training: the layers of a sample, and the rows of the fields that go with them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from fanin.errors import InvalidArgument, NotFound, quote, require_choice
from fanin.ir.build import SIDES, other_side
from fanin.ir.rules import EdgeType
from fanin.protocol import descriptions, times
from fanin.protocol.commands import Document, Frame, SampleBlocks
from fanin_kernels.structure.device_search import DeviceSearch
from fanin_kernels.targets.target import Target
from fanin_service.sampling import rules
from fanin_service.sampling.rules import Period, Rule
from fanin_service.sampling.sampler import ON_HOST, Sampler, groups_of, nodes_of
from fanin_service.store.model import growth
from fanin_service.store.model.derived import Derived
from fanin_service.store.model.field import Field
from fanin_service.store.model.footprint import Reserve
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate import edits

Reader = Callable[[Sequence[tuple[Field, Tensor]]], Sequence[Tensor]]  # of some rows of each of some fields


def sample(
    graph: StoredGraph, command: SampleBlocks, derived: Derived, reserve: Reserve, read: Reader, gpu: Target | None
) -> Document:
    """Each layer's nodes start with the next one's, so the first layer's and the sizes give them all.

    Args:
        gpu: Where a large batch is drawn, and then stays.
    """
    require_choice("'side'", side := command.side, SIDES)
    etypes = sorted(set(command.etypes or ([command.etype] if command.etype else graph.relations)))
    fanout = command.fanout if isinstance(command.fanout, list | tuple) else [command.fanout]
    if not fanout or not etypes:
        raise InvalidArgument("node_flow needs one or more fanouts, and a relation")
    rule, seeds = Rule.of(graph, fanout, command.seed, command, command.replace), _seeds(graph, command, etypes)
    ntypes = sorted({*seeds, *(ntype for etype in etypes for ntype in etype[::2])})
    counts = list(map(len, seeds.values()))
    period = Period.of(graph, dataclasses.replace(command, as_of=_times(graph, command.as_of, seeds)), sum(counts))
    is_disjoint = command.disjoint or bool(period and period.as_of.ndim)

    is_merged = all(growth.is_whole(graph.edges(etype)) for etype in etypes) and not graph.placement
    search = DeviceSearch(gpu) if gpu and is_merged and sum(counts) >= gpu.samples_from_seeds else ON_HOST
    sampler, starts = Sampler(derived, reserve, rule, period, search), np.cumsum([0, *counts])
    groups = {ntype: np.arange(*starts[i : i + 2]) for i, ntype in enumerate(seeds)}
    nobody = np.empty(0, np.int32)
    first = {t: sampler.keys(seeds.get(t, nobody), groups.get(t, nobody) if is_disjoint else None) for t in ntypes}
    places = dict(zip(ntypes, sampler.meet(list(first.items())), strict=True))

    sizes = [{ntype: len(sampler.reached[ntype]) for ntype in ntypes}]
    blocks: dict[EdgeType, list[Document]] = {etype: [] for etype in etypes}
    for layer in reversed(range(len(fanout))):
        met = []
        for etype in etypes:
            near, far = etype[::-2] if side == "dst" else etype[::2]
            start = 0 if command.revisit or len(sizes) == 1 else sizes[-2][near]
            found = sampler.take(sampler.step(graph, etype, side, sampler.reached[near][start:], layer))
            blocks[etype].insert(0, {side: found.owners + start if start else found.owners, "edge_ids": found.edge_ids})
            met.append((far, found.neighbours))
        for etype, local in zip(etypes, sampler.meet(met), strict=True):
            blocks[etype][0][other_side(side)] = local
        sizes.append({ntype: len(sampler.reached[ntype]) for ntype in ntypes})

    node_types: list[Document] = [
        {
            "ntype": ntype,
            "nodes": nodes_of(keys),
            "sizes": [each[ntype] for each in sizes[::-1]],
            "seeds": places[ntype],
        }
        | ({"groups": groups_of(keys).int()} if is_disjoint else {})
        for ntype, keys in ((ntype, sampler.reached[ntype]) for ntype in ntypes)
    ]
    wanted = _wanted(graph, command.node_fields, [(each["ntype"], each["nodes"], each) for each in node_types], "ndata")
    by_block = [(etype, block["edge_ids"], block) for etype in etypes for block in blocks[etype]]
    wanted += _wanted(graph, command.edge_fields, by_block, "edata")
    for (*_, data, name), rows in zip(wanted, read([each[:2] for each in wanted]) if wanted else (), strict=True):
        data[name] = rows
    for entry in (*node_types, *(block for *_, block in by_block)) if search is ON_HOST else ():
        entry |= {name: ids.numpy() for name, ids in entry.items() if isinstance(ids, Tensor)}
    relations = [{"etype": list(etype), "blocks": each} for etype, each in blocks.items()]
    if len(node_types) == len(relations) == 1:
        return node_types[0] | relations[0] | {"version": graph.version}
    return {"node_types": node_types, "relations": relations, "version": graph.version}


def _seeds(graph: StoredGraph, command: SampleBlocks, etypes: Sequence[EdgeType]) -> dict[str, np.ndarray]:
    given = command.seeds
    if not isinstance(given, dict):
        ntypes = sorted({etype[2 if command.side == "dst" else 0] for etype in etypes})
        if len(ntypes) > 1:
            raise InvalidArgument(f"'seeds' could be of any of {quote(ntypes)}; pass a dict by node type, or 'ntype'")
        given = {ntypes[0]: given}
    types, by_position = rules.types_of(graph), command.by_position
    return {types.node(t): edits.positions(graph, t, nodes, "'seeds'", by_position) for t, nodes in given.items()}


def _times(graph: StoredGraph, as_of: Any, seeds: dict[str, np.ndarray]) -> Any:
    """Times that are given by node type, as one for each seed."""
    if not isinstance(as_of, dict) or "counts" in as_of.keys() - seeds.keys():
        return as_of
    rules.require_time(graph, "'as_of'")
    unit = descriptions.time_unit(graph.description)
    found = {ntype: times.instants(each, unit, "'as_of'") for ntype, each in as_of.items()}
    if found.keys() != seeds.keys() or any(found[t].shape not in ((), seeds[t].shape) for t in seeds):
        raise InvalidArgument(f"'as_of' needs one time, or one for each seed, for each of {quote(list(seeds))}")
    return np.concatenate([np.broadcast_to(found[t], seeds[t].shape) for t in seeds] or [np.empty(0, np.int64)])


def _wanted(
    graph: StoredGraph, names: Sequence[str] | bool, places: Sequence[tuple[Frame, Tensor, Document]], key: str
) -> list[tuple[Field, Tensor, Document, str]]:
    """Each field that is asked for, with its rows, and the part of the reply and the name that those go under."""
    if not names:
        return []
    frames = {frame for frame, _, _ in places}
    held = [(frame, name) for frame, name in graph.fields if frame in frames]
    if names is not True and (unknown := set(names) - {name for _, name in held}):
        raise NotFound(f"there is no field {quote(min(unknown))}; there are {quote(sorted({n for _, n in held}))}")
    return [
        (graph.fields[frame, name], rows, entry.setdefault(key, {}), name)
        for frame, rows, entry in places
        for owner, name in held
        if owner == frame and (names is True or name in names)
    ]
