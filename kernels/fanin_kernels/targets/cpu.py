"""The CPU as a target."""

import ctypes
import platform
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fanin_kernels import host_memory
from fanin_kernels.targets.target import Functor, Scheduling, Target, Tiling, Work, ceil_div, floor_power_of_two
from fanin_kernels.toolchain import cache, extension, host_compiler


class InstructionSet(NamedTuple):
    vector_bytes: int
    flags: tuple[str, ...]


_AVX2 = ("-mavx2", "-mfma", "-mf16c", "-mprfchw")
INSTRUCTION_SETS = {
    "baseline": InstructionSet(16, ()),  # SSE2 or NEON
    "avx2": InstructionSet(32, _AVX2),
    "avx512": InstructionSet(64, (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq")),
}

# Contraction is off so that an expression has one value in every kernel; sums call mul_add themselves.
_FLAGS = ("-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-exceptions", "-Wno-psabi")

# The launch table.
SCHEDULING = Scheduling(max_edges=256, window=1, chunk_cost=4096)  # short items also keep float32 sums accurate
RESCHEDULING = Scheduling(SCHEDULING.max_edges, window=1024, chunk_cost=2**13)  # the same cuts, and so the same bits
LARGE_FROM_EDGES = 2**15  # from here, a second schedule wins back its cost
PANEL_PACKS = 8  # vectors in a tile of one head, if there are several or it has much state
TILE_PACKS = 16  # vectors in any tile
PREFETCH_BYTES, PREFETCH_EDGES = 2**14, (16, 96)  # on their way at once, and the range of edges that may hold them
CLUSTER_FROM_BYTES, CLUSTER_FROM_DEGREE = 2**23, 2
STREAM_FROM_BYTES = 2**23  # results this large are written past the cache


def host_instruction_set() -> str:
    capability = torch.backends.cpu.get_cpu_capability().lower()
    return capability if capability in INSTRUCTION_SETS else "baseline"


class _LoadedKernel(int):
    """The address of a library's kernel. The library is unloaded with this object."""

    _library: ctypes.c_void_p
    _unload = ctypes.CDLL(None).dlclose

    def __new__(cls, path: str) -> "_LoadedKernel":
        library = ctypes.CDLL(path)
        kernel = super().__new__(cls, ctypes.cast(library["fanin_kernel"], ctypes.c_void_p).value or 0)
        kernel._library = ctypes.c_void_p(library._handle)
        return kernel

    def __del__(self) -> None:
        self._unload(self._library)


class CpuTarget(Target):
    device = torch.device("cpu")
    folder = "cpu"
    header_suffix = ".h"
    cluster_from_bytes, cluster_from_degree = CLUSTER_FROM_BYTES, CLUSTER_FROM_DEGREE
    reorders_after_walks = 8  # more than a sampled block has, forward and backward
    rescheduling = RESCHEDULING
    by_length_from_edges = sweeps_from_edges = LARGE_FROM_EDGES
    leans_firmly_from_edges = 2**22
    most_kernels = 128

    def __init__(self, instruction_set: InstructionSet | None = None) -> None:
        super().__init__()
        self.instruction_set = instruction_set or INSTRUCTION_SETS[host_instruction_set()]

    def describe(self) -> str:
        return f"{platform.machine()} CPU, {host_instruction_set()}, {torch.get_num_threads()} threads"

    def can_compile(self) -> bool:
        return host_compiler.is_present()

    def put(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.is_cpu else tensor.cpu()

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return host_memory.empty(shape, dtype)

    def scheduling(self, num_edges: int) -> Scheduling:
        return SCHEDULING

    def lanes(self, double: bool) -> int:
        return max(4, self.instruction_set.vector_bytes // (8 if double else 4))

    def tile(self, functor: Functor) -> Tiling:
        geometry, most_lanes = functor.geometry, self.lanes(functor.double)
        columns = geometry.columns
        width = 1 if geometry.tabled else min(most_lanes, floor_power_of_two(columns))
        panel = TILE_PACKS if functor.wide_state <= 1 and not geometry.head_axes else PANEL_PACKS
        column_tiles = 1 if geometry.sums_columns else ceil_div(columns, width * panel)
        packs = 1 if geometry.rolled else ceil_div(columns, width * column_tiles)

        run = geometry.head_offsets.shape[1]
        most_heads = 1 if geometry.rolled else max(1, min(most_lanes, TILE_PACKS // packs))
        heads = ceil_div(run, ceil_div(run, most_heads))
        least_lanes = min(8, most_lanes) if functor.is_plain_softmax else 4
        lanes = next(count for count in (4, 8, 16) if count >= max(width, heads, least_lanes))
        state_values = functor.wide_state * heads * packs + functor.narrow_state
        fetched = max(1, functor.wide_fetches) * heads * packs * width * functor.itemsizes[0]
        constants = {
            "kLanes": lanes,
            "kWidth": width,
            "kPacks": packs,
            "kHeads": heads,
            "kRagged": column_tiles == 1 and columns % width != 0,
            "kWholeRow": not geometry.head_axes and columns == packs * width and not geometry.rolled,
            "kRolled": geometry.rolled,
            "kTabled": geometry.tabled,
            "kMergeFanIn": self.merge_fan_in,
            "kMaxItemEdges": SCHEDULING.max_edges,
            "kPrefetchDistance": min(max(PREFETCH_BYTES // fetched, PREFETCH_EDGES[0]), PREFETCH_EDGES[1]),
            "kStreamFromBytes": STREAM_FROM_BYTES,
        }
        return Tiling(constants, heads, column_tiles, state_values * lanes * (8 if functor.double else 4))

    def grid(self, tiling: Tiling, work: Work, walks_edges: bool) -> tuple[int, ...]:
        return (work.chunks * (work.head_tiles * tiling.column_tiles if walks_edges else 1),)

    def launch(
        self,
        kernel: int,
        reads: list[Tensor],
        writes: list[Tensor],
        sizes: list[int],
        scalars: Sequence[float],
        grid: tuple[int, ...],
    ) -> None:
        extension.launch(kernel, 0, grid, reads + writes, sizes, scalars)

    def build(self, source: str) -> str:
        flags = [*_FLAGS, *self.instruction_set.flags, "-nostdlib", "-lm", "-lc", "-lgcc"]
        headers = cache.sources_digest(cache.CSRC, "common", "cpu")
        return str(host_compiler.build_library(source, flags, headers, [f"-I{cache.CSRC}"]))

    def _load(self, source: str) -> int:
        return cache.load(lambda: self.build(source), _LoadedKernel)
