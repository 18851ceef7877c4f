"""Well-known models as vertex programs, each beside the same in plain torch and the row shapes of its inputs."""

import torch

import fanin
from fanin import functional as F
from tests.support import plain

HEADS, WIDTH = 4, 8


@fanin.vertex_program
def gat(v):
    return v.sum(v.softmax(F.leaky_relu(v.innbs.a + v.b, 0.2)) * v.innbs.h)


@fanin.vertex_program
def gatv2(v, attn):
    score = (F.leaky_relu(v.innbs.a + v.b, 0.2) * attn).sum(-1, keepdims=True)
    return v.sum(v.softmax(score) * v.innbs.a)


@fanin.vertex_program
def dot_attention(v):
    weights = v.softmax((v.innbs.a * v.b).sum(-1) / WIDTH**0.5)
    return F.elu(v.sum(weights[..., None] * v.innbs.h))


@fanin.vertex_program
def gated(v):
    return v.sum(F.sigmoid(v.innbs.a + v.b) * v.innbs.h)


@fanin.vertex_program
def pna(v):
    m = v.innbs.a + v.b
    return F.cat([v.mean(m), v.max(m), v.min(m), F.sqrt(F.relu(v.mean(m * m) - v.mean(m) ** 2) + 1e-2)])


@fanin.vertex_program
def gat_on_joined_features(v, attn):
    score = F.leaky_relu(F.cat([v.innbs.a, v.b]) @ attn, 0.2)
    return v.sum(v.softmax(score) * v.innbs.a)


@fanin.vertex_program
def gate_through_a_matrix(v, attn):
    return v.sum(F.sigmoid((v.innbs.a + v.b) @ attn) * v.innbs.a)


class Plain:
    def __init__(self, edges):
        self.src, self.dst, self.nodes = edges.src, edges.dst, edges.num_dst

    def reduce(self, messages, reducer="sum"):
        return plain.reduce(messages, self.dst, self.nodes, reducer)

    def attend(self, scores, values):
        return self.reduce(plain.softmax(scores, self.dst) * values[self.src])

    def gat(self, a, b, h):
        return self.attend(torch.nn.functional.leaky_relu(a[self.src] + b[self.dst], 0.2), h)

    def gatv2(self, a, b, attn):
        return self.attend((torch.nn.functional.leaky_relu(a[self.src] + b[self.dst], 0.2) * attn).sum(-1, True), a)

    def dot_attention(self, a, b, h):
        return torch.nn.functional.elu(self.attend((a[self.src] * b[self.dst]).sum(-1, True) / WIDTH**0.5, h))

    def gated(self, a, b, h):
        return self.reduce((a[self.src] + b[self.dst]).sigmoid() * h[self.src])

    def gate_through_a_matrix(self, a, b, attn):
        return self.reduce(((a[self.src] + b[self.dst]) @ attn).sigmoid() * a[self.src])

    def pna(self, a, b):
        m = a[self.src] + b[self.dst]
        mean, best, worst = (self.reduce(m, reducer) for reducer in ("mean", "max", "min"))
        return torch.cat([mean, best, worst, ((self.reduce(m * m, "mean") - mean**2).relu() + 1e-2).sqrt()], -1)

    def gat_on_joined_features(self, a, b, attn):
        return self.attend(torch.nn.functional.leaky_relu(torch.cat([a[self.src], b[self.dst]], -1) @ attn, 0.2), a)


WIDE, FLAT = (HEADS, WIDTH), (HEADS * WIDTH,)
SHAPES = {
    gat: {"a": (HEADS, 1), "b": (HEADS, 1), "h": WIDE},
    gatv2: {"a": WIDE, "b": WIDE, "attn": WIDE},
    dot_attention: {"a": WIDE, "b": WIDE, "h": WIDE},
    gated: {"a": FLAT, "b": FLAT, "h": FLAT},
    gate_through_a_matrix: {"a": FLAT, "b": FLAT, "attn": FLAT * 2},
    pna: {"a": FLAT, "b": FLAT},
    gat_on_joined_features: {"a": FLAT, "b": FLAT, "attn": (2 * HEADS * WIDTH, 1)},
}


def inputs(model, edges, dtype=torch.float64):
    random, rows = torch.Generator().manual_seed(0), {"a": [edges.num_src], "h": [edges.num_src], "b": [edges.num_dst]}
    shapes = {name: (*rows.get(name, []), *shape) for name, shape in SHAPES[model].items()}
    return {
        name: torch.randn(shape, generator=random, dtype=dtype, requires_grad=True) for name, shape in shapes.items()
    }
