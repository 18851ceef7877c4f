"""A worker that a coordinator started on its own host. It takes the arguments that `LocalWorkers` gives."""

import os
import signal
import sys
import threading
import time

_CHECK_SECONDS = 0.2


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_CHECK_SECONDS)
    os._exit(0)


def main(parent: str, coordinator: str, device: str, memory_limit: str, token: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the service has yet to drain
    threading.Thread(target=_end_with, args=[int(parent)], daemon=True).start()
    from fanin_service.distributed import lobby, worker
    from fanin_service.engine import target_named
    from fanin_service.logs import JsonLines

    JsonLines.install("warning")
    worker.work(lobby.Address.parse(coordinator), target_named(device), int(memory_limit) or None, token)


if __name__ == "__main__":
    main(*sys.argv[1:])
