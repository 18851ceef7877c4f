import contextlib
import os
import pty
import subprocess
import sys
import termios

import pytest

LOAD = "import fanin, sys; print(fanin.connect(device='cpu').load_graph(sys.argv[1]).num_edges())"


@pytest.mark.parametrize(("edges", "shown"), [(2, False), (700_000, True)])
def test_only_a_long_load_shows_a_bar_on_a_terminal(tmp_path, edges, shown):
    path = tmp_path / "[red]{n}.txt"
    path.write_text("100000 200000\n" * edges)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))

    with subprocess.Popen([sys.executable, "-c", LOAD, path], stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        seen = b""
        with open(screen, "rb", buffering=0) as display, contextlib.suppress(OSError):  # how a terminal ends
            while piece := display.read(4096):
                seen += piece
        assert int(process.stdout.read()) == edges

    assert (b"Loading [red]{n}.txt" in seen) == shown
