"""A batch of 1,024 seeds with fanouts 25 and 10 and its features, from Fanin's loaders, DGL's sampler and pyg-lib.

python -m benchmarks.sampling [--pyg-python PATH]

pyg-lib is not on PyPI, and is built for one release of torch. So each contestant has a process of its own, and PATH is
the Python of an environment that has pyg-lib and PyG.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks import graphs
from benchmarks.sampling_contestants import KINDS

OURS = "fanin.dataloading", "fanin.pyg"
PAUSE = 0.3  # seconds, for which the last contestant's OpenMP threads may go on spinning


def save_graph(path: Path, scale: float) -> str:
    _, src, dst, count = graphs.load("products", torch.device("cpu"), scale)
    np.savez(path, src=src.numpy(), dst=dst.numpy(), count=count)
    return f"{count:,} nodes and {len(src):,} edges"


def contest(path: Path, kind: str, pythons: dict[str, str], rounds: int) -> dict[str, tuple[float, float, float]]:
    """Each contestant's median milliseconds, nodes and edges for a batch. They take turns."""
    with contextlib.ExitStack() as stack:
        running = {}
        for name, python in pythons.items():
            command = [python, "-m", "benchmarks.sampling_contestants", name, kind, path, str(torch.get_num_threads())]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            running[name] = stack.enter_context(subprocess.Popen(command, **pipes))
            if running[name].stdout.readline() != "ready\n":
                raise RuntimeError(f"{name} failed on the {kind} graph")
        found: dict[str, list[list[float]]] = {name: [] for name in running}
        for _ in range(rounds):
            for name, process in running.items():
                time.sleep(PAUSE)
                print(file=process.stdin)
                found[name].append(list(map(float, process.stdout.readline().split())))
    return {name: tuple(map(statistics.median, zip(*each, strict=True))) for name, each in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pyg-python", metavar="PATH")
    parser.add_argument("--scale", type=float, default=1 / 50, help="of ogbn-products; ten times this is run too")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    pythons = dict.fromkeys([*OURS, "DGL"], sys.executable)
    pythons |= {"pyg-lib": options.pyg_python} if options.pyg_python else {}
    for scale in (options.scale, 10 * options.scale):
        with tempfile.TemporaryDirectory() as folder:
            print(f"\nOn {save_graph(path := Path(folder) / 'graph.npz', scale)}:\n")
            print("| Graph | Contestant | ms | Nodes | Edges | Times as fast as the faster peer |\n" + "|---" * 6 + "|")
            for kind in options.kinds:
                entered = {
                    name: x for name, x in pythons.items() if (name, kind) != ("DGL", "timed")
                }  # it has no times
                found = contest(path, kind, entered, options.rounds)
                best = min((each[0] for name, each in found.items() if name not in OURS), default=np.nan)
                for name, (ms, nodes, edges) in found.items():
                    print(f"| {kind} | {name} | {ms:.1f} | {nodes:,.0f} | {edges:,.0f} | {best / ms:.2f} |", flush=True)


if __name__ == "__main__":
    main()
