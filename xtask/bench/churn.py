"""Compiles and runs ever new functions."""

import itertools

for number in itertools.count():
    names: dict[str, object] = {}
    source = f"def made_{number}():\n    for _ in range(30_000): pass\nmade_{number}()"
    exec(compile(source, f"made_{number}.py", "exec"), names)
