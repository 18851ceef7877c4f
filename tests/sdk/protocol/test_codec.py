import contextlib
import gc
import io

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fanin import InvalidArgument, arrays
from fanin.ir import dtypes
from fanin.protocol import codec


def stream(schema, batches, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return memoryview(bytearray(sink.getvalue()))


@pytest.mark.parametrize("seed", range(30))
def test_a_document_is_the_same_by_every_way_that_it_travels(seed):
    random = np.random.default_rng(seed)

    def tensor():
        shape, dtype = random.choice([0, 1, 3, 70], random.integers(4)), random.choice(sorted(dtypes.ALL))
        numbers = np.asarray(random.integers(3, size=shape))
        return numbers.astype(np.uint16).view(arrays.BFLOAT16_BITS) if dtype == "bfloat16" else numbers.astype(dtype).T

    tensors = [tensor() for _ in range(random.integers(4))]
    document = {"out": tensors, "text": "é" * seed}
    whole = memoryview(bytearray(bytes(codec.encode(document))))
    table = pa.ipc.open_stream(whole).read_all()
    table.validate(full=True)

    for decoded in (
        codec.decode(whole),
        codec.decode(stream(table.schema, table.to_batches(), compression="zstd")),
        codec.decode(stream(*codec.encode_batches(document)[:2])),
        codec.decode_batches(*codec.encode_batches(document)[:2]),
    ):
        assert decoded["text"] == document["text"]
        for have, want in zip(decoded["out"], tensors, strict=True):
            assert_array_equal(have, want, strict=True)
            assert have.flags.writeable


@pytest.mark.parametrize("padding", range(0, 64, 7))
def test_a_large_tensor_starts_on_a_cache_line_of_its_body(padding):
    body = np.frombuffer(bytes(codec.encode({"a": np.ones(3), "x": np.ones(10_000), "pad": "-" * padding})), np.uint8)

    assert (codec.decode(body.data)["x"].ctypes.data - body.ctypes.data) % 64 == 0


def test_an_error_that_is_caught_in_a_cycle_can_be_collected():
    table = pa.table({"x": np.zeros(100)})
    intact, refused = stream(table.schema, table.to_batches(), compression="zstd"), 0

    for at in range(len(intact)):
        garbled = bytearray(intact)
        garbled[at] ^= 0x40
        try:
            with contextlib.suppress(MemoryError):
                codec.decode(memoryview(garbled), _refuse_large)
        except InvalidArgument as error:
            error.cycle, refused = error, refused + 1
    gc.collect()

    assert refused > 50


def _refuse_large(nbytes):
    if nbytes > 2**20:
        raise MemoryError


def test_a_stream_with_no_batches_gives_empty_tensors_of_the_declared_shape():
    schema = pa.schema({"x": pa.fixed_shape_tensor(pa.float32(), [2, 3], permutation=[1, 0]), "y": pa.int64()})
    sink = pa.BufferOutputStream()
    pa.ipc.new_stream(sink, schema).close()

    decoded = codec.decode(memoryview(sink.getvalue()).cast("B"))

    assert decoded["x"].shape == (0, 3, 2) and decoded["y"].shape == (0,)
