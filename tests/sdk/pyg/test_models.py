"""An accelerated model stays the user's, and says what it leaves to PyG."""

import copy
import gc
import inspect
import io

import pytest
import torch

pytest.importorskip("torch_geometric", exc_type=ImportError)

import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close
from torch_geometric import utils
from torch_geometric.explain import Explainer, GNNExplainer

import fanin.pyg
from fanin import Client
from fanin.protocol import commands
from tests.support.pyg import assert_same_as_pyg
from tests.support.pyg_layers import NODES, W, plain, sample

D = sample(dtype=torch.float32)
X, EDGES = D.x.detach(), D.edge_index


def pair(kind=pyg.GAT, **options):
    torch.manual_seed(0)
    theirs = kind(W, W, 2, **options)
    return fanin.pyg.accelerate(copy.deepcopy(theirs), strict=True), theirs


def is_fused(model):
    return all(layer.fused for layer in fanin.pyg.report(model))


def test_training_takes_the_same_steps():
    def trained(model):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            model(X, EDGES).square().mean().backward()
            optimiser.step()
        return model.state_dict()

    assert_close(*map(trained, pair(norm="batch_norm")))


def test_copies_and_saved_models_stay_accelerated_and_have_their_own_weights():
    (ours, theirs), saved = pair(pyg.GCN, cached=True), io.BytesIO()
    ours(X, EDGES)
    torch.save(ours, saved)
    copies = copy.deepcopy(ours), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    ours.reset_parameters()

    for each in copies:
        assert_close(each(X, EDGES), theirs(X, EDGES))
        assert is_fused(each)
    assert inspect.signature(ours.convs[0].forward) == inspect.signature(theirs.convs[0].forward)


def test_nothing_is_left_behind():
    (ours, theirs), saved, code = pair(pyg.GCN), io.BytesIO(), utils.scatter.__code__
    ours(X, EDGES)

    torch.save(fanin.pyg.restore(ours), saved)

    assert b"fanin" not in saved.getvalue() and utils.scatter.__code__ is code
    assert_close(torch.jit.script(ours.convs[0])(X, EDGES), theirs.convs[0](X, EDGES))


@pytest.mark.parametrize("make", [pyg.GCN, pyg.GAT, pyg.EdgeCNN])
def test_autocast(make):
    with torch.autocast("cpu"):
        ours, theirs = (model(X, EDGES) for model in pair(make))

    assert_close(ours, theirs, atol=0.03, rtol=0.03)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_training_can_follow_inference(mode):
    (ours, theirs), edges = pair(pyg.GCN), EDGES.clone()
    with mode():
        assert_close(ours(X, edges), theirs(X, edges))

    assert_close(*(torch.autograd.grad(model(X, edges).sum(), [*model.parameters()]) for model in (ours, theirs)))


def test_distributed_data_parallel(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", world_size=1, rank=0)
    try:
        for model in (models := pair()):
            wrapped = nn.parallel.DistributedDataParallel(model)
            for _ in range(2):
                wrapped(X, EDGES).square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()

    assert_close(*([weight.grad for weight in model.parameters()] for model in models))


def test_hooks_see_and_change_what_they_did():
    def seen(model):
        layer, found = model.convs[0], []
        layer.register_message_forward_hook(lambda layer, inputs, out: found.append(out) or out * 2)
        layer.register_edge_update_forward_hook(lambda layer, inputs, out: found.extend([inputs[0], out]))
        layer.register_propagate_forward_hook(lambda layer, inputs, out: found.append(out))
        found.append(model(X, EDGES))
        model.reset_parameters()
        return [x.clone() for x in found]

    assert_close(*map(seen, pair()))


@pytest.mark.parametrize("make", [pyg.GCN, pyg.GAT])
def test_an_explainer_finds_the_same_masks(make):
    def masks(model):
        torch.manual_seed(0)
        task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        found = Explainer(model, GNNExplainer(epochs=3), "model", task, "attributes", "object")(X, EDGES, index=7)
        return found.edge_mask, found.node_mask

    ours, theirs = pair(make)

    assert_close(masks(ours), masks(theirs), atol=1e-3, rtol=1e-3)
    assert is_fused(ours)


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.TransformerConv])
def test_attention_and_messages_have_their_gradients(kind):
    def gradients(layer):
        messages = []
        layer.register_message_forward_hook(lambda layer, inputs, out: messages.append(out))
        out, (_, weights) = layer(X, EDGES, return_attention_weights=True)
        return torch.autograd.grad(out.square().sum(), [weights, *messages])

    assert_close(*map(gradients, pair(kind)))


