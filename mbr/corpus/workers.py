"""Running chunks on this machine, in order."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor

from mbr.corpus.sources import Record
from mbr.corpus.tasks import Progress, Result, Task

# One reader feeds about this many.
_MOST_PROCESSES = 8


def run_locally(
    task: Task, chunks: Iterator[list[Record]], progress: Progress, interactive: bool
) -> Generator[Result, None, None]:
    """A model uses all cores by itself. String metrics get one process for each, once they are warm."""
    # Forking is what makes the processes free to start, and only Linux does it safely.
    cores = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if sys.platform == "linux" else 1
    for number, chunk in enumerate(chunks):
        yield task(chunk, progress)
        if number and cores > 1 and "torch" not in sys.modules and not interactive:
            break
    else:
        return
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), _end_with_parent) as pool:
        running: deque[Future[Result]] = deque()
        for chunk in chunks:
            running.append(pool.submit(task, chunk))
            while running and (len(running) > 2 * cores or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _end_with_parent() -> None:
    """An orphan would hold the output's lock."""

    def wait() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
