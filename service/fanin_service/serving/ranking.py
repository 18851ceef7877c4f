"""The exact best candidates for each of some nodes. The scores are made a block at a time, and few of them are kept."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin_kernels.targets.target import Target

_QUERIES, _FIRST_BLOCK, _GROWTH = 256, 2**11, 8
_PANEL = 2**10

# Runs a function of the scores of some queries and some candidates, on the device that has them.
Scoring = Callable[[slice, slice, Callable[[Tensor], Any]], Any]


class Scored(NamedTuple):
    """Pairs, by query."""

    queries: np.ndarray
    candidates: np.ndarray
    scores: np.ndarray


def best(
    target: Target, scoring: Scoring, shape: tuple[int, int], k: int, excluded: tuple[np.ndarray, np.ndarray], most: int
) -> Scored:
    """Best first, and among equals the lowest candidate.

    Args:
        shape: The numbers of queries and of candidates.
        excluded: Some pairs of those.
        most: The scores that a block may have.
    """
    found = [Scored(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for first in range(0, shape[0] if k else 0, _QUERIES):
        queries, kept = slice(first, min(shape[0], first + _QUERIES)), found[0]
        own = np.flatnonzero((excluded[0] >= first) & (excluded[0] < queries.stop))
        own = own[excluded[1][own].argsort()]
        rows, columns = excluded[0][own] - first, excluded[1][own]
        # A small first block soon gives each query a floor, which nearly all later scores fall below.
        floors, start, size = np.full(queries.stop - first, -np.inf), 0, max(_FIRST_BLOCK, k)
        while start < shape[1]:
            block = slice(start, min(shape[1], start + min(size, max(1, most // len(floors)))))
            within = slice(*columns.searchsorted([block.start, block.stop]))
            left_out = rows[within].astype(np.int64) * (block.stop - start) + columns[within] - start
            at, scores = scoring(queries, block, lambda x, a=left_out, b=floors: _contenders(target, x, a, b, k))  # type: ignore[misc]
            if len(at):
                kept, floors = _merged(kept, Scored(at[:, 0], at[:, 1] + start, scores), len(floors), k)
            start, size = block.stop, min(most, size * _GROWTH)
        found.append(kept._replace(queries=kept.queries + first))
    return Scored(*map(np.concatenate, zip(*found, strict=True)))


def products(queries: Tensor, candidates: Tensor) -> Tensor:
    """A CPU's BLAS may give one thread to a lone query, but it shares out a batch of panels."""
    if len(queries) > 1 or not queries.is_cpu or not queries.numel():
        return queries @ candidates.T
    whole, rest = candidates.tensor_split([len(candidates) // _PANEL * _PANEL])
    rest = torch.nn.functional.pad(rest, (0, 0, 0, -len(rest) % _PANEL))  # so that equal rows round alike
    panels = [each.unflatten(0, (len(each) // _PANEL, _PANEL)).mT for each in (whole, rest)]
    return torch.cat([queries.expand(len(x), 1, -1).bmm(x) for x in panels]).view(1, -1)[:, : len(candidates)]


def _contenders(target: Target, scores: Tensor, left_out: np.ndarray, floors: np.ndarray, k: int) -> list[np.ndarray]:
    """The places and the scores that beat each query's floor. A tie with it loses, since its candidate came later."""
    put = target.put if target.holds(scores) else lambda x: x
    if len(left_out):
        scores.view(-1).index_fill_(0, put(torch.from_numpy(left_out)), -math.inf)
    is_better = scores > put(torch.from_numpy(floors[:, None]).to(scores.dtype))
    if k < scores.shape[1] and (np.isneginf(floors).any() or is_better.count_nonzero() > 2 * _GROWTH * k * len(scores)):
        highest = scores.nan_to_num(-math.inf, math.inf, -math.inf).topk(k, sorted=False).values
        is_better &= scores >= highest.amin(1, keepdim=True)
    at = is_better.nonzero()
    found = [at, scores[at[:, 0], at[:, 1]]]
    return [x.numpy() for x in (target.fetch(found) if target.holds(scores) else found)]


def _merged(kept: Scored, more: Scored, count: int, k: int) -> tuple[Scored, np.ndarray]:
    """The best of both, and each query's floor: its last score, if it has all `k`."""
    both = Scored(*map(np.concatenate, zip(kept, more, strict=True)))
    order = np.lexsort((both.candidates, -both.scores, both.queries))
    ranks = np.arange(len(order)) - both.queries[order].searchsorted(both.queries[order])
    floors, lasts = np.full(count, -np.inf), order[ranks == k - 1]
    floors[both.queries[lasts]] = both.scores[lasts]
    return Scored(*(x[order[ranks < k]] for x in both)), floors
