"""Computations that must give the same on workers as on one device. Each takes a graph, and gives tensors by name."""

import torch
from torch.utils._pytree import tree_leaves, tree_map

import fanin
from fanin import fn, ops


def rows(g, frame, *shape, ties=False, grad=False):
    count = g.num_nodes(frame) if isinstance(frame, str) else g.num_edges(frame)
    x = torch.randn(count, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(count + len(shape)))
    return (x.round() if ties else x).requires_grad_(grad)


def operands(g, *shape, **options):
    """For the nodes and for the edges: dicts if the graph needs them."""
    found = [
        {frame: rows(g, frame, *shape, **options) for frame in frames} for frames in (g.ntypes, g.canonical_etypes)
    ]
    return found if len(g.canonical_etypes) > 1 else [next(iter(each.values())) for each in found]


def with_gradients(out, *inputs):
    outputs, leaves = map(tree_leaves, (out, inputs))
    loss = sum((x * torch.arange(x.numel()).view(x.shape).cos()).sum() for x in outputs if x.requires_grad)
    return out, [x for x in torch.autograd.grad(loss, leaves, allow_unused=True) if x is not None]


def aggregation(g):
    x, w = operands(g, 4, grad=True)
    return with_gradients([ops.u_mul_e_sum(g, x, w), ops.copy_u_mean(g, x), ops.u_dot_v(g, x, x)], x, w)


def winners(g):
    """Rounded numbers, so that most nodes have a tie across workers."""
    x, w = operands(g, 4, ties=True, grad=True)
    out = [ops.gspmm(g, "add", reducer, x, w, empty=-7, return_arg=True) for reducer in ("max", "min")]
    return with_gradients(out, x, w)


def statistics(g):
    x, w = operands(g, 3, grad=True)
    out = [ops.gspmm(g, "add", reducer, x, w, empty=-7) for reducer in ("var", "std", "logsumexp")]
    near_one = tree_map(lambda each: 1 + each / 1000, w)
    return with_gradients([*out, ops.copy_e_prod(g, near_one), ops.copy_u_mean(g, x)], x, w)


def softmax(g):
    _, scores = operands(g, 2, grad=True)
    return with_gradients([ops.edge_softmax(g, scores, norm_by=side) for side in ("dst", "src")], scores)


def attention(g):
    torch.manual_seed(0)
    layer, out = fanin.nn.GATConv((6, 6), 4, 2, allow_zero_in_degree=True).double(), []
    x = {ntype: rows(g, ntype, 6, grad=True) for ntype in g.ntypes}
    for etype in g.canonical_etypes:
        out.append(layer(g[etype], (x[etype[0]], x[etype[2]])))
    return with_gradients(out, x, list(layer.parameters()))


def deployed_model(g):
    """Two layers across all the relations."""
    torch.manual_seed(0)
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = rows(g, ntype, 6)
    with g.local_scope():
        for name, after in (("x", "h"), ("h", "out")):
            g.update_all(fn.copy_u(name, "m"), fn.mean("m", "around"))
            for ntype in g.ntypes:
                data, weight = g.nodes[ntype].data, torch.randn(6, 6, dtype=torch.float64)
                data[after] = fanin.functional.tanh((data[name] + data.get("around", 0)) @ weight)
        g.deploy("model", g.nodes[ntype := g.dsttypes[0]].data["out"])
    names = range(g.num_nodes(ntype)) if not g.is_keyed else g.keys_of(ntype)
    return [torch.as_tensor(g.run("model", nodes)) for nodes in (None, list(names[::2]), list(names[:2]))]


ALL = [aggregation, winners, statistics, softmax, attention, deployed_model]


def assert_same(compute, distributed, whole):
    torch.testing.assert_close(compute(distributed), compute(whole), rtol=1e-9, atol=1e-9, equal_nan=True)


def social_edges(random, users=300, items=40):
    def pairs(sources, destinations, count):
        return random.integers(sources - 3, size=count), (random.random(count) ** 3 * (destinations - 3)).astype(int)

    edges = {
        ("user", "follows", "user"): pairs(users, users, 1500),
        ("user", "buys", "item"): pairs(users, items, 700),
        ("item", "bought by", "user"): pairs(items, users, 700),
        ("item", "resembles", "item"): pairs(items, items, 2),
    }
    return edges, {"user": users, "item": items}
