"""Whether the service should be sent work."""

import logging
import threading

import numpy as np

from fanin import Client, ops
from fanin.errors import ResourceExhausted, Unavailable
from fanin_kernels.targets.target import Target
from fanin_kernels.toolchain import extension
from fanin_service import calls
from fanin_service.engine import Engine
from fanin_service.replication.follower import Follower

_log = logging.getLogger("fanin")


class Health:
    def __init__(self, target: Target) -> None:
        self.loading, self.draining = True, False
        self.fault: str | None = None  # a CUDA context that has failed cannot be mended in its process
        self.follower: Follower | None = None
        self._target, self._trying = target, threading.Lock()
        self._client = Client(Engine(target))  # of its own, so that it queues behind nothing

    @property
    def state(self) -> str:
        if self.fault or self.draining or self.loading:
            return "failed" if self.fault else "draining" if self.draining else "loading"
        return "catching up" if self.follower and not self.follower.has_caught_up else "ready"

    def refusal(self) -> Unavailable | None:
        """Why a new request cannot be taken. While loading it can: its graph is simply fetched first."""
        if self.fault:
            return Unavailable(f"the device has failed, and the service is stopping: {self.fault}")
        return Unavailable("the service is shutting down") if self.draining else None

    def try_device(self) -> None:
        """Runs one small kernel. The first call builds the extension, and so finds a missing compiler."""
        extension.load_all()
        total = ops.segment_reduce([2], np.array([1, 2], np.float32), client=self._client)
        if total.tolist() != [3]:
            raise Unavailable(f"{self._target.describe()} added 1 and 2 to {total}; run `fanin doctor`")

    def check_device(self) -> None:
        token = calls.current.set(None)
        try:
            with self._trying:
                if not self.fault:
                    self.try_device()
        except ResourceExhausted:
            pass  # full is not dead
        except Exception as error:
            self.fault = str(error).partition("\n")[0][:200] or type(error).__name__
            _log.critical("the device has failed: %s", self.fault)
        finally:
            calls.current.reset(token)
