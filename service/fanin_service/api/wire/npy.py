"""NumPy's .npy format. Nothing is unpickled, and nothing is allocated on the header's word."""

import io
import math
import tokenize

import numpy as np
from numpy.lib import format as npy_format

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.ir.checks import MAX_RANK
from fanin.protocol.codec import Encoded

MEDIA_TYPE = "application/x-npy"
_MAX_HEADER_BYTES = 2**14


def is_npy(body: memoryview) -> bool:
    return body[:6] == npy_format.MAGIC_PREFIX


def decode(body: memoryview) -> np.ndarray:
    header = io.BytesIO(body[:_MAX_HEADER_BYTES])
    try:
        first_version = npy_format.read_magic(header) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if first_version else npy_format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(header)
        if dtype.kind not in "fiub":
            raise ValueError(f"it holds {dtype.name}; pass numbers or booleans")
        if len(shape) > MAX_RANK:
            raise ValueError(f"it has more than {MAX_RANK} axes, which is the limit")
        data = body[header.tell() :]
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
            raise ValueError(f"its header declares {dtype.name}{list(shape)}, but {len(data):,} bytes follow")
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise InvalidArgument(f"the body is not a valid .npy array: {str(error)[:200]}") from None


def encode(array: arrays.Array) -> Encoded:
    numbers, header = np.asarray(arrays.to_numpy(array), order="C"), io.BytesIO()
    npy_format.write_array_header_1_0(header, npy_format.header_data_from_array_1_0(numbers))
    return Encoded([header.getvalue(), numbers.ravel().view(np.uint8).data])
