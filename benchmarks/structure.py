"""Making graphs: sorting an edge list, and multiplying two sparse matrices."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import Case, Entry
from benchmarks.workload import Grouped, Plan, Workload
from fanin import ops

MOST_PATHS = 2 * 10**8  # through the square of a graph


def plans(widths: list[int], device: torch.device) -> Iterator[Plan]:
    """Neither case has a width."""
    yield Plan("building", _building)
    yield Plan(
        "csrmm", _square, lambda work: int((work.degrees.long() * work.by_src.offsets.diff()).sum()) <= MOST_PATHS
    )


def _times(rows: Tensor, columns: Tensor, values: Tensor | float, x: Tensor) -> Tensor:
    """A matrix is checked by what it does to a random vector."""
    return torch.zeros_like(x).index_add_(0, rows, values * x.index_select(0, columns))


def _expanded(offsets: Any) -> Tensor:
    return torch.repeat_interleave(torch.as_tensor(offsets).diff())


def _building(work: Workload) -> Case:
    """Fanin also checks and copies the ids, and schedules the rows. On a GPU it builds CSR too."""
    ends, count, x = (work.src32, work.dst32), work.num_nodes, work.random(work.num_nodes).double()

    def entry(call: Callable[[], Any]) -> Entry:
        return Entry(call, lambda csc: _times(_expanded(csc[0]), torch.as_tensor(csc[1]), 1, x))

    def by_sorting() -> tuple[Tensor, Tensor, Tensor]:
        dst, order = work.dst32.sort(stable=True)
        return torch._convert_indices_from_coo_to_csr(dst, count, out_int32=True), work.src32[order], order

    def by_scipy() -> tuple[Any, Any]:
        csc = coo_array((ids, [end.numpy() for end in ends]), (count, count)).tocsc()
        return csc.indptr, csc.indices

    peers = {"torch.sort": lambda: entry(by_sorting)}
    if not work.on_gpu:
        from scipy.sparse import coo_array

        ids = torch.arange(work.num_edges, dtype=torch.int32).numpy()
        peers["SciPy"] = lambda: entry(by_scipy)
    if work.dgl:
        peers["DGL"] = lambda: entry(lambda: work.dgl.graph(ends, num_nodes=count).adj_tensors("csc"))
    ours = Entry(lambda: work.client.create_graph(ends, num_nodes=count), lambda g: ops.copy_u_sum(g, x))
    return Case("Building CSC from an edge list", "building", _times(work.dst, work.src, 1, x), ours, peers)


def _square(work: Workload) -> Case:
    rows: Grouped = work.by_src
    w, x = work.random(work.num_edges), work.random(work.num_nodes).double()
    matrix = rows.matrix(w[rows.order], work.num_nodes)

    def entry(call: Callable[[], Any], parts: Callable[[Any], tuple[Any, ...]]) -> Entry:
        return Entry(call, lambda result: _times(*map(torch.as_tensor, parts(result)), x))

    def of_graph(result: Any) -> tuple[Any, ...]:
        return *result[0].edges(), result[1]

    def of_torch(c: Tensor) -> tuple[Any, ...]:
        return _expanded(c.crow_indices()), c.col_indices(), c.values()

    peers = {
        "cuSPARSE, through torch" if work.on_gpu else "torch.sparse": lambda: entry(lambda: matrix @ matrix, of_torch)
    }
    if not work.on_gpu:
        from scipy.sparse import csr_array

        theirs = csr_array((matrix.values().numpy(), rows.neighbours.numpy(), rows.offsets.numpy()), matrix.shape)
        peers["SciPy"] = lambda: entry(lambda: theirs @ theirs, lambda c: (_expanded(c.indptr), c.indices, c.data))
    expected = _times(work.src, work.dst, w, _times(work.src, work.dst, w, x))
    return Case("csrmm", "csrmm", expected, entry(lambda: ops.csrmm(work.graph, w, work.graph, w), of_graph), peers)
