import math
import re
import subprocess

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import functional as F
from fanin_kernels import host_memory
from fanin_kernels.targets.cpu import INSTRUCTION_SETS, host_instruction_set
from fanin_kernels.toolchain import host_compiler
from fanin_kernels.toolchain.cache import CSRC
from fanin_service.engine import Engine
from tests.support import models, samples
from tests.support.emulator.compiled import AlsoCompiled

INF = np.inf
EDGES = samples.edges(np.random.default_rng(0))
each_model = pytest.mark.parametrize("model", models.SHAPES, ids=lambda model: model.__name__)


@each_model
def test_a_model_and_its_gradients_match_plain_torch(client, model):
    inputs = models.inputs(model, EDGES)

    outs = model(EDGES.upload(client), **inputs), getattr(models.Plain(EDGES), model.__name__)(**inputs)

    torch.testing.assert_close(*((out, torch.autograd.grad(out.sin().sum(), list(inputs.values()))) for out in outs))


@each_model
def test_a_model_is_one_pass_and_never_allocates_edges_by_width(model, monkeypatch):
    g, inputs = EDGES.upload(fanin.connect(device="cpu")), models.inputs(model, EDGES)
    sizes, empty = [], host_memory.empty
    monkeypatch.setattr(
        host_memory,
        "empty",
        lambda shape, dtype: sizes.append(math.prod(shape) * dtype.itemsize) or empty(shape, dtype),
    )

    with torch.profiler.profile(profile_memory=True) as profile:
        model(g, **inputs).sum().backward()

    sizes += [event.cpu_memory_usage for event in profile.events()]
    assert 0 < max(sizes) < len(EDGES.src) * models.HEADS * models.WIDTH * 8 / 4
    assert re.findall(r"\w+ pass\w* over the edges", model.explain(g, **inputs)) == ["one pass over the edges"]


@each_model
def test_a_models_cuda_kernels_compile_without_spills(model):
    gpu = AlsoCompiled()

    model(EDGES.upload(fanin.Client(Engine(gpu))), **models.inputs(model, EDGES, torch.float32)).sum().backward()

    assert gpu.most(r"(\d+) bytes (?:spill|stack frame)") == 0


def test_second_derivatives_of_attention():
    edges = samples.Edges(np.array([0, 1, 2, 1]), np.array([0, 0, 1, 1]), 3, 3)
    g, inputs = edges.upload(fanin.connect()), models.inputs(models.gatv2, edges)

    assert torch.autograd.gradgradcheck(
        lambda a, b, attn: models.gatv2(g, attn, a=a, b=b), list(inputs.values()), fast_mode=True
    )


@fanin.vertex_program
def aggregate(v, reducer):
    return getattr(v, reducer)(v.innbs.x * 1)


@fanin.vertex_program
def attention(v):
    return v.softmax(v.inedges.score), v.sum(v.softmax(v.inedges.score) * v.innbs.x)


@pytest.mark.parametrize(("dtype", "total"), [(torch.float16, 5000), (torch.bfloat16, 4992)])
def test_a_half_precision_sum_does_not_stall_on_a_hub(client, dtype, total):
    g = client.create_graph((np.ones(5000, int), np.zeros(5000, int)))

    assert aggregate(g, "sum", x=torch.ones(2, dtype=dtype))[0] == total


def test_large_scores_do_not_overflow(client):
    weights, out = attention(
        client.create_graph(([0, 1], [2, 2])), score=np.float32([1000, 1001]), x=np.float32([0, 1, 0])
    )

    assert_allclose([*weights, out[2]], [0.268941, 0.731059, 0.731059], atol=1e-6)


def test_masked_scores_weigh_nothing_and_have_no_gradient(client):
    g, score = (
        client.create_graph(([0, 1, 0, 1], [0, 0, 1, 1])),
        torch.tensor([-INF, 3, -INF, -INF], requires_grad=True),
    )

    weights, out = attention(g, score=score, x=torch.tensor([5.0, 7]))
    out.sum().backward()

    assert (weights.tolist(), out.tolist(), score.grad.tolist()) == ([0, 1, 0, 0], [7, 0], [0, 0, 0, 0])


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_a_node_with_no_in_edges_gets_zero(client, reducer):
    assert_array_equal(
        aggregate(client.create_graph(([0], [1]), num_nodes=3), reducer, x=np.float32([4, 5, 6])), [0, 4, 0]
    )


def test_the_max_of_negatives_is_negative(client):
    assert_array_equal(aggregate(client.create_graph(([0, 1], [2, 2])), "max", x=np.float32([-3, -7, 9])), [0, 0, -3])


def test_a_real_infinity_survives(client):
    relax = fanin.vertex_program(lambda v: v.min(v.innbs.distance + v.inedges.length))

    assert_array_equal(
        relax(client.create_graph(([0], [1])), distance=np.float32([INF, INF]), length=np.float32([2])), [0, INF]
    )


