"""Bad input to a layer gets an error that names the cause."""

import pytest
import torch
from torch import ones
from torch.nn import Linear

import fanin
from fanin import nn

TYPES = torch.tensor([0, 1])
REFUSED = {
    "'k' is -1": lambda g: nn.APPNPConv(-1, 0.1),
    "'k' is 0": lambda g: nn.ChebConv(2, 2, 0),
    "'out_feats' is 2; pass an integer from 4 up": lambda g: nn.GatedGraphConv(4, 2, 1, 1),
    "'aggregator_type'": lambda g: nn.NNConv(2, 2, Linear(1, 4), "min"),
    "pass a homogeneous graph": lambda g: nn.TAGConv(2, 2)(fanin.create_block(([0], [0])), ones(1, 2)),
    "'feat' is a pair": lambda g: nn.APPNPConv(1, 0.1)(g, (ones(3, 2), ones(3, 2))),
    "SGConv: some nodes have no in-edges": lambda g: nn.SGConv(2, 2)(g, ones(3, 2)),
    "EdgeConv: some nodes have no in-edges": lambda g: nn.EdgeConv(2, 2)(g, ones(3, 2)),
    "EdgeGATConv: some nodes have no in-edges": lambda g: nn.EdgeGATConv(2, 2, 2, 1)(g, ones(3, 2), ones(2, 2)),
    "every weight must be above 0": lambda g: nn.TAGConv(2, 2)(g, ones(3, 2), -ones(2)),
    "'lambda_max' has 2 numbers, but there are 1 graphs": lambda g: nn.ChebConv(2, 2, 2)(g, ones(3, 2), [2, 2]),
    r"each edge needs 2 \* 3 numbers": lambda g: nn.NNConv(2, 3, Linear(1, 5))(g, ones(3, 2), ones(2, 1)),
    "pass rows of 2": lambda g: nn.NNConv(2, 3, Linear(1, 6))(g, ones(3, 1), ones(2, 1)),
    "'edge_feat' has 5 rows": lambda g: nn.GINEConv()(g, ones(3, 2), ones(5, 2)),
    "pass 'etypes'": lambda g: nn.GatedGraphConv(2, 2, 1, 2)(g, ones(3, 2)),
    "pass rows of at most 2": lambda g: nn.GatedGraphConv(2, 2, 1, 1)(g, ones(3, 4)),
    "idx_b": lambda g: nn.GatedGraphConv(2, 2, 1, 2)(g, ones(3, 2), TYPES + 1),
    "'etype' has 2 rows": lambda g: nn.HGTConv(2, 2, 1, 1, 2)(g.add_self_loop(), ones(3, 2), TYPES[[0] * 3], TYPES),
    "last axis must have size 1": lambda g: nn.GlobalAttentionPooling(Linear(2, 2))(g, ones(3, 2)),
    r"pass \(3, width\)": lambda g: nn.SortPooling(2)(g, ones(3)),
    "4 rows, but there are 3 nodes": lambda g: nn.Set2Set(2, 1, 1)(g, ones(4, 2)),
    "2 modules, but got 1 graphs": lambda g: nn.Sequential(nn.GINConv(), nn.GINConv())([g], ones(3)),
    "pass a graph, or a list": lambda g: nn.Sequential(nn.GINConv())(ones(3)),
    "pass a dict by type": lambda g: nn.HeteroLinear({"user": 2}, 2)(ones(3, 2)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_with_its_cause(message):
    with pytest.raises(fanin.InvalidArgument, match=message):
        REFUSED[message](fanin.graph(([0, 1], [1, 2])))


@pytest.mark.parametrize(
    ("layer", "settings", "inputs"),
    [
        (nn.GINEConv, (), [ones(2, 2)]),
        (nn.RelGraphConv, (2, 2, 2), [TYPES]),
        (nn.HGTConv, (2, 2, 1, 1, 2), [TYPES[[0] * 3], TYPES]),
    ],
)
def test_a_message_method_that_dgl_would_call_is_not_ignored(layer, settings, inputs):
    class Custom(layer):
        def message(self, edges):
            return {"m": edges.src["h"]}

    with pytest.raises(fanin.InvalidArgument, match="Custom has a 'message' method.*override 'forward'"):
        Custom(*settings)(fanin.graph(([0, 1], [1, 2])), ones(3, 2), *inputs)


def test_a_type_with_no_module_is_named():
    with pytest.raises(KeyError, match="'item'.*only.*'user'"):
        nn.HeteroEmbedding({"user": 2}, 2)({"item": TYPES})


def test_bases_that_save_nothing_are_warned_of():
    with pytest.warns(fanin.FaninWarning, match="fewer bases"):
        nn.WeightBasis((2, 2), 3, 3)
