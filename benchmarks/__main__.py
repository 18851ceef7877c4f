"""Time Fanin's embedded calls beside its peers, in one run, after checking every result."""

import argparse
import dataclasses
import json
import warnings
from pathlib import Path

import torch

import fanin
from benchmarks import attention, harness, operators, peers, typed

SUITES = {"operators": operators.cases, "typed": typed.cases, "attention": attention.cases}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("edge_file", type=Path)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument("--default-allocator", action="store_true", help="let peers pay for fresh pages")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    warnings.filterwarnings("ignore", message=".*(beta state|torch.jit.script).*")
    if not args.default_allocator:
        peers.spare_page_faults()
    torch.manual_seed(0)
    engine = fanin.connect(device=args.device).info()
    device = torch.device(engine["device"])
    setting = {"hardware": engine["hardware"], "graph": args.edge_file.name, **peers.versions()}
    print("; ".join(f"{name}: {value}" for name, value in setting.items()), end="\n\n")

    print("| Case | Fanin, ms | Fastest peer, ms | Ratio | Other peers, ms | Peak MB: Fanin, leanest peer |")
    print("|---" * 6 + "|")
    timings = []
    for case in SUITES[args.suite](args.edge_file, device, args.width):
        if args.only in case.name:
            timings.append(harness.measure(case, device, args.rounds))
            print(_row(timings[-1]), flush=True)
    if args.json:
        args.json.write_text(json.dumps({**setting, "cases": [dataclasses.asdict(t) for t in timings]}, indent=1))


def _row(timing: harness.Timing) -> str:
    ranked = sorted(timing.milliseconds.items(), key=lambda entry: entry[1])
    fastest, *others = [f"{name} {ms:.3g}" for name, ms in ranked if name != "Fanin"]
    ours = f"{timing.milliseconds['Fanin']:.3g} ±{timing.spread['Fanin'] / 2:.0%}"
    leanest = min(peak for name, peak in timing.megabytes.items() if name != "Fanin")
    peaks = f"{timing.megabytes['Fanin']:.0f}, {leanest:.0f}"
    return f"| {timing.name} | {ours} | {fastest} | {timing.speedup:.2f} | {'; '.join(others)} | {peaks} |"


if __name__ == "__main__":
    main()
