"""Reading files that must line up."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mbr.corpus.files import describe, read_lines


class Runs:
    """A stream read in runs of `size` items, which counts what it has read."""

    def __init__(self, path: Path, items: Iterable[Any], size: int, unit: str = "lines") -> None:
        self.path, self.items, self.size, self.unit, self.count = path, iter(items), size, unit, 0
        self.last: Any = None

    def take(self) -> list[Any]:
        run = list(islice(self.items, self.size))
        self.count += len(run)
        self.last = run[-1] if run else self.last
        return run

    def summary(self) -> str:
        while self.take():
            pass
        each = f" ({self.count / self.size:g} segments of {self.size})" if self.size > 1 else ""
        if isinstance(self.last, str) and not self.last.strip():
            each += ", counting blank ones at its end"
        elif isinstance(self.last, str) and "\r" in self.last:
            each += ", as a carriage return alone ends no line"
        return f"{describe(self.path)} has {self.count} {self.unit}{each}"


def aligned(streams: list[Runs]) -> Iterator[list[list[Any]]]:
    """One run of each stream at a time. They must end together."""
    while any(runs := [stream.take() for stream in streams]):
        if any(len(run) < stream.size for run, stream in zip(runs, streams)):
            problem = "the files do not line up" if len(streams) > 1 else "the last pool is not full"
            raise ValueError(f"{problem}: {'; '.join(stream.summary() for stream in streams)}")
        yield runs


def read_together(paths: list[Path], encoding: str) -> list[list[str]]:
    """The lines of files that must be equally long."""
    rows = list(aligned([Runs(path, read_lines(path, encoding), 1) for path in paths]))
    return [[row[i][0] for row in rows] for i in range(len(paths))]
