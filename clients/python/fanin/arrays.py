"""NumPy arrays and torch tensors behind one set of functions. Torch is imported only once a caller has."""

import operator
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.ir import dtypes
from fanin.optional import require_torch
from fanin.torch_hooks import torch_modes

if TYPE_CHECKING:
    import torch
    from typing_extensions import TypeIs

Array: TypeAlias = Union[np.ndarray, "torch.Tensor"]

BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])  # NumPy has no bfloat16, so it only carries the bits

_MOST_PINNED_BYTES = 2**26  # torch never unpins memory

_NAMES: dict[Any, str] = {np.dtype(name): name for name in dtypes.ALL if name != "bfloat16"}
_NAMES[BFLOAT16_BITS] = "bfloat16"


class DType(str):
    """A dtype's name, which also equals NumPy's and torch's dtype of that name."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == _name_of(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def name(self) -> str:
        return str(self)


def is_torch(x: Any) -> "TypeIs[torch.Tensor]":
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def grad_enabled() -> bool:
    return (torch := sys.modules.get("torch")) is not None and torch.is_grad_enabled()


def is_array(x: Any) -> "TypeIs[Array]":
    return isinstance(x, np.ndarray) or is_torch(x)


class Typed(Protocol):
    @property
    def dtype(self) -> Any: ...


def dtype_of(x: Typed) -> str:
    return _NAMES.get(x.dtype) or _NAMES.setdefault(x.dtype, str(x.dtype).removeprefix("torch."))


def dtype_name(dtype: Any, label: str) -> str:
    name = _name_of(dtype)
    if name not in dtypes.ALL:
        raise InvalidArgument(f"{label} is {quote(dtype)}; use one of {', '.join(dtypes.ALL)}")
    return name


def id_dtype(idtype: Any) -> str:
    name = _name_of(idtype)
    if name not in ("int32", "int64"):
        raise InvalidArgument(f"'idtype' is {quote(idtype)}; use int32 or int64")
    return name


def row_type(x: Any) -> str:
    """The dtype and shape of one row of an array or a Value, such as `float32[4, 8]`."""
    dtype = dtype_of(x) if is_array(x) else x.node.dtype
    shape = list(x.shape[1:] if is_array(x) else x.node.shape)
    return f"{dtype}{shape or ''}"


def host_device() -> Any:
    return sys.modules["torch"].device("cpu") if sys.modules.get("torch") else "cpu"


def torch_device(device: Any) -> Any:
    """A device as a tensor on it would name it, so that `cuda` and `cuda:0` are one."""
    require_torch("a graph in DGL's style", "install the full `fanin`, or store the graph on a service with client=")
    import torch

    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InvalidArgument(f"'device' is {quote(device)}, which torch cannot use: {quote(str(error))}") from None


def _name_of(dtype: Any) -> str:
    if isinstance(dtype, type) and issubclass(dtype, np.generic | float | int):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")


def as_array(x: Any, label: str) -> Array:
    """A caller's tensor, array or nested list as an array of a supported dtype. Nothing is copied needlessly."""
    if is_torch(x):
        if x.layout is not sys.modules["torch"].strided:
            raise InvalidArgument(f"{label} is a sparse tensor; pass a dense one")
    elif x is None:
        raise InvalidArgument(f"{label} is missing; pass an array")
    else:
        try:
            x = np.asarray(x)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InvalidArgument(f"{label} is not an array: {str(error)[:200]}") from None
        if not x.dtype.isnative:
            x = x.astype(x.dtype.newbyteorder("="))
    if dtype_of(x) not in dtypes.ALL:
        raise InvalidArgument(f"{label} has dtype {x.dtype}; use one of {', '.join(dtypes.ALL)}")
    return x


def as_ids(x: Any, label: str) -> Array:
    """Like `as_array`, for one axis of integers. An empty list counts."""
    ids = as_array(x, label)
    if ids.ndim != 1:
        raise InvalidArgument(f"{label} has shape {tuple(ids.shape)}; pass a 1-D array of integers")
    if dtype_of(ids) in dtypes.INTEGERS:
        return ids
    if len(ids) == 0:
        return ids.long() if is_torch(ids) else ids.astype(np.int64)
    raise InvalidArgument(f"{label} holds {dtype_of(ids)}, starting with {ids[0].item()}; pass integers")


def as_count(x: Any, label: str) -> int:
    try:
        count = -1 if isinstance(x, bool) else operator.index(x)
    except TypeError:
        count = -1
    if count < 0:
        raise InvalidArgument(f"{label} is {quote(x)}; pass an integer of 0 or more")
    return count


