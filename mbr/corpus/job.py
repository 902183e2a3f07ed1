"""Running a task over all records, a chunk at a time."""

import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tqdm import tqdm

from mbr.corpus.chunks import Backlog, chunks_of
from mbr.corpus.files import STDIN, is_stream
from mbr.corpus.identity import digest
from mbr.corpus.output import check_output, open_output
from mbr.corpus.pools import Pools
from mbr.corpus.sources import Sources
from mbr.corpus.tasks import SegmentError, Task
from mbr.corpus.workers import run_locally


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
    total, run = _survey(task, records, kept=output is not None and not is_stream(output))
    typed = STDIN in records.paths and sys.stdin.isatty()

    with open_output(output, run) as sink, closing(_Progress(backlog := Backlog(sink), total, quiet or typed)) as bar:
        chunks = backlog.unfinished(([record] for record in records) if typed else chunks_of(records, task))
        try:
            if workers or ray_address:  # there, only the workers load a model
                from mbr.corpus.cluster import run_on_ray

                results = run_on_ray(task, chunks, workers, ray_address)
            else:
                task.screen(chunks_of(records, task) if total else ())
                results = run_locally(task, chunks, bar.advance, typed)
            with closing(results):
                for result in results:
                    for index in result.cut_off:
                        place = records.place(backlog.done + index)
                        tqdm.write(f"mbr: {place} was cut off. See --max-new-tokens", sys.stderr)
                    backlog.finish(result.lines)
                    bar.advance()
        except SegmentError as error:
            raise ValueError(records.place(backlog.done + error.args[0]) + error.args[1]) from error


def _survey(task: Task, records: Sources | Pools, kept: bool) -> tuple[int | None, str]:
    """The number of records, unless they can be read only once, and the run's name, if its output is kept."""
    total, inputs = None, []
    if not any(map(is_stream, records.paths)):
        total = 0
        for chunk in chunks_of(records, task):
            total += len(chunk)
            inputs.append(digest(chunk) if kept else "")
    return total, digest([version("mbr-decoding"), task.identity(), inputs]) if kept else ""


class _Progress:
    """A bar that appears once work starts, so that a refused input gives its error alone."""

    def __init__(self, backlog: Backlog, total: int | None, hidden: bool) -> None:
        self.backlog, self.total, self.hidden = backlog, total, hidden
        self.bar: tqdm | None = None

    def advance(self, count: int | None = None) -> None:
        """By `count` records within a chunk, or else to the end of the finished chunks."""
        if self.bar is None:
            if (skipped := self.backlog.skipped) and not self.hidden:
                print(f"mbr: continuing after {skipped} finished lines", file=sys.stderr)
            self.bar = tqdm(total=self.total, initial=skipped, unit=" lines", disable=self.hidden, smoothing=0)
        self.bar.update(self.backlog.done - self.bar.n if count is None else count)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
