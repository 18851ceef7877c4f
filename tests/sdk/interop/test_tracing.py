"""Each expression of a message or a reduce function is traced, and must give what it gives on tensors."""

import pytest
import torch

import fanin
from fanin import fn

NAMES = {
    "torch": torch,
    "F": torch.nn.functional,
    "W": torch.arange(6.0).view(3, 2),
    "mix": torch.nn.Bilinear(2, 2, 3),
    "cell": torch.nn.LSTMCell(2, 2),
}

MESSAGES = """
[h := x.clone(), h.__iadd__(1), x * h][-1]
x.where(x > 0, y); W[0].where(x > 0, y); torch.where(x > 0, input=x, other=y)
W[i + j]; x * (1 - i)[:, None]; torch.where(i > j, i, 2); i.int().clamp(max=0); (i > 0) * (j > 0); i / 2
(x > 0).sum(1); (x > 0).any(1); F.one_hot(i, 3); torch.zeros_like(x, dtype=torch.long)
x.repeat(1, 2); x.repeat_interleave(2, 1); x.unflatten(1, (-1, 1)); x.narrow(1, -1, 1); x + x.new_ones(len(x), 1)
W @ x.unsqueeze(-1); mix(x, y); cell(x, (y, x))[0]; F.glu(x); F.pairwise_distance(x, y)
torch.lerp(x, y, 0.3).ceil() + x.abs().log2() + x.abs().log10() * x.isfinite() + (x / 0).isinf()
"""
REDUCTIONS = """
torch.einsum("nd,ndf->nf", m[:, :, 0], m); (m * x.unsqueeze(1).repeat(1, m.shape[1], 1)).sum(1)
m.sum(1) / (m > 0).sum(1).clamp(min=1); (m > 0).all(1)
"""


def result(expression, wrap, reduces):
    g = fanin.graph(([0, 1, 2, 2], [2, 2, 1, 0]), num_nodes=4)
    g.ndata["x"] = x = torch.tensor([[1.0, -2], [-3, 0.5], [2, 4], [1, 1]], requires_grad=True)
    g.ndata["i"] = torch.tensor([0, 1, 1, 0])

    def out(**names):
        return {"out": eval(expression, NAMES | names)}

    if reduces:
        g.update_all(fn.copy_u("x", "m"), wrap(lambda n: out(m=n.mailbox["m"], x=n.data["x"])))
    else:
        g.apply_edges(wrap(lambda e: out(x=e.src["x"], y=e.dst["x"], i=e.src["i"], j=e.dst["i"])))
    found = (g.ndata if reduces else g.edata)["out"]
    return found, torch.autograd.grad((found * found).sum() + x.sum(), x)


@pytest.mark.parametrize(
    ("line", "reduces"),
    [(line, text is REDUCTIONS) for text in (MESSAGES, REDUCTIONS) for line in text.split("\n") if line],
)
def test_a_traced_call_gives_torchs_numbers_and_dtype(line, reduces):
    for expression in line.split("; "):
        traced, eager = (result(expression, wrap, reduces) for wrap in (lambda f: f, fanin.eager))

        torch.testing.assert_close(traced, eager, msg=f"{expression}: {traced} != {eager}")
