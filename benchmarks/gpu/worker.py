"""The process of one step. `python -m benchmarks.gpu` starts it."""

import argparse
import importlib
import warnings
from pathlib import Path

from benchmarks.gpu import jobs
from benchmarks.gpu.journal import Journal
from benchmarks.results import IDLE_WARNINGS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", help="MODULE:FUNCTION that lists them. A step imports only what it needs")
    parser.add_argument("--journal", type=Path, required=True)
    args = parser.parse_args()
    jobs.log_stacks()
    warnings.filterwarnings("ignore", message=IDLE_WARNINGS)
    journal, (module, _, function) = Journal(args.journal), args.jobs.partition(":")
    jobs.prepare(journal.orders())
    jobs.run_all(list(getattr(importlib.import_module(module), function)(journal.orders())), journal)


if __name__ == "__main__":
    main()
