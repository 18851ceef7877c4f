"""An NVIDIA GPU as a target."""

import functools
import math
from collections.abc import Hashable, Iterable, Sequence

import torch
from torch import Tensor

from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.targets import transfers
from fanin_kernels.targets.card import Card
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_kernels.targets.streams import Streams
from fanin_kernels.targets.target import (
    NO_CHUNKS,
    Functor,
    Placed,
    Scheduling,
    Target,
    Tiling,
    Work,
    ceil_div,
    ceil_power_of_two,
    floor_power_of_two,
)
from fanin_kernels.toolchain import extension, nvrtc

LOAD_BYTES = 16
WARP = 32
UNCOUNTED_BYTES = 2**28  # what no limit counts: cuBLAS's workspaces, CUDA graphs and the allocator's rounding
_OUT_OF_MEMORY = "CUDA error 2 "


class CudaTarget(Target):
    folder = "cuda"
    header_suffix = ".cuh"
    card: Card

    def __init__(self, device: torch.device, table: LaunchTable | None = None, card: Card | None = None) -> None:
        super().__init__()
        self.device = device
        self.table = table = table or LaunchTable()
        self.card = card or Card(device)
        self.merge_fan_in = table.merge_fan_in
        self.cluster_from_bytes = table.cluster_from_bytes or int(table.cluster_from_cache * self.card.cache_bytes())
        self.cluster_from_degree = table.cluster_from_degree
        self._streams: Streams | None = None

    def describe(self) -> str:
        return f"{self.card.name()}, {self.architecture()}"

    def architecture(self) -> str:
        return self.card.architecture()

    def open_streams(self, builders: int) -> Streams:
        """For a service. From now on, what is stored is made safe for all of them."""
        self._streams = self._streams or Streams(self.card, builders)
        return self._streams

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return self.card.empty(shape, dtype)

    def holds(self, tensor: Tensor) -> bool:
        return self.card.holds(tensor)

    def put(self, tensor: Tensor) -> Tensor:
        return transfers.upload(self.card, tensor)

    def send(self, tensors: Iterable[Tensor], into: Tensor | None = None) -> Placed:
        return transfers.Parcel(self.card, tensors, into)

    def fetch(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return transfers.download(self.card, tensors, bool(self._streams and self._streams.may_sleep()))

    def share(self, tensors: Iterable[Tensor]) -> None:
        if self._streams:
            self._streams.share(tensors)

    def limit_memory(self, nbytes: int) -> None:
        self.card.limit_memory(nbytes + UNCOUNTED_BYTES)

    def stream(self) -> Hashable:
        return self.card.current_stream() if self._streams else None

    def as_operand(self, tensor: Tensor) -> Tensor:
        aligned = tensor.is_contiguous() and tensor.data_ptr() % LOAD_BYTES == 0
        return tensor if aligned else self.copy(tensor)

    def builds_structure(self, count: int) -> bool:
        return count >= self.table.device_structure_from

    def plans_on_host(self, count: int) -> bool:
        return count < self.table.host_structure_below or not self.builds_structure(count)

    def can_wait(self) -> bool:
        return not self.card.is_capturing()

    def available(self) -> int:
        return self.card.available()

    def scheduling(self, num_edges: int) -> Scheduling:
        table = self.table
        wanted = 0 if self.is_steady else ceil_power_of_two(ceil_div(num_edges, table.items_wanted))
        return Scheduling(min(table.most_item_edges, max(table.least_item_edges, wanted)), table.sort_window, NO_CHUNKS)

    def tile(self, functor: Functor) -> Tiling:
        table, geometry, real_bytes = self.table, functor.geometry, 8 if functor.double else 4
        columns, heads = geometry.columns, geometry.head_offsets[:, :, 0].size
        sizes = zip(functor.itemsizes, geometry.operands, strict=True)
        itemsize = max(2, min((size for size, shape in sizes if geometry.is_wide(shape)), default=real_bytes))
        if functor.wide_state > 1:  # a full load of halves would double the registers that hold the state
            itemsize = max(itemsize, real_bytes)
        width = 1 if geometry.rolled else math.gcd(columns, LOAD_BYTES // itemsize)
        row_packs, packs = columns // width, max(1, table.lane_bytes // (width * real_bytes))

        lanes = min(WARP, ceil_power_of_two(row_packs))
        if geometry.rolled:
            packs = 1
        elif geometry.sums_columns:
            needed = ceil_power_of_two(ceil_div(columns * real_bytes, table.sum_lane_bytes))
            lanes = min(lanes, max(table.sum_lanes, needed))
            packs = ceil_div(row_packs, lanes)
        else:
            lanes = min(lanes, table.tile_lanes, max(table.least_lanes, ceil_power_of_two(ceil_div(row_packs, packs))))
            packs = min(packs, ceil_div(row_packs, lanes))
        column_tiles = 1 if geometry.sums_columns else ceil_div(row_packs, lanes * packs)
        whole_packs = (row_packs - (column_tiles - 1) * lanes * packs) // lanes

        most_edge_lanes = max(1, WARP // ceil_power_of_two(lanes * heads)) if functor.walks_edges else 1
        shares = lanes >= table.shares_from
        fetched_bytes = max(1, functor.wide_fetches) * packs * width * real_bytes
        unroll = floor_power_of_two(max(1, min(table.max_unroll, table.bytes_in_flight // fetched_bytes)))
        constants = {
            "kLanes": lanes,
            "kWidth": width,
            "kPacks": packs,
            "kWholePacks": 0 if geometry.rolled else whole_packs,
            "kUnroll": min(unroll, lanes) if shares else unroll,
            "kWholeBatches": table.whole_batches,
            "kSharesEdges": shares,
            "kSumsLanes": geometry.sums_columns and lanes > 1,
            "kSpreads": most_edge_lanes > 1,
            "kOneHead": heads == 1,
            "kRolled": geometry.rolled,
            "kTabled": geometry.tabled,
            "kStreamsRows": table.streams_rows,
            "kStreamsEdges": table.streams_edges,
            "kStreamsIndices": table.streams_indices,
            "kMergeFanIn": table.merge_fan_in,
            "kBlockThreads": table.block_threads,
            "kMinBlocks": table.min_blocks,
        }
        state_values = functor.wide_state * packs * width + functor.narrow_state
        return Tiling(constants, 1, column_tiles, state_values * real_bytes, lanes, most_edge_lanes)

    def edge_lanes(self, tiling: Tiling, mean_edges: float) -> int:
        each = self.table.narrow_edges_per_lane if tiling.column_lanes <= 2 else self.table.edges_per_lane
        if self.is_steady:
            return 1
        return min(tiling.most_edge_lanes, ceil_power_of_two(max(1, math.ceil(mean_edges / each))))

    def grid(self, tiling: Tiling, work: Work, walks_edges: bool) -> tuple[int, ...]:
        threads = work.items * work.head_tiles * tiling.column_lanes * work.edge_lanes
        return ceil_div(threads, self.table.block_threads), tiling.column_tiles, self.table.block_threads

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
            try:
                return int(extension.ops().load_cuda_kernel(self._context, image))
            except RuntimeError as error:
                if _OUT_OF_MEMORY not in str(error):
                    raise
                self.card.free_cache()  # the driver cannot use what torch holds in reserve
                return int(extension.ops().load_cuda_kernel(self._context, image))
        except RuntimeError as error:
            raise KernelUnavailable(f"the CUDA driver did not load a kernel: {error}") from error
