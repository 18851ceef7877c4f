"""Logs as JSON lines on standard error. A reader that stalls loses lines, and never holds up a request."""

import contextlib
import json
import logging
import sys
import threading
from collections import deque
from datetime import UTC, datetime

from fanin_service import calls

_KEPT_LINES = 20_000
_FLUSH_SECONDS = 0.1


class JsonLines(logging.Handler):
    """A record's `fields` become keys of its line."""

    def __init__(self) -> None:
        super().__init__()
        self._records: deque[tuple[logging.LogRecord, str | None]] = deque()
        self._dropped, self._stopping = 0, threading.Event()
        self._writer = threading.Thread(target=self._write_until_stopped, name="fanin-logs", daemon=True)
        self._writer.start()

    @classmethod
    def install(cls, level: str) -> "JsonLines":
        logging.basicConfig(handlers=[handler := cls()], level=logging.WARNING, force=True)
        logging.captureWarnings(True)
        logging.getLogger("fanin").setLevel(level.upper())
        return handler

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:  # now, so that the traceback does not keep a request's memory
            record.exc_text, record.exc_info = logging.Formatter().formatException(record.exc_info), None
        if len(self._records) < _KEPT_LINES:
            self._records.append((record, call.id if (call := calls.current.get()) else None))
        else:
            self._dropped += 1

    def close(self) -> None:
        self._stopping.set()
        self._writer.join(timeout=2)
        super().close()

    def _write_until_stopped(self) -> None:
        stopping = False
        while not stopping:
            stopping = self._stopping.wait(_FLUSH_SECONDS)
            lines = [_line(*self._records.popleft()) for _ in range(len(self._records))]
            if dropped := self._dropped:
                self._dropped -= dropped
                lost = {"levelname": "WARNING", "msg": f"{dropped} lines were lost, since the log was not being read"}
                lines.append(_line(logging.makeLogRecord(lost), None))
            if lines:
                with contextlib.suppress(OSError, ValueError):
                    print(*lines, sep="\n", file=sys.stderr, flush=True)


def _line(record: logging.LogRecord, request_id: str | None) -> str:
    line = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "message": record.getMessage(),
        "request_id": request_id,
        **getattr(record, "fields", {}),
        "traceback": record.exc_text,
    }
    return json.dumps({name: value for name, value in line.items() if value is not None})
