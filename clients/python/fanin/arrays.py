"""NumPy arrays and torch tensors behind one set of functions. Torch is imported only once a caller has."""

import operator
import sys
import warnings
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.ir import dtypes

Array = Any  # a NumPy array or a torch tensor

BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])  # NumPy has no bfloat16, so it only carries the bits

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


def is_torch(x: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def grad_enabled() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].is_grad_enabled()


def is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) or is_torch(x)


def dtype_of(x: Array) -> str:
    return _NAMES.get(x.dtype) or _NAMES.setdefault(x.dtype, str(x.dtype).removeprefix("torch."))


def dtype_name(dtype: Any, label: str) -> str:
    name = _name_of(dtype)
    if name not in dtypes.ALL:
        raise InvalidArgument(f"{label} is {quote(dtype)}; use one of {', '.join(dtypes.ALL)}")
    return name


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


def with_filled_rows(tensor: Any, rows: int, number: float, field: str) -> Any:
    """A torch tensor with more rows, which hold `number` exactly if the tensor holds integers."""
    import torch

    dtype = dtype_of(tensor)
    if dtype in dtypes.FLOATS:
        fill = torch.tensor(float(number), dtype=torch.float64).to(tensor.dtype)
    else:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= number <= high or number != int(number):
            raise InvalidArgument(f"'fill_data' is {quote(number)}, which the {dtype} field {quote(field)} cannot hold")
        fill = torch.from_numpy(np.array(int(number), dtype))
    return torch.cat([tensor, tensor.new_empty(rows, *tensor.shape[1:]).copy_(fill)])


def to_carrier(x: Array) -> np.ndarray:
    """As NumPy with every bit kept, for the wire."""
    if not is_torch(x):
        return x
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


def to_torch(x: Array) -> Any:
    """As a torch tensor, sharing memory where it can."""
    import torch

    if not isinstance(x, np.ndarray):
        return x
    if x.dtype == BFLOAT16_BITS:
        return to_torch(x.view(np.uint16)).view(torch.bfloat16)
    if not x.flags.aligned or any(stride < 0 or stride % x.itemsize for stride in x.strides):
        x = x.copy()
    if x.flags.writeable:
        return torch.from_numpy(x)
    with warnings.catch_warnings(action="ignore"):  # torch cannot know that inputs are only read
        return torch.from_numpy(x)
