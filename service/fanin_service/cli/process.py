"""A service in a process of its own, for the demo, the tests and the benchmarks."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

from fanin.errors import Unavailable
from fanin_service.settings import BANNER

_COMMAND = (sys.executable, "-m", "fanin_service")
_INHERITED = ("FANIN_KERNEL_CACHE", "FANIN_KERNEL_CACHE_MB")


class ServiceProcess:
    """On free loopback ports. It takes none of this user's service settings, so it cannot touch their data."""

    def __init__(
        self,
        *options: object,
        environment: Mapping[str, str] | None = None,
        command: Sequence[str] = _COMMAND,
        **popen: Any,
    ) -> None:
        kept = {name: x for name, x in os.environ.items() if not name.startswith("FANIN_") or name in _INHERITED}
        arguments = [*command, "serve", "--port", "0", *map(str, options)]
        self.process = subprocess.Popen(
            arguments, stdout=subprocess.PIPE, text=True, env={**kept, **(environment or {})}, **popen
        )
        try:
            banner = next((line for line in self.process.stdout or () if line.startswith(BANNER)), None)
            if banner is None:
                raise Unavailable("the service did not start")
        except BaseException:
            self.stop()
            raise
        self.url, _, self.flight_url = banner.removeprefix(BANNER).split()[:3]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> int:
        """Drain it, and return its exit status."""
        with self.process:
            self.process.terminate()
        return self.process.returncode
