"""The queue's bound: the requests in flight, and the host memory that their bodies and replies hold."""

import threading
import time

from fanin.errors import ResourceExhausted

MAX_REQUESTS = 256
SMALL_BYTES = 2**18  # a request this small is never refused for the bytes of others
RETRY_SECONDS = 1
SLOW_SECONDS = 1  # a transfer that has lasted longer is slow
PACE_BYTES, PACE_SECONDS = 2**20, 5  # and one that moves less than this is lagging


class Admission:
    """A request may grow while the others hold less than the limit, so a very large one still gets its turn.

    Callers decide how long a transfer takes, and must not keep others out by that. So a body counts only as it
    arrives, the largest slow transfer is not counted against others, and lagging ones end if their room is needed.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.held, self.requests = limit, 0, 0
        self.lock = threading.Lock()
        self.transfers: set[Ticket] = set()

    def admit(self) -> "Ticket":
        with self.lock:
            if self.requests >= MAX_REQUESTS:
                lagging = [each for each in self.transfers if each.is_lagging and not each.must_yield]
                if not lagging:
                    raise _busy(f"{self.requests} requests are in flight, which is the limit")
                min(lagging, key=lambda each: each.held).must_yield = True  # it has the least to lose
            self.requests += 1
        return Ticket(self)

    def make_room(self, ticket: "Ticket", others: int) -> bool:
        """Whether `ticket` may grow beside that many bytes of others. The caller holds the lock."""
        if others < self.limit:
            return True
        slow = [each for each in self.transfers if each is not ticket and each.is_slow]
        slow.sort(key=lambda each: each.held, reverse=True)
        others -= sum(each.held for each in slow[:1])
        lagging = [each for each in slow[1:] if each.is_lagging]
        if others - sum(each.held for each in lagging) >= self.limit:
            return False
        for each in lagging:
            if others >= self.limit:
                each.must_yield = True
                others -= each.held
        return True


class Ticket:
    """One request's place in the queue."""

    def __init__(self, queue: Admission) -> None:
        self.held = 0
        self.must_yield = False  # its transfer is to be ended
        self._queue, self._open = queue, True
        self._began = self._paced = 0.0  # when its transfer began, and when that had last moved PACE_BYTES
        self._moved = 0

    @property
    def is_slow(self) -> bool:
        return time.monotonic() - self._began > SLOW_SECONDS

    @property
    def is_lagging(self) -> bool:
        return time.monotonic() - self._paced > PACE_SECONDS

    def check(self, nbytes: int) -> None:
        """Refuse now what could not be held now, and hold nothing."""
        with self._queue.lock:
            self._check(nbytes)

    def hold(self, nbytes: int) -> None:
        with self._queue.lock:
            if self._open and nbytes > 0:
                self._check(nbytes)
                self.held += nbytes
                self._queue.held += nbytes

    def should_wait(self, nbytes: int) -> bool:
        """Whether only requests at work are in its way. Those will end, but two transfers could wait for each other."""
        queue = self._queue
        with queue.lock:
            if self._fits(nbytes):
                return False
            self._paced = time.monotonic()  # the delay is not its caller's
            return queue.make_room(self, sum(each.held for each in queue.transfers if each is not self))

    def begin_transfer(self) -> None:
        self._began = self._paced = time.monotonic()
        with self._queue.lock:
            self._queue.transfers.add(self)

    def moved(self, nbytes: int) -> None:
        self._moved += nbytes
        if self._moved >= PACE_BYTES:
            self._moved, self._paced = 0, time.monotonic()

    def end_transfer(self) -> None:
        with self._queue.lock:
            self._queue.transfers.discard(self)
            self.must_yield = False

    def release(self) -> None:
        with self._queue.lock:
            self._open = False
            self._queue.transfers.discard(self)
            self._queue.held -= self.held
            self._queue.requests -= 1

    def _fits(self, nbytes: int) -> bool:
        return self.held + nbytes <= SMALL_BYTES or self._queue.make_room(self, self._queue.held - self.held)

    def _check(self, nbytes: int) -> None:
        if not self._fits(nbytes):
            others, limit = self._queue.held - self.held, self._queue.limit
            raise _busy(f"other requests hold {others:,} bytes, and the queue's limit is {limit:,}")


def _busy(cause: str) -> ResourceExhausted:
    return ResourceExhausted(f"the service is busy: {cause}; try again shortly").retried_after(RETRY_SECONDS)
