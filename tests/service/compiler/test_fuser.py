"""Seeded random programs, fused on each device, against the unfused interpreter."""

import math

import numpy as np
import pytest
import torch

import fanin
from fanin import functional as F
from fanin_kernels.targets.devices import select_target
from fanin_service.engine import Engine
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.interpreter import interpret
from tests.support import samples
from tests.support.samples import pick

SEEDS = range(30)
UNARY = [
    F.tanh,
    F.sigmoid,
    F.sin,
    lambda x: -x,
    lambda x: x * 0.7,
    lambda x: F.leaky_relu(x, 0.3),
    lambda x: F.exp(-x * x),
]
BINARY = [
    *(lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a * b, lambda a, b: a / (2 + b * b)),
    lambda a, b: F.where(a > b + 0.123, a, b * 0.5),
]


class Interpreter(Engine):
    def __init__(self, target):
        super().__init__(target)
        self._run = lambda lease, run: {"out": interpret(run.outputs, Bindings(target, lease, run.bindings))}


class RandomProgram:
    """Grows an expression of a wanted row shape, downwards, and makes an input for each leaf."""

    def __init__(self, seed, g):
        self.seed, self.g, self.inputs = seed, g, {}

    def __call__(self, v):
        self.v, self.random, self.seen = v, np.random.default_rng(self.seed), {}
        shape = pick(self.random, [(), (5,), (3, 4), (2, 9), (4, 1), (2, 3, 2)])
        return self.grow("node", shape, 5, "reduce"), self.grow(pick(self.random, ["in", "out", "node"]), shape, 3)

    def tensor(self, name, shape):
        if name not in self.inputs:
            random = torch.Generator().manual_seed(len(self.inputs))
            self.inputs[name] = torch.randn(shape, dtype=torch.float64, generator=random, requires_grad=True)
        return self.inputs[name]

    def leaf(self, place, shape):
        v, owner = self.v, pick(self.random, ["own", "neighbour", "neighbour", "edge"] if place != "node" else ["own"])
        fields, rows = (self.g.edata, self.g.num_edges()) if owner == "edge" else (self.g.ndata, self.g.num_nodes())
        name = f"{rows}{shape}{self.random.integers(2)}"
        fields[name] = self.tensor(name, (rows, *shape))
        if place == "node":
            return v[name]
        ends, edges = (v.innbs, v.inedges) if place == "in" else (v.outnbs, v.outedges)
        return ends[name] * v[name] if owner == "own" else (edges if owner == "edge" else ends)[name]

    def grow(self, place, shape, depth, step=None):
        if (place, shape) in self.seen and self.random.random() < 0.2:
            return self.seen[place, shape]
        steps = ["unary", "binary", "binary", "parameter", "sum", "reshape", "slice", "cat", "matmul"]
        steps += ["reduce"] * 5 if place == "node" else ["attend", "attend", "centre"]
        made = (
            self.step(step or pick(self.random, steps), place, shape, depth - 1) if depth else self.leaf(place, shape)
        )
        self.seen[place, shape] = made
        return made

    def step(self, step, place, shape, depth):
        random, v, width = self.random, self.v, math.prod(shape)
        narrow = samples.broadcast_pair(random, shape)[random.integers(2)]

        def grow(wanted, where=place):
            return self.grow(where, wanted, depth)

        match step:
            case "reduce":
                return pick(random, [v.sum, v.sum, v.mean, v.max, v.min])(
                    grow(shape, pick(random, ["in", "in", "out"]))
                )
            case "attend":
                return v.softmax(grow(narrow)) * grow(shape)
            case "centre":
                return grow(shape) - v.mean(grow(narrow))
            case "binary":
                return pick(random, BINARY)(*[grow(shape), grow(narrow)][:: pick(random, [1, -1])])
            case "parameter":
                return grow(shape) * self.tensor(f"parameter{narrow}", narrow)
            case "sum":
                axis = int(random.integers(len(shape) + 1)) if random.random() < 0.3 else len(shape)
                return grow((*shape[:axis], 3, *shape[axis:])).sum(axis + 1)
            case "reshape":
                return grow(pick(random, [(width,), shape[::-1], (*shape, 1)])).reshape(-1, *shape)
            case "slice" if shape:
                return grow((*shape[:-1], 2 * shape[-1]))[
                    ..., pick(random, [slice(1, None, 2), slice(shape[-1], None)])
                ]
            case "cat" if shape and shape[0] > 1:
                return F.cat([grow((1, *shape[1:])), grow((shape[0] - 1, *shape[1:]))], 1)
            case "matmul" if shape:
                return grow((*shape[:-1], 3)) @ self.tensor(f"weight{shape[-1]}", (3, shape[-1]))
        return pick(random, UNARY)(grow(shape))


def results(client, seed):
    random = np.random.default_rng(seed)
    edges = samples.edges(random, hub=300)
    g = client.create_graph((edges.src, edges.dst), num_nodes=30)
    program = RandomProgram(seed, g)

    with g.local_scope():
        outs = fanin.vertex_program(lambda v: program(v))(g)
    loss = sum((out * torch.linspace(-1, 2, out.numel(), dtype=out.dtype).view(out.shape)).sum() for out in outs)
    return outs, torch.autograd.grad(loss, list(program.inputs.values()), materialize_grads=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_the_interpreter(device, seed):
    expected = results(fanin.Client(Interpreter(select_target("cpu"))), seed)

    torch.testing.assert_close(results(device, seed), expected, rtol=1e-8, atol=1e-9)
