"""Sets the arguments that datool reads beside the source's and gdb's.

    check_values.py SEED COUNT BUILD...

For each build, such as `gcc -O2`, it makes a program with COUNT functions. It prints the counts as JSON, and
each value that is wrong or that only gdb shows.
"""

import json
import os
import re
import subprocess
import sys

from generate_signatures import Function, Leaf, program

# By the start of the compiler's name: the language, and the source's name.
LANGUAGES = {
    "g++": ("c++", "program.cc"),
    "clang++": ("c++", "program.cc"),
    "gcc": ("c", "program.c"),
    "clang": ("c", "program.c"),
    "rustc": ("rust", "program.rs"),
    "go": ("go", "program.go"),
}
FLAGS = {
    "c": "-g -w -o program",
    "c++": "-g -w -std=c++17 -o program",
    "rust": "-g --edition=2021 -o program",
    "go": "-o program",
}

IN_GDB = """
import json
shown = {}
def look(function):
    for path in function["paths"]:
        try:
            value = gdb.parse_and_eval(path)
            shown[f"{function['number']} {path}"] = value.format_string(raw=True)
        except gdb.error:
            pass
class Stop(gdb.Breakpoint):
    def stop(self):
        look(self.function)
        return False
for function in json.load(open("wanted.json")):
    Stop(function["place"]).function = function
gdb.execute("run")
json.dump(shown, open("shown.json", "w"))
"""


def shown_by_gdb(source: str, functions: list[Function]) -> dict[str, str]:
    """As it prints them where `break` stops in each function, by the function's number and the path."""
    wanted = [
        {"number": it.number, "place": f"{source}:{it.line}", "paths": [leaf.path for leaf in it.leaves]}
        for it in functions
    ]
    with open("wanted.json", "w") as file:
        json.dump(wanted, file)
    with open("look.py", "w") as file:
        file.write(IN_GDB)
    subprocess.run("gdb -q -nx -batch -x look.py program".split(), check=True, capture_output=True)
    with open("shown.json") as file:
        shown: dict[str, str] = json.load(file)
    return shown


def is_right_in_gdb(text: str, leaf: Leaf) -> bool:
    if isinstance(leaf.value, str):
        return f'"{leaf.value}' in text
    first_word = text.split(" ")[0]
    if first_word.startswith("0x"):
        return int(first_word, 16) == int(leaf.value) % 2**128
    return first_word == str(leaf.value).lower()


def read_by_datool(functions: list[Function]) -> dict[int, list[dict[str, object]]]:
    """Each function's calls. A generic one may be called through a wrapper of the same name."""
    command = "datool trace --format json --slowest 10000 --no-record".split()
    for function in functions:
        paths = ",".join(leaf.path for leaf in function.leaves)
        command += ["--arg", f"{function.pattern}={paths}"] if paths else []
    traced = subprocess.run([*command, "--", "./program"], capture_output=True, text=True)
    if traced.returncode != 0:
        sys.exit(traced.stderr)
    calls: dict[int, list[dict[str, object]]] = {}
    for call in json.loads(traced.stdout)["slowest"]:
        number = re.findall(r"\bf(\d+)", call["name"])[0]
        calls.setdefault(int(number), []).append(call.get("args") or {})
    return calls


def check(build: str, seed: int, count: int, totals: dict[str, int], findings: list[str]) -> None:
    language, source = next(it for start, it in LANGUAGES.items() if build.startswith(start))
    text, functions = program(language, seed, count)
    with open(source, "w") as file:
        file.write(text)
    go_settings = {"GOCACHE": os.path.abspath("go-cache"), "GO111MODULE": "off"}
    subprocess.run(f"{build} {FLAGS[language]} {source}", shell=True, check=True, env=os.environ | go_settings)
    shown, calls = shown_by_gdb(source, functions), read_by_datool(functions)
    totals["signatures"] += count
    for function in functions:
        for leaf in function.leaves:
            # A value that is marked as unavailable or unreadable is null.
            values = [it[leaf.path] for it in calls.get(function.number, []) if it.get(leaf.path) is not None]
            wrong = [value for value in values if str(value) != str(leaf.value)]
            in_gdb = is_right_in_gdb(shown.get(f"{function.number} {leaf.path}", ""), leaf)
            kind = "floats" if isinstance(leaf.value, float) else "others"
            totals["values"] += 1
            totals["wrong"] += bool(wrong)
            totals[f"{kind}_in_gdb"] += in_gdb
            totals[f"{kind}_in_both"] += in_gdb and bool(values)
            place = f"{build}, seed {seed}: {leaf.path} of f{function.number}"
            if wrong:
                findings.append(f"{place} is {leaf.value}, not {wrong}")
            elif in_gdb and not values and kind == "others":
                findings.append(f"{place} is missing")


def main() -> None:
    keys = "signatures values wrong others_in_gdb others_in_both floats_in_gdb floats_in_both"
    totals = dict.fromkeys(keys.split(), 0)
    findings: list[str] = []
    for index, build in enumerate(sys.argv[3:]):
        check(build, int(sys.argv[1]) + index, int(sys.argv[2]), totals, findings)
    print(json.dumps({**totals, "findings": findings}))


main()
