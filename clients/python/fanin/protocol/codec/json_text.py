"""Parsing JSON that may be deep or very long."""

import json
import re
from typing import Any

import numpy as np

MAX_DEPTH = 64
MAX_EMPTY = 2**18  # lists and objects, which give the parser no reason to call Python
_LONG = 2**20
_ESCAPES = re.compile(rb"\\.", re.DOTALL)
_UNSTRUCTURAL = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


def loads(text: bytes, **options: Any) -> Any:
    """Takes the options of `json.loads`, and raises ValueError."""
    if _may_be_deep(text):
        _check_structure(text)
    # The C parser holds the interpreter's lock to the end, and so would stall probes, unless it calls Python.
    hooks: dict[str, Any] = {"parse_int": _integer, "parse_float": _real} if len(text) > _LONG else {}
    try:
        return json.loads(text, **options, **hooks)
    except RecursionError:  # UTF-16 can hide its brackets from the count
        raise ValueError("it nests too deep") from None


def _integer(digits: str) -> int:
    return int(digits)


def _real(digits: str) -> float:
    return float(digits)


def _may_be_deep(text: bytes) -> bool:
    return len(text) > _LONG or text.count(b"[") + text.count(b"{") > MAX_DEPTH


def _check_structure(text: bytes) -> None:
    plain = _ESCAPES.sub(b"", text) if b"\\" in text else text
    deepest, depth, empty, in_string = 0, 0, 0, False
    for start in range(0, len(plain), _LONG):
        piece = plain[start : start + _LONG].translate(None, b" \t\r\n")
        empty += piece.count(b"[]") + piece.count(b"{}")
        marks = np.frombuffer(piece.translate(None, _UNSTRUCTURAL), np.uint8)
        if len(marks):
            quoted = np.logical_xor.accumulate(marks == ord('"')) ^ in_string
            depths = depth + np.where(quoted, 0, _STEPS[marks]).cumsum()
            deepest, depth, in_string = max(deepest, int(depths.max())), int(depths[-1]), bool(quoted[-1])
    if deepest > MAX_DEPTH:
        raise ValueError(f"it nests more than {MAX_DEPTH} deep, which is the limit")
    if empty > MAX_EMPTY:
        raise ValueError(f"it has more than {MAX_EMPTY:,} empty lists and objects, which is the limit; give a 'shape'")
