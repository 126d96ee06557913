"""Profiles a real workload of each runtime with datool and with the runtime's usual profiler, both at once.

It runs in the folder of the benchmarks, and prints rows of a table. With an argument, it also lists the functions.
"""

import collections
import json
import math
import os
import pathlib
import re
import subprocess
import sys
import time

Counts = collections.Counter[str]

HZ = 499
PYTHON_TESTS = "test_json test_re test_decimal test_argparse test_difflib test_statistics test_email test_pickle"
TYPESCRIPT = "typescript/usr/share/nodejs/typescript/lib/tsc.js"
NPM = "npm/usr/share/nodejs"
MARKS = ("[Python code]", "[Java code]", "[JavaScript code]", "[generated code]", "[unknown]")


class Sample:
    """One entry of datool's `sampled_stacks`."""

    def __init__(self, fields: dict) -> None:
        self.names: list[str] = fields["stack"]
        self.lines: list[str | None] = fields["lines"]
        self.count: int = fields["samples"]
        self.is_good: bool = not fields["cut_short"] and not any(name in MARKS for name in self.names)

    def functions_in(self, ending: str) -> list[str]:
        """Those whose files end like this, from the root to the leaf."""
        return [name for name, line in zip(self.names, self.lines) if re.search(ending + r":\d+$", line or "")]


