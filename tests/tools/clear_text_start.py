"""Writes a copy of a Go program whose line table lacks the code's address, as from Go 1.26 on."""

import sys
from pathlib import Path

HEADER: bytes = b"\xf0\xff\xff\xff\0\0\x01\x08"
TEXT_START: int = 24

program: bytearray = bytearray(Path(sys.argv[1]).read_bytes())
at: int = program.index(HEADER) + TEXT_START
assert any(program[at : at + 8])
program[at : at + 8] = bytes(8)
Path(sys.argv[2]).write_bytes(program)
