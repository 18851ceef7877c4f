"""Formats that are recognised by their first bytes, so that none is mistaken for an edge list."""

import re

from fanin.errors import InvalidArgument

PARQUET, ARROW, NPY = "Parquet", "Arrow", "a NumPy array"
ZIP, TAR = "a zip archive, such as .xlsx or .npz", "a tar archive"
MATRIX_MARKET, XML = "Matrix Market", "XML or HTML"

_BINARY = {
    PARQUET: rb"PAR1[\x00-\x1f]",
    ARROW: rb"ARROW1\0|\xff\xff\xff\xff",
    NPY: rb"\x93NUMPY",
    ZIP: rb"PK\x03\x04",
    TAR: rb"(?s).{257}ustar[\0 ]",
    "a pickle, which could run code": rb"\x80[\x02-\x05][\x80-\x95c}\](]",
    "Feather version 1": rb"FEA1\0",
    "bzip2": rb"BZh\d1AY&SY",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
}
_TEXT = {
    MATRIX_MARKET: rb"(?i)%+ ?MatrixMarket",
    "JSON": rb'\{\s*["}]|\[\s*[\[{"\d\]]',
    XML: rb"(?i)<(\?xml|!doctype|!--|html|graphml|gexf)",
    "GML or DOT": rb'(Creator .*\n)?(strict )?(di)?graph\b[ \w"]*\n?[\[{]',
    "Pajek": rb"(?i)\*(vertices|network)\b",
    "a Git LFS pointer": rb"version https://git-lfs",
}


def binary_format(content: bytes) -> str | None:
    return _find(_BINARY, content[:1024])


def text_format(text: bytes) -> str | None:
    return _find(_TEXT, text[:1024].lstrip())


def require_text(content: bytes) -> None:
    _refuse(_BINARY, content[:1024])


def require_edge_list(text: bytes, *, undirected: bool | None, bipartite: bool) -> None:
    start = text[:1024].lstrip()
    _refuse(_TEXT, start)
    # KONECT states in a comment what the rows mean.
    if re.match(rb"% *sym\s", start) and undirected is None:
        raise InvalidArgument(
            "line 1 says '% sym', so each edge is stored one way only; "
            "pass undirected=True to add the reverse edges, or undirected=False"
        )
    if re.match(rb"% *bip\s", start) and not bipartite:
        raise InvalidArgument(
            "line 1 says '% bip', so the two columns number different nodes; "
            "pass num_nodes=(num_src, num_dst), each above its column's largest id"
        )


def _refuse(signatures: dict[str, bytes], start: bytes) -> None:
    if name := _find(signatures, start):
        raise InvalidArgument(f"the file is {name}, not an edge list; save it as text or CSV with one edge per line")


def _find(signatures: dict[str, bytes], start: bytes) -> str | None:
    return next((name for name, signature in signatures.items() if re.match(signature, start)), None)
