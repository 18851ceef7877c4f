"""Comparing an accelerated model with the same one on PyG's own code."""

import copy

import torch
from torch.utils._pytree import tree_leaves

import fanin.pyg
from tests.support.pyg_layers import sample


def with_gradients(model, call, d):
    torch.manual_seed(1)
    out = call(model, d)
    leaves = [x for x in (*vars(d).values(), *model.parameters()) if torch.is_tensor(x) and x.requires_grad]
    flowing = [x for x in tree_leaves(out) if torch.is_tensor(x) and x.requires_grad and x.layout is torch.strided]
    loss = sum((x * torch.arange(x.numel()).view(x.shape).cos()).sum() for x in flowing)
    return out, torch.autograd.grad(loss, leaves, materialize_grads=True) if flowing else ()


def assert_same_as_pyg(make, call, d=None, strict=False, calls=2):
    """Gives the accelerated model."""
    torch.manual_seed(0)
    theirs, d = make().double(), d or sample()
    ours = fanin.pyg.accelerate(copy.deepcopy(theirs), strict)
    for _ in range(calls):  # the second finds its edges and its steps already made
        found = with_gradients(ours, call, d)
        assert {type(x) for x in tree_leaves(found)} <= {torch.Tensor, type(None)}
        torch.testing.assert_close(found, with_gradients(theirs, call, d))
    return ours
