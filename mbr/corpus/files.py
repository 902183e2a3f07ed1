"""Reading lines and writing results, the same in every locale."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

MAX_LINE = 1_000_000
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def describe(path: Path | None) -> str:
    return "standard input" if path is None else str(path)


def read_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a file or of standard input. Only LF and CRLF end a line."""
    source = sys.stdin.fileno() if path is None else path
    with open(
        source, encoding=encoding, errors="surrogateescape", newline="\n", closefd=path is not None
    ) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 3), ""), 1):
            line = line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
            if _NOT_TEXT.search(line):
                raise ValueError(f"{describe(path)}, line {number}: not {encoding} text. Set --encoding")
            if len(line) > MAX_LINE:
                raise ValueError(f"{describe(path)}, line {number}: longer than {MAX_LINE} characters")
            yield line


@contextmanager
def open_output(path: Path | None, *inputs: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that replaces `path` only once it is whole."""
    if path is None:
        yield sys.stdout.buffer
        return
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
        return
    if path.exists() and any(source is not None and path.samefile(source) for source in inputs):
        raise ValueError(f"{path} is also an input: choose another output file")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    path = path.resolve()
    partial_path = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial_path)
            yield file
        partial_path.replace(path)
    finally:
        if partial_path.exists() and not partial_path.stat().st_size:
            partial_path.unlink()
