"""Seeded graphs and tensors for property tests."""

from typing import NamedTuple

import numpy as np
import torch

# One or more of every width class on both devices: scalar, ragged, tiled, per head, and too wide to hold.
SHAPES = [(), (1,), (2,), (3,), (8,), (12,), (41,), (64,), (100,), (132,), (602,), (3, 5), (8, 16), (11, 4), (2, 3, 4)]
TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-5, "float64": 1e-12}


class Edges(NamedTuple):
    src: np.ndarray
    dst: np.ndarray
    num_src: int
    num_dst: int

    def upload(self, client):
        return client.create_graph((self.src, self.dst), num_nodes=(self.num_src, self.num_dst))

    def rows(self, target):
        return {"u": self.num_src, "e": len(self.src), "v": self.num_dst}[target]

    def at_edges(self, x, target):
        return x if target == "e" else x[self.src if target == "u" else self.dst]


def edges(random, hub=1100):
    """Bipartite, with parallel edges, nodes with no edges, and on each side a hub that every device cuts."""
    num_src, num_dst = (int(n) for n in random.integers(5, 30, 2))
    ends = [random.integers(0, n - 2, hub + 150) for n in (num_src, num_dst)]
    ends[0][:hub], ends[1][150:] = 1, 2
    order = [random.permutation(hub + 150), np.argsort(ends[0]), np.argsort(ends[1])][random.integers(3)]
    id_dtype = random.choice(["int32", "int64"])
    return Edges(*(end[order].astype(id_dtype) for end in ends), num_src, num_dst)


def pick(random, choices):
    return choices[random.integers(len(choices))]


def broadcast_pair(random, shape, keep_last=False):
    """Two shapes that broadcast to `shape`."""
    pair = [list(shape), list(shape)]
    for axis in range(len(shape) - keep_last):
        if random.random() < 0.45:
            pair[random.integers(2)][axis] = 1
    shorter = pair[random.integers(2)]
    while len(shorter) > keep_last and shorter[0] == 1 and random.random() < 0.7:
        del shorter[0]
    return tuple(pair[0]), tuple(pair[1])


def tensor(random, shape, dtype):
    """Away from 0, so that it can divide."""
    numbers = random.uniform(0.5, 2, shape) * random.choice([-1, 1], shape)
    return torch.tensor(numbers).to(getattr(torch, dtype))


def exact(x):
    return x.detach().double().numpy()


def assert_close(result, expected, dtype):
    assert result.dtype == getattr(torch, dtype)
    assert tuple(result.shape) == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    np.testing.assert_allclose(exact(result), expected, rtol=0, atol=TOLERANCE[dtype] * scale)
