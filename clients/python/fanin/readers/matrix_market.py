"""Matrix Market's coordinate format. A row is a source."""

import re

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.readers.delimited import read_rows
from fanin.readers.fields import describe, read_numbers
from fanin.readers.graph_file import GraphFile, coo, describe_direction, matrix_counts, plain_types, summarise
from fanin.readers.keys import integers_of, positions_of
from fanin.readers.options import Options
from fanin.readers.table import Table

_BANNER = r"%+ ?matrixmarket matrix coordinate (pattern|integer|real|double) (general|symmetric|skew-symmetric)"


def read_matrix_market(text: bytes, options: Options) -> GraphFile:
    options.refuse("Matrix Market", "columns")
    kind, symmetry = _banner(text)
    shape, table = _entries(text, width=2 if kind == "pattern" else 3)
    if symmetry != "general" and shape[0] != shape[1]:
        raise InvalidArgument(f"the matrix is {symmetry}, but {shape[0]} x {shape[1]}; correct the banner or the size")
    both_ways = symmetry != "general" if options.undirected is None else options.undirected
    etype, counts = plain_types(matrix_counts(shape, options.num_nodes), options.undirected)

    src = dst = np.zeros(0, np.int64)
    fields = {} if kind == "pattern" else {"weight": _weights(table, kind)}
    if len(table.lines):
        src, dst = positions_of(table, (0, 1), shape, first=1)
    if symmetry != "general" and both_ways and (src < dst).any() and (src > dst).any():
        mirrored = np.isin(src * shape[0] + dst, dst * shape[0] + src) & (src < dst)
        table.refuse(mirrored, 0, f"in an entry whose mirror is stored too; a {symmetry} file has one of the two")
    edges = coo(src, dst, fields, both_ways)
    if symmetry == "skew-symmetric" and fields:
        edges.data["weight"][len(src) :] *= -1
    notes = [
        f"Matrix Market, {kind} {symmetry}, {shape[0]} x {shape[1]}",
        "edges from row to column",
        describe_direction(both_ways),
        "ids are positions from 1",
        *(f"fields: {describe(name, values)}" for name, values in fields.items()),
    ]
    return GraphFile({etype: edges}, counts, summary=summarise(notes))


def _banner(text: bytes) -> tuple[str, str]:
    line = text[:1024].lstrip().partition(b"\n")[0].decode(errors="replace")
    if not (found := re.fullmatch(_BANNER, " ".join(line.lower().split()))):
        raise InvalidArgument(
            f"the Matrix Market banner is {quote(line)}; a graph is a coordinate matrix of pattern, integer or real "
            "values, and general, symmetric or skew-symmetric"
        )
    return found[1], found[2]


def _entries(text: bytes, width: int) -> tuple[tuple[int, int], Table]:
    """The declared shape, and the entries below it."""
    if not (size := re.search(rb"(?m)^[ \t]*[^%\s].*", text)):
        raise InvalidArgument("the Matrix Market file ends before the line that gives its size")
    line = text.count(b"\n", 0, size.start()) + 1
    if not re.fullmatch(rb"\s*\d{1,18}(\s+\d{1,18}){2}\s*", size[0]):
        raise InvalidArgument(f"line {line} is {quote(size[0].decode())}; give the rows, columns and entries there")
    rows, columns, count = map(int, size[0].split())
    table = read_rows(text[size.end() :], " ", line)
    if len(table.lines) != count:
        raise InvalidArgument(
            f"line {line} declares {count:,} entries, but {len(table.lines):,} follow; the file is truncated or damaged"
        )
    if count and len(table.columns) != width:
        raise InvalidArgument(f"line {table.lines[0]} has {len(table.columns)} columns, but the banner means {width}")
    return (rows, columns), table


def _weights(table: Table, kind: str) -> np.ndarray:
    if not len(table.lines):
        return np.zeros(0, np.int64 if kind == "integer" else np.float64)
    if kind == "integer":
        return integers_of(table, 2)
    if (values := read_numbers(table, 2)) is None:
        raise table.error(0, 2, "in a column that is mostly not numbers; write numbers as 1234.5")
    # Integers that a float would round stay integers.
    return values if values.dtype == np.int64 and (abs(values) > 2**53).any() else values.astype(np.float64)