def test_a_residual_may_be_added_in_place():
    def gradient(layer):
        h = (x := X.clone().requires_grad_()) * 2
        h += layer(h, EDGES, X[EDGES[0]] - 1)
        return torch.autograd.grad(h.square().sum(), x)

    layer = pyg.GINEConv(nn.Linear(W, W))

    assert_close(gradient(fanin.pyg.accelerate(copy.deepcopy(layer))), gradient(layer))


def test_a_replica_runs_its_own_weights():
    replicas = [model.convs[0]._replicate_for_data_parallel() for model in pair(pyg.GCN)]
    for replica in replicas:
        replica.bias = torch.ones(W)

    assert_close(*(replica(X, EDGES) for replica in replicas))


def test_export_runs_pygs_code_and_torchscript_is_refused():
    ours, theirs = pair(pyg.GraphSAGE)

    with pytest.warns(fanin.FaninWarning, match="tracing or transforming"):
        exported = torch.export.export(fanin.pyg.accelerate(ours), (X, EDGES)).module()

    assert_close(exported(X, EDGES), theirs(X, EDGES))
    with pytest.raises(fanin.InvalidArgument, match="restore"):
        torch.jit.script(ours.convs[0])


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_product_of_its_own_is_reported():
    class Product(pyg.MessagePassing):
        def forward(self, x, adj_t):
            return self.propagate(adj_t, x=x)

        def message_and_aggregate(self, adj_t, x):
            return torch.sparse.mm(adj_t, x)

    with pytest.raises(fanin.InvalidArgument, match="multiplies by the sparse matrix itself"):
        fanin.pyg.accelerate(Product(), strict=True)(X, utils.to_torch_csr_tensor(EDGES, size=NODES))


def test_checkpointing_and_second_derivatives():
    def penalty(model):
        x = X.clone().requires_grad_()
        out = torch.utils.checkpoint.checkpoint(model, x, EDGES, use_reentrant=False)
        (slope,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    assert_close(*map(penalty, pair()), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_torch_compile(fullgraph):
    torch.compiler.reset()
    ours, theirs = pair(pyg.GraphSAGE)

    assert_close(torch.compile(ours, backend="eager", fullgraph=fullgraph)(X, EDGES), theirs(X, EDGES))
    assert is_fused(ours) != fullgraph


def test_a_transform_is_left_to_pyg():
    ours, theirs = pair(pyg.GraphSAGE)
    fanin.pyg.accelerate(ours)

    with pytest.warns(fanin.FaninWarning, match="tracing or transforming"):
        assert_close(*(torch.func.grad(lambda x, f=f: f(x, EDGES).sum())(X) for f in (ours, theirs)))


@pytest.fixture
def sorts(monkeypatch):
    """Grows by one for each graph that is made."""
    made, send = [], Client.send

    def counted(client, command):
        made.extend([1] * isinstance(command, commands.CreateGraph))
        return send(client, command)

    monkeypatch.setattr(Client, "send", counted)
    return made


@pytest.mark.parametrize("make", [pyg.GCN, pyg.GAT, pyg.GraphSAGE])
def test_edges_that_repeat_are_sorted_once_and_any_write_is_noticed(sorts, make):
    (ours, theirs), edges = pair(make), EDGES.clone()
    for given in (edges, edges, edges.clone()):
        ours(X, given)
    assert len(sorts) == 1

    edges.numpy()[0, 50] = NODES - 1

    assert_close(ours(X, edges), theirs(X, edges))
    assert len(sorts) == 2


def test_graphs_go_with_their_tensors():
    ours, _ = pair()
    gc.collect()
    before = Client.nearest(None).info()["unnamed_graphs"]

    for shift in range(10):
        ours(X, EDGES.roll(shift, 1)).sum().backward()

    assert Client.nearest(None).info()["unnamed_graphs"] <= before + 1


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: grad * 3)


class Own(pyg.MessagePassing):
    def __init__(self, send):
        super().__init__()
        self.send, self.norm = send, nn.BatchNorm1d(W)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=self.norm(x)) + self.norm.running_mean

    def message(self, x_j, x):
        return self.send(x_j, x)


