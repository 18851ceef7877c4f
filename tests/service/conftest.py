import contextlib
import sys

import pytest

from tests.support.machine import ROOT
from tests.support.rigged import Rig


@pytest.fixture
def start():
    """Starts service processes, and kills any that are left at the end."""
    pytest.importorskip("fastapi")
    from fanin_service.cli.process import ServiceProcess

    with contextlib.ExitStack() as stack:

        def start_service(*options, **keywords):
            service = stack.enter_context(ServiceProcess("--log-level", "error", *options, **keywords))
            stack.callback(service.process.kill)
            return service

        yield start_service


@pytest.fixture
def start_rigged(start, tmp_path):
    """A service on a device that the test can stall or break."""

    def start_service(*options):
        rig = Rig(tmp_path / "rig")
        command = [sys.executable, "-m", "tests.support.rigged"]
        return start(*options, command=command, cwd=ROOT, environment={"RIG": str(rig.folder)}), rig

    return start_service
