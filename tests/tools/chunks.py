"""Prints the packed content of all of a recording's chunks, for `zstd -d`."""

import struct
import sys
from pathlib import Path

FILE_HEADER_BYTES: int = 12
CHUNK_HEADER_BYTES: int = 20

data: bytes = Path(sys.argv[1]).read_bytes()[FILE_HEADER_BYTES:]
while data:
    end: int = CHUNK_HEADER_BYTES + struct.unpack_from("<I", data, 4)[0]
    sys.stdout.buffer.write(data[CHUNK_HEADER_BYTES:end])
    data = data[end:]
