"""A model that is written once gives the same outputs and gradients under DGL and under Fanin."""

import re
import types

import pytest
import torch

import fanin
from tests.support.machine import ROOT

NODES = {"author": 5, "paper": 7, "venue": 3}
RELATIONS = [("author", "writes", "paper"), ("paper", "by", "author"), ("paper", "cites", "paper")]
RELATIONS += [("paper", "in", "venue")]
NAMES = [name for _, name, _ in RELATIONS]


def models_for(library):
    """models.py, with only its imports changed."""
    source = (ROOT / "tests/support/dgl_models.py").read_text()
    source = re.sub(r"(?m)^(from|import) dgl\b", rf"\1 {library.__name__}", source)
    module = types.ModuleType("models")
    exec(source.replace("import fanin\n", "import fanin as dgl\n"), vars(module))
    return module


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def random_edges(sources, destinations, count):
    """With parallel edges. The last destination gets none."""
    return torch.randint(sources, (count,)), torch.randint(destinations - 1, (count,))


def citations(library):
    return library.heterograph({e: random_edges(NODES[e[0]], NODES[e[2]], 12) for e in RELATIONS}, NODES)


def appnp(library, models):
    g = library.graph(random_edges(9, 9, 30), num_nodes=9).remove_self_loop().add_self_loop().int().to("cpu")
    return models.APPNP(5, 4), g, leaf(9, 5), leaf(g.num_edges(), 1)


def edge_conditioned(library, models):
    g = library.batch([library.graph(random_edges(n, n, 3 * n), num_nodes=n) for n in (4, 2, 6)])
    return models.EdgeConditioned(4, 3), g, leaf(12, 4), leaf(36, 3)


def transformer(library, models):
    return models.HeteroTransformer(NODES, NAMES, 4), citations(library), {t: leaf(n, 4) for t, n in NODES.items()}


def layers_on_a_block(library, models):
    block = library.to_block(citations(library))
    return models.ByRelation(NAMES, 4), block, {t: leaf(block.num_src_nodes(t), 4) for t in block.srctypes}


def outputs_and_gradients(model, g, *inputs):
    out = model(g, *inputs)
    leaves = [x for given in inputs for x in (given.values() if isinstance(given, dict) else [given])]
    loss = sum(x.sin().sum() for x in (out.values() if isinstance(out, dict) else [out]))
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, [*parameters, *leaves])
    assert not any(g.nodes[ntype].data.keys() - {"_ID"} for ntype in g.ntypes), "a scope leaked"
    return out, dict(zip(names, gradients, strict=False)), gradients[len(names) :]


def made(case, library):
    torch.manual_seed(0)
    model, *arguments = case(library, models_for(library))
    return model.double(), arguments


@pytest.mark.parametrize("case", [appnp, edge_conditioned, transformer, layers_on_a_block])
def test_a_model_gives_the_same_under_both_libraries(dgl, case):
    (theirs, their_arguments), (ours, our_arguments) = made(case, dgl), made(case, fanin)
    ours.load_state_dict(theirs.state_dict())
    assert isinstance(their_arguments[0], dgl.DGLGraph) and isinstance(our_arguments[0], fanin.Graph)

    expected = outputs_and_gradients(theirs, *their_arguments)

    torch.testing.assert_close(outputs_and_gradients(ours, our_arguments[0], *their_arguments[1:]), expected)


@pytest.mark.parametrize("case", [appnp, edge_conditioned, transformer])
def test_it_gives_the_same_on_a_graph_at_a_service(dgl, http, url, case):
    theirs, (g, *inputs) = made(case, dgl)
    ours, _ = made(case, fanin)
    ours.load_state_dict(theirs.state_dict())

    with fanin.connect(url) as client:
        found = outputs_and_gradients(ours, fanin.from_dgl(g, client=client), *inputs)

    torch.testing.assert_close(found, outputs_and_gradients(theirs, g, *inputs))
