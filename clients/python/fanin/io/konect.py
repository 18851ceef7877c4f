"""KONECT's `out.*` files: positions from 1, then a weight and a time, under a comment that says what they mean."""

import re
from dataclasses import replace

from fanin.errors import InvalidArgument
from fanin.io.content import Text
from fanin.io.delimited import read_rows
from fanin.io.fields import read_fields
from fanin.io.graph_file import ENDS, GraphFile, plain_graph
from fanin.io.id_columns import integers_of, positions_of
from fanin.io.options import OF_TABLES, Options

_HEADER = r"% *(sym|asym|bip).*\n?(?:\s*%[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})\s)?"
_NAMES = ("source", "target", "weight", "time")


def read_konect(text: Text, options: Options) -> GraphFile:
    options.refuse("KONECT", "columns", *OF_TABLES)
    header = re.search(_HEADER, text.start)
    assert header is not None
    kind, table = header[1], read_rows(text, " ")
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
    ends = positions_of(table, (0, 1), num_nodes, first=1)
    notes = [f"KONECT, {kind}", f"{ENDS} from 1", *field_notes]
    return plain_graph(ends, fields, num_nodes, options, notes, both_ways=kind == "sym")
