"""What a caller asks of a sample, checked: which edges count, and how many of those are drawn."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin.errors import InvalidArgument, NotFound, quote, require_choice
from fanin.graphs.graph_types import Types, shared_types
from fanin.ir.rules import EdgeType
from fanin.protocol import descriptions, times
from fanin.protocol.commands import MAX_COUNT, Drawing
from fanin_kernels.structure.adjacency import NOTHING
from fanin_kernels.structure.neighbourhood import ALL, Draw, Strategy
from fanin_service.store.model import ids
from fanin_service.store.model.graph import StoredGraph

MAX_LAYERS = 64
_INT64 = np.iinfo(np.int64)

Fanout = int | Mapping[EdgeType, int]


@dataclass(frozen=True)
class Rule:
    """How edges are drawn. By default, all are kept."""

    fanouts: Fanout | tuple[Fanout, ...] = ALL  # for every layer, or for each, with the input layer first
    seed: int = 0
    takes_last: bool = False
    prob: str | None = None
    replaces: bool = False
    excluded: Mapping[EdgeType, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: StoredGraph, fanout: Any, seed: Any, how: Drawing, replaces: bool = False) -> "Rule":
        require_choice("'strategy'", how.strategy or "uniform", ["uniform", "last"])
        if type(seed) is not int or not -(2**63) <= seed < 2**64:
            raise InvalidArgument(f"'seed' is {quote(seed)}; pass an integer of 64 bits")
        if takes_last := how.strategy == "last":
            require_time(graph, "strategy='last'")
            if how.prob is not None:
                raise InvalidArgument("strategy='last' leaves nothing to chance; pass it or 'prob', and not both")
        if how.prob is not None and not any((etype, how.prob) in graph.fields for etype in graph.relations):
            raise NotFound(f"'prob' is {quote(how.prob)}, but no relation has such a field")
        fanouts, excluded = _fanouts(graph, ALL if fanout is None else fanout), _excluded(graph, how.exclude)
        return cls(fanouts, seed - 2**64 * (seed >= 2**63), takes_last, how.prob, replaces and not takes_last, excluded)

    @property
    def keeps_all(self) -> bool:
        fanouts = self.fanouts if isinstance(self.fanouts, tuple) else (self.fanouts,)
        return all(each == ALL for each in fanouts) and self.prob is None and not self.excluded

    def sampled_hops(self, hops: int, last_only_counts: bool) -> int:
        """A list may leave out a last hop that reads no node's features, as one that counts degrees does."""
        if not isinstance(self.fanouts, tuple):
            return hops
        if not hops - last_only_counts <= len(self.fanouts) <= hops:
            raise InvalidArgument(f"'fanout' has {len(self.fanouts)} entries, but the program has {hops} layers")
        return len(self.fanouts)

    def draw(self, graph: StoredGraph, etype: EdgeType, layer: int, is_reached: bool) -> Draw:
        if layer < 0:
            return Draw()
        fanout = self.fanouts[layer] if isinstance(self.fanouts, tuple) else self.fanouts
        if is_reached and not isinstance(fanout, int) and etype not in fanout:
            raise InvalidArgument(f"'fanout' has no count for the relation {quote(etype)}; pass one, or 0 for no edges")
        count = fanout if isinstance(fanout, int) else fanout.get(etype, 0)
        strategy = Strategy.WEIGHTED if (etype, self.prob) in graph.fields else self.takes_last
        return Draw(count, self.seed, layer, int(strategy), int(self.replaces))


