"""Several tables as one heterograph: a table for each relation, or a relational database with a node for each row."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument, quote
from fanin.io import formats
from fanin.io.archives import Archive, open_source
from fanin.io.columnar import is_columnar, read_columnar, read_parts
from fanin.io.content import Text, naming
from fanin.io.delimited import read_table
from fanin.io.endpoints import choose_endpoints, find_column
from fanin.io.fields import pandas_index, read_fields
from fanin.io.graph_file import GraphFile, summarise
from fanin.io.id_columns import Keys, plain_integers, written_ids
from fanin.io.in_memory import as_table
from fanin.io.meanings import Meanings, in_one_unit
from fanin.io.nodes import read_keys
from fanin.io.options import Options
from fanin.io.table import MISSING, Table, is_text, matches, to_numpy
from fanin.ir.rules import EdgeType
from fanin.protocol import uploads
from fanin.protocol.commands import Coding, Edges, Frame, check_name

TIME = "time"


def is_source(given: Any) -> bool:
    return uploads.is_table(given) or isinstance(given, str | os.PathLike)


def read_relations(given: Mapping[Any, Any], keyed: bool, num_nodes: Any, columns: Any, **said: Any) -> GraphFile:
    """`columns` and `categories` may each be a dict by relation. Relations that are no tables pass through."""
    options, categories = _options(said), said.get("categories")
    relations, codings, notes = dict(given), dict[tuple[Frame, str], Coding](), []
    tables = {etype: _read(x, options, quote(etype), "edges") for etype, x in given.items() if is_source(x)}
    for etype, table in tables.items():
        meanings = Meanings(_categories_of(categories, etype, table, tables), options.day_first)
        with naming(":".join(map(str, etype))):
            ends = choose_endpoints(table, Options(columns=_entry(columns, etype)).columns)
            fields, found = read_fields(table, {*ends, *pandas_index(table)}, meanings=meanings)
            relations[etype] = Edges("coo", (_ids(table, ends[0]), _ids(table, ends[1])), fields)  # type: ignore[arg-type]
        codings |= {(etype, name): coding for name, coding in meanings.codings.items()}
        notes.append(f"{quote(etype)}: from {table.label(ends[0])} to {table.label(ends[1])}; {'; '.join(found)}")
    in_one_unit({etype: relations[etype].data for etype in tables}, codings)
    command = uploads.command_for(relations, num_nodes, None, False, keyed)
    parts = dict(command.relations), dict(command.num_nodes), dict(command.keys)
    return GraphFile(*parts, summary=summarise(notes), codings=codings)  # type: ignore[arg-type]


def read_database(given: Any, keys: Any, links: Any, time: Any, **said: Any) -> GraphFile:
    """The arguments are those of `Client.from_tables`."""
    for label, mapping in {"tables": given, "keys": keys, "links": links, "time": time}.items():
        if not isinstance(mapping, Mapping):
            raise InvalidArgument(f"from_tables: {label!r} is {quote(mapping)}; pass a dict")
    if not links or not all(isinstance(link, tuple) and len(link) == 2 for link in links):
        raise InvalidArgument(
            f"from_tables: 'links' is {quote(links)}; pass {{(table, column): the table it refers to}}"
        )
    by_table = said["categories"] if isinstance(said.get("categories"), Mapping) else ()
    for name in [*keys, *time, *by_table, *(table for table, _ in links), *links.values()]:
        if not isinstance(name, str) or name not in given:
            raise InvalidArgument(f"from_tables: there is no table {quote(name)}; there are {quote(list(given))}")
    options, graph = _options(said), GraphFile({}, {}, time=TIME if time else None)
    tables = {name: _read(source, options, quote(name), "nodes") for name, source in given.items()}
    for name, table in tables.items():
        check_name(name, "node type")
        graph.num_nodes[name] = len(table.lines)
        with naming(name):
            if name in keys:
                graph.keys[name] = read_keys(table, find_column(table, keys[name], "'keys'"))
    for (name, column), target in links.items():
        with naming(name):
            at = find_column(table := tables[name], column, "'links'")
            rows, referred = _linked(table, at, target, graph.keys.get(target), graph.num_nodes[target])
        graph.relations[name, str(column), target] = Edges("coo", (rows, referred))
        graph.relations[target, f"rev_{column}", name] = Edges("coo", (referred, rows))

    notes = []
    for name, table in tables.items():
        linking = [column for owner, column in links if owner == name]
        meanings = Meanings(_categories_of(said.get("categories"), name, table, tables), options.day_first, True)
        with naming(name):
            used = {find_column(table, column) for column in (*linking, *([keys[name]] if name in keys else []))}
            own_time = time[name] if name in time and time[name] not in linking else None
            graph.ndata[name], found = _fields(table, used | pandas_index(table), bool(time), own_time, meanings)
        graph.codings.update(((name, field), coding) for field, coding in meanings.codings.items())
        notes.append(f"{quote(name)}: {'; '.join(found)}" if found else "")
    _inherit_times(
        graph, tables, {name: (name, str(x), links[name, x]) for name, x in time.items() if (name, x) in links}
    )
    is_dated = {name: (name, TIME) in graph.codings for name in time if graph.num_nodes[name]}
    if len(set(is_dated.values())) > 1:
        numbers, dates = (next(name for name in is_dated if is_dated[name] is kind) for kind in (False, True))
        raise InvalidArgument(
            f"from_tables: the times of {quote(dates)} are dates, but those of {quote(numbers)} are plain numbers; "
            "write both in one way"
        )
    in_one_unit(graph.ndata, graph.codings)  # type: ignore[arg-type]
    return dataclasses.replace(graph, summary=summarise(notes))


def _options(said: Mapping[str, Any]) -> Options:
    return Options(**{name: x for name, x in said.items() if name != "categories"})


def _read(source: Any, options: Options, label: str, holds: str) -> Table:
    if uploads.is_table(source):
        return as_table(source, f"the table {label}")
    if not is_source(source):
        raise InvalidArgument(f"the table {label} is {quote(source)}; pass a path, or a pandas or Arrow table")
    with naming(os.path.basename(source)):
        content = open_source(source, None, None)
        if isinstance(content, Archive):
            if len(content.members) > 1:
                return read_parts(content, map(content.read, content.members), None)
            content = content.read(*content.members)
        if is_columnar(content):
            return read_columnar(content, None)
        if format := formats.binary_format(content) or formats.text_format(
            (text := Text(content, options.encoding)).start
        ):
            raise InvalidArgument(f"the file is {format}, not a table; save it as CSV, Parquet or Arrow")
        has_header = True if holds == "nodes" and options.header is None else options.header
        return read_table(text, [], dataclasses.replace(options, header=has_header), holds=holds)


def _entry(given: Any, key: Any) -> Any:
    """Of a dict by table or by relation, in which a relation may go by its name; or else what stands for all."""
    if not isinstance(given, Mapping):
        return given
    return given.get(key, given.get(key[1]) if isinstance(key, tuple) else None)


def _categories_of(given: Any, key: Any, table: Table, tables: Mapping[Any, Table]) -> Any:
    """One list for all the tables names each one's own columns. A name that none has is left in, to be refused."""
    if not isinstance(given, list | tuple):
        return _entry(given, key)
    known = {name for each in tables.values() for name in each.names or ()}
    return [name for name in given if name in (table.names or ()) or not isinstance(name, str) or name not in known]


