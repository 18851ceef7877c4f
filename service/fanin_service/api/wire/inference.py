"""The tensors of the Open Inference Protocol: as JSON, or by Triton's extension as bytes that follow the JSON."""

import json
import math
import struct
from typing import Any

import numpy as np
import pydantic
from starlette.responses import Response

from fanin import arrays
from fanin.errors import InvalidArgument, ResourceExhausted, quote
from fanin.ir import dtypes
from fanin.protocol.commands import Document
from fanin_service import calls
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.messages import validate
from fanin_service.api.wire.replies import STREAMED_FROM

JSON_LENGTH = "inference-header-content-length"
DATATYPES = {"bool": "BOOL", "bfloat16": "BF16", **{f"float{n}": f"FP{n}" for n in (16, 32, 64)}}
DATATYPES |= {name: name.upper() for name in dtypes.INTEGERS}
_ACCEPTED = {datatype: name for name, datatype in DATATYPES.items() if name not in ("bool", "bfloat16", "float16")}
_LENGTH = struct.Struct("<I")
_MOST_JSON_NUMBERS, _BYTES_PER_NUMBER = 2**24, 64


class Output(pydantic.BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class Input(Output):
    shape: list[pydantic.NonNegativeInt]
    datatype: str
    data: list[Any] | None = None


class Inference(pydantic.BaseModel):
    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[Input]
    outputs: list[Output] | None = None


def read(body: Body) -> tuple[Inference, dict[str, np.ndarray]]:
    """With each input by name. Text is an array of objects."""
    given = dict(body.headers).get(JSON_LENGTH.encode(), b"%d" % len(body.data))
    if not (given.isdigit() and len(given) < 20 and int(given) <= len(body.data)):
        raise InvalidArgument(f"the header {JSON_LENGTH} is {quote(given)}, but the body has {len(body.data):,} bytes")
    if not isinstance(document := body.json(int(given)), dict):
        raise InvalidArgument("the body is a lone value; pass a JSON object")
    request, rest, found = validate(Inference, document), body.data[int(given) :], {}
    for each in request.inputs:
        label, size = f"the input {quote(each.name)}", (each.parameters or {}).get("binary_data_size")
        if each.name in found or each.datatype not in (*_ACCEPTED, "BYTES"):
            raise InvalidArgument(f"{label} must come once, as one of {', '.join(_ACCEPTED)} or BYTES")
        if size is None:
            flat = _from_json(each, label)
        elif type(size) is int and 0 <= size <= len(rest):
            flat, rest = _from_bytes(rest[:size], each.datatype, label), rest[size:]
        else:
            raise InvalidArgument(f"{label} declares {quote(size)} bytes, but {len(rest):,} are left in the body")
        if len(each.shape) > 2 or flat.size != math.prod(each.shape) or max(each.shape, default=0) >= 2**31:
            raise InvalidArgument(f"{label} declares the shape {quote(each.shape)}, but holds {flat.size:,} values")
        found[each.name] = flat.reshape(each.shape)
    if len(rest):
        raise InvalidArgument(f"the body has {len(rest):,} bytes after its last input")
    return request, found


def write(request: Inference, heading: Document, tensors: dict[str, arrays.Array]) -> Response:
    """Those that the request names, or else all."""
    outputs, blobs, by_default = [], [], (request.parameters or {}).get("binary_data_output", False)
    if sum(math.prod(x.shape) for x in tensors.values()) >= STREAMED_FROM:
        calls.may_block()
    for each in request.outputs or [Output(name=name) for name in tensors]:
        options = each.parameters or {}
        if each.name not in tensors:
            raise InvalidArgument(f"there is no output {quote(each.name)}; there are {quote(list(tensors))}")
        if others := [name for name, x in options.items() if name in ("classification", "shared_memory_region") and x]:
            raise InvalidArgument(f"the output parameters {quote(others)} are not offered")
        tensor = tensors[each.name]
        output = {"name": each.name, "datatype": DATATYPES[arrays.dtype_of(tensor)], "shape": list(tensor.shape)}
        if options.get("binary_data", by_default):
            calls.hold(2 * tensor.nbytes)
            blobs.append(arrays.to_carrier(tensor).tobytes())
            outputs.append(output | {"parameters": {"binary_data_size": len(blobs[-1])}})
        elif (count := math.prod(tensor.shape)) > _MOST_JSON_NUMBERS:
            raise ResourceExhausted(
                f"the output has {count:,} numbers, over {_MOST_JSON_NUMBERS:,}; ask for binary data"
            )
        else:
            calls.hold(count * _BYTES_PER_NUMBER)
            outputs.append(output | {"data": json_tensors.encode(tensor.reshape(-1))["data"]})
    text = json.dumps(heading | ({} if request.id is None else {"id": request.id}) | {"outputs": outputs}).encode()
    if not blobs:
        return Response(text, media_type="application/json")
    return Response(b"".join([text, *blobs]), 200, {JSON_LENGTH: str(len(text))}, "application/octet-stream")


def _from_json(given: Input, label: str) -> np.ndarray:
    if given.data is None:
        raise InvalidArgument(f"{label} has neither 'data' nor the parameter 'binary_data_size'")
    if given.datatype != "BYTES":
        return np.ravel(json_tensors.decode(given.data, label, _ACCEPTED[given.datatype]))
    cells = [cell for row in given.data for cell in (row if isinstance(row, list) else [row])]
    if not all(isinstance(cell, str) for cell in cells):
        raise InvalidArgument(f"{label} is BYTES, but not all of its data is strings")
    return np.array(cells, object)


def _from_bytes(data: memoryview, datatype: str, label: str) -> np.ndarray:
    try:
        if datatype != "BYTES":
            return np.frombuffer(data, _ACCEPTED[datatype]).copy()
        calls.hold(_BYTES_PER_NUMBER * len(data) // _LENGTH.size)
        cells, at = [], 0
        while at < len(data):
            start = at + _LENGTH.size
            if (at := start + _LENGTH.unpack_from(data, at)[0]) > len(data):
                raise ValueError("a string runs past its end")
            cells.append(str(data[start:at], "utf-8"))
        return np.array(cells, object)
    except (ValueError, struct.error) as error:
        raise InvalidArgument(f"{label} is not valid {datatype}: {error}") from None
