"""From a file of any format to its graph. The format is told from the content."""

import itertools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fanin.errors import InvalidArgument, quote
from fanin.io import formats, networkx_files
from fanin.io.archives import Archive, open_source
from fanin.io.batches import is_batch, read_batch
from fanin.io.columnar import is_columnar, read_columnar, read_parts
from fanin.io.content import Progress, Source, Text, naming
from fanin.io.delimited import read_table
from fanin.io.dgl.stored import read_dgl
from fanin.io.edge_tables import read_edge_table
from fanin.io.gdf import read_gdf
from fanin.io.graph_file import GraphFile, listed, summarise
from fanin.io.graph_xml import read_graph_xml
from fanin.io.konect import read_konect
from fanin.io.matrix_market import read_matrix_market
from fanin.io.neo4j import neo4j_mark, read_neo4j
from fanin.io.numpy_files import read_array_graph, read_npy, read_npz, read_npz_graph
from fanin.io.options import Options

_TEXT_READERS: dict[str | None, Callable[[Text, Options], GraphFile]] = {
    formats.MATRIX_MARKET: read_matrix_market,
    formats.XML: read_graph_xml,
    formats.KONECT: read_konect,
    formats.GDF: read_gdf,
    formats.GML: networkx_files.read_gml,
    formats.PAJEK: networkx_files.read_pajek,
    formats.EDGE_LIST: networkx_files.read_edge_list,
}


def read_graph(source: Source, *, progress: Progress | None = None, **given: Any) -> GraphFile:
    """Read a graph in any of the formats of docs/files.md, compressed or not.

    Args:
        source: The path of a file or folder, or a file's content.
        progress: Called with the bytes read so far, and their total, as they are stored.
        given: The options of `Client.load_graph`; and `max_bytes`, the most that the content may expand to.
    """
    options = Options(**given)
    opened = open_source(source, options.max_bytes, progress)
    return _read_archive(opened, options) if isinstance(opened, Archive) else _read_file(opened, options)


def _read_archive(archive: Archive, options: Options) -> GraphFile:
    if is_batch(archive):
        return read_batch(archive, options)
    if archive.is_npz:
        return read_npz_graph(read_npz(archive), options)
    names = list(archive.members)
    # KONECT publishes its edges beside files of metadata.
    konect = [name for name in names if re.search(r"(^|/)out\.[^/]+$", name)]
    if len(names) == 1 or (len(konect) == 1 and any(re.search(r"(^|/)meta\.", name) for name in names)):
        name = (konect or names)[0]
        content = archive.read(name)
        if len(names) == 1 and is_columnar(content):
            return read_edge_table(read_parts(archive, [content], options.max_bytes), options)
        with naming(name):
            graph = _read_file(content, options)
        others = summarise([listed("left out", (other for other in names if other != name))])
        return replace(graph, summary="; ".join(filter(None, [quote(name), graph.summary, others])))

    first = archive.read(names[0])
    contents = itertools.chain([first], map(archive.read, names[1:]))
    if is_columnar(first):
        return read_edge_table(read_parts(archive, contents, options.max_bytes), options)
    texts = {}
    for name, content in zip(names, contents, strict=True):
        with naming(name):
            texts[name] = Text(b"" if formats.binary_format(content) else content, options.encoding)
        if not neo4j_mark(texts[name]):
            raise archive.refusal("an OGB or TU data set, the parts of a table, or Neo4j's files with their headers")
    return read_neo4j(texts, options)


def _read_file(content: bytes, options: Options) -> GraphFile:
    if is_columnar(content):
        return read_edge_table(read_columnar(content, options.max_bytes), options)
    format = formats.binary_format(content)
    if format == formats.DGL:
        return read_dgl(content, options)
    if format == formats.DGL_TENSORS:
        raise InvalidArgument(f"the file is {format}, and has no graph; read it with fanin.data.load_tensors")
    if format == formats.NPY:
        return read_array_graph(read_npy(content), options)
    if format == formats.FORM:
        raise InvalidArgument(f"the body is {format}; send the file itself, as `curl -T FILE` does")
    if format is None:
        text = Text(content, options.encoding)
        if (format := formats.text_format(text.start)) is None or format in _TEXT_READERS:
            return _TEXT_READERS.get(format, _read_table)(text, options)
    raise InvalidArgument(f"the file is {format}, which is not read here; unpack it, or save the edges as CSV")


def _read_table(text: Text, options: Options) -> GraphFile:
    if options.columns is None and neo4j_mark(text):
        return read_neo4j({"": text}, options)
    table = read_table(text, [name for name in options.columns or () if isinstance(name, str)], options)
    hints = _snap_hints(text.start, len(table.lines), options)
    return read_edge_table(replace(table, notes=[*table.notes, *hints]), options)


def _snap_hints(start: str, num_edges: int, options: Options) -> list[str]:
    """SNAP's comments are not followed: some undirected files store both directions, and some count only one."""
    hints = []
    if options.undirected is None and re.search(r"(?im)^#\s*undirected graph", start):
        hints.append("a comment says 'Undirected graph': pass undirected=True if each edge is stored one way")
    if (count := re.search(r"(?m)^#.*\bEdges: *(\d{1,18})\b", start)) and int(count[1]) != num_edges:
        hints.append(f"a comment declares {int(count[1]):,} edges, but the file has {num_edges:,}")
    return hints
