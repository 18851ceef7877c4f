"""Where the tests are, and what they can run on."""

from pathlib import Path

from fanin_kernels.targets.devices import gpu_count

ROOT = Path(__file__).parents[2]
DEVICES = ["cpu", "emulated", *(["cuda"] if gpu_count() else [])]
