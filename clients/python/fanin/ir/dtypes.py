"""Element types, by name."""

from collections.abc import Iterable

FLOATS = ("float16", "bfloat16", "float32", "float64")
HALVES = ("float16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
ALL = (*FLOATS, *INTEGERS, "bool")


def itemsize(dtype: str) -> int:
    return 1 if dtype == "bool" else int(dtype.lstrip("bfloatuin")) // 8


def computed_in(dtypes: Iterable[str]) -> str:
    """Floats promote as in torch. Integers and booleans take the others' float type, else float64."""
    floats = {dtype for dtype in dtypes if dtype in FLOATS}
    if len(floats) == 1:
        return floats.pop()
    return "float64" if "float64" in floats or not floats else "float32"


def as_int64(number: str) -> int:
    """A constant's text as the nearest int64."""
    value = int(number) if number.lstrip("-").isdigit() else float(number)
    return 0 if value != value else int(min(max(value, -(2**63)), 2**63 - 1))


def accumulated_in(dtype: str) -> str:
    return "float32" if dtype in HALVES else dtype