def start(command: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen("exec " + command, shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def trace(program: subprocess.Popen[bytes]) -> list[Sample]:
    """Attaches to it, as a user would, and goes on until it ends."""
    command = ["./datool", "trace", "--format", "json", "--sample", str(HZ), "-p", str(program.pid)]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    program.wait()
    return [Sample(fields) for fields in report["sampled_stacks"]]


def python() -> tuple[list[Sample], Counts, Counts]:
    program = start(f"/usr/bin/python3.11 -m test {PYTHON_TESTS}")
    time.sleep(0.2)
    spy = start(f"./py-spy record --nonblocking --gil --function --rate 199 -f raw -o spied -p {program.pid}")
    samples, ours, theirs = trace(program), Counts(), Counts()
    spy.wait()
    for sample in samples:
        if functions := sample.functions_in(r"(\.py|>)"):
            ours[functions[-1].rsplit(".", 1)[-1]] += sample.count
    for stack, count in re.findall(r"^(.*) (\d+)$", pathlib.Path("spied").read_text(), re.MULTILINE):
        theirs[stack.rsplit(";", 1)[-1].split(" (")[0].rsplit(".", 1)[-1]] += int(count)
    # These are the samples in which py-spy could not read the stack.
    del theirs[""]
    return samples, ours, theirs


def java() -> tuple[list[Sample], Counts, Counts]:
    sources = [str(path) for path in pathlib.Path("java.desktop").rglob("*.java") if path.name != "module-info.java"]
    pathlib.Path("sources").write_text("\n".join(sources))
    recorder = "-J-XX:StartFlightRecording=filename=javac.jfr,settings=none,+jdk.ExecutionSample#enabled=true"
    flags = f"{recorder},+jdk.ExecutionSample#period=5ms -nowarn -d classes --patch-module java.desktop=java.desktop"
    samples, ours, theirs = trace(start(f"javac {flags} @sources")), Counts(), Counts()
    # JFR samples a thread only while that runs Java's own code.
    for sample in samples:
        is_java = "." in sample.names[-1] and "::" not in sample.names[-1]
        if is_java and sample.functions_in(r"\.java"):
            ours[sample.names[-1]] += sample.count
    command = "jfr print --events jdk.ExecutionSample --stack-depth 1 javac.jfr".split()
    theirs.update(re.findall(r"stackTrace = \[\s+([^(\s]+)\(", subprocess.check_output(command, text=True)))
    return samples, ours, theirs


def check_npm(node_flags: str) -> subprocess.Popen[bytes]:
    sources = sorted(str(path) for path in pathlib.Path(NPM).rglob("*.js") if path.is_file())
    pathlib.Path("sources").write_text("\n".join(sources))
    flags = "--allowJs --checkJs --target es2020 --moduleResolution node --noEmit"
    return start(f"{os.environ.get('DATOOL_NODE', 'node')} {node_flags} {TYPESCRIPT} {flags} @sources")


def javascript() -> tuple[list[Sample], Counts, Counts]:
    samples, ours, theirs = trace(check_npm("")), Counts(), Counts()
    # Node's profiler counts a running function for the one into which it is inlined, so none is for the comparison.
    profiler = "--no-turbo-inlining --cpu-prof --cpu-prof-name tsc.cpuprofile --cpu-prof-interval 2000"
    for sample in trace(check_npm(profiler)):
        functions = sample.functions_in(r"\.js")
        # It also misses a function while that is in a piece of V8 which has no frame, such as a property's look-up.
        if sample.names[-1].startswith("Builtins_") and sample.names[-2:-1] == functions[-1:]:
            functions = functions[:-1]
        # It counts collections apart, and has one name for all anonymous functions.
        if functions and not any("CollectGarbage" in name for name in sample.names):
            ours[re.sub(r"^\(anonymous.*", "", functions[-1])] += sample.count
    profile = json.loads(pathlib.Path("tsc.cpuprofile").read_text())
    # Each entry comes before its callees. One that is built into V8 counts for its caller.
    names: dict[int, str] = {}
    for entry in profile["nodes"]:
        if entry["callFrame"]["url"].endswith(".js"):
            names[entry["id"]] = entry["callFrame"]["functionName"]
        names.update((callee, names.get(entry["id"], "")) for callee in entry.get("children", []))
    theirs.update(names.get(entry, "") for entry in profile["samples"])
    del ours[""], theirs[""]
    return samples, ours, theirs


def javascript_leaves() -> tuple[list[Sample], Counts, Counts]:
    """perf names the compiled function that an interrupt has hit, with no stack and so with no guess."""
    program = check_npm("--no-turbo-inlining --perf-basic-prof --interpreted-frames-native-stack")
    perf = start(f"perf record --event cpu-clock --freq 997 --output perf.data --pid {program.pid}")
    samples, ours, theirs = trace(program), Counts(), Counts()
    perf.wait()
    for sample in samples:
        if sample.functions_in(r"\.js")[-1:] == sample.names[-1:] and not sample.names[-1].startswith("("):
            ours[sample.names[-1]] += sample.count
    leaves = subprocess.check_output("perf script --input perf.data --fields ip,sym".split(), text=True)
    theirs.update(re.findall(r" (?:JS|LazyCompile):\W(\w+) \S+\.js:", leaves))
    pathlib.Path(f"/tmp/perf-{program.pid}.map").unlink()
    return samples, ours, theirs


def report(name: str, profiler: str, samples: list[Sample], ours: Counts, theirs: Counts) -> None:
    good_share = sum(sample.count for sample in samples if sample.is_good) / sum(sample.count for sample in samples)
    differences, errors = [], []
    for function, count in theirs.most_common(10):
        our_share, their_share = ours[function] / ours.total(), count / theirs.total()
        share = (ours[function] + count) / (ours.total() + theirs.total())
        standard_error = math.sqrt(share * (1 - share) * (1 / ours.total() + 1 / theirs.total()))
        differences.append(abs(our_share - their_share))
        errors.append(differences[-1] / standard_error)
        if len(sys.argv) > 1:
            print(f"{our_share:6.1%} {their_share:6.1%} {errors[-1]:4.1f} {function}")
    shared = {function for function, _ in ours.most_common(10)} & {function for function, _ in theirs.most_common(10)}
    print(
        f"| {name} | {good_share:.1%} of {sum(sample.count for sample in samples)} samples are whole and named."
        f" {len(shared)} of {profiler}'s ten hottest functions are datool's too. Their shares differ by at most"
        f" {100 * max(differences):.1f} points, and {sum(error <= 3 for error in errors)} by at most 3 standard errors |"
    )


WORKLOADS = [
    ("Python's regression tests", "py-spy", python),
    ("javac", "JFR", java),
    ("The TypeScript compiler", "Node", javascript),
    ("The same, without inlining", "perf", javascript_leaves),
]

for title, other_profiler, measure in WORKLOADS:
    if len(sys.argv) == 1 or sys.argv[1] == measure.__name__:
        report(title, other_profiler, *measure())