@dataclass(frozen=True)
class Period:
    """Which times count: for all the queries, or for each."""

    as_of: np.ndarray  # int64 or float64, with no axis if it is shared
    window: float | None
    inclusive: bool

    @classmethod
    def of(cls, graph: StoredGraph, how: Drawing, queries: int) -> "Period | None":
        if how.as_of is None:
            if how.window is not None:
                raise InvalidArgument("'window' counts back from 'as_of', so it needs that too")
            return None
        require_time(graph, "'as_of'")
        unit = descriptions.time_unit(graph.description)
        as_of = times.instants(how.as_of, unit, "'as_of'")
        if as_of.shape not in ((), (queries,)):
            raise InvalidArgument(f"'as_of' has shape {as_of.shape}; pass one time, or one for each of {queries} nodes")
        return cls(as_of, times.duration(how.window, unit), bool(how.inclusive))

    def for_queries(self, chosen: Any) -> "Period":
        return replace(self, as_of=self.as_of[chosen]) if self.as_of.ndim else self

    def bounds(self, among_floats: bool) -> tuple[Tensor, Tensor]:
        """The first time that counts, if there is one, and the first that is too late, as `sortable` gives times."""
        return self._among_floats if among_floats else self._among_integers

    @functools.cached_property
    def _among_floats(self) -> tuple[Tensor, Tensor]:
        as_of = self.as_of.reshape(-1).astype(np.float64)
        lower = NOTHING if self.window is None else torch.from_numpy(sortable(as_of - self.window))
        return lower, torch.from_numpy(sortable(as_of) + self.inclusive)

    @functools.cached_property
    def _among_integers(self) -> tuple[Tensor, Tensor]:
        as_of, lower = self.as_of.reshape(-1), None
        if as_of.dtype.kind == "f":
            upper = _whole(np.floor(as_of)) + 1 if self.inclusive else _whole(np.ceil(as_of))
            lower = None if self.window is None else _whole(np.ceil(as_of - self.window))
        else:
            upper = np.minimum(as_of, _INT64.max - 1) + self.inclusive
            if self.window is not None:
                window = min(math.floor(self.window), _INT64.max)
                lower = np.maximum(as_of, _INT64.min + window) - window
        return NOTHING if lower is None else torch.from_numpy(lower), torch.from_numpy(upper)


def sortable(given: np.ndarray) -> np.ndarray:
    """Times as int64 in the same order. A float keeps its bits, so the next integer stands for the next float."""
    if given.dtype.kind != "f":
        return given.astype(np.int64, copy=False)
    bits = (given.astype(np.float64) + 0.0).view(np.int64)  # which makes -0.0 into 0.0
    return bits ^ (bits >> 63 & _INT64.max)


def require_time(graph: StoredGraph, what: str) -> None:
    if not any(name == graph.time for _, name in graph.fields):
        lost = f", since its field {quote(graph.time)} was deleted" if graph.time else ""
        raise InvalidArgument(f"{what} needs times, but the graph has none{lost}; name their field with set_time")


def types_of(graph: StoredGraph) -> Types:
    return shared_types(tuple(graph.num_nodes), tuple(graph.relations))


def _whole(floats: np.ndarray) -> np.ndarray:
    return floats.clip(-(2.0**63), 2.0**63 - 1024).astype(np.int64)


def _fanouts(graph: StoredGraph, given: Any) -> Fanout | tuple[Fanout, ...]:
    def count(each: Any) -> int:
        if type(each) is not int or not ALL <= each <= MAX_COUNT or (is_list and len(given) > MAX_LAYERS):
            raise InvalidArgument(f"'fanout' is {quote(given)}; pass a count for each layer, or -1 for all neighbours")
        return each

    def of_layer(each: Any) -> Fanout:
        if not isinstance(each, dict):
            return count(each)
        return {_relation(graph, name, "'fanout'"): count(n) for name, n in each.items()}

    is_list = isinstance(given, list | tuple)
    return tuple(map(of_layer, given)) if is_list else of_layer(given)


def _excluded(graph: StoredGraph, given: Any) -> dict[EdgeType, np.ndarray]:
    if isinstance(given, str):
        raise InvalidArgument(f"'exclude' is {quote(given)}; pass the ids of edges, or a relation only with 'top_k'")
    by_name = {} if given is None else given if isinstance(given, dict) else {None: given}
    by_relation = {_relation(graph, name, "'exclude'"): each for name, each in by_name.items()}
    return {
        etype: np.unique(ids.checked_on_host(each, graph.count(etype), "'exclude'", "edges"))
        for etype, each in by_relation.items()
    }


def _relation(graph: StoredGraph, name: str | None, label: str) -> EdgeType:
    try:
        return types_of(graph).relation(name)
    except (NotFound, InvalidArgument) as error:
        raise type(error)(f"{label}: {error}") from None