def snapshot(x: Array) -> Array:
    return x.clone() if is_torch(x) else x.copy()


def join(parts: Sequence[Array]) -> Array:
    """End to end: as torch if any is."""
    if not any(map(is_torch, parts)):
        return np.concatenate(parts)
    return sys.modules["torch"].cat([to_torch(part) if isinstance(part, np.ndarray) else part for part in parts])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The integers of some ranges, end to end."""
    return np.arange(lengths.sum()) + (starts - (lengths.cumsum() - lengths)).repeat(lengths)


def sizes_after(sizes: Sequence[int], kept: np.ndarray) -> list[int]:
    """The lengths of consecutive runs of rows, once only the sorted rows `kept` are left."""
    return np.diff(np.searchsorted(kept, np.cumsum(sizes)), prepend=0).tolist()


def with_filled_rows(x: Array, rows: int, number: float, field: str) -> Array:
    """An array with more rows, which hold `number` exactly if the array holds integers."""
    dtype = dtype_of(x)
    if dtype in dtypes.FLOATS:
        fill = np.array(float(number))
    else:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= number <= high or number != int(number):
            raise InvalidArgument(f"'fill_data' is {quote(number)}, which the {dtype} field {quote(field)} cannot hold")
        fill = np.array(int(number), dtype)
    shape = (rows, *x.shape[1:])
    if is_torch(x):
        return join([x, x.new_empty(shape).copy_(to_torch(fill).to(x.dtype))])
    return join([x, np.full(shape, fill, x.dtype)])


def as_positions(x: Any, label: str) -> np.ndarray:
    """`as_ids`, on the host."""
    return to_numpy(as_ids(x, label))


def with_rows_set(x: Array, at: Array, rows: Array) -> Array:
    """A copy of `x`, with its gradient."""
    if is_torch(x):
        return x.index_put((to_torch(at).long(),), to_torch(rows).to(x))
    changed = x.copy()
    changed[to_numpy(at)] = to_numpy(rows)
    return changed


def to_carrier(x: Array) -> np.ndarray:
    """As NumPy with every bit kept, for the wire."""
    if not is_torch(x):
        return x
    if torch_modes.is_eager():
        return _on_host(x)
    with torch_modes.eagerly():
        return _on_host(torch_modes.with_real_tensors(x))


def _on_host(x: "torch.Tensor") -> np.ndarray:
    x = x.detach().cpu().resolve_neg()
    if dtype_of(x) == "bfloat16":
        return x.view(sys.modules["torch"].uint16).numpy().view(BFLOAT16_BITS)
    return x.numpy()


def to_numpy(x: Array) -> np.ndarray:
    """As NumPy for a caller. bfloat16 widens to float32."""
    x = to_carrier(x)
    if x.dtype == BFLOAT16_BITS:
        return np.asarray(x.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return x


def to_torch(x: Array) -> "torch.Tensor":
    """As a torch tensor, sharing memory where it can."""
    import torch

    if not isinstance(x, np.ndarray):
        return x
    if x.dtype == BFLOAT16_BITS:
        return to_torch(x.view(np.uint16)).view(torch.bfloat16)
    if x.flags.carray and x.size and 1 not in x.shape:  # an axis of one may have any stride
        return torch.from_numpy(x)
    if not x.flags.aligned or any(stride < 0 or stride % x.itemsize for stride in x.strides):
        x = x.copy()
    if x.flags.writeable:
        return torch.from_numpy(x)
    with warnings.catch_warnings(action="ignore"):  # torch cannot know that inputs are only read
        return torch.from_numpy(x)


def to_device(x: Array, device: Any) -> "torch.Tensor":
    """As a torch tensor on a device. To a GPU it goes through pinned memory, so the host does not wait."""
    tensor, torch = to_torch(x), sys.modules["torch"]
    is_upload = tensor.is_cpu and torch.device(device).type == "cuda" and 0 < tensor.nbytes <= _MOST_PINNED_BYTES
    if not is_upload or tensor.requires_grad or torch.cuda.is_current_stream_capturing():
        return tensor.to(device)
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
    return pinned.copy_(tensor).to(device, non_blocking=True)


def rows_at(x: Any, positions: np.ndarray) -> Any:
    """`x[positions]`, of an array or a Value, with no wait for a GPU that holds it."""
    return x[to_device(positions, x.device) if is_torch(x) else positions]
