"""Formats that are recognised by their first bytes, so that none is mistaken for an edge list."""

import re

from fanin.errors import InvalidArgument

_BINARY = {
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow": rb"ARROW1\0|\xff\xff\xff\xff",
    "a NumPy array": rb"\x93NUMPY",
    "a zip archive, such as .xlsx or .npz": rb"PK\x03\x04",
    "a tar archive": rb"(?s).{257}ustar[\0 ]",
    "bzip2": rb"BZh\d1AY&SY",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
}
_TEXT = {
    "Matrix Market": rb"(?i)%+ ?MatrixMarket",
    "JSON": rb'\{\s*["}]|\[\s*[\[{"\d\]]',
    "XML or HTML": rb"(?i)<(\?xml|!doctype|html|graphml|gexf)",
    "GML or DOT": rb'(Creator .*\n)?(strict )?(di)?graph\b[ \w"]*\n?[\[{]',
    "Pajek": rb"(?i)\*(vertices|network)\b",
    "a Git LFS pointer": rb"version https://git-lfs",
}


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
    for name, signature in signatures.items():
        if re.match(signature, start):
            raise InvalidArgument(
                f"the file is {name}, not an edge list; save it as text or CSV with one edge per line"
            )
