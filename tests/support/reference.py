"""The operators in plain NumPy loops and float64. It shares no code with the engine."""

import numpy as np

OPERATIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def message(op, lhs, rhs):
    if op.startswith("copy"):
        return (lhs if op == "copy_lhs" else rhs).astype(np.float64)
    rank = max(lhs.ndim, rhs.ndim)
    lhs, rhs = (x.astype(np.float64).reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in (lhs, rhs))
    if op == "dot":
        return lhs * rhs if rank == 1 else (lhs * rhs).sum(-1, keepdims=True)
    return OPERATIONS[op](lhs, rhs)


def reduce(messages, groups, num_groups, reducer, empty=0):
    out = np.full((num_groups, *messages.shape[1:]), empty, np.float64)
    for group in np.unique(groups):
        out[group] = getattr(np, reducer)(messages[groups == group].astype(np.float64), axis=0)
    return out


def winner(messages, groups, num_groups, reducer):
    """NumPy's argmax takes the first of equals, and a NaN before any number."""
    out = np.full((num_groups, *messages.shape[1:]), -1)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        out[group] = members[getattr(np, "arg" + reducer)(messages[members], axis=0)]
    return out


def softmax(scores, groups):
    out = np.zeros(scores.shape)
    for group in np.unique(groups):
        mine = scores[groups == group].astype(np.float64)
        peak = mine.max(axis=0)
        weights = np.exp(mine - np.where(np.isneginf(peak), 0, peak))
        out[groups == group] = weights / np.where(np.isneginf(peak), 1, weights.sum(axis=0))
    return out
