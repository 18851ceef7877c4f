"""Each layer loads DGL's checkpoint, and then gives DGL's outputs and gradients."""

import pytest
import torch

import fanin
from fanin import nn
from tests.support import layers
from tests.support.layers import CASES, built, graph_of, inputs_for, run

pytestmark = pytest.mark.filterwarnings("ignore:lambda_max is not provided")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def pair(case, dgl_nn):
    theirs, ours = built(case, dgl_nn), case.make(nn)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    return theirs, ours


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name, case in CASES.items() for kind in case.graphs])
def test_a_layer_gives_what_dgls_gives(dgl, dgl_nn, name, kind):
    case = CASES[name]
    (theirs, ours), g = pair(case, dgl_nn), graph_of(fanin, kind)
    inputs = inputs_for(case, g)

    found = run(case, ours, g, inputs)

    torch.testing.assert_close(found, run(case, theirs, graph_of(dgl, kind), inputs), **CLOSE)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), **CLOSE)
