"""Each of DGL's names is found where DGL keeps it, or raises an error that says what to use."""

import fnmatch
import importlib
import pkgutil
import re
import subprocess
import sys

import pytest

import fanin
from fanin import dgl_names
from tests.support.machine import ROOT

MODULES = ["", ".nn", ".nn.pytorch", ".sampling", ".dataloading", ".transforms", ".utils", ".data", ".data.utils"]
ADVICE = r"^fanin[\w.]* has no '\w+'; \w"


def own_names(module):
    for name, x in vars(module).items():
        if not name.startswith("_") and (getattr(x, "__module__", None) or "").startswith("dgl"):
            yield name, x


@pytest.mark.parametrize("path", MODULES)
def test_each_name_is_offered_or_says_what_to_use(dgl, path):
    ours = importlib.import_module(f"fanin{path}")
    names = [name for name, _ in own_names(importlib.import_module(f"dgl{path}"))]

    assert len(names) > 10
    for name in (name for name in names if not hasattr(ours, name)):
        with pytest.raises(AttributeError, match=ADVICE):
            getattr(ours, name)
        with pytest.raises(ImportError, match=ADVICE):
            exec(f"from fanin{path} import {name}")


def test_each_module_is_offered_or_says_what_to_use(dgl):
    for name in (each.name for each in pkgutil.iter_modules(dgl.__path__)):
        if not name.startswith(("_", "libdgl")):
            try:
                importlib.import_module(f"fanin.{name}")
            except ModuleNotFoundError as error:
                assert re.match(ADVICE, str(error)), name

    assert callable(fanin.batch) and callable(fanin.heterograph)  # which are modules of DGL's too


def test_each_method_is_offered_or_says_what_to_use(dgl):
    g = fanin.graph(([0], [1]))

    for name in (name for name in dir(dgl.DGLGraph) if not name.startswith("_") and not hasattr(g, name)):
        with pytest.raises(AttributeError, match=ADVICE):
            getattr(g, name)
    g.adj = "the user's own"
    assert g.adj == "the user's own"


@pytest.mark.parametrize("path", [path for path in MODULES if not path.startswith(".nn")])
def test_what_is_offered_is_in_the_module_that_defines_it_in_dgl(dgl, path):
    ours = importlib.import_module(f"fanin{path}")
    pairs = [(name, x) for name, x in own_names(importlib.import_module(f"dgl{path}")) if hasattr(ours, name)]

    assert pairs
    for name, theirs in pairs:
        if "_ffi" not in theirs.__module__:
            home = importlib.import_module(theirs.__module__.replace("dgl", "fanin", 1))
            assert getattr(home, name) is getattr(ours, name), name


@pytest.mark.parametrize(
    "statement",
    [
        "from fanin.convert import graph, to_networkx; from fanin.subgraph import khop_in_subgraph",
        "import fanin.random, fanin.batch; fanin.random.seed(0); fanin.batch([fanin.convert.graph(([0], [1]))])",
        "from fanin.transforms.functional import add_self_loop; from fanin.transforms import knn_graph, DropEdge",
        "import fanin.dataloading.dataloader; fanin.dataloading.dataloader.GraphDataLoader",
        "from fanin.function.message import copy_u, u_mul_e; from fanin.function.reducer import mean",
        "from fanin.ops.edge_softmax import edge_softmax; import fanin.ops.spmm; assert callable(fanin.ops.gather_mm)",
        "from fanin._ffi.base import DGLError",
        "import sys; sys.modules['torch'] = None; import fanin; fanin.data.utils.load_graphs, fanin.data.DGLDataset",
    ],
)
def test_a_path_may_be_a_programs_first_import(statement):
    subprocess.run([sys.executable, "-c", statement], check=True)


@pytest.mark.parametrize(
    ("path", "name", "advice"),
    [
        ("data.utils", "_get_dgl_url", "whole URL"),
        ("data.dgl_dataset", "DGLBuiltinDataset", "subclass fanin.data.DGLDataset"),
        ("dataloading", "GraphCollator", "GraphDataLoader"),
        ("function", "BuiltinFunction", "fanin.fn.Message"),
        ("function.base", "BuiltinFunction", "fanin.fn.Message"),
    ],
)
def test_the_advice_suits_the_name(path, name, advice):
    with pytest.raises(ImportError, match=advice):
        exec(f"from fanin.{path} import {name}")
    with pytest.raises(AttributeError, match=advice):
        getattr(importlib.import_module(f"fanin.{path}"), name)


def test_the_advice_names_only_what_exists():
    advice = " ".join([*dgl_names._INSTEAD.values(), *dgl_names._INSTEAD_IN.values()])
    owners = {"fanin": "fanin:", "g": "fanin:Graph.", "Client": "fanin:Client."}
    named = re.findall(r"\b(fanin|g|Client)\.([\w.]*\w)", advice)

    assert len(named) > 30
    for owner, name in named:
        pkgutil.resolve_name(owners[owner] + name)


def test_a_name_that_is_not_dgls_fails_as_usual():
    with pytest.raises(AttributeError, match="^module 'fanin' has no attribute 'grpah'$"):
        fanin.grpah  # noqa: B018
    with pytest.raises(ImportError, match="cannot import name 'grpah'"):
        exec("from fanin import grpah")
    assert importlib.util.find_spec("fanin.grpah") is None


def test_the_manual_lists_what_is_offered_and_what_is_not():
    def listed(heading, column):
        section = (ROOT / "docs/from-dgl.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
        cells = [line.split("|")[column] for line in section.splitlines() if line.startswith("|")]
        return set(re.findall(r"`([\w*]+)`", " ".join(cells)))

    owners = [fanin.Graph, *(importlib.import_module(f"fanin{path}") for path in [*MODULES, ".base"])]
    present = {name for owner in owners for name in dir(owner) if hasattr(owner, name)}
    offered, absent = listed("DGL's names", 2), listed("Not offered", 1)

    assert [pattern for pattern in offered if not fnmatch.filter(present, pattern)] == []
    assert offered >= {*fanin.nn.__all__, *fanin.transforms.__all__, *fanin.sampling.__all__}
    assert absent and not absent & present