def _ids(table: Table, column: int) -> Keys:
    integers = plain_integers(ids := written_ids(table, column))
    return ids.to_pylist() if integers is None else integers


def _linked(table: Table, column: int, target: str, keys: Keys | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that refer to another table, and the positions of the rows that they refer to."""
    cells, known = table.columns[column], pa.array(np.arange(count) if keys is None else keys)
    is_gap = to_numpy(cells.is_null(nan_is_null=True))
    if is_text(cells):  # NA is a gap, unless it is a key
        is_key = to_numpy(pc.is_in(cells, known.cast(cells.type)))
        is_gap |= matches(cells.fill_null(""), MISSING) & ~is_key
    if not len(rows := np.flatnonzero(~is_gap)):
        return rows, rows
    ids = written_ids(present := table.select([column]).take(rows), 0)
    if is_text(known) or (integers := plain_integers(ids)) is None:
        found = pc.index_in(ids.cast(pa.large_string()), known.cast(pa.large_string()))
    else:
        found = pc.index_in(pa.array(integers), known.cast(pa.int64()))
    hint = "" if keys is not None else ", which has no entry in 'keys', so its rows are numbered from 0"
    present.refuse(
        to_numpy(found.is_null()), 0, f"which is no row of {quote(target)}{hint}; correct it, or leave it empty"
    )
    return rows, to_numpy(found).astype(np.int64)


def _fields(
    table: Table, used: set[int], is_timed: bool, time: Any, meanings: Meanings
) -> tuple[dict[str, Any], list[str]]:
    """The column `time` becomes the field TIME. On a timed graph, any other column of that name must make way."""
    at, names = None if time is None else find_column(table, time, "'time'"), list(table.names or ())
    if is_timed and names:
        names = [TIME if i == at else f"{name}_" if name == TIME else name for i, name in enumerate(names)]
        meanings.categories = [f"{x}_" if x == TIME else x for x in meanings.named] or meanings.categories
    fields, notes = read_fields(
        dataclasses.replace(table, names=names or None), used - {at}, unnamed="", meanings=meanings
    )
    if at is not None and not len(table.lines):
        fields[TIME] = np.empty(0, np.int64)
    elif at is not None:
        if misfit := meanings.misfits.get(at):
            raise table.error(misfit[0], at, "which is not a date spelled as the column's first is; correct it")
        if TIME not in fields or fields[TIME].ndim > 1 or meanings.codings.get(TIME, Coding()).categories is not None:
            raise InvalidArgument(
                f"{table.label(at)} does not hold a time in each row; write numbers, or dates as 2024-03-01"
            )
        table.refuse(
            np.isnan(fields[TIME]), at, "but each row of a timed table needs a time; fill it in, or remove the row"
        )
    return fields, notes


def _inherit_times(graph: GraphFile, tables: Mapping[str, Table], through: dict[str, EdgeType]) -> None:
    """A row has the time of the row that it refers to."""
    while through:
        name = next((name for name, link in through.items() if TIME in graph.ndata[link[2]]), None)
        if name is None:
            link = next(iter(through.values()))
            raise InvalidArgument(
                f"from_tables: {quote(link[0])} takes its times from {quote(link[2])}, which has none"
            )
        rows, referred = graph.relations[link := through.pop(name)].arrays
        with naming(name):
            is_gap = np.bincount(rows, minlength=graph.num_nodes[name]) == 0
            tables[name].refuse(is_gap, find_column(tables[name], link[1]), "so the row has no time; fill it in")
        graph.ndata[name][TIME] = graph.ndata[link[2]][TIME][referred]
        if coding := graph.codings.get((link[2], TIME)):
            graph.codings[name, TIME] = coding
