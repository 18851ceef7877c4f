"""Documents as Arrow IPC streams, for REST, Flight and the data directory.

Each array is a flat `large_list` column, with its shape and dtype in the field's metadata; bfloat16 travels
as uint16. It is one row, or a row in each of several batches. The rest of the document is JSON in the
schema's metadata, where `{"$column": name}` stands for an array. Columns that it does not mention are
top-level keys, so an ordinary Arrow table is a document too.
"""

from fanin.protocol.codec.decoding import decode, decode_batches
from fanin.protocol.codec.encoding import Encoded, Plain, encode, encode_batches
from fanin.protocol.codec.framing import is_arrow

MEDIA_TYPE = "application/vnd.apache.arrow.stream"

__all__ = ["MEDIA_TYPE", "Encoded", "Plain", "decode", "decode_batches", "encode", "encode_batches", "is_arrow"]
