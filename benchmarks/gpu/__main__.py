"""Test and time Fanin on a GPU, from a bare checkout, in steps that are each stopped within eight minutes.

The results are saved as they come, with tables beside them. Those of other steps in the same file are kept. The
status is 1 if anything was wrong, failed or crashed, and otherwise 3 if a step ran out of time.
"""

import argparse
import contextlib
import json
import math
import re
import signal
import sys
import time
import traceback
from pathlib import Path

from benchmarks.gpu import steps, summary, supervisor
from benchmarks.gpu.journal import Orders, Record
from benchmarks.results import save

FAILED, UNFINISHED = 1, 3


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file to write")
    parser.add_argument("edge_files", type=Path, nargs="*", help="benchmarked as well as the generated graphs")
    parser.add_argument("--steps", nargs="+", choices=[*steps.SECONDS, *steps.GROUPS], default=list(steps.SECONDS))
    parser.add_argument("--minutes", type=float, default=math.inf, help="for all the steps together")
    parser.add_argument("--only", default="", help="run the cases and tests whose names match this pattern")
    parser.add_argument("--tests", nargs="+", default=(), metavar="PATH", help="look for the tests here alone")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses, at a tiny size")
    args = parser.parse_args()
    if not args.minutes > 0:
        parser.error("--minutes must be positive")
    if args.results.suffix in (".md", ".png"):
        parser.error("the tables or the plot would overwrite the results; give a name that ends in .json")
    try:
        re.compile(args.only)
    except re.error as error:
        parser.error(f"--only is not a pattern: {error}")
    if args.device == "cpu" and earlier(args.results, "cuda"):
        parser.error(f"{args.results} holds a GPU's results, which a rehearsal would replace; give another name")
    return args


def earlier(path: Path, device: str) -> dict[str, Record]:
    """The results in the file, unless they would put a rehearsal's figures beside a GPU's."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return {name: each for name, each in json.loads(path.read_text()).items() if each.get("device") == device}
    return {}


def main() -> int:
    args = parse()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # or the step would outlive this process
    orders = Orders(args.device, [str(path.resolve()) for path in args.edge_files], args.only)
    results, ours = earlier(args.results, args.device), {}
    waiting, deadline = steps.in_order(args.steps), time.monotonic() + 60 * args.minutes
    args.results.parent.mkdir(parents=True, exist_ok=True)

    def keep(news: dict[str, Record]) -> None:
        results.update({name: {"device": args.device, **result} for name, result in news.items()})
        save(results, args.results)
        try:
            summary.write_tables(results, args.results)
        except Exception:  # they can be made again from the results, which cannot
            traceback.print_exc()

    for position, step in enumerate(waiting):
        parts = steps.parts(step, orders, [str(Path(path).absolute()) for path in args.tests])
        seconds = steps.seconds_for(waiting[position:], deadline - time.monotonic())
        if seconds <= 0:  # so an earlier run's results for it stay
            print(f"No time is left for {', '.join(waiting[position:])}.")
            break
        ours |= (news := supervisor.run(parts, orders, seconds, keep))
        print(*(f"{name}: {summary.outcome(result)}" for name, result in news.items()), sep="\n", flush=True)
    print(f"\n{summary.overview(results)}", flush=True)
    summary.write_plot(results, args.results)
    if any(map(supervisor.has_failed, ours.values())):
        return FAILED
    return UNFINISHED if seconds <= 0 or any(result["status"] != 0 for result in ours.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
