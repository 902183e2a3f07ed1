"""Where results go. A file appears only when it is whole, and an interrupted one can be continued."""

import glob
import gzip
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from mbr.corpus.files import STDIN, is_stream


class Stream:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def has(self, digest: str) -> bool:
        """Whether an earlier run finished the next chunk, whose input has this digest."""
        return False

    def write(self, digest: str, data: bytes) -> None:
        self.file.write(data)
        self.file.flush()


class Journaled(Stream):
    """After each chunk is on disk, the journal gets a line: the digest of its input, and where it ends."""

    def __init__(self, file: BinaryIO, journal: BinaryIO, compress: bool) -> None:
        super().__init__(file)
        self.journal, self.compress = journal, compress
        self.size = file.seek(0, os.SEEK_END)
        file.seek(0)
        journal.seek(0)

    def has(self, digest: str) -> bool:
        start, entry = self.journal.tell(), self.journal.readline()
        known, _, end = entry.partition(b" ")
        if known == digest.encode() and end.endswith(b"\n") and end.strip().isdigit() and int(end) <= self.size:
            self.file.seek(int(end))
            return True
        self.journal.seek(start)
        self.cut()
        return False

    def cut(self) -> None:
        """Drop what follows the chunks that were confirmed or written."""
        self.journal.truncate()
        self.file.truncate()

    def write(self, digest: str, data: bytes) -> None:
        super().write(digest, gzip.compress(data, 6, mtime=0) if self.compress else data)
        os.fsync(self.file.fileno())
        self.journal.write(f"{digest} {self.file.tell()}\n".encode())
        self.journal.flush()


def check_output(path: Path | None, inputs: Sequence[Path]) -> None:
    if path is None or is_stream(path):
        return
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(
            f"cannot write {path}: " + ("it is a folder" if path.is_dir() else f"there is no folder {path.parent}")
        )
    for source in inputs if path.exists() else ():
        if (source == STDIN or source.exists()) and os.path.samestat(
            path.stat(), os.stat(0 if source == STDIN else source)
        ):
            raise ValueError(f"{path} is also an input: choose another output file")


@contextmanager
def open_output(path: Path | None, run: str) -> Iterator[Stream]:
    """`run` is 16 hex digits that identify the input and settings. Each run has working files of its own."""
    if path is None or path == STDIN:
        yield Stream(sys.stdout.buffer)
        return
    if is_stream(path):
        with path.open("wb") as file:
            yield Stream(file)
        return
    from filelock import FileLock, Timeout

    target = path.resolve()
    partial, journal, lock = (Path(f"{target}.{ending}") for ending in (f"{run}.partial", f"{run}.journal", "lock"))
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            raise ValueError(f"another run is writing {path}") from None
        stack.callback(_tidy, partial, journal, lock)
        for working in (partial, journal):
            working.touch()
            if target.exists():
                shutil.copymode(target, working)
        with partial.open("r+b") as file, journal.open("r+b") as entries:
            output = Journaled(file, entries, compress=path.suffix.lower() == ".gz")
            yield output
            output.cut()
        partial.replace(target)
        for ending in ("partial", "journal"):  # also those of runs with other settings
            for stale in target.parent.glob(f"{glob.escape(target.name)}.{'[0-9a-f]' * 16}.{ending}"):
                stale.unlink()


def write_whole(path: Path | None, inputs: Sequence[Path], make: Callable[[], str]) -> None:
    """For a result of one piece. A path that cannot be written is refused before the work."""
    check_output(path, inputs)
    with open_output(path, "0" * 16) as sink:
        sink.write("whole", make().encode(errors="backslashreplace"))


def _tidy(partial: Path, journal: Path, lock: Path) -> None:
    if not journal.exists() or not journal.stat().st_size:
        partial.unlink(missing_ok=True)
        journal.unlink(missing_ok=True)
    if os.name == "posix":  # elsewhere, the lock removes its own file
        lock.unlink(missing_ok=True)
