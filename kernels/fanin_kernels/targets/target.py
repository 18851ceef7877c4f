"""A device, and the way to compile and launch kernels for it."""

import copy
import functools
import math
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from fanin_kernels import host_memory
from fanin_kernels.targets.card import Card
from fanin_kernels.targets.geometry import Geometry

NO_CHUNKS = 2**62

Cached = TypeVar("Cached")
Placed = Callable[[Tensor], Tensor]  # from a tensor that was sent to a device, to its twin there


class Scheduling(NamedTuple):
    """The arguments of `schedule_rows` in csrc/extension/schedule.h."""

    max_edges: int
    window: int
    chunk_cost: int


@dataclass(frozen=True)
class Functor:
    """Generated code for the stage skeleton, with what a target must know to tile it."""

    source: str
    geometry: Geometry
    double: bool  # computes in float64
    itemsizes: tuple[int, ...]  # of each operand
    wide_fetches: int  # per edge
    wide_state: int  # Values that the reductions hold
    narrow_state: int
    walks_edges: bool
    needs_edge_ids: bool  # for more than reading its operands
    emits_after_reducing: bool
    is_plain_softmax: bool  # from its one read to its one write


@dataclass(frozen=True)
class Tiling:
    """A functor's width class on one device."""

    constants: Mapping[str, int | bool]
    heads_per_tile: int
    column_tiles: int
    state_bytes: int  # of one thread's partial result
    column_lanes: int = 1  # CUDA threads that share out a tile's columns
    most_edge_lanes: int = 1  # sets of those that may share out its edges


class Work(NamedTuple):
    """The size of one launch of a stage."""

    items: int
    chunks: int
    head_tiles: int
    edge_lanes: int = 1


class Target(ABC):
    device: torch.device
    card: Card | None = None  # if its memory is not the host's
    folder: str  # in csrc
    header_suffix: str
    merge_fan_in = 32
    is_steady = False
    most_kernels: float = math.inf  # that stay loaded when no plan holds them
    runs_kernels = True  # or else it only stores, and sorts edges only when they are searched
    # Rows are visited by community from this many bytes of scattered reads, if their mean degree is this high.
    cluster_from_bytes: int
    cluster_from_degree: int
    reorders_after_walks = 3  # of one relation. Most orders cost more than a walk saves
    rescheduling: Scheduling | None = None  # of reordered rows, where their edges are copied in that order too
    by_length_from_edges: float = math.inf  # unless its schedules sort rows by length from the start
    copies_from_edges = 2**15  # from here, a stored field is worth a copy in walking order
    groups_from_edges: float = 2**15  # see grouping.py in the compiler
    leans_firmly_from_edges: float = math.inf  # see Leaning in the fuser
    sweeps_from_edges: float = math.inf  # see softmax_sweep.py
    samples_from_seeds = 256  # from here, a GPU draws a batch itself, which takes it a few waits for each hop
    sweeps_from_degree = 24  # shorter rows are walked as quickly

    def __init__(self) -> None:
        self._captured: dict[int, object] = {}
        self._kernels: dict[str, int] = {}
        self._locks: weakref.WeakValueDictionary[str, threading.RLock] = weakref.WeakValueDictionary()
        self._listing = threading.Lock()

    def kernel(self, source: str) -> int:
        """A handle on the compiled `source`, which is loaded while that is held. Threads may compile at once."""
        if (kernel := self._kernels.get(source)) is not None:
            return kernel
        with self._listing:
            loading = self._locks.setdefault(source, threading.RLock())
        with loading:
            if (kernel := self._kernels.get(source)) is None:
                kernel = self._load(source)
                with self._listing:
                    self._kernels[source] = kernel
                    if len(self._kernels) > self.most_kernels:
                        del self._kernels[next(iter(self._kernels))]
        return kernel

    @functools.cached_property
    def steady(self) -> "Target":
        """The same device, scheduled so that the bits of a row's result depend on that row's edges alone."""
        twin = copy.copy(self)
        twin.is_steady, twin.sweeps_from_edges, twin.groups_from_edges = True, math.inf, math.inf
        return twin

    def can_compile(self) -> bool:
        """Or else it runs only the kernels that are in the cache."""
        return True

    def translation_unit(self, skeleton: str, double: bool, constants: Mapping[str, int | bool]) -> str:
        lines = [f"using Real = {'double' if double else 'float'};"]
        lines += [f"constexpr {type(v).__name__} {name} = {str(v).lower()};" for name, v in constants.items()]
        include = f'#include "{self.folder}/{skeleton}{self.header_suffix}"'
        return "\n".join(["namespace fanin {", *lines, "}", include, ""])

    def holds(self, tensor: Tensor) -> bool:
        return tensor.device == self.device

    def put(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.device == self.device else tensor.to(self.device)

    def send(self, tensors: Iterable[Tensor], into: Tensor | None = None) -> Placed:
        """`put` for several tensors: to a GPU in one copy, into a new buffer or the given one."""
        return self.put

    def fetch(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The tensors on the host. A GPU is waited for once."""
        return [x.cpu() for x in tensors]

    def share(self, tensors: Iterable[Tensor]) -> None:  # noqa: B027
        """Comes before new tensors are stored where other requests, on other streams, will find them."""

    def captured(self, cached: Cached) -> Cached:
        """Something from a cache, which must outlast its place there if a caller's CUDA graph now points to it."""
        if not self.can_wait():
            self._captured[id(cached)] = cached
        return cached

    def limit_memory(self, nbytes: int) -> None:  # noqa: B027
        """For a process that is Fanin's alone: have the allocator keep to the limit that the engine counts by."""

    def stream(self) -> Hashable:
        """The current one, in a service. Whatever is cached without `share` is cached for one stream."""
        return None

    def as_operand(self, tensor: Tensor) -> Tensor:
        """The tensor, laid out as kernels need it."""
        return tensor if tensor.is_contiguous() else self.copy(tensor)

    def copy(self, tensor: Tensor) -> Tensor:
        return self.empty(tensor.shape, tensor.dtype).copy_(tensor)

    def copy_of(self, tensor: Tensor) -> Tensor:
        """A private one on the device, of a tensor that lies anywhere."""
        return self.put(tensor) if self.card and not self.holds(tensor) else self.copy(self.put(tensor))

    def builds_structure(self, count: int) -> bool:
        """Whether this many ids that are on the device are checked and sorted there, rather than by the host."""
        return False

    def plans_on_host(self, count: int) -> bool:
        """Whether this many ids that are on the host stay there until they are sorted, and go up with the result."""
        return False

    def can_wait(self) -> bool:
        """Whether the host may wait for the device just now."""
        return True

    def edge_lanes(self, tiling: Tiling, mean_edges: float) -> int:
        return 1

    def available(self) -> int:
        """Bytes that are free on the device."""
        return host_memory.available()

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor: ...

    @abstractmethod
    def scheduling(self, num_edges: int) -> Scheduling: ...

    @abstractmethod
    def tile(self, functor: Functor) -> Tiling: ...

    @abstractmethod
    def grid(self, tiling: Tiling, work: Work, walks_edges: bool) -> tuple[int, ...]:
        """The last arguments of `launch` for a stage."""

    @abstractmethod
    def launch(
        self,
        kernel: int,
        reads: list[Tensor],
        writes: list[Tensor],
        sizes: list[int],
        scalars: Sequence[float],
        grid: tuple[int, ...],
    ) -> None: ...

    @abstractmethod
    def _load(self, source: str) -> int: ...


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def floor_power_of_two(n: int) -> int:
    return 1 << (n.bit_length() - 1)


def ceil_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()
