"""What only a real GPU can show: streams, its allocator, and sizes past 32 bits."""

import threading

import numpy as np
import pytest
import torch

import fanin
from fanin import ops
from fanin_kernels.targets.devices import gpu_count, select_target
from tests.support import comparisons

pytestmark = pytest.mark.skipif(not gpu_count(), reason="there is no GPU")

A_LONG_WAIT = 200_000_000  # cycles


@pytest.fixture
def gpu():
    with fanin.connect(device="cuda") as client:
        yield client
    torch.cuda.empty_cache()


def needs_gigabytes(count):
    if torch.cuda.mem_get_info()[0] < count * 2**30:
        pytest.skip(f"the GPU has less than {count} GB free")


def random_edges(nodes, edges, skew=1):
    return tuple((nodes * torch.rand(2, edges, device="cuda", dtype=torch.float64) ** skew).long())


def plain_sum(edges, x):
    return torch.zeros_like(x).index_add_(0, edges[1], x[edges[0]])


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return torch.randint(-3, 4, shape, device="cuda").float()


def test_kernels_run_on_the_callers_stream(gpu):
    edges, x, late = random_edges(5000, 100_000, 3), torch.zeros(5000, 32, device="cuda"), whole_numbers(5000, 32)
    g, stream = gpu.create_graph(edges, num_nodes=5000), torch.cuda.Stream()
    ops.copy_u_sum(g, x)
    torch.cuda.synchronize()

    with torch.cuda.stream(stream):
        torch.cuda._sleep(A_LONG_WAIT)
        out = ops.copy_u_sum(g, x.copy_(late))
    stream.synchronize()

    assert torch.equal(out, plain_sum(edges, late))


def test_torch_sees_no_wait_in_a_sampled_step(gpu):
    from fanin.nn import SAGEConv

    g, layer = gpu.create_graph(random_edges(5000, 100_000), num_nodes=5000), SAGEConv(16, 8, "mean").cuda()
    g.ndata["x"] = whole_numbers(5000, 16)

    def step():
        flow = g.node_flow(np.arange(64), [5])
        flow.copy_from_parent()
        layer(flow.blocks[0], flow.layers[0].data["x"]).sum().backward()
        return flow.layers[0].data["x"], flow.layer_parent_nid(0), *g.edges()

    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        rows, nodes, *edges = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")

    assert all(x.is_cuda for x in (rows, *edges))
    assert torch.equal(rows, g.fetch(g.ndata["x"])[0][nodes])


def test_the_allocator_keeps_to_a_memory_limit(gpu):
    target = select_target("cuda")
    torch.cuda.empty_cache()
    target.limit_memory(torch.cuda.memory_reserved() + 2**26)
    try:
        assert target.empty([2**26], torch.uint8).is_cuda
        with pytest.raises(torch.OutOfMemoryError):
            target.empty([2**29], torch.uint8)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_new_thread_can_launch(gpu):
    edges, x, outs = random_edges(50, 500), whole_numbers(50, 8), []
    g = gpu.create_graph(edges, num_nodes=50)

    thread = threading.Thread(target=lambda: outs.append(ops.copy_u_sum(g, x)))
    thread.start(), thread.join()

    assert torch.equal(outs[0], plain_sum(edges, x))


def test_calls_can_be_replayed_as_a_cuda_graph(gpu):
    edges, x = random_edges(100_000, 2_000_000, 3), whole_numbers(100_000, 128)
    g, captured = gpu.create_graph(edges, num_nodes=100_000), torch.cuda.CUDAGraph()
    ops.copy_u_sum(g, x)
    with torch.cuda.graph(captured):
        outs = [ops.copy_u_sum(g, x) for _ in range(4)]  # among them the walk that would find communities

    x.copy_(whole_numbers(100_000, 128))
    captured.replay()

    assert torch.equal(outs[-1], plain_sum(edges, x))


