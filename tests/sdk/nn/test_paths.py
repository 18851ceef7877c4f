"""DGL's module paths under `nn`."""

import importlib
import subprocess
import sys

import pytest

from fanin import nn


@pytest.mark.parametrize("name", nn.__all__)
def test_a_layer_is_found_in_each_module_that_dgl_has_it_in(dgl_nn, name):
    parts = getattr(dgl_nn, name).__module__.split(".")[2:]

    for end in range(1, len(parts) + 1):
        for path in {".".join(["fanin.nn", *parts[start:end]]) for start in (0, 1)}:
            assert getattr(importlib.import_module(path), name) is getattr(nn, name)


@pytest.mark.parametrize(
    "statement",
    [
        "from fanin.nn.pytorch.conv.graphconv import GraphConv, EdgeWeightNorm",
        "from fanin.nn.conv.cfconv import ShiftedSoftplus",
        "import fanin.nn.pytorch.softmax as m; m.edge_softmax; from fanin.nn.pytorch.utils import Identity",
        "import fanin; fanin.nn.pytorch.conv.gatconv.GATConv, fanin.nn.glob.Set2Set, fanin.nn.functional.edge_softmax",
    ],
)
def test_a_path_may_be_a_programs_first_import(statement):
    subprocess.run([sys.executable, "-c", statement], check=True)


def test_a_star_import_gives_the_layers():
    names = {}

    exec("from fanin.nn.pytorch import *", names)

    assert names.keys() >= {*nn.__all__, "edge_softmax"}


def test_a_layer_that_is_not_offered_says_what_to_do_under_any_path():
    for module in (nn, nn.pytorch, nn.pytorch.conv):
        with pytest.raises(AttributeError, match="PNAConv.*source"):
            module.PNAConv  # noqa: B018
