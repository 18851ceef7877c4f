"""Time Fanin's embedded calls beside its peers, in one run, after checking every result."""

import argparse
import functools
import gc
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import fanin
from benchmarks import cusparse, graphs, harness, molecules, ordering, peers, report, suites, typed
from benchmarks.results import IDLE_WARNINGS, Timing, Unfit, Wrong, save
from benchmarks.workload import Workload

SUITES = [*suites.ON_GRAPHS, "typed", "molecules"]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("graphs", nargs="*", help=f"edge files, or by default all of {', '.join(graphs.GENERATED)}")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--widths", nargs="+", type=int, default=suites.WIDTHS)
    parser.add_argument("--only", default="", help="run the cases whose names match this pattern")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scale", type=float, help="of generated graphs; by default 1 on a GPU, and less on the CPU")
    parser.add_argument("--rounds", type=int, default=suites.ROUNDS)
    parser.add_argument("--default-allocator", action="store_true", help="let peers pay for fresh pages")
    parser.add_argument("--no-compile", action="store_true", help="leave out the peers that need torch.compile")
    parser.add_argument("--json", type=Path, help="write the figures here, and a table and a plot beside it")
    return parser.parse_args()


def main() -> int:
    args = parse()
    warnings.filterwarnings("ignore", message=IDLE_WARNINGS)
    engine = fanin.connect(device=args.device).info()
    device, names = torch.device(engine["device"]), args.graphs or graphs.GENERATED
    results: dict[str, Any] = {"device": device.type, "hardware": engine["hardware"], **peers.versions()}
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif not args.default_allocator:
        peers.spare_page_faults()
    results["copy_rate"] = harness.copy_rate(device)
    results |= {"cusparse": cusparse.version()} if device.type == "cuda" else {}
    print("; ".join(f"{name}: {value}" for name, value in results.items()), end="\n\n")
    print(report.heading(report.CASE_HEADING))
    results |= {"graphs": {}, "cases": [], "not_run": []}
    wrong = []

    def run(name: str, measure: Callable[[], Timing]) -> None:
        try:
            timing = measure()
        except (Unfit, Wrong, torch.OutOfMemoryError, fanin.ResourceExhausted) as error:
            results["not_run"].append(f"{name}: {str(error)[:400]}")
            print(results["not_run"][-1], flush=True)
            wrong.append(isinstance(error, Wrong))
        else:
            print(report.case_line(timing, results["copy_rate"]), flush=True)
            results["cases"].append(vars(timing))
        if args.json:
            save(results, args.json)

    if "typed" in args.suites:
        rows = round(typed.ROWS[device.type] * (args.scale or 1))
        for case, build in typed.cases(device, rows, args.widths).items():
            if re.search(args.only, case):
                run(f"{typed.GRAPH}: {case}", functools.partial(typed.measure, build, rows, device, args.rounds))
    if "molecules" in args.suites:
        for case, build in molecules.cases(device, not args.no_compile).items():
            if re.search(args.only, case):
                run(f"{molecules.GRAPH}: {case}", functools.partial(molecules.measure, build, device, args.rounds))
    plans = suites.plans([suite for suite in args.suites if suite in suites.ON_GRAPHS], args.widths, device)
    plans = [plan for plan in plans if re.search(args.only, plan.name.removesuffix(", bfloat16"))]
    for name in names if plans else ():
        work = Workload(graphs.load(name, device, args.scale), compiles=not args.no_compile)
        results["graphs"][work.name] = {"nodes": work.num_nodes, "edges": work.num_edges}
        results["graphs"][work.name]["clustering_ms"] = ordering.clustering_ms(work)
        if work.compiles:
            print(f"Compiled {len(list(suites.warm_compiler(work, plans)))} functions for the peers.", flush=True)
        for plan in plans:
            run(f"{work.name}: {plan.name}", functools.partial(suites.measure, plan, work, args.rounds))
        del work
        gc.collect()

    print(f"\n{report.summary(results)}")
    if args.json:
        save(results, args.json)
        report.write(results, args.json)
    return int(any(wrong))


if __name__ == "__main__":
    sys.exit(main())
