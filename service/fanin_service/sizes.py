"""Amounts of memory, as people write them."""

import re

from fanin.errors import InvalidArgument, quote

_SIZE = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: object, label: str) -> int:
    """`8GB` is 8 x 1000^3 bytes, and `8GiB` is 8 x 1024^3."""
    match = _SIZE.fullmatch(str(size))
    power = " kmgt".index((match[2] or " ").lower()) if match else 0
    if not match or not (nbytes := int(float(match[1]) * (1024 if match[3] else 1000) ** power)):
        raise InvalidArgument(f"{label} is {quote(size)}; pass a size above 0, such as 512MB or 8GiB")
    return nbytes
