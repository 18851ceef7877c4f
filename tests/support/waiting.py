"""Tests wait for a state, never for a time."""

import time

import httpx


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.02)


_http = httpx.Client(timeout=60)


def metrics(url, http=_http):
    lines = http.get(f"{url}/metrics").raise_for_status().text.splitlines()
    return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines if line[0] != "#")}


def wait_for_metric(url, name, value):
    wait_until(lambda: metrics(url)[name] == value)
