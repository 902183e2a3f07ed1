"""What the benchmarks share."""

import json
import subprocess
import sys
import time
from pathlib import Path


def seconds(work, budget=1.0):
    """The best time of `work()`, repeated until `budget` seconds are spent."""
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes(code):
    """Peak resident memory of `code` in a new Python process (Linux)."""
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(subprocess.check_output([sys.executable], input=(code + report).encode()).split()[-1]) / 1024


def lines(path):
    return Path(path).read_text(encoding="utf-8").removesuffix("\n").split("\n")


def pools(data):
    """Pools of 1024: fastChrF's benchmark input, then t5-small's samples."""
    sampled = [json.loads(line)["candidates"] for line in lines(data / "pools/t5-small-8x1024.jsonl")]
    return [lines(data / "pools/fastchrf-1024.txt"), *sampled]


def row(*cells):
    print("| " + " | ".join(f"{c:.4g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)
