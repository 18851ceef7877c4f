"""An NVIDIA GPU as a target."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fanin_kernels import extension, nvrtc
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.target import Functor, Scheduling, Target, Tiling, Work, ceil_div, ceil_power_of_two

# The launch table. These are reasoned starting points: none has been timed on a GPU.
BLOCK_THREADS = 256
ITEM_EDGES = (32, 512)  # the range of an item's size
ITEMS_WANTED = 32768  # enough to fill a large card
SORT_WINDOW = 2048
LOAD_BYTES = 16
SUM_LANES = 8  # per head, so that a sum takes three shuffles
SUM_LANE_BYTES = 64  # of one wide value, before a head takes more lanes than that
NARROW_GROUP = 8  # lanes that share out the edges of a narrow row
BYTES_IN_FLIGHT = 64  # per lane
MAX_UNROLL = 4


class CudaTarget(Target):
    folder = "cuda"
    header_suffix = ".cuh"

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def describe(self) -> str:
        return f"{torch.cuda.get_device_name(self.device)}, {self.architecture()}"

    def architecture(self) -> str:
        return "sm_{}{}".format(*torch.cuda.get_device_capability(self.device))

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def as_operand(self, tensor: Tensor) -> Tensor:
        aligned = tensor.is_contiguous() and tensor.data_ptr() % LOAD_BYTES == 0
        return tensor if aligned else self.copy(tensor)

    def scheduling(self, num_edges: int) -> Scheduling:
        least, most = ITEM_EDGES
        max_edges = min(most, max(least, ceil_power_of_two(ceil_div(num_edges, ITEMS_WANTED))))
        return Scheduling(max_edges, SORT_WINDOW, chunk_cost=2**62)

    def tile(self, functor: Functor) -> Tiling:
        geometry, real_bytes = functor.geometry, 8 if functor.double else 4
        columns, heads = geometry.columns, geometry.head_offsets[:, :, 0].size
        sizes = zip(functor.itemsizes, geometry.operands, strict=True)
        itemsize = max(2, min((size for size, shape in sizes if geometry.is_wide(shape)), default=real_bytes))
        if functor.wide_state > 1:  # a full load of halves would double the registers that hold the state
            itemsize = max(itemsize, real_bytes)
        width = 1 if geometry.rolled else math.gcd(columns, LOAD_BYTES // itemsize)
        row_packs = columns // width

        lanes = min(32, ceil_power_of_two(row_packs))
        if geometry.rolled:
            packs = 1
        elif geometry.sums_columns:
            needed = ceil_power_of_two(ceil_div(columns * real_bytes, SUM_LANE_BYTES))
            lanes = min(lanes, max(SUM_LANES, needed))
            packs = ceil_div(row_packs, lanes)
        else:
            packs = min(ceil_div(row_packs, lanes), max(1, LOAD_BYTES // (width * real_bytes)))
        column_tiles = 1 if geometry.sums_columns else ceil_div(row_packs, lanes * packs)

        edge_lanes = NARROW_GROUP // lanes if lanes * heads <= 2 and functor.walks_edges else 1
        fetched_bytes = max(1, functor.wide_fetches) * packs * width * real_bytes
        unroll = next(n for n in (MAX_UNROLL, 2, 1) if n * fetched_bytes <= BYTES_IN_FLIGHT or n == 1)
        constants = {
            "kLanes": lanes,
            "kEdgeLanes": edge_lanes,
            "kWidth": width,
            "kPacks": packs,
            "kUnroll": unroll,
            "kRolled": geometry.rolled,
            "kTabled": geometry.tabled,
            "kBlockThreads": BLOCK_THREADS,
        }
        state_values = functor.wide_state * packs * width + functor.narrow_state
        return Tiling(constants, 1, column_tiles, state_values * real_bytes, lanes, edge_lanes)

    def grid(self, tiling: Tiling, work: Work, walks_edges: bool) -> tuple[int, ...]:
        threads = work.items * work.head_tiles * tiling.column_lanes * tiling.edge_lanes
        return ceil_div(threads, BLOCK_THREADS), tiling.column_tiles, BLOCK_THREADS

    def launch(
        self,
        kernel: int,
        reads: list[Tensor],
        writes: list[Tensor],
        sizes: list[int],
        scalars: Sequence[float],
        grid: tuple[int, ...],
    ) -> None:
        extension.launch(kernel, self._context, grid, reads + writes, sizes, scalars)

    def image(self, source: str) -> bytes:
        return nvrtc.build_cubin(source, self.architecture()).read_bytes()

    def open_driver(self) -> int:
        return int(extension.ops().open_cuda_device("libcuda.so.1", self.device.index, True))

    @functools.cached_property
    def _context(self) -> int:
        return self.open_driver()

    def _load(self, source: str) -> int:
        image = torch.frombuffer(bytearray(self.image(source)), dtype=torch.uint8)
        try:
            return int(extension.ops().load_cuda_kernel(self._context, image))
        except RuntimeError as error:
            raise KernelUnavailable(f"the CUDA driver did not load a kernel: {error}") from error
