"""Runs a step's processes to a deadline. One that dies or hangs is started again on the jobs that are left."""

import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.gpu.journal import CRASHED, FAILURES, HUNG, OK, RUNNING, STOPPED, Journal, Orders, Record

ROOT = Path(__file__).parents[2]
OUT_OF_TIME = "TimeoutExpired"
KEPT_LINES = 60
POLL_SECONDS, GRACE_SECONDS = 0.2, 2

# Any line of compute-sanitizer's but its banner, a blank and a clean summary.
_FINDING = re.compile(r"========= (?!COMPUTE-SANITIZER|\w+ SUMMARY: 0 |\s*$)")


@dataclasses.dataclass(frozen=True)
class Part:
    """A process of a step. It is given its journal with `--journal=FOLDER`."""

    name: str
    command: Sequence[str]
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)
    patience: float = 120  # seconds for which a job may write nothing
    lists_passes: bool = True


def has_failed(result: Record) -> bool:
    """Running out of time is no failure."""
    failures = any(job["status"] in FAILURES for job in result["jobs"].values())
    return failures or bool(result["findings"]) or result["status"] not in (0, OUT_OF_TIME, RUNNING, STOPPED)


def run(
    parts: Sequence[Part], orders: Orders, seconds: float, save: Callable[[dict[str, Record]], None]
) -> dict[str, Record]:
    """Run the parts side by side, and return each one's result. `save` is given the results whenever they change."""
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        watches = [_Watch(part, orders, scratch) for part in parts]
        results = {watch.part.name: watch.result for watch in watches}
        stack.callback(save, results)
        for watch in watches:
            stack.callback(watch.stop, STOPPED)
            watch.start()
        save(results)
        while running := [watch for watch in watches if watch.result["status"] == RUNNING]:
            time.sleep(POLL_SECONDS)
            changed = [watch.poll() for watch in running]
            if time.monotonic() > deadline:
                for watch in running:
                    watch.stop(OUT_OF_TIME)
            if any(changed):
                save(results)
    return results


class _Watch:
    def __init__(self, part: Part, orders: Orders, scratch: Path) -> None:
        self.part, self._orders, self._scratch = part, orders, scratch
        self.result: Record = {"status": RUNNING, "seconds": 0, "planned": 0, "jobs": {}, "findings": [], "log": []}
        self._jobs: dict[str, Record] = self.result["jobs"]
        self._fatal_peers: list[list[str]] = []
        self._began, self._process = time.monotonic(), None

    def start(self) -> None:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self._journal, self._log, self._ended = Journal(folder), folder / "log", False
        self._heard, self._known = time.monotonic(), len(self._jobs)
        done = {name: job["status"] for name, job in self._jobs.items()}
        self._journal.give(dataclasses.replace(self._orders, done=done, fatal_peers=self._fatal_peers))
        paths = [*(str(ROOT / each) for each in ("", "clients/python", "service", "kernels")), os.getenv("PYTHONPATH")]
        variables = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONUNBUFFERED": "1"}
        try:
            with self._log.open("w") as log:
                self._process = subprocess.Popen(
                    [*self.part.command, f"--journal={folder}"],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=ROOT,
                    env=os.environ | variables | dict(self.part.variables),
                    process_group=0,
                )
        except OSError as error:
            self.result |= {"status": type(error).__name__, "log": [str(error)]}

    def poll(self) -> bool:
        """Whether the result has changed."""
        status = self._process.poll()  # before the journal, so that none of a dead process's lines is missed
        changed, silence = self._read(), time.monotonic() - self._heard
        if status is None and not ((self._running() or self._ended) and silence > self.part.patience):
            return changed
        self._kill()
        if status is None:
            self._blame(HUNG, f"gave no sign for {self.part.patience:.0f} s")
        else:
            self._blame(CRASHED, f"ended its process, with status {status}")
        if self._ended:
            self.result["status"] = HUNG if status is None else status
        elif len(self._jobs) > self._known:
            self.start()
        else:  # it got nowhere, and would again
            self.result["status"] = status or CRASHED
        return True

    def stop(self, status: str) -> None:
        if self.result["status"] == RUNNING:
            self._kill()
            for name in self._running():
                self._record(name, self._jobs[name] | {"status": STOPPED})
            self.result["status"] = status

    def _running(self) -> list[str]:
        return [name for name, job in self._jobs.items() if job["status"] == RUNNING]

    def _read(self) -> bool:
        lines = list(self._journal.news())
        for line in lines:
            self._heard = time.monotonic()
            if "job" in line:
                self._record(line.pop("job"), line)
            elif "left" in line:
                self.result["planned"] = len(self._jobs) + line["left"]
            else:
                self._ended = True
        self.result["seconds"] = round(time.monotonic() - self._began)
        return bool(lines)

    def _record(self, name: str, job: Record) -> None:
        self._jobs[name] = job
        if job["status"] in (*FAILURES, STOPPED) or (job["status"] != RUNNING and self.part.lists_passes):
            said = job.get("note", "") if job["status"] == OK else f"{job['status']} {job.get('why', '')}"
            print(f"{self.part.name}: {name}: {' '.join(said.split())[:300] or OK}", flush=True)

    def _blame(self, status: str, why: str) -> None:
        """A job whose peer was at fault is left to be run again, without it."""
        for name in self._running():
            if peer := self._jobs.pop(name).get("peer"):
                self._fatal_peers.append([name, peer])
            record = {"status": status, "why": why, "detail": "\n".join(self.result["log"])}
            self._record(f"{name}, the peer {peer}" if peer else name, record)

    def _kill(self) -> None:
        """With its children, which would disturb what is timed next. At SIGTERM, it logs where it was."""
        if self._process:
            # Before the signal, of which the sanitizer would complain too.
            findings = [*self.result["findings"], *filter(_FINDING.match, self._logged())]
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGTERM)
                self._process.wait(GRACE_SECONDS)
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait(GRACE_SECONDS)  # one that is stuck in the driver cannot be waited for
            self._process = None
            self._read()
            self.result |= {"log": self._logged()[-KEPT_LINES:], "findings": findings[:KEPT_LINES]}

    def _logged(self) -> list[str]:
        return self._log.read_text(errors="replace").splitlines()
