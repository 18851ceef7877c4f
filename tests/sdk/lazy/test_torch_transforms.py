"""Torch's tracers, compilers and transforms give the eager result on an embedded graph."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import fanin
from fanin import fn, ops
from fanin import functional as F

SRC, DST = [0, 1, 2, 3, 3, 4, 1], [1, 2, 3, 4, 0, 0, 3]


@fanin.vertex_program
def attention(v, scale):
    return v.sum(v.softmax(F.tanh(v.innbs.h * v.h * scale)) * v.innbs.h)


class Model(nn.Module):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.kind, self.g, self.linear = kind, fanin.graph((SRC, DST)), nn.Linear(4, 4)
        self.layers = nn.ModuleList(
            [fanin.nn.GraphConv(4, 4), fanin.nn.SAGEConv(4, 4, "gcn"), fanin.nn.GINConv(), fanin.nn.GATConv(4, 2, 2)]
        )
        self.typed = fanin.heterograph({("a", "r", "a"): (SRC, DST), ("a", "s", "a"): (DST, SRC)})
        self.across = fanin.nn.HeteroGraphConv({name: fanin.nn.SAGEConv(4, 4, "pool") for name in "rs"})
        self.stored = fanin.connect().create_graph((SRC, DST))
        self.stored.edata["w"] = np.arange(1, 8, dtype=np.float32)
        self.relational, self.edge_types = fanin.nn.RelGraphConv(4, 4, 2), torch.tensor([0, 1, 1, 0, 1, 0, 0])
        self.weights = np.arange(7, dtype=np.float32)
        self.index = torch.tensor([0, 1, 0, 1, 1])

    def forward(self, x):
        return getattr(self, self.kind)(self.g, self.linear(x)).tanh()

    def operators(self, g, h):
        weights = ops.edge_softmax(g, ops.u_dot_v(g, h, h))
        return ops.u_mul_e_sum(g, h, weights) + ops.copy_u_max(g, h) / g.num_edges() + g.in_degrees()[:, None]

    def segments(self, g, h):
        return ops.scatter_add(h, self.index, 2) + ops.segment_reduce([2, 3], h, "mean")

    def stacked(self, g, h):
        for layer in self.layers:
            h = layer(g, h).tanh()
        return h

    def relations(self, g, h):
        return self.across(self.typed, {"a": h})["a"]

    def vertex(self, g, h):
        return attention(g, h=h, scale=self.linear.bias)

    def built_ins(self, g, h):
        with g.local_scope():
            g.ndata["h"] = h
            g.apply_edges(fn.u_add_v("h", "h", "e"))
            g.update_all(fn.u_mul_e("h", "e", "m"), fn.mean("m", "out"))
            return g.ndata["out"] + fanin.mean_nodes(g, "h")

    def message(self, edges):
        return {"m": self.linear(edges.src["h"] - edges.dst["h"])}

    def functions(self, g, h):
        g, gate = g.local_var(), h.mean(0)
        g.ndata["h"] = h
        g.update_all(self.message, lambda nodes: {"out": nodes.mailbox["m"].sum(1) * gate})
        return g.ndata.pop("out")

    def typed_edges(self, g, h):
        return self.relational(g, h, self.edge_types)

    def arrays(self, g, h):
        return ops.u_mul_e_sum(g, h, self.weights) + ops.scatter_add(h, [0, 1, 0, 1, 1], 5)

    def stored_fields(self, g, h):
        weights = fanin.nn.EdgeWeightNorm()(self.stored, self.stored.edata["w"] * 2)
        return ops.u_mul_e_sum(self.stored, h, weights).torch()

    def new_graph(self, g, h):
        weights = fanin.nn.EdgeWeightNorm()(g, ops.u_dot_v(g, h, h).exp().flatten())
        return ops.copy_u_sum(g.reverse(), h) + ops.u_mul_e_sum(g, h, weights)


KINDS = [
    "operators",
    "segments",
    "stacked",
    "relations",
    "vertex",
    "built_ins",
    "functions",
    "typed_edges",
    "arrays",
    "stored_fields",
    "new_graph",
]
RECORDERS = {
    "jit.trace": lambda model, x: torch.jit.trace(model, x, check_trace=model.kind != "new_graph"),
    "make_fx": lambda model, x: make_fx(model)(x),
    "symbolic": lambda model, x: make_fx(model, tracing_mode="symbolic", _allow_non_fake_inputs=True)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "compile": lambda model, x: torch.compile(model, backend="aot_eager"),
    "fullgraph": lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager"),
}
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def inputs(*batch):
    return torch.randn(*batch, 5, 4, generator=torch.Generator().manual_seed(len(batch)))


def with_gradient(model, x):
    out = model(x := x.clone().requires_grad_())
    return out, torch.autograd.grad(out.square().sum(), x)


@pytest.mark.parametrize("recorder", RECORDERS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_recorded_model_gives_the_eager_result_for_other_inputs(kind, recorder):
    model, x = Model(kind), inputs()
    model(x)

    recorded = RECORDERS[recorder](model, x)

    for other in (x, x.flip(0) * 2):
        assert_close(with_gradient(recorded, other), with_gradient(model, other))


@pytest.mark.parametrize("kind", ["stacked", "functions"])
def test_inductor_trains_the_weights(kind):
    model, x = Model(kind), inputs()
    used = [model.linear.weight, model.linear.bias]

    got, expected = (torch.autograd.grad(f(x).sum(), used) for f in (torch.compile(model, fullgraph=True), model))

    assert_close(got, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_transforms(kind):
    model, x, batch = Model(kind), inputs(), inputs(3)
    jacobian = torch.autograd.functional.jacobian(model, x)

    def loss(x):
        return model(x).square().sum()

    assert_close(func.jacrev(model)(x), jacobian)
    assert_close(func.jacfwd(model)(x), jacobian)
    assert_close(torch.vmap(model, in_dims=2)(batch.permute(1, 2, 0)), torch.stack([model(each) for each in batch]))
    gradients = torch.stack([with_gradient(model, each)[1][0] for each in batch])
    assert_close(torch.vmap(func.grad(loss))(batch), gradients)
    assert_close(func.grad(lambda xs: torch.vmap(loss)(xs).sum())(batch), gradients)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, batch[0]))).tangent
    assert_close(tangent, (jacobian * batch[0]).sum((-1, -2)))


def test_second_derivatives_and_transforms_of_an_exported_model():
    model, x = Model("operators"), inputs()
    exported = torch.export.export(model, (x,)).run_decompositions().module()

    hessian = func.hessian(lambda x: model(x).sum())(x)

    assert_close(hessian, torch.autograd.functional.hessian(lambda x: model(x).sum(), x))
    assert_close(func.jacrev(exported)(x), func.jacfwd(model)(x))


def test_a_model_compiled_whole_follows_its_graph():
    compiled = torch.compile(lambda g, x: ops.copy_u(g, x) / g.num_edges(), fullgraph=True, backend="aot_eager")
    g, x = fanin.graph((SRC, DST)), inputs()

    assert_close(compiled(g, x), x[SRC] / 7)
    assert_close(compiled(fanin.graph((DST, SRC)), x), x[DST] / 7)
    g.add_edges([2], [2])
    assert_close(compiled(g, x), x[[*SRC, 2]] / 8)


def test_what_cannot_be_recorded_is_refused_by_name(url):
    g, remote, x = fanin.connect().create_graph((SRC, DST)), fanin.connect(url).create_graph((SRC, DST)), inputs()
    traced = make_fx(lambda x: ops.copy_u(g, x))(x)
    g.add_edges([0], [0])

    with pytest.raises(fanin.Conflict, match="has been edited"):
        traced(x)
    with pytest.raises(fanin.InvalidArgument, match="a service cannot be exported"):
        make_fx(lambda x: ops.copy_u_sum(remote, x))(x)
    with pytest.raises(fanin.InvalidArgument, match="cannot be changed while torch"):
        make_fx(lambda x: g.ndata.update(x=x))(x)
    with pytest.raises(fanin.InvalidArgument, match="needs a tensor's numbers"):
        torch.vmap(lambda ids: fanin.graph((ids, ids)).in_degrees())(torch.tensor([SRC, DST]))
    assert_close(func.grad(lambda x: ops.copy_u_sum(remote, x).sum())(x)[:, 0], torch.tensor([1.0, 2, 1, 2, 1]))


def test_a_saved_export_works_here_and_says_why_not_elsewhere(tmp_path):
    model, x, saved = Model("operators"), inputs(), io.BytesIO()
    torch.export.save(torch.export.export(model, (x,)), saved)
    (tmp_path / "model.pt2").write_bytes(saved.getvalue())
    load = "import sys, torch, fanin.lazy.torch_op; torch.export.load(sys.argv[1]).module()(torch.ones(5, 4))"

    elsewhere = subprocess.run([sys.executable, "-c", load, tmp_path / "model.pt2"], capture_output=True, text=True)

    assert_close(torch.export.load(tmp_path / "model.pt2").module()(x), model(x))
    assert "exported or traced in another process" in elsewhere.stderr
