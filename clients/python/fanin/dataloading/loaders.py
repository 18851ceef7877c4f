"""The loaders, which are torch's own with a way to make a batch."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import data
from torch.utils._pytree import tree_map_only
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from fanin import arrays
from fanin.dataloading.samplers import NeighborSampler, Sampler
from fanin.errors import InvalidArgument, quote
from fanin.graphs import host_graph
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.interop.dgl_rules import as_dgl_graph
from fanin.protocol import descriptions, drawing, times
from fanin.sampling.samples import positions_of, require_forkable
from fanin.transforms.batching import batch

_SEEDS = 2**62
_END = object()


class _Task(NamedTuple):
    rows: np.ndarray  # among the loader's indices
    seed: int


class _Epochs:
    """Each pass gives the tasks of a new epoch. Under DDP, every rank gets as many, and all shuffle alike."""

    def __init__(
        self, count: int, size: int, shuffle: bool, drop_last: bool, ddp_seed: int | None, generator: Any
    ) -> None:
        self._count, self._size, self._shuffle, self._drop_last = count, size, shuffle, drop_last
        self._ddp_seed, self._generator, self.epoch = ddp_seed, generator, 0
        self._rank, self._ranks = (0, 1) if ddp_seed is None else _place_in_group()
        self._share = count // self._ranks if drop_last else -(-count // self._ranks)

    def __len__(self) -> int:
        return self._share // self._size if self._drop_last else -(-self._share // self._size)

    def __iter__(self) -> Iterator[_Task]:
        if self._generator is None and drawing.seeded:
            own = drawing.seed_of(None) % _SEEDS
        else:
            own = int(torch.randint(_SEEDS, (), generator=self._generator, device="cpu"))
        common = np.random.default_rng([own] if self._ddp_seed is None else [self._ddp_seed % _SEEDS, self.epoch])
        self.epoch += 1
        order = common.permutation(self._count) if self._shuffle else np.arange(self._count)
        rows = np.resize(order, self._share * self._ranks)[self._rank :: self._ranks]
        for i, seed in enumerate(np.random.default_rng([own, self._rank]).integers(_SEEDS, size=len(self)).tolist()):
            yield _Task(rows[i * self._size : (i + 1) * self._size], seed)


class _Batches(data.Dataset[Any]):
    def __init__(
        self, g: Graph, sampler: Any, indices: dict[Any, np.ndarray], as_of: dict[Any, np.ndarray] | None
    ) -> None:
        self.graph, self.sampler, self._indices, self.as_of = g, sampler, indices, as_of

    def __len__(self) -> int:
        return sum(map(len, self._indices.values()))

    def __getitem__(self, task: _Task) -> Any:
        chosen, start = dict[Any, np.ndarray](), 0
        for key, ids in self._indices.items():
            rows = task.rows[(task.rows >= start) & (task.rows < start + len(ids))] - start
            chosen |= {key: rows} if len(rows) else {}
            start += len(ids)
        seeds = {key: torch.from_numpy(self._indices[key][rows]) for key, rows in chosen.items()}
        as_of = self.as_of and {key: self.as_of[key][rows] for key, rows in chosen.items()}
        with _drawing_from(task.seed):
            return self.sampler.sample(
                self.graph, seeds.get(None, seeds), **({"as_of": as_of.get(None, as_of)} if as_of else {})
            )


class DataLoader(data.DataLoader[Any]):
    """Batches of sampled blocks. Each pass over it shuffles and samples anew, and follows `torch.manual_seed`.

    The batches are the same with any number of workers. For a graph on a service, each takes one request and needs only
    the read key, and its blocks are in this process.

    Args:
        graph: Any graph, embedded or on a service.
        indices: The seed nodes or a mask of them; or edge ids, for a sampler of edges. With several types, a dict.
        graph_sampler: Such as a `NeighborSampler`.
        device: Where the batches go. By default, where the graph's edges come back.
        use_ddp: Whether each rank of `torch.distributed` gets its own share of `indices`, in as many batches.
        ddp_seed: Chooses how the ranks shuffle, with the number of the epoch.
        batch_size: How many of `indices` a batch has.
        drop_last: Whether to leave out a last batch that is smaller.
        shuffle: Whether to take `indices` in a new order in each epoch.
        use_prefetch_thread: Whether a thread draws the next batch meanwhile. By default, for a graph on a service.
        use_alternate_streams: With `pin_prefetcher`, `use_uva` and `gpu_cache`, has no effect.
        as_of: A time for each of `indices`, in the same form. Only edges from before its own time are drawn for each.
        **kwargs: Those of torch's `DataLoader`, such as `num_workers`.

    Examples:
        >>> g, sampler = fanin.graph(([0, 0, 1], [1, 2, 2])), fanin.dataloading.NeighborSampler([5, 5])
        >>> for inputs, outputs, blocks in fanin.dataloading.DataLoader(g, [1, 2], sampler, batch_size=2):
        ...     print(inputs, outputs)
        tensor([1, 2, 0]) tensor([1, 2])
    """

    def __init__(
        self,
        graph: Graph,
        indices: Any,
        graph_sampler: Any,
        device: Any = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        batch_size: int = 1,
        drop_last: bool = False,
        shuffle: bool = False,
        use_prefetch_thread: bool | None = None,
        use_alternate_streams: bool | None = None,
        pin_prefetcher: bool | None = None,
        use_uva: bool = False,
        gpu_cache: Any = None,
        *,
        as_of: Any = None,
        **kwargs: Any,
    ) -> None:
        if not arrays.as_count(batch_size, "DataLoader: 'batch_size'"):
            raise InvalidArgument("DataLoader: 'batch_size' is 0; pass 1 or more")
        self.graph, self.indices, self.graph_sampler = (
            require_graph("DataLoader", "graph", graph),
            indices,
            graph_sampler,
        )
        self.device = arrays.torch_device(device or graph.torch_device or "cpu")
        require_forkable(graph, has_workers := bool(kwargs.get("num_workers")))
        self._prefetches = bool(
            graph.client.url and not has_workers if use_prefetch_thread is None else use_prefetch_thread
        )
        seeds = {key: _checked(graph, graph_sampler, key, ids) for key, ids in _by_type(indices).items()}
        moments = None if as_of is None else _times_of(graph, _by_type(as_of), seeds)
        # A service's batch is made where it is wanted, unless a worker makes it.
        home = self.device if graph.client.url and not has_workers else graph.torch_device or "cpu"
        self._batches = _Batches(graph.to(home), graph_sampler, seeds, moments)
        shuffling = ddp_seed if use_ddp else None, kwargs.get("generator")
        self._epochs = _Epochs(len(self._batches), batch_size, shuffle, drop_last, *shuffling)
        super().__init__(self._batches, None, sampler=self._epochs, collate_fn=_as_it_is, **kwargs)

    def set_epoch(self, epoch: int) -> None:
        """Say that the next pass is the `epoch`th, from 0, as when resuming under DDP. Otherwise it counts them itself.

        Examples:
            >>> g, sampler = fanin.graph(([0], [1])), fanin.dataloading.NeighborSampler([5])
            >>> fanin.dataloading.DataLoader(g, [1], sampler).set_epoch(3)
        """
        self._epochs.epoch = epoch

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if isinstance(self.graph_sampler, Sampler):
            with _drawing_from(0):
                self.graph_sampler._prepare(self._batches.graph, self._batches.as_of is not None)
        batches = map(self._placed, super().__iter__())
        return _ahead(batches) if self._prefetches else batches

    def _placed(self, made: Any) -> Any:
        def place(x: Tensor | Graph) -> Tensor | Graph:
            if isinstance(x, Tensor) or (x.torch_device or self.device) == self.device:
                return x.to(self.device)
            return as_dgl_graph(host_graph.read(x), self.device)  # its edges must be on that device's engine too

        return tree_map_only((Tensor, Graph), place, made)


class GraphDataLoader(data.DataLoader[Any]):
    """Batches of a data set of small graphs. The graphs in its items are joined by `fanin.batch`.

    Args:
        dataset: Its items are graphs; or tuples or dicts of graphs, tensors and numbers.
        collate_fn: Makes a batch of a list of items, in place of that.
        use_ddp: Whether each rank of `torch.distributed` gets its own share of the items.
        ddp_seed: Chooses how the ranks shuffle, with the number of the epoch.
        **kwargs: Those of torch's `DataLoader`, such as `batch_size` and `shuffle`.

    Examples:
        >>> items = [(fanin.graph(([0], [1])), 0.5), (fanin.graph(([0, 1], [2, 2])), 2.0)]
        >>> graphs, labels = next(iter(fanin.dataloading.GraphDataLoader(items, batch_size=2)))
        >>> graphs.batch_num_nodes(), labels
        (tensor([2, 3]), tensor([0.5000, 2.0000], dtype=torch.float64))
    """

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[..., Any] | None = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        self._shares: data.DistributedSampler[Any] | None = None
        if use_ddp:
            rank, ranks = _place_in_group()
            shuffle, drop_last = bool(kwargs.pop("shuffle", False)), kwargs.get("drop_last", False)
            kwargs["sampler"] = self._shares = data.DistributedSampler(
                dataset, ranks, rank, shuffle, ddp_seed, drop_last
            )
        self._epoch = 0
        super().__init__(dataset, collate_fn=collate_fn or _batched, **kwargs)

    def set_epoch(self, epoch: int) -> None:
        """Say that the next pass is the `epoch`th, from 0, as when resuming under DDP. Otherwise it counts them itself.

        Examples:
            >>> fanin.dataloading.GraphDataLoader([fanin.graph(([0], [1]))]).set_epoch(3)
        """
        self._epoch = epoch

    def __iter__(self) -> Any:
        if self._shares:
            self._shares.set_epoch(self._epoch)
        self._epoch += 1
        return super().__iter__()


def _place_in_group() -> tuple[int, int]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise InvalidArgument("'use_ddp' needs a group of processes; call torch.distributed.init_process_group first")
    return torch.distributed.get_rank(), torch.distributed.get_world_size()


@contextlib.contextmanager
def _drawing_from(seed: int) -> Iterator[None]:
    token = drawing.generator.set(torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        drawing.generator.reset(token)


def _ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """The first is drawn here, since that draws the epoch's seed from the caller's generator."""
    with ThreadPoolExecutor(1, thread_name_prefix="fanin-prefetch") as thread:
        made = next(batches, _END)
        while made is not _END:
            coming = thread.submit(next, batches, _END)
            yield made
            made = coming.result()


def _by_type(given: Any) -> Mapping[Any, Any]:
    return given if isinstance(given, Mapping) else {None: given}


def _checked(g: Graph, sampler: Any, key: Any, ids: Any) -> np.ndarray:
    """Positions or edge ids. Those for a sampler of the caller's own may be anything, and are left as they are."""
    if isinstance(sampler, NeighborSampler):
        return positions_of(g, ids, g.types.node(key), "DataLoader: 'indices'").astype(np.int64)
    found = arrays.to_numpy(arrays.as_array(ids, "DataLoader: 'indices'"))
    return np.flatnonzero(found) if found.dtype == bool else found


def _times_of(g: Graph, given: Mapping[Any, Any], seeds: Mapping[Any, np.ndarray]) -> dict[Any, np.ndarray]:
    unit = descriptions.time_unit(g.describe())
    found = {key: times.instants(each, unit, "DataLoader: 'as_of'") for key, each in given.items()}
    if found.keys() != seeds.keys() or any(found[key].shape not in ((), ids.shape) for key, ids in seeds.items()):
        shapes = quote({key: each.shape for key, each in found.items()})
        raise InvalidArgument(f"DataLoader: 'as_of' has the shapes {shapes}; pass a time for each of 'indices'")
    return {key: np.broadcast_to(found[key], ids.shape) for key, ids in seeds.items()}


def _as_it_is(made: Any) -> Any:
    return made


def _batched(items: Sequence[Any]) -> Any:
    return collate(items, collate_fn_map={Graph: lambda graphs, **_: batch(list(graphs)), **default_collate_fn_map})
