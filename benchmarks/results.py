"""What can come of a case. Nothing here needs torch, so a report can be written where torch has just crashed."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OURS = "Fanin"
IDLE_WARNINGS = ".*(beta state|torch.jit.script|torch-scatter|TensorFloat32|invariant).*"  # the peers'


class Unfit(Exception):
    """A peer cannot run this case, or the case does not suit this graph."""


class Wrong(Exception):
    """A result differs from the expected one."""


@dataclass
class Timing:
    row: str
    name: str
    dtype: str
    least_bytes: int
    graph: str = ""
    edges: int = 0
    milliseconds: dict[str, float] = field(default_factory=dict)  # medians, by contestant
    spread: dict[str, float] = field(default_factory=dict)  # interquartile range over the median
    first_call_ms: dict[str, float] = field(default_factory=dict)
    cold_device_ms: dict[str, float] = field(default_factory=dict)
    megabytes: dict[str, float] = field(default_factory=dict)  # at the peak
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def fastest_peer(self) -> str:
        return min((name for name in self.milliseconds if name != OURS), key=self.milliseconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.milliseconds[self.fastest_peer] / self.milliseconds[OURS]


def save(results: Any, path: Path) -> None:
    """Whole or not at all, since the process may be stopped at any time."""
    (draft := path.with_name(f"{path.name}.part")).write_text(json.dumps(results))
    draft.replace(path)
