"""Formats that are recognised by their first bytes, so that none is mistaken for an edge list."""

import re

PARQUET, ARROW, NPY = "Parquet", "Arrow", "a NumPy array"
ZIP, TAR = "a zip archive, such as .xlsx or .npz", "a tar archive"
MATRIX_MARKET, XML, KONECT, GDF = "Matrix Market", "XML or HTML", "KONECT", "GDF"
GML, PAJEK, EDGE_LIST = "GML", "Pajek", "NetworkX's edge list"
FORM = "a multipart form"
DGL, DGL_TENSORS = "a DGL file of graphs", "a DGL file of tensors"

_BINARY = {
    DGL: rb"\x3f\xa1\xb4\x46\xf0\x4f\x2e\xdd",  # Before TAR, since the rest of its header may hold anything.
    DGL_TENSORS: rb"\x3f\x44\xa2\x3f\xbe\x9f\x5a\xdd",
    FORM: rb"(?i)--\S+\r\nContent-Disposition: form-data",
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
_COMMENTS = r"([#%].*\n\s*)*+"
_TEXT = {
    MATRIX_MARKET: r"(?i)%+ ?MatrixMarket",
    KONECT: r"% *(sym|asym|bip)\s",
    GDF: r"(?i)(node|edge)def>",
    XML: r"(?i)<(\?xml|!doctype|!--|html|graphml|gexf)",
    GML: r"((#|Creator\s|Version\s).*\n\s*)*+graph\s*\[",
    PAJEK: rf"(?i){_COMMENTS}\*(vertices|network)\b",
    EDGE_LIST: _COMMENTS + r"(([^\s,;|{]+ ){2}|([^\n\t,;|{]+[\t,;|]){2})\{('.*)?\}[ \t]*\n",
    "JSON": r'\{\s*["}]|\[\s*[\[{"\d\]]',
    "DOT": r'(strict )?(di)?graph\b[ \w"]*\n?\{',
    "a Git LFS pointer": r"version https://git-lfs",
}


def binary_format(content: bytes) -> str | None:
    return next((name for name, signature in _BINARY.items() if re.match(signature, content[:1024])), None)


def text_format(start: str) -> str | None:
    return next((name for name, signature in _TEXT.items() if re.match(signature, start.lstrip())), None)
