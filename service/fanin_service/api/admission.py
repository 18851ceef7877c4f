"""The queue's bound: the requests in flight, and the host memory that their bodies and replies hold."""

import threading

from fanin.errors import ResourceExhausted

MAX_REQUESTS = 256
SMALL_BYTES = 2**18  # a request this small is never refused for the bytes of others
RETRY_SECONDS = 1


class Admission:
    """A request may grow while the others hold less than the limit, so a very large one still gets its turn."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held, self.requests = limit, 0, 0
        self.lock = threading.Lock()

    def admit(self) -> "Ticket":
        with self.lock:
            if self.requests >= MAX_REQUESTS:
                raise _busy(f"{self.requests} requests are in flight, which is the limit")
            self.requests += 1
        return Ticket(self)


class Ticket:
    def __init__(self, queue: Admission) -> None:
        self._queue, self._held, self._open = queue, 0, True

    def hold(self, nbytes: int) -> None:
        queue = self._queue
        with queue.lock:
            if not self._open or nbytes <= 0:
                return
            if self._held + nbytes > SMALL_BYTES and (others := queue.held - self._held) >= queue.limit:
                raise _busy(f"other requests hold {others:,} bytes, and the queue's limit is {queue.limit:,}")
            self._held += nbytes
            queue.held += nbytes

    def release(self) -> None:
        with self._queue.lock:
            self._open = False
            self._queue.held -= self._held
            self._queue.requests -= 1


def _busy(cause: str) -> ResourceExhausted:
    return ResourceExhausted(f"the service is busy: {cause}; try again shortly").retried_after(RETRY_SECONDS)
