"""Cutting the records into chunks, and passing over those that an earlier run finished."""

from collections import deque
from collections.abc import Iterable, Iterator

from mbr.corpus.identity import digest
from mbr.corpus.output import Journaled, Stream
from mbr.corpus.sources import Record
from mbr.corpus.tasks import Task

# Chunks double from the first size to the last, in texts: results come early, and then batches are full.
_FIRST_CHUNK, _LARGEST_CHUNK = 512, 8192


def chunks_of(records: Iterable[Record], task: Task) -> Iterator[list[Record]]:
    """The same input always gives the same chunks, so a continued run has the same batches."""
    chunk, weight, limit = [], 0, _FIRST_CHUNK
    for record in records:
        chunk.append(record)
        if (weight := weight + task.weight(record)) >= limit:
            yield chunk
            chunk, weight, limit = [], 0, min(2 * limit, _LARGEST_CHUNK)
    if chunk:
        yield chunk


class Backlog:
    """Hands out the chunks that `sink` lacks, and takes their results in the same order."""

    def __init__(self, sink: Stream) -> None:
        self.sink = sink
        self.skipped = self.done = 0  # records
        self._pending: deque[str] = deque()

    def unfinished(self, chunks: Iterable[list[Record]]) -> Iterator[list[Record]]:
        started = False
        for chunk in chunks:
            key = digest(chunk) if isinstance(self.sink, Journaled) else ""
            if started := started or not self.sink.has(key):
                self._pending.append(key)
                yield chunk
            else:
                self.skipped = self.done = self.done + len(chunk)

    def finish(self, lines: list[str]) -> None:
        text = "".join(f"{line}\n" for line in lines)
        self.sink.write(self._pending.popleft(), text.encode(errors="backslashreplace"))
        self.done += len(lines)
