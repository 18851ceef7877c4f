"""A varied set of small cases, for compute-sanitizer to watch. Each also checks its own results."""

from collections.abc import Callable

import torch

from fanin import Client
from fanin_kernels.cuda import CudaTarget
from fanin_kernels.launch_table import LaunchTable
from fanin_service.engine import Engine
from tests import properties, test_structure


def on_the_gpu(table: LaunchTable) -> CudaTarget:
    return CudaTarget(torch.device("cuda", 0), table)


def main(target: Callable[[LaunchTable], CudaTarget] = on_the_gpu) -> None:
    client = Client(Engine(target(LaunchTable())))
    cases = [*properties.CASES[1::5], *((properties.typed_products, seed) for seed in (1, 3, 7))]
    for check, seed in cases:
        check(client, seed)
    test_structure.test_visiting_rows_by_community_changes_no_bit_and_is_counted(target)
    print(f"{len(cases) + 1} cases passed")


if __name__ == "__main__":
    main()
