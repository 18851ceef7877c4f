"""Every public name can be learnt from `help()`: it has a real signature, a docstring, and an example that is true."""

import contextlib
import doctest
import functools
import inspect
import pickle
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

pytest.importorskip("torch_geometric", exc_type=ImportError)

import fanin
import fanin.data
import fanin.dataloading
import fanin.nn.functional
import fanin.pyg
from benchmarks import peers
from tests.support.machine import ROOT

MODULES = [fanin.ops, fanin.fn, fanin.functional, fanin.nn, fanin.nn.functional, fanin.pyg, fanin.utils]
MODULES += [fanin.sampling, fanin.dataloading, fanin.dataloading.negative_sampler]
MODULES += [fanin.data, fanin.data.utils, fanin.init]
# What the SDK's own modules call on one another. Any other name without an underscore needs its help.
INTERNAL = {
    "fanin.Client": "disown handle nearest send upload",
    "fanin.Graph": "as_ids as_ours batch_sizes describe endpoints fetch first_handle frames keys_of relation "
    "torch_device uploaded",
    "fanin.Value": "become count feature_axis first_feature_axis reduce stored_shape unwalked with_node",
    "fanin.Partition": "check_current",
}
INTERNAL_ANYWHERE = {"add_residual", "attend", "by_head", "check_in_edges", "filter_fn", "of_disk", "retried_after"}
NEVER_CONSTRUCTED = (fanin.Client, fanin.NodeFlow, fanin.Partition, fanin.Part, fanin.Value)
SELF_EVIDENT = {"self", "g", "G", "graph"}
IMPORTS = {"np": np, "torch": torch, "fanin": fanin, "fn": fanin.fn, "ops": fanin.ops, "F": fanin.functional}


def is_ours(x, package="fanin"):
    return callable(x) and getattr(x, "__module__", "").startswith(package)


def members(name, cls):
    internal = INTERNAL_ANYWHERE | set(INTERNAL.get(name, "").split())
    for key, member in inspect.getmembers_static(cls):
        function = member.fget if isinstance(member, property) else member
        is_listed = not key.startswith("_") or ">>>" in (function.__doc__ or "")
        if inspect.isfunction(function) and is_ours(function) and is_listed and key not in internal:
            yield f"{name}.{key}", member


def public():
    """Each public function, class, method and property, under its first name."""
    named = [(f"fanin.{key}", getattr(fanin, key)) for key in fanin.__all__ if callable(getattr(fanin, key))]
    for module in MODULES:
        own = inspect.getmembers(module, functools.partial(is_ours, package=module.__name__))
        named += [(f"{module.__name__}.{key}", x) for key, x in own if not key.startswith("_")]
    found = {}
    for name, x in named:
        if x not in found:
            found[x] = name
            for key, member in members(name, x) if inspect.isclass(x) else ():
                found.setdefault(member, key)
    return {name: x for x, name in found.items()}


PUBLIC = public()


def arguments(x):
    if isinstance(x, property) or x in NEVER_CONSTRUCTED or (inspect.isclass(x) and not is_ours(x.__init__)):
        return []
    return list(inspect.signature(x).parameters)


def test_every_kind_of_name_is_checked():
    generated = {"fanin.sum_nodes", "fanin.fn.std", "fanin.ops.u_mul_e_sum", "fanin.functional.exp"}

    assert PUBLIC.keys() >= generated | {"fanin.Graph.ndata", "fanin.Graph.update_all", "fanin.nn.GATConv.forward"}


def test_every_public_name_has_a_docstring_with_an_example():
    assert [name for name, x in PUBLIC.items() if "Examples:\n" not in (x.__doc__ or "")] == []


def test_every_function_shows_its_own_signature():
    functions = {name: x for name, x in PUBLIC.items() if not isinstance(x, type | property)}

    assert [name for name, x in functions.items() if not inspect.isfunction(x)] == []
    assert [name for name, x in functions.items() if arguments(x)[:1] in (["args"], ["operands"])] == []


def test_every_argument_is_described():
    def is_described(argument, doc):
        prose = doc.partition("Examples:\n")[0]
        quoted = " ".join(re.findall("`([^`]*)`", prose))
        return re.search(rf"^ +\**{argument}: ", prose, re.MULTILINE) or re.search(rf"\b{argument}\b", quoted)

    wanted = [(name, each) for name, x in PUBLIC.items() for each in arguments(x) if each not in SELF_EVIDENT]

    assert [(name, each) for name, each in wanted if not is_described(each, PUBLIC[name].__doc__ or "")] == []


def test_every_public_name_has_a_heading_in_the_reference(tmp_path):
    pytest.importorskip("mkdocstrings")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path], cwd=ROOT, check=True)

    pages = "".join(page.read_text() for page in (tmp_path / "reference").rglob("*.html"))

    assert PUBLIC.keys() - set(re.findall(r'<h\d id="([^"]*)"', pages)) == {"fanin.apply_each"}  # it is under `utils`
    assert not re.search("<p>(Args|Returns|Examples):\n", pages)  # as a docstring is shown if it was not parsed


def test_a_named_readout_takes_another_reducer_and_pickles_by_name():
    g = fanin.graph(([0, 1], [1, 2]))

    assert fanin.sum_nodes(g, np.array([1.0, 2.0, 4.0]), op="max").tolist() == [4.0]
    assert pickle.loads(pickle.dumps(fanin.mean_edges)) is fanin.mean_edges


@pytest.fixture(scope="module")
def with_workers():
    """Workers are slow to start, so the examples that ask for them share two."""
    with contextlib.ExitStack() as clients:
        connect = functools.partial(fanin.connect, device="cpu", workers=2)
        yield functools.cache(lambda: clients.enter_context(connect()))


@pytest.fixture
def on_the_cpu(with_workers, tmp_path, monkeypatch):
    """In an empty folder, where `fanin.connect()` gives an engine on the CPU, which is closed afterwards."""
    real = fanin.connect

    def connect(workers=0, **options):
        return with_workers() if workers else clients.enter_context(real(**{"device": "cpu"} | options))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fanin, "connect", connect)
    with contextlib.ExitStack() as clients, warnings.catch_warnings():
        yield


def failures(name, doc):
    example = doctest.DocTestParser().get_doctest(doc, dict(IMPORTS), name, None, None)
    report = []
    doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    return "".join(report)


@pytest.mark.parametrize("name", ["fanin", *PUBLIC])
def test_an_example_prints_what_it_shows(name, on_the_cpu):
    if name == "fanin.from_dgl" and not peers.dgl(torch.device("cpu")):
        pytest.skip("DGL is not installed")
    if name == "fanin.from_pyg":
        pytest.importorskip("torch_geometric")

    if report := failures(name, PUBLIC.get(name, fanin).__doc__):
        pytest.fail(report, pytrace=False)


def test_a_wrong_example_is_noticed():
    assert "Got:" in failures("wrong", ">>> fanin.NotFound.status\n400")
