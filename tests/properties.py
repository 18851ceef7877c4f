"""One random case of each operator, compared with the NumPy reference. The seed also walks the options."""

import numpy as np

from fanin import ops
from tests import reference, samples
from tests.samples import SHAPES, assert_close, exact

MESSAGES = ["add", "sub", "mul", "div", "copy_lhs", "copy_rhs"]
REDUCERS = ["sum", "mean", "max", "min"]
DTYPES = ["float32", "float64", "float32", "float16", "float32", "bfloat16", "float32"]


def _start(seed):
    random = np.random.default_rng(seed)
    return random, samples.edges(random), SHAPES[seed % len(SHAPES)], DTYPES[seed % len(DTYPES)]


def gspmm(client, seed):
    random, edges, shape, dtype = _start(seed)
    op, reducer, empty = MESSAGES[seed % 6], REDUCERS[seed // 6 % 4], samples.pick(random, [0, -7.5])
    shapes = (shape, shape) if op.startswith("copy") else samples.broadcast_pair(random, shape)
    x, w = (samples.tensor(random, (edges.rows(t), *s), dtype) for t, s in zip("ue", shapes, strict=True))

    out = ops.gspmm(edges.upload(client), op, reducer, x, w, empty=empty)

    messages = reference.message(op, exact(x)[edges.src], exact(w))
    assert_close(out, reference.reduce(messages, edges.dst, edges.num_dst, reducer, empty), dtype)


def winners(client, seed):
    random, edges, shape, dtype = _start(seed)
    reducer = REDUCERS[2 + seed % 2]
    shapes = samples.broadcast_pair(random, shape)
    # Small whole numbers tie often, and add exactly in every dtype.
    x, w = (samples.tensor(random, (edges.rows(t), *s), dtype).round() for t, s in zip("ue", shapes, strict=True))
    w.view(-1)[random.integers(w.numel(), size=2)] = np.nan

    out, arg_u, arg_e = ops.gspmm(edges.upload(client), "add", reducer, x, w, return_arg=True)

    messages = reference.message("add", exact(x)[edges.src], exact(w))
    expected = reference.winner(messages, edges.dst, edges.num_dst, reducer)
    np.testing.assert_array_equal(exact(out), reference.reduce(messages, edges.dst, edges.num_dst, reducer))
    np.testing.assert_array_equal(arg_e, expected)
    np.testing.assert_array_equal(arg_u, np.where(expected < 0, -1, edges.src[expected]))


def gsddmm(client, seed, op=None):
    random, edges, shape, dtype = _start(seed)
    op, targets = op or MESSAGES[seed % 6], random.choice(list("uev"), 2).tolist()
    shapes = samples.broadcast_pair(random, shape, keep_last=op == "dot" and bool(shape))
    x, y = (samples.tensor(random, (edges.rows(t), *s), dtype) for t, s in zip(targets, shapes, strict=True))

    out = ops.gsddmm(edges.upload(client), op, x, y, *targets)

    operands = (edges.at_edges(exact(data), target) for data, target in zip((x, y), targets, strict=True))
    assert_close(out, reference.message(op, *operands), dtype)


def dot(client, seed):
    gsddmm(client, seed, "dot")


def edge_softmax(client, seed):
    random, edges, shape, dtype = _start(seed)
    side = ["dst", "src"][seed % 2]
    scores = samples.tensor(random, (len(edges.src), *shape), dtype) * 5
    scores[random.random(scores.shape) < 0.2] = -np.inf

    out = ops.edge_softmax(edges.upload(client), scores, norm_by=side)

    assert_close(out, reference.softmax(exact(scores), getattr(edges, side)), dtype)


def segments(client, seed):
    random, edges, shape, dtype = _start(seed)
    reducer, lengths = REDUCERS[seed % 4], np.bincount(edges.dst, minlength=edges.num_dst)
    rows, groups = samples.tensor(random, (len(edges.dst), *shape), dtype), np.sort(edges.dst)
    bounds = {"seglen": lengths} if seed % 3 else {"offsets": np.r_[0, lengths.cumsum()]}

    reduced = ops.segment_reduce(value=rows, reducer=reducer, **bounds, client=client)
    normalised = ops.segment_softmax(value=rows, **bounds, client=client)
    scattered = ops.scatter_add(rows, edges.dst, edges.num_dst, client=client)

    assert_close(reduced, reference.reduce(exact(rows), groups, edges.num_dst, reducer), dtype)
    assert_close(normalised, reference.softmax(exact(rows), groups), dtype)
    assert_close(scattered, reference.reduce(exact(rows), edges.dst, edges.num_dst, "sum"), dtype)


# Enough seeds to meet every shape, and for gspmm every message with every reducer.
SEEDS = {gspmm: 30, winners: 15, gsddmm: 15, dot: 15, edge_softmax: 15, segments: 15}
CASES = [(check, seed) for check, count in SEEDS.items() for seed in range(count)]