def through_a_view(x_j, x):
    x_j[:, :2].mul_(2)
    return x_j


def after_a_write(x_j, x):
    x.mul_(2)
    return x_j


def clipped(x_j, x):
    with torch.no_grad():
        x_j.clamp_(-1, 1)
    return x_j


UNTRACEABLE = {
    "cumsum": lambda x_j, x: x_j.cumsum(0),
    "custom autograd Function": lambda x_j, x: Doubled.apply(x_j),
    "x_j.sum() > 0": lambda x_j, x: x_j if x_j.sum() > 0 else -x_j,
    "x_j[0]": lambda x_j, x: x_j - x_j[0],
    "behind autograd's back": clipped,
    "view of it": through_a_view,
    "changed in place": after_a_write,
}


@pytest.mark.parametrize("cause", UNTRACEABLE)
def test_what_cannot_be_traced_is_right_and_reported(cause):
    def make():
        return nn.ModuleDict({"odd": Own(UNTRACEABLE[cause])})

    def call(model, d):
        return plain(model["odd"], d)

    with pytest.warns(fanin.FaninWarning, match="'odd' .Own. is left to PyG") as said:
        (layer,) = fanin.pyg.report(assert_same_as_pyg(make, call))

    assert (layer.name, layer.fused, len(said)) == ("odd", False, 1)
    assert cause in layer.reason and ", line " in layer.reason
    with pytest.raises(fanin.InvalidArgument, match="left to PyG"):
        assert_same_as_pyg(make, call, strict=True)


def test_an_aggregation_with_no_kernel_is_left_to_pyg():
    d = sample()
    d.edge_index = utils.sort_edge_index(d.edge_index, sort_by_row=False)

    with pytest.warns(fanin.FaninWarning, match="left to PyG"):
        assert_same_as_pyg(lambda: pyg.SAGEConv(W, W, "lstm"), plain, d)


def test_bad_input_gets_pygs_own_error_and_the_layer_stays_fused():
    ours, _ = pair(pyg.GraphSAGE)

    with pytest.raises(IndexError, match="larger than 22"):
        ours(X, EDGES + 5)
    with pytest.raises(ValueError, match="integer type"):
        ours(X, EDGES.float())
    with pytest.raises(fanin.InvalidArgument, match="pass a torch module"):
        fanin.pyg.accelerate(len)

    ours(X, EDGES)
    assert is_fused(ours)


def test_small_graphs_that_never_repeat_are_left_to_pyg_until_one_does():
    strict, theirs = pair()
    ours = fanin.pyg.accelerate(copy.deepcopy(theirs))
    for edges in (EDGES.roll(shift, 1) for shift in range(20)):
        assert_close((ours(X, edges), strict(X, edges)), (theirs(X, edges),) * 2)
    assert is_fused(strict) and all("small and new" in layer.reason for layer in fanin.pyg.report(ours))

    large = copy.deepcopy(ours)
    for shift in range(20):
        large(X, EDGES.repeat(1, 2000).roll(shift, 1))
    ours(X, edges)

    assert is_fused(ours) and is_fused(large)
