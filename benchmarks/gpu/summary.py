"""The tables of a run's results, however far it got."""

from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.gpu.journal import FAILURES, MACHINE, OK, RUNNING, STOPPED, Record
from benchmarks.gpu.steps import GROUPS
from benchmarks.gpu.supervisor import OUT_OF_TIME, has_failed

Results = dict[str, Record]  # by process

REHEARSAL = "A rehearsal on the CPU, at a tiny size. **None of this is a GPU's figure.**"
NAMED_FAILURES = 5  # of each process, in the overview

_ENDINGS = {0: "finished", OUT_OF_TIME: "ran out of time", RUNNING: "was still running", STOPPED: "was stopped"}


def outcome(result: Record) -> str:
    """In one line."""
    counts = Counter(job["status"] for job in result["jobs"].values())
    counts["not reached"] = result["planned"] - counts.total()
    counts["lines from the sanitizer"] = len(result["findings"])
    ending = _ENDINGS.get(result["status"], f"ended with status {result['status']}")
    tally = ", ".join(f"{count} {status}" for status, count in counts.items() if count > 0)
    return f"{'FAILED, and ' * has_failed(result)}{ending} after {result['seconds']} s: {tally or 'nothing ran'}"


def overview(results: Results) -> str:
    """Short enough for the end of a log."""
    lines = [REHEARSAL, ""] if any(result["device"] == "cpu" for result in results.values()) else []
    lines.append(report.heading(["Step", "Hardware", "Outcome"]))
    lines += [report.line([name, _hardware(result), outcome(result)]) for name, result in results.items()]
    lines.append("")
    for name, result in results.items():
        failures = [_reason(job, record) for job, record in result["jobs"].items() if record["status"] in FAILURES]
        reasons = [*result["findings"], *failures] or (result["log"][-1:] if has_failed(result) else [])
        lines += [f"- {name}: {reason[:200]}" for reason in reasons[:NAMED_FAILURES]]
    if (figures := _merged(results))["cases"]:
        met = sum(any("torch.compile" in peer for peer in case["milliseconds"]) for case in figures["cases"])
        caveat = (
            f"torch.compile was a peer in {met} of {len(figures['cases'])} cases. In the rest, it may be the fastest."
        )
        lines += ["", report.summary(figures), "", caveat]
    return "\n".join(lines)


def write_tables(results: Results, path: Path) -> None:
    """As Markdown, beside `path`."""
    sections = [overview(results), *(_section(name, result) for name, result in results.items())]
    path.with_suffix(".md").write_text("\n\n".join(sections) + "\n")


def write_plot(results: Results, path: Path) -> None:
    """Beside `path`."""
    report.plot(_merged(results), path)


def _hardware(result: Record) -> str:
    return result["jobs"].get(MACHINE, {}).get("figures", {}).get("hardware", "")


def _reason(name: str, job: Record) -> str:
    return " ".join(f"{name}: {job['status']} {job.get('why', '')}".split())


def _merged(results: Results) -> dict[str, Any]:
    """As `python -m benchmarks` saves them. A case that has since met `torch.compile` counts once, beside it."""
    timed = [results[step] for step in GROUPS["benchmark"] if step in results]
    cases = {name: job["timing"] for result in timed for name, job in result["jobs"].items() if "timing" in job}
    return {
        "device": timed[0]["device"] if timed else "",
        "hardware": ", ".join(sorted({*map(_hardware, timed)})),
        "graphs": dict.fromkeys(case["graph"] for case in cases.values()),
        "cases": list(cases.values()),
    }


def _section(name: str, result: Record) -> str:
    jobs = result["jobs"]
    notes = [f"- {job}: {each['note']}" for job, each in jobs.items() if "note" in each and "timing" not in each]
    notes += [f"- {_reason(job, each)}" for job, each in jobs.items() if each["status"] not in (OK, *FAILURES)]
    blocks = [f"## {name}", outcome(result), "\n".join(notes)]
    if timed := [job for job in jobs.values() if "timing" in job]:
        blocks.append(report.case_tables([job["timing"] for job in timed], timed[0]["copy_rate"]))
    for job, each in jobs.items():
        if each["status"] in FAILURES:
            blocks += [f"**{_reason(job, each)}**", _quoted(each.get("detail", ""))]
    blocks.append(_quoted("\n".join(result["findings"])))
    if result["status"] != 0:
        blocks.append(_quoted("\n".join(result["log"])))
    return "\n\n".join(filter(None, blocks))


def _quoted(text: str) -> str:
    return f"```text\n{text}\n```" if text else ""
