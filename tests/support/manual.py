"""Runs a page of the manual from top to bottom, as a reader would.

A comment after `print(...)`, or on the line under a command, is what must be printed. `...` there stands for anything.
"""

import contextlib
import gzip
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tests.support.machine import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The others install, serve or measure, and have checks of their own.
_COMMANDS = ("curl ", "fanin load ", "fanin graphs", "fanin partition ", "fanin programs ", "fanin snapshot ")


def write_readers_files():
    """Those that the manual speaks of as the reader's own."""
    ratings = b"src,dst,stars\n" + b"".join(b"m%d,m%d,%d\n" % (i % 20, i * 7 % 19, i % 5) for i in range(60))
    Path("ratings.csv").write_bytes(ratings)
    Path("ratings.csv.gz").write_bytes(gzip.compress(ratings))
    ids = [f"m{i}" for i in range(20)]
    members = pa.table({"member_id": ids, "age": range(20, 40), "posts": range(20), "banned": [0, 1] * 10})
    pyarrow.parquet.write_table(members, "members.parquet")
    np.save("x.npy", np.float32([1, 2, 4]))


def examples(page):
    """Python blocks and shell commands, each with the lines that it shows as printed."""
    for language, block in re.findall(r"^```(python|bash)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "python":
            yield (
                language,
                block,
                [shown for _, shown in re.findall(r"^ *print\(.*?\)(  # (.*))?$", block, re.MULTILINE)],
            )
            continue
        for command, shown in re.findall(r"^([^#\n].*)\n((?:# .*\n)*)", re.sub(r"\\?\n +", " ", block), re.MULTILINE):
            if command.startswith(_COMMANDS):
                yield language, command, [line.removeprefix("# ") for line in shown.splitlines()]


def follow(page, service):
    """In the current folder."""
    names = {}
    for language, text, shown in examples(page):
        text = re.sub(r"(http://)?localhost:8000", service.url, text).replace(
            "grpc://localhost:8815", service.flight_url
        )
        printed = _python(text, names, page) if language == "python" else _shell(text, service.url)
        assert len(printed) >= len(shown), f"{text}\nprinted only {printed}"
        for line, expected in zip(printed, shown, strict=False):
            pattern = re.escape(expected or "...").replace(re.escape("..."), ".*")
            assert re.fullmatch(pattern, line), f"{text}\nprinted {line!r}, and shows {expected!r}"


def _python(code, names, page):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, page.name, "exec"), names)
    return printed.getvalue().splitlines()


def _shell(command, url):
    program, *arguments = shlex.split(command, comments=True)
    start = [sys.executable, "-m", "fanin_service"] if program == "fanin" else [program, "--silent", "--fail-with-body"]
    done = subprocess.run([*start, *arguments], text=True, capture_output=True, env=os.environ | {"FANIN_URL": url})
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout.splitlines()
