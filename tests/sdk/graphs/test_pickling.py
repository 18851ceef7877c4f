import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import fanin
from fanin import fn, functional, ops


@fanin.vertex_program
def total(v):
    return v.sum(v.innbs.x)


@pytest.mark.parametrize("module", [fanin, fn, functional, ops])
def test_every_public_function_pickles(module):
    names = getattr(module, "__all__", None) or [name for name in dir(module) if not name.startswith("_")]
    functions = [
        x for name in names if callable(x := getattr(module, name)) and x.__module__.startswith(("fanin", "functools"))
    ]

    assert [repr(pickle.loads(pickle.dumps(x))) for x in functions] == list(map(repr, functions))


def test_messages_and_vertex_programs_pickle():
    held = [fn.u_mul_e("h", "w", "m"), fn.mean("m", "h"), total]

    assert pickle.loads(pickle.dumps(held)) == held


@pytest.mark.parametrize("stored", [False, True])
def test_a_loaders_worker_hands_over_blocks_with_their_fields(stored):
    edges, x = ([0, 1, 2], [2, 3, 3]), np.arange(4, dtype=np.float32)
    g = fanin.connect().create_graph(edges) if stored else fanin.graph(edges)
    g.ndata["x"] = x

    def sample(seeds):
        flow = g.node_flow(seeds, [2, 2])
        flow.copy_from_parent()
        return flow.blocks

    (blocks,) = DataLoader([3], 1, num_workers=1, timeout=60, collate_fn=sample)

    for got, expected in zip(blocks, sample([3]), strict=True):
        assert got.is_block and type(got.srcdata["x"]) is type(expected.srcdata["x"])
        assert got.edata[fanin.EID].tolist() == expected.edata[fanin.EID].tolist()
        assert total(got).tolist() == total(expected).tolist()
        assert torch.equal(*(ops.copy_u_sum(each, torch.ones(each.num_src_nodes())) for each in (got, expected)))
