"""Running a task over all records, a chunk at a time."""

import hashlib
import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib.metadata import version
from itertools import dropwhile
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mbr.corpus.files import STDIN, is_stream
from mbr.corpus.output import check_output, open_output
from mbr.corpus.pools import Pools
from mbr.corpus.sources import Record, Sources
from mbr.corpus.tasks import SegmentError, Task
from mbr.corpus.workers import run_locally

# Chunks double from the first size to the last, in texts: results come early, and then batches are full.
_FIRST_CHUNK, _LARGEST_CHUNK = 512, 8192


def run_job(
    task: Task,
    records: Sources | Pools,
    output: Path | None,
    quiet: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
) -> None:
    """Write one line for each record. Faults in files, though not in pipes, show before a model loads."""
    if records.paths.count(STDIN) > 1:
        raise ValueError("only one input can be standard input")
    check_output(output, records.paths)
    kept = output is not None and not is_stream(output)
    typed = STDIN in records.paths and sys.stdin.isatty()
    total, inputs = None, []
    if not any(map(is_stream, records.paths)):
        total = 0
        for chunk in _chunks(records, task):
            total += len(chunk)
            inputs += [_digest(chunk)] * kept
    run = _digest([version("mbr-decoding"), task.identity(), inputs]) if kept else ""

    with open_output(output, run) as sink, closing(_Progress(total, quiet or typed)) as bar:
        pending: deque[str] = deque()
        done = 0

        def finished_before(item: tuple[str, list[Record]]) -> bool:
            nonlocal done
            if known := sink.has(item[0]):
                bar.done = done = done + len(item[1])
            return known

        def unfinished() -> Iterator[list[Record]]:
            chunks = ([record] for record in records) if typed else _chunks(records, task)
            for digest, chunk in dropwhile(finished_before, ((_digest(c) if kept else "", c) for c in chunks)):
                pending.append(digest)
                yield chunk

        if workers or ray_address:
            from mbr.corpus.cluster import run_on_ray

            results = run_on_ray(task, unfinished(), workers, ray_address)
        else:
            results = run_locally(task, unfinished(), bar.advance, typed)
        try:
            if total and not (workers or ray_address):  # on a cluster, only the workers load a model
                task.screen(_chunks(records, task))
            with closing(results):
                for result in results:
                    text = "".join(f"{line}\n" for line in result.lines)
                    sink.write(pending.popleft(), text.encode(errors="backslashreplace"))
                    for index in result.cut_off:
                        tqdm.write(f"mbr: {records.place(done + index)} was cut off. See --max-new-tokens", sys.stderr)
                    done += len(result.lines)
                    bar.advance(done - bar.done)
        except SegmentError as error:
            raise ValueError(records.place(done + error.args[0]) + error.args[1]) from error


def _chunks(records: Iterable[Record], task: Task) -> Iterator[list[Record]]:
    """The same input always gives the same chunks, so a continued run has the same batches."""
    chunk, weight, limit = [], 0, _FIRST_CHUNK
    for record in records:
        chunk.append(record)
        if (weight := weight + task.weight(record)) >= limit:
            yield chunk
            chunk, weight, limit = [], 0, min(2 * limit, _LARGEST_CHUNK)
    if chunk:
        yield chunk


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class _Progress:
    """A bar that appears once work starts, so that a refused input gives its error alone."""

    def __init__(self, total: int | None, hidden: bool) -> None:
        self.total, self.hidden, self.done = total, hidden, 0
        self.bar: tqdm | None = None

    def advance(self, count: int) -> None:
        if self.bar is None:
            if self.done and not self.hidden:
                print(f"mbr: continuing after {self.done} finished lines", file=sys.stderr)
            self.bar = tqdm(total=self.total, initial=self.done, unit=" lines", disable=self.hidden, smoothing=0)
        self.done += count
        self.bar.update(count)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