def test_the_first_of_equals_takes_the_whole_gradient(client):
    x = torch.tensor([5.0, 5, 1, 0, -1], requires_grad=True)

    out = aggregate(client.create_graph(([0, 1, 2, 3, 4], [0, 0, 0, 1, 1])), "max", x=x)
    out.sum().backward()

    assert (out.tolist(), x.grad.tolist()) == ([5, 0, 0, 0, 0], [1, 0, 0, 1, 0])


def test_in_and_out_edges_and_stored_fields(client):
    @fanin.vertex_program
    def flows(v):
        inflow, outflow = v.sum(v.inedges.w * v.x), v.sum(v.outedges.w * (v.outnbs.x - v.x))
        return {"net": inflow - outflow, "share": v.outedges.w / v.sum(v.outedges.w)}

    g = client.create_graph(([0, 0, 1], [1, 2, 2]))
    g.edata["w"] = np.float32([1, 3, 5])

    out = flows(g, x=np.float32([1, 10, 100]))

    assert_array_equal(out["net"].numpy(), [-306, 10 - 450, 800])
    assert_array_equal(out["share"].numpy(), [0.25, 0.75, 1])


def test_on_a_bipartite_graph_the_vertex_is_the_end_whose_edges_are_used(client):
    g, sides = client.create_graph(([0, 1], [0, 0]), num_nodes=(2, 1)), (np.float32([1, 2]), np.float32([10]))

    assert_array_equal(fanin.vertex_program(lambda v: v.x + v.sum(v.innbs.x))(g, x=sides), [13])
    assert_array_equal(fanin.vertex_program(lambda v: v.x + v.sum(v.outnbs.x))(g, x=sides), [11, 12])


def test_a_misspelt_keyword_is_not_mistaken_for_a_stored_field():
    g = fanin.connect().create_graph(([0], [1]))
    g.ndata["x"] = np.ones(2)

    with pytest.raises(fanin.InvalidArgument, match=r"does not use the keywords \['xx'\]"):
        aggregate(g, "sum", xx=np.zeros(2))


def test_node_work_is_hoisted_and_dead_and_repeated_work_removed():
    @fanin.vertex_program
    def program(v, weight):
        F.exp(v.innbs.x * v.x)
        return v.sum(F.tanh(v.innbs.x @ weight) * v.inedges.w) + v.sum(F.tanh(v.innbs.x @ weight) * v.inedges.w)

    g, x = fanin.connect().create_graph(([0, 1, 1, 0, 1], [2, 2, 0, 1, 1])), np.ones((3, 4), np.float32)
    plan = program.explain(g, x=x, w=np.ones(5, np.float32), weight=np.ones((4, 6), np.float32))

    assert re.findall(r"matmul\(.*\)(.*)", plan) == [" by row"]
    assert re.findall(r"stage \d: (\S+)", plan) == ["row-parallel,", "destination-parallel,"]


def test_a_plan_reads_as_text_as_dot_and_as_source(client, tmp_path):
    g, name = client.create_graph(([0, 1], [2, 2])), 'x"]; evil -> \\'
    g.ndata[name] = np.ones((3, 4), np.float32)
    value = fanin.vertex_program(lambda v: v.sum(F.sigmoid(v.innbs[name] + v.y)))(
        g, y=torch.ones(3, 4, requires_grad=True)
    )

    text, dot, source = (value.explain(form) for form in ("text", "dot", "source"))

    assert re.search(
        r"stage 1: destination-parallel.*by source.*writes \S+ float32\[3, 4\].*136 bytes", text, re.DOTALL
    )
    assert "evil" in dot and "evil" not in re.sub(r'"(?:\\.|[^"\\])*"', "", dot)
    assert "op::sigmoid" in source and "evil" not in source
    assert "a gradient" in value.explain(backward=True)
    if "cpu/stage.h" in source:
        flags = INSTRUCTION_SETS[host_instruction_set()].flags
        command = [*host_compiler.command(), "-std=c++17", "-fsyntax-only", *flags, f"-I{CSRC}", "-xc++", "-"]
        subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda v: v.sum(v.x), "v.sum needs a value per edge"),
        (lambda v: v.sum(v.innbs.x + v.outnbs.x), "in-edges and of out-edges"),
        (lambda v: v.sum(v.innbs.x) if v.x > 0 else v.x, r"line \d+, `.*if v.x > 0.*`: a lazy Value has no truth"),
        (lambda v: np.median(v.innbs.x), "needs the data of a value"),
        (lambda v: 3, "returned 3"),
    ],
)
def test_a_bad_program_is_refused_with_its_line(body, message):
    with pytest.raises(fanin.InvalidArgument, match=message):
        fanin.vertex_program(body)(fanin.connect().create_graph(([0], [1])), x=np.ones(2))


def test_a_program_past_the_limits_is_refused_and_a_long_one_is_cut_into_kernels():
    @fanin.vertex_program
    def chain(v, steps):
        m = v.innbs.x * v.x
        for step in range(steps):
            m = m + step
        return v.sum(m)

    g = fanin.connect().create_graph(([0], [1]))

    assert_array_equal(chain(g, 100, x=np.ones(2)), [0, 1 + 4950])
    with pytest.raises(fanin.ResourceExhausted, match="2,000 steps deep"):
        chain(g, 3000, x=np.ones(2))
