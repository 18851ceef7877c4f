"""One random case of each operator, against NumPy, and its gradients against plain torch."""

import numpy as np
import torch

from fanin import ops
from tests.support import plain, reference, samples
from tests.support.samples import SHAPES, assert_close, exact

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


def _compare_gradients(random, dtype, inputs, ours, theirs):
    """`theirs` is plain torch in float64."""
    leaves, doubles = [x.requires_grad_() for x in inputs], [x.detach().double().requires_grad_() for x in inputs]
    out, expected = ours(*leaves), theirs(*doubles)
    seed = samples.tensor(random, out.shape, dtype)
    found = torch.autograd.grad(out, leaves, seed, materialize_grads=True)
    wanted = torch.autograd.grad(expected, doubles, seed.double(), materialize_grads=True)
    for have, want in zip((out, *found), (expected, *wanted), strict=True):
        assert_close(have, exact(want), dtype)


def gspmm_gradients(client, seed):
    random, edges, shape, dtype = _start(seed)
    op, reducer = MESSAGES[seed % 6], REDUCERS[(seed + seed // 6) % 4]
    shapes = (shape, shape) if op.startswith("copy") else samples.broadcast_pair(random, shape)
    inputs = [samples.tensor(random, (edges.rows(t), *s), dtype) for t, s in zip("ue", shapes, strict=True)]
    if reducer in ("max", "min"):  # whole numbers, so that rounding cannot pick another winner
        inputs = [x.round() for x in inputs]

    def theirs(x, w):
        return plain.reduce(plain.message(op, x[edges.src], w), edges.dst, edges.num_dst, reducer)

    _compare_gradients(random, dtype, inputs, lambda x, w: ops.gspmm(edges.upload(client), op, reducer, x, w), theirs)


def gsddmm_gradients(client, seed):
    random, edges, shape, dtype = _start(seed)
    op, targets = ["dot", "mul", "div", "sub"][seed % 4], random.choice(list("uev"), 2).tolist()
    shapes = samples.broadcast_pair(random, shape, keep_last=op == "dot" and bool(shape))
    inputs = [samples.tensor(random, (edges.rows(t), *s), dtype) for t, s in zip(targets, shapes, strict=True)]

    def theirs(*operands):
        return plain.message(op, *map(edges.at_edges, operands, targets))

    _compare_gradients(random, dtype, inputs, lambda x, y: ops.gsddmm(edges.upload(client), op, x, y, *targets), theirs)


def softmax_gradients(client, seed):
    random, edges, shape, dtype = _start(seed)
    side, scores = ["dst", "src"][seed % 2], samples.tensor(random, (len(edges.src), *shape), dtype)

    def ours(x):
        return ops.edge_softmax(edges.upload(client), x, norm_by=side)

    _compare_gradients(random, dtype, [scores], ours, lambda x: plain.softmax(x, getattr(edges, side)))


def typed_products(client, seed):
    random, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    k, p = [(1, 1), (16, 8), (7, 33), (140, 20), (3, 270), (270, 3)][seed % 6]
    lengths = random.permutation([0, 1, 5, 130, 2100 if k * p < 300 else 7])
    types, flip = np.repeat(np.arange(5), lengths), bool(seed // 2 % 2)
    types = random.permutation(types) if seed % 2 else types
    inputs = [samples.tensor(random, shape, dtype) for shape in ((len(types), k), (5, p, k) if flip else (5, k, p))]

    def ours(a, b):
        if seed % 2:
            return ops.gather_mm(a, b, idx_b=types, b_trans=flip, client=client)
        return ops.segment_mm(a, b, lengths, b_trans=flip, client=client)

    _compare_gradients(
        random, dtype, inputs, ours, lambda a, b: torch.einsum("nk,nkp->np", a, (b.mT if flip else b)[types])
    )


def sparse_algebra(client, seed):
    random, dtype = np.random.default_rng(seed), ["float32", "float64"][seed % 2]
    m, k, n = random.integers(1, 90, 3).tolist()
    shapes = (m, k), (k, n), (m, n), (m, n)
    ends = [tuple((size * random.random(200) ** 2).astype(int) for size in shape) for shape in shapes]
    a, b, c, mask = (client.create_graph(pair, num_nodes=shape) for pair, shape in zip(ends, shapes, strict=True))

    def ours(*weights):
        product, entries = ops.csrmm(a, weights[0], b, weights[1])
        total, entries = ops.csrsum([product, c], [entries, weights[2]])
        np.testing.assert_array_equal(total.edges(), dense(*torch.ones(3, 200)).nonzero().T)
        return torch.cat([entries, ops.csrmask(total, entries, mask), ops.csrmask(c, weights[2], mask)])

    def matrix(i, weights):
        return weights.new_zeros(shapes[i]).index_put(tuple(map(torch.tensor, ends[i])), weights, accumulate=True)

    def dense(*weights):
        return matrix(0, weights[0]) @ matrix(1, weights[1]) + matrix(2, weights[2])

    def theirs(*weights):
        whole = dense(*weights)
        return torch.cat([whole[dense(*torch.ones(3, 200)) > 0], whole[ends[3]], matrix(2, weights[2])[ends[3]]])

    _compare_gradients(random, dtype, [samples.tensor(random, 200, dtype) for _ in range(3)], ours, theirs)


# Enough seeds to meet every shape, and for gspmm every message with every reducer.
SEEDS = {gspmm: 30, winners: 15, gsddmm: 15, dot: 15, edge_softmax: 15, segments: 15}
SEEDS |= {gspmm_gradients: 24, gsddmm_gradients: 15, softmax_gradients: 15, typed_products: 12, sparse_algebra: 8}
CASES = [(check, seed) for check, count in SEEDS.items() for seed in range(count)]