def test_edge_data_past_32_bits_is_addressed(gpu):
    needs_gigabytes(24)
    nodes, width = 50_000, 256
    edges, x = random_edges(nodes, 2**32 // width + 1000), whole_numbers(nodes, width).half()
    g = gpu.create_graph(edges, num_nodes=nodes)

    messages = ops.u_add_v(g, x, x)
    totals = ops.copy_e_sum(g, messages)

    src, dst = (ids[-2000:] for ids in edges)
    assert torch.equal(messages[-2000:], x[src] + x[dst])
    assert torch.equal(
        totals[:, -1], x.new_zeros(nodes).float().index_add_(0, edges[1], messages[:, -1].float()).half()
    )


def test_typed_rows_past_32_bits_are_addressed(gpu):
    needs_gigabytes(24)
    rows, b = 2**31 // 64 + 1000, whole_numbers(2, 64, 16).requires_grad_()
    a = torch.zeros(rows, 64, device="cuda")
    a[-500:] = whole_numbers(500, 64)

    out = ops.segment_mm(a, b, [rows - 500, 500], client=gpu)
    out.sum().backward()

    assert torch.equal(out[-500:], a[-500:] @ b[1])
    assert torch.equal(b.grad[1, :, 0], a[-500:].sum(0))


def test_a_giant_hub_is_merged_through_every_level(gpu):
    count = 20_000_000
    src, x = torch.arange(count, device="cuda") % 1000, whole_numbers(1000, 4).clamp(-1, 1)
    g, scores = gpu.create_graph((src, torch.zeros_like(src))), torch.randn(count, device="cuda")

    best, _, winner = ops.copy_e_max(g, scores, return_arg=True)

    assert torch.equal(ops.copy_u_sum(g, x)[0], x.sum(0) * (count // 1000))
    assert (best[0], winner[0]) == (scores.max(), scores.argmax())
    torch.testing.assert_close(ops.edge_softmax(g, scores), scores.double().softmax(0).float(), rtol=1e-4, atol=0)


def test_ten_gigabytes_of_messages_are_never_held(gpu):
    edges = torch.randint(10_000, [10**7], device="cuda"), torch.arange(10**7, device="cuda") % 10_000
    g, x, w = gpu.create_graph(edges), torch.ones(10_000, 256, device="cuda"), torch.full([10**7], 0.5, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()

    out = ops.u_mul_e_sum(g, x, w)

    assert out.min() == out.max() == 500
    assert torch.cuda.max_memory_allocated() - before < 10**8


def test_training_has_the_same_bits_before_and_after_rows_are_clustered(gpu):
    g, x = (
        gpu.create_graph(random_edges(200_000, 4_000_000, 3), num_nodes=200_000),
        torch.randn(200_000, 16, device="cuda"),
    )
    from fanin.nn import GATConv

    layer = GATConv(16, 16, 8, allow_zero_in_degree=True).cuda()

    def step():
        out = layer(g, x)
        return out, *torch.autograd.grad(out.square().sum(), list(layer.parameters()))

    first = step()

    assert all(torch.equal(a, b) for _ in range(10) for a, b in zip(first, step(), strict=True))


def test_a_deleted_graph_gives_all_its_memory_back(gpu):
    edges, x = random_edges(200_000, 4_000_000, 3), torch.randn(200_000, 64, device="cuda")

    def use_a_graph():
        g = gpu.create_graph(edges, num_nodes=200_000)
        for _ in range(4):
            ops.copy_u_sum(g, x)
        g.delete()

    use_a_graph()
    before = torch.cuda.memory_allocated()
    use_a_graph()

    assert torch.cuda.memory_allocated() <= before


def test_a_misaligned_view_and_a_tensor_on_the_host_are_taken(gpu):
    edges, x = random_edges(50, 500), whole_numbers(50 * 8 + 1)[1:].view(50, 8)
    g = gpu.create_graph(edges, num_nodes=50)

    assert torch.equal(ops.copy_u_sum(g, x), plain_sum(edges, x))
    assert torch.equal(ops.copy_u_sum(g, x.cpu()), plain_sum(edges, x).cpu())


def test_workers_on_nccl_give_what_one_device_does():
    edges, num_nodes = comparisons.social_edges(np.random.default_rng(0))
    with fanin.connect(device="cuda", workers=torch.cuda.device_count()) as client:
        g, whole = (client.create_graph(edges, num_nodes=num_nodes) for _ in range(2))
        g.distribute(g.partition(torch.cuda.device_count()))

        for compute in comparisons.ALL:
            comparisons.assert_same(compute, g, whole)
