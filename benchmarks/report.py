"""Tables and a plot of the figures. `python -m benchmarks.report FILE.json` makes them again."""

import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.results import OURS, Timing

SUMS, STORED_WEIGHTS = "Sum and mean", "Sum weighted by a stored field"
NEW_WEIGHTS, NEW_WEIGHTS_FREE = "New weights, with peers charged", "New weights, with peers' order free"
SOFTMAX_REORDERED, SOFTMAX = "Edge softmax, on a reordered graph", "Edge softmax, with peers charged"
SOFTMAX_FREE = "Edge softmax, with peers' order free"

# The geometric mean of the speed-up over each case's fastest peer that Fanin aims for: on the CPU, and on a GPU.
TARGETS = {
    **{f"An epoch of {model}": (1.5, 1.5) for model in ("GCN", "GraphSAGE", "R-GCN", "GAT")},
    "A step on molecules": (1.3, 1.3),
    "Batching small graphs": (1.5, 1.5),
    "Making a small graph": (1, 1),
    **dict.fromkeys((SUMS, STORED_WEIGHTS, NEW_WEIGHTS), (1.3, 1.2)),
    "Max and min": (2, 2.5),
    "Dot": (3, 1.5),
    **dict.fromkeys((SOFTMAX_REORDERED, SOFTMAX), (6, 3)),
    "GAT aggregation, forward": (12, 4),
    "GAT aggregation, forward and backward": (8, 3),
    **dict.fromkeys(("Segment reduce", "segment_mm", "gather_mm", "csrmm"), (1.2, 1.2)),
    "Building CSC from an edge list": (1.5, 1.2),
}
LEAST_RATIO, FROM_EDGES = 0.95, 100_000  # smaller graphs time the call and not the work, and are left out of means

CASE_HEADING = [
    "Graph",
    "Case",
    "Fanin, ms",
    "Fastest peer, ms",
    "Ratio",
    "Cold on the device, ms: both",
    "Share of copy rate",
    "Peak MB: both",
    "First call, ms",
]
ABSENT_HEADING = ["Graph", "Case", "Dtype", "Peer left out", "Why"]


