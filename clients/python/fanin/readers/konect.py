"""KONECT's `out.*` files: positions from 1, then a weight and a time, under a comment that says what they mean."""

import re
from dataclasses import replace

from fanin.errors import InvalidArgument
from fanin.readers.delimited import read_rows
from fanin.readers.fields import read_fields
from fanin.readers.graph_file import GraphFile, coo, describe_direction, plain_types, summarise
from fanin.readers.keys import integers_of, positions_of
from fanin.readers.options import Options

_HEADER = re.compile(rb"\s*% *(sym|asym|bip)(?:[ \t].*)?\n(?:\s*%[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})\s)?")
_NAMES = ("source", "target", "weight", "time")


def is_konect(text: bytes) -> bool:
    return bool(_HEADER.match(text[:1024]))


def read_konect(text: bytes, options: Options) -> GraphFile:
    options.refuse("KONECT", "columns")
    header = _HEADER.match(text[:1024])
    assert header is not None
    kind, table = header[1].decode(), read_rows(text, " ")
    if len(table.columns) < 2:
        raise InvalidArgument("the KONECT file has no edges; put a source and a destination on each line")
    table = replace(table, names=[*_NAMES, *[""] * len(table.columns)][: len(table.columns)])
    fields, field_notes = read_fields(table, (0, 1))

    if header[2]:
        declared, *sides = map(int, header.groups()[1:])
        # Some files count an edge as often as its multiplicity.
        if declared > len(table.lines) and not ("weight" in fields and declared == fields["weight"].sum()):
            raise InvalidArgument(
                f"the second comment declares {declared:,} edges, but {len(table.lines):,} follow; "
                "the file is truncated, or that line should be removed"
            )
    else:
        sides = [max(int(integers_of(table, end).max()), 0) for end in (0, 1)]
    num_nodes = options.num_nodes
    if num_nodes is None:
        num_nodes = (sides[0], sides[1]) if kind == "bip" else max(sides)
    elif kind == "bip" and not isinstance(num_nodes, tuple):
        raise InvalidArgument("the file says '% bip', so its columns number different nodes; pass (num_src, num_dst)")
    both_ways = kind == "sym" if options.undirected is None else options.undirected
    etype, counts = plain_types(num_nodes, both_ways)
    src, dst = positions_of(table, (0, 1), num_nodes, first=1)
    notes = [f"KONECT, {kind}", describe_direction(both_ways), "ids are positions from 1", *field_notes]
    return GraphFile({etype: coo(src, dst, fields, both_ways)}, counts, summary=summarise(notes))
