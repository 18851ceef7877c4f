"""The formats that an Accept header asks for, by RFC 9110, section 12.5.1."""

import functools
import re
from typing import Literal, NamedTuple

from fanin.errors import InvalidArgument, quote
from fanin.protocol import codec
from fanin_service.api.wire import npy, problems

Format = Literal["json", "arrow", "npy"]

_MEDIA_TYPES: dict[Format, str] = {"json": "application/json", "arrow": codec.MEDIA_TYPE, "npy": npy.MEDIA_TYPE}
_WORDS = {"json": re.compile("json"), "arrow": re.compile("arrow"), "npy": re.compile("npy|numpy|octet-stream")}
_WILDCARDS = {"application/*": 1, "*/*": 0, "*": 0}
_EXACT, _LOOSE = 3, 2
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"?')
_WEIGHT = re.compile(r";\s*q\s*=\s*([0-9]*\.[0-9]+|[0-9]+)")
_MAX_HEADER = 2**12


class _Range(NamedTuple):
    """The greatest of those that match a format is the one that speaks for it."""

    precision: int
    weight: float
    earliness: int


def acceptable(accept: str) -> tuple[Format, ...]:
    """Best first. A header that names none of them is disregarded, and one that rules JSON out as well gets 406."""
    if formats := _ranked(accept[:_MAX_HEADER].lower()):
        return formats
    choices = ", ".join(_MEDIA_TYPES.values())
    raise problems.with_status(InvalidArgument(f"the header Accept is {quote(accept)}; accept one of {choices}"), 406)


@functools.lru_cache(64)
def _ranked(accept: str) -> tuple[Format, ...]:
    best: dict[Format, _Range] = {}
    for position, item in enumerate(_QUOTED.sub("", accept).split(",")):
        media_range, weight = item.partition(";")[0].strip(), _WEIGHT.search(item)
        for format in _MEDIA_TYPES:
            if (precision := _precision(media_range, format)) is not None:
                found = _Range(precision, min(1, float(weight[1])) if weight else 1, -position)
                best[format] = max(found, best.get(format, found))
    wanted = [format for format in _MEDIA_TYPES if format in best and best[format].weight]
    # Of equal weights, a name beats a wildcard, and then the first wins.
    wanted.sort(key=lambda each: (-best[each].weight, best[each].precision < _LOOSE, -best[each].earliness))
    return tuple(wanted) if wanted or "json" in best else ("json",)


def _precision(media_range: str, format: Format) -> int | None:
    if media_range == _MEDIA_TYPES[format]:
        return _EXACT
    if media_range != problems.MEDIA_TYPE and _WORDS[format].search(media_range):
        return _LOOSE
    return _WILDCARDS.get(media_range)