def line(cells: Sequence[Any]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def heading(cells: Sequence[str]) -> str:
    return line(cells) + "\n" + "|---" * len(cells) + "|"


def case_line(timing: Timing, copy_rate: float) -> str:
    ours, peer = timing.milliseconds[OURS], timing.fastest_peer
    return line(
        [
            timing.graph,
            timing.name + ("" if timing.dtype == "float32" else f", {timing.dtype}"),
            f"{ours:.3g} ±{timing.spread[OURS] / 2:.0%}",
            f"{peer} {timing.milliseconds[peer]:.3g}",
            f"{timing.speedup:.2f}",
            ", ".join(f"{ms:.3g}" for ms in timing.cold_device_ms.values()),
            f"{1e3 * timing.least_bytes / ours / copy_rate:.0%}" if timing.least_bytes else "",
            ", ".join(f"{megabytes:.0f}" for megabytes in timing.megabytes.values()),
            f"{timing.first_call_ms[OURS]:.3g}",
        ]
    )


def _rows(results: dict[str, Any]) -> dict[str, list[Timing]]:
    rows: dict[str, list[Timing]] = defaultdict(list, {row: [] for row in TARGETS})
    for timing in (Timing(**case) for case in results["cases"]):
        rows[timing.row + ("" if timing.dtype == "float32" else f", in {timing.dtype}")].append(timing)
    return {row: timings for row, timings in rows.items() if timings}


def summary(results: dict[str, Any]) -> str:
    def mean(ratios: list[float]) -> str:
        return f"{geometric_mean(ratios):.2f}" if ratios else ""

    graphs = list(results["graphs"])
    lines = [heading(["Work", "Target", "Measured", "Device time only", "Least", f"Under {LEAST_RATIO}", *graphs])]
    for row, timings in _rows(results).items():
        counted = [timing for timing in timings if timing.edges >= FROM_EDGES]
        cold = [list(timing.cold_device_ms.values()) for timing in counted if len(timing.cold_device_ms) == 2]
        cells = [
            row,
            TARGETS[row][results["device"] != "cpu"] if row in TARGETS else "",
            mean([timing.speedup for timing in counted]),
            mean([theirs / ours for ours, theirs in cold]),
            mean(sorted(timing.speedup for timing in counted)[:1]),
            f"{sum(timing.speedup < LEAST_RATIO for timing in counted)} of {len(counted)}",
            *(mean([timing.speedup for timing in timings if timing.graph == graph]) for graph in graphs),
        ]
        lines.append(line(cells))
    return "\n".join([*lines, *_overheads(results)])


def _overheads(results: dict[str, Any]) -> list[str]:
    """On a small graph and narrow rows, a call's time is nearly all overhead."""
    timings = [Timing(**case) for case in results["cases"] if case["edges"] < FROM_EDGES]
    lines = [
        line([t.graph, t.name, *(f"{1e3 * t.milliseconds[name]:.0f}" for name in (OURS, "DGL"))])
        for t in timings
        if t.name.endswith("width 1") and "DGL" in t.milliseconds
    ]
    return ["", heading(["Graph", "Call", "Fanin, µs", "DGL, µs"]), *lines] if lines else []


def case_tables(cases: Sequence[dict[str, Any]], copy_rate: float) -> str:
    """Every case, and then the peers that were left out."""
    absent = [
        line([case["graph"], case["name"], case["dtype"], peer, " ".join(why.split())])
        for case in cases
        for peer, why in case["left_out"].items()
    ]
    lines = [heading(CASE_HEADING), *(case_line(Timing(**case), copy_rate) for case in cases)]
    return "\n".join([*lines, *(["", heading(ABSENT_HEADING), *absent] if absent else [])])


def write(results: dict[str, Any], path: Path) -> None:
    """Beside `path`: the tables as Markdown, and the plot."""
    plans = [line([name, *(f"{x:,.0f}" for x in graph.values())]) for name, graph in results["graphs"].items()]
    tables = [summary(results), "", heading(["Graph", "Nodes", "Edges", "Finding communities, ms"]), *plans]
    tables += ["", case_tables(results["cases"], results["copy_rate"]), ""]
    tables += [f"- Not run on {' '.join(why.split())}" for why in results.get("not_run", ())]
    path.with_suffix(".md").write_text("\n".join(tables))
    plot(results, path)


def plot(results: dict[str, Any], path: Path) -> None:
    """Beside `path`, if matplotlib is installed and there is a case with a target."""
    if not (rows := {row: timings for row, timings in _rows(results).items() if row in TARGETS}):
        return
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        return
    rows = {row: [t for t in timings if t.edges >= FROM_EDGES] or timings for row, timings in rows.items()}
    figure = Figure((9, 1.5 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    graphs = list(dict.fromkeys(timing.graph for timings in rows.values() for timing in timings))
    for position, graph in enumerate(graphs):
        shift = 0.6 * (position + 0.5) / len(graphs) - 0.3
        points = [
            (t.speedup, y + shift) for y, timings in enumerate(rows.values()) for t in timings if t.graph == graph
        ]
        axes.scatter(*zip(*points, strict=True), s=9, label=graph)
    targets = [TARGETS[row][results["device"] != "cpu"] for row in rows]
    axes.scatter(targets, range(len(rows)), s=300, marker="|", color="black", label="target for the mean")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel="Speed-up over each case's fastest peer", title=results["hardware"])
    axes.invert_yaxis()
    figure.legend(loc="outside right upper")
    figure.savefig(path.with_suffix(".png"), dpi=110)


def main(path: Path) -> None:
    saved = json.loads(path.read_text())
    if "cases" in saved or "benchmark" in saved:
        write(saved["benchmark"]["figures"] if "benchmark" in saved else saved, path)
    else:
        from benchmarks.gpu import summary as steps  # it is made of these tables

        steps.write_tables(saved, path)
        steps.write_plot(saved, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
