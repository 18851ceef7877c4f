"""The choices behind every CUDA launch. `python -m benchmarks.sweep` times the alternatives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LaunchTable:
    # The schedule.
    least_item_edges: int = 32
    most_item_edges: int = 512
    items_wanted: int = 32768  # enough to fill a large card
    sort_window: int = 2048
    merge_fan_in: int = 32
    cluster_from_cache: float = 0.64  # of the card's L2: with more scattered reads, rows are visited by community
    cluster_from_bytes: int = 0  # if it is given, in place of that share
    cluster_from_degree: int = 16  # shorter rows gain little, and their own reads and writes become scattered
    device_structure_from: int = 2**14  # ids that are on the device; fewer are sorted sooner on the host
    host_structure_below: int = 2**22  # ids that are on the host; sorting them there spares a wait for the device

    # Stages.
    block_threads: int = 256
    min_blocks: int = 4  # per multiprocessor, where that spills no register
    lane_bytes: int = 16  # of one wide value
    least_lanes: int = 4
    tile_lanes: int = 32
    sum_lanes: int = 8  # per head, so that a sum takes three shuffles
    sum_lane_bytes: int = 64  # of one wide value, before a head takes more lanes than that
    edges_per_lane: int = 16  # in a mean item, before more lanes share them out
    narrow_edges_per_lane: int = 4  # the same, where one or two lanes hold a row
    bytes_in_flight: int = 64  # per lane
    max_unroll: int = 4
    shares_from: int = 4
    whole_batches: bool = True
    streams_rows: bool = True
    streams_edges: bool = False
    streams_indices: bool = True

    # Typed matrix products.
    product_columns: int = 128  # of the widest tile
    product_slab: int = 16
    product_blocks: int = 2
    outer_items_wanted: int = 512
