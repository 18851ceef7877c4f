"""Runs a step's jobs in turn, and writes down what comes of each."""

import faulthandler
import functools
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.gpu.journal import FAILED, MACHINE, OK, RUNNING, SKIPPED, WRONG, Journal, Orders, Record
from benchmarks.results import Unfit, Wrong

Blame = Callable[[str], None]  # as in `harness.measure`. Any call also shows that the job is alive

MOST_FATAL = 2  # a peer that has ended this many processes is left out of the rest of the step
DETAIL_CHARACTERS = 4000


class Job(NamedTuple):
    name: str
    run: Callable[[Blame], Record]  # may give a `note` of one line, a `timing`, and other `figures`
    needs: str = ""  # a job that must have passed


def machine(orders: Orders) -> Job:
    """Names the hardware and the versions, and fails where there is no card."""

    def run(blame: Blame) -> Record:
        from benchmarks.gpu import device  # inside the job, so that a torch that cannot load is recorded

        facts = device.describe(orders)
        return {"figures": facts, "note": "; ".join(f"{name} {value}" for name, value in facts.items())}

    return Job(MACHINE, run)


def prepare(orders: Orders) -> None:
    """Once in each process that runs jobs or tests."""
    if not orders.tiny:
        from benchmarks.gpu import device

        device.waive_check()


def log_stacks() -> None:
    """At a crash, and when the supervisor stops this process."""
    faulthandler.enable(sys.__stderr__)
    faulthandler.register(signal.SIGTERM, sys.__stderr__, chain=True)


def context_is_broken() -> bool:
    """After a fault in a kernel, every later CUDA call of the process fails."""
    try:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def run_all(jobs: Sequence[Job], journal: Journal) -> None:
    """Exits if the CUDA context breaks, for the supervisor to start another process."""
    orders = journal.orders()
    wanted = {name for job in jobs if re.search(orders.only, job.name) for name in (job.name, job.needs)}
    left = [job for job in [machine(orders), *jobs] if job.name in {MACHINE, *wanted} and job.name not in orders.done]
    journal.write(left=len(left))
    statuses = dict(orders.done)
    for job in left:
        if statuses.get(MACHINE, OK) != OK:
            break
        if job.needs and statuses[job.needs] != OK:
            record = {"status": SKIPPED, "why": f"it needs {job.needs!r}"}
        else:
            record = attempt(job, journal, orders)
        journal.write(job=job.name, **record)
        statuses[job.name] = record["status"]
        if record["status"] != OK and context_is_broken():
            sys.exit("The CUDA context is broken.")
    journal.write(ended=True)


def attempt(job: Job, journal: Journal, orders: Orders) -> Record:
    """The job's status, with its figures or the reason that it has none."""
    blamed = [""]
    blame, began = functools.partial(_blame, job.name, journal, orders, blamed), time.monotonic()
    blame("")
    try:
        record = {"status": OK, **job.run(blame)}
    except Unfit as error:
        record = {"status": SKIPPED, "why": str(error)}
    except Wrong as error:
        record = {"status": WRONG, "why": str(error)}
    except Exception as error:
        if blamed[0] and context_is_broken():
            raise  # the supervisor has the job run again without that peer
        why, detail = f"{type(error).__name__}: {error}", traceback.format_exc()
        record = {"status": FAILED, "why": why[:400], "detail": detail[-DETAIL_CHARACTERS:]}
    return record | {"seconds": round(time.monotonic() - began, 1)}


def _blame(job: str, journal: Journal, orders: Orders, blamed: list[str], peer: str) -> None:
    ended = [name for name, fatal in orders.fatal_peers if fatal == peer]
    if job in ended or len(ended) >= MOST_FATAL:
        raise Unfit("it crashed or hung")
    blamed[0] = peer
    journal.write(job=job, status=RUNNING, peer=peer)
