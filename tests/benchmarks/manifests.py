"""The time and peak memory of `hami check` on large files: `python -m tests.benchmarks.manifests [--mib 2]`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tests.support.builders import gpu, pod_json

POD = {"kind": "Pod", **pod_json(gpu(1, 4096), name="p@", labels={"app": "a@"})}
BESIDE = json.dumps({"kind": "Thing", "metadata": {"name": "t"}})[:-1]
# The start of each file, a piece that is repeated with a number in place of `@`, and the end.
SHAPES = {
    "pods in a YAML List": ("kind: List\nitems:\n", yaml.safe_dump([POD]), ""),
    "pods in YAML documents": ("", "---\n" + yaml.safe_dump(POD), ""),
    "pods in JSON": ("[", json.dumps(POD) + ",", "{}]"),
    "YAML of nothing but numbers": ("kind: Thing\nspec: [", "1,", "]"),
    "YAML of nothing but lists": ("kind: Thing\nspec: [", "[[[[[[[[]]]]]]]],", "]"),
    "YAML of nothing but maps": ("kind: Thing\nspec: [", "a: b,", "]"),
    "JSON of nothing but maps": (BESIDE + ', "spec": [', '{"a@":{"b@":{"c@":"@"}}},', "{}]}"),
}


def write(path, shape, size):
    start, piece, end = SHAPES[shape]
    with path.open("w") as file:
        written, number = file.write(start), 0
        while written < size:
            written += file.write(piece.replace("@", str(number := number + 1)))
        file.write(end)


def measure(path):
    began = time.monotonic()
    command = [Path(sys.executable).with_name("hami"), "check", "--offline", "-f", path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    peak = usage.ru_maxrss / 1024
    return f"{time.monotonic() - began:5.1f} s {peak:6.0f} MiB, exit status {os.waitstatus_to_exitcode(status)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=float, default=2, help="the size of each file")
    parser.add_argument("--only", default="", help="a part of the names of cases")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for shape in (shape for shape in SHAPES if options.only in shape):
            write(file := Path(folder, "file"), shape, options.mib * 2**20)
            print(f"{shape:30}", measure(file), flush=True)
