"""Every name that DGL and Fanin share takes DGL's arguments, by the same names and in the same positions."""

import importlib
import importlib.util
import inspect

import pytest
import torch

import fanin

PACKAGES = ["", ".sampling", ".dataloading", ".dataloading.negative_sampler", ".transforms", ".function", ".ops"]
PACKAGES += [".utils", ".init", ".nn", ".nn.functional", ".data", ".data.utils"]
BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)

# The arguments of DGL's that differ on purpose, and why.
EXCEPTIONS = {"from_scipy(eweight_name)": "the values are kept by default, as the manual says"}


def modules(dgl):
    for package in PACKAGES:
        yield package, importlib.import_module(dgl.__name__ + package), importlib.import_module("fanin" + package)


def members(theirs, ours, dunders=()):
    for name in dir(theirs):
        if not name.startswith("_") or name in dunders:
            pair = getattr(theirs, name, None), getattr(ours, name, None)
            if all(map(callable, pair)) and (getattr(pair[0], "__module__", None) or "").startswith("dgl"):
                yield name, *pair


@pytest.fixture(scope="module")
def shared(dgl):
    """Functions, constructors and methods, as `(DGL's, ours, whether it is a method)`, each under its first name."""
    found = {}
    for package, *pair in modules(dgl):
        for name, theirs, ours in members(*pair):
            found.setdefault((theirs, ours, False), f"{package}.{name}"[1:])
            for method, *functions in members(theirs, ours, ["__call__"]) if inspect.isclass(theirs) else ():
                is_bound = inspect.ismethod(functions[0]) or isinstance(
                    inspect.getattr_static(theirs, method), staticmethod
                )
                found.setdefault((*functions, not is_bound), f"{package}.{name}.{method}"[1:])
    return {name: key for key, name in found.items()}


def parameters(function, is_method):
    if inspect.isclass(function) and issubclass(function, Exception):
        return []
    return list(inspect.signature(function).parameters.values())[is_method:]


def mismatches(theirs, ours, is_method=False):
    """What is wrong with each of DGL's arguments, and with each of ours that DGL's callers would leave out."""
    wanted, have = parameters(theirs, is_method), {each.name: each for each in parameters(ours, is_method)}
    other_names = getattr(ours, "other_names", {})  # of `also_named`, which the last test tries
    wanted = [each.replace(name=other_names.get(each.name, each.name)) for each in wanted]
    positions = [name for name, each in have.items() if each.kind in BY_POSITION]
    kinds = {each.kind for each in have.values()}
    found = {}
    for i, each in enumerate(wanted):
        if each.kind in VARIADIC:
            found |= {} if each.kind in kinds else {each.name: "is missing"}
        elif (own := have.get(each.name)) is None:
            is_passed_on = kinds.issuperset(VARIADIC if each.kind in BY_POSITION else VARIADIC[1:])
            found |= {} if is_passed_on else {each.name: "is missing"}
        elif each.kind in BY_POSITION and positions[i : i + 1] != [each.name]:
            found[each.name] = f"is not at position {i}"
        elif each.default is not each.empty and own.default is own.empty:
            found[each.name] = "has no default"
        elif each.default is not each.empty and not are_alike(each.default, own.default):
            found[each.name] = f"is {own.default!r} by default, and not {each.default!r}"
    for name in have.keys() - {each.name for each in wanted}:
        if have[name].default is have[name].empty and have[name].kind not in VARIADIC:
            found[name] = "is needed, and DGL has no such argument"
    return found


def are_alike(theirs, ours):
    """None stands for whatever suits the other arguments, so only defaults that are plain values are compared."""
    is_plain = isinstance(theirs, bool | int | float | str | None)
    return theirs == ours or not is_plain or (theirs, ours) == (fanin.ALL, None)


def test_every_kind_of_name_is_found(shared):
    kinds = {"graph", "DGLGraph", "DGLGraph.update_all", "AddSelfLoop", "sampling.random_walk", "function.u_mul_e"}
    kinds |= {"dataloading.DataLoader", "ops.copy_u_sum", "utils.expand_as_pair", "nn.GATConv.forward"}

    assert kinds - shared.keys() == set()


def test_every_shared_name_takes_dgls_arguments(shared):
    found = {f"{name}({each})": why for name, key in shared.items() for each, why in mismatches(*key).items()}

    assert [f"{argument} {why}" for argument, why in found.items() if argument not in EXCEPTIONS] == []
    assert EXCEPTIONS.keys() - found.keys() == set()


def test_each_kind_of_mismatch_is_noticed():
    found = mismatches(lambda a, b, c=1, d=2, *, e=3, **f: 0, lambda b, a, c, d=0, *, g: 0)

    assert found.keys() == set("abcdefg")


def test_an_argument_with_two_names_takes_either_and_not_both():
    g, x = fanin.graph(([0, 1, 2], [3, 3, 3])), torch.ones(4)

    assert fanin.ops.edge_softmax(graph=g, logits=x[:3]).equal(fanin.ops.edge_softmax(g=g, logits=x[:3]))
    assert [fanin.ops.u_add_e_sum(g, x, **{name: x[:3]})[3] for name in "yw"] == [6, 6]
    g.remove_nodes(nids=[0])
    g.remove_nodes(nodes=[0])
    assert g.num_nodes() == 2
    with pytest.raises(fanin.InvalidArgument, match="'nids' is DGL's name for 'nodes'"):
        g.remove_nodes(nids=[0], nodes=[1])
