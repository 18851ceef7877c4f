"""A varied set of small cases, for compute-sanitizer to watch. Each also checks its own results."""

import functools
from collections.abc import Callable, Iterator

from benchmarks.gpu.device import target_of
from benchmarks.gpu.jobs import Blame, Job
from benchmarks.gpu.journal import Orders, Record
from fanin import Client
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_service.engine import Engine
from tests.support import properties, structure


def jobs(orders: Orders) -> Iterator[Job]:
    """In a rehearsal, the emulator's own check of addresses watches a few."""
    target = functools.partial(target_of, orders)
    client = functools.cache(lambda: Client(Engine(target(LaunchTable()))))

    def by_community(blame: Blame) -> Record:
        structure.check_order_by_community(target(structure.ON_DEVICE))
        return {}

    def case(check: Callable[[Client, int], None], seed: int, blame: Blame) -> Record:
        check(client(), seed)
        return {}

    yield Job("rows by community", by_community)
    chosen = [*properties.CASES[1::5], *((properties.typed_products, seed) for seed in (1, 3, 7))]
    by_seed = sorted(dict.fromkeys(chosen), key=lambda each: each[1])  # so that every kind comes early
    for check, seed in by_seed[:2] if orders.tiny else by_seed:
        yield Job(f"{check.__name__}, seed {seed}", functools.partial(case, check, seed))
