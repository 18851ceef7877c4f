"""The layers hold nothing wide for each edge, and give the same where a part of theirs has to be called."""

import copy
import math
import pickle

import pytest
import torch

import fanin
from fanin import nn
from fanin.client import Client
from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.compiler.plan import make_plan, results_of
from fanin_service.engine import Engine
from fanin_service.runtime import executable
from tests.support.layers import CASES, WIDTH, Case, built, graph_of, inputs_for, mlp, run

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
EDGES, WIDE = 3001, 32
FUSED = {
    "APPNPConv": Case(lambda nn: nn.APPNPConv(2, 0.1), "weight"),
    "SGConv": Case(lambda nn: nn.SGConv(WIDTH, WIDE, 2)),
    "TAGConv": Case(lambda nn: nn.TAGConv(WIDTH, WIDE), "weight"),
    "ChebConv": Case(lambda nn: nn.ChebConv(WIDTH, WIDE, 3)),
    "EdgeConv": Case(lambda nn: nn.EdgeConv(WIDTH, WIDE, batch_norm=True)),
    "NNConv": Case(lambda nn: nn.NNConv(WIDTH, WIDE, mlp(3, 5, WIDTH * WIDE)), "edge"),
    "GatedGraphConv": Case(lambda nn: nn.GatedGraphConv(WIDTH, WIDE, 2, 3), "etype"),
    "EdgeGATConv": Case(lambda nn: nn.EdgeGATConv(WIDTH, 3, WIDE, 2), "edge"),
    "HGTConv": Case(lambda nn: nn.HGTConv(WIDTH, WIDE, 2, 2, 3, 0.0), "ntype etype"),
}


@pytest.mark.parametrize("name", FUSED)
def test_no_edge_has_a_row_as_wide_as_the_features_forward_or_backward(monkeypatch, name):
    widths = []

    def planned(*args):
        plan = make_plan(*args)
        made = [node for step in plan.steps for node in results_of(step) if node.domain]
        widths.extend(math.prod(node.shape) for node in made if node.domain.op == "edges")
        return plan

    def saved(x):
        widths.append(x[0].numel() if x.shape[:1] == (EDGES,) else 0)
        return x

    case, edges = FUSED[name], torch.randint(50, (2, EDGES), generator=torch.Generator().manual_seed(0))
    layer, plain = built(case, nn), fanin.graph(tuple(edges))
    expected = run(case, layer, plain, inputs := inputs_for(case, plain))
    monkeypatch.setattr(executable, "make_plan", planned)
    (target := CpuTarget()).groups_from_edges = 0  # as on a large graph

    with Client(Engine(target)) as client, torch.autograd.graph.saved_tensors_hooks(saved, lambda x: x):
        found = run(case, layer, client.create_graph(edges), inputs)

    assert max(widths) < WIDTH
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_still_calls_the_parts_that_have_hooks(name):
    case, g, called = CASES[name], graph_of(fanin, "graph"), set()
    layer, inputs = built(case, nn), inputs_for(case, g)
    fused = run(case, layer, g, inputs)
    parts = {
        part for part in layer.modules() if isinstance(part, torch.nn.Linear | torch.nn.BatchNorm1d | nn.TypedLinear)
    }
    for part in parts:
        part.register_forward_hook(lambda module, *_: called.add(module))

    torch.testing.assert_close(run(case, layer, g, inputs), fused, **CLOSE)
    assert called == parts


def test_sort_pooling_compiles_with_its_backward_pass(recwarn):
    case, g = CASES["SortPooling"], graph_of(fanin, "batch")
    layer, inputs = built(case, nn), inputs_for(case, g)

    found = run(case, torch.compile(layer, backend="aot_eager"), g, inputs)

    torch.testing.assert_close(found, run(case, layer, g, inputs))
    assert [each for each in recwarn if "Error detected" in str(each.message)] == []


@pytest.mark.parametrize("name", CASES)
def test_a_layer_is_copied_and_pickled_whole(name):
    case, g = CASES[name], graph_of(fanin, "graph")
    layer, inputs = built(case, nn), inputs_for(case, g)

    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))

    for each in copies:
        torch.testing.assert_close(run(case, each, g, inputs), run(case, layer, g, inputs))
