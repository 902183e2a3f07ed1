"""Reading lines of text and of JSON, the same in every locale."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

STDIN = Path("-")
MAX_LINE, MAX_JSON_LINE, MAX_NESTING = 1_000_000, 100_000_000, 100
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
# JSON allows these unescaped, but some readers end a line at them.
_SEPARATORS = re.compile("[\x85\u2028\u2029]")


def describe(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def is_stream(path: Path) -> bool:
    """Whether it can be read only once."""
    return path == STDIN or (path.exists() and not path.is_file() and not path.is_dir())


def has_suffix(path: Path, suffix: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffix)


def read_lines(path: Path, encoding: str = "utf-8", limit: int = MAX_LINE) -> Iterator[str]:
    """Only LF and CRLF end a line."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else partial(open, closefd=path != STDIN)
    with opener(sys.stdin.fileno() if path == STDIN else path, "rb") as binary:
        file = io.TextIOWrapper(binary, encoding, errors="surrogateescape", newline="\n")
        for number in count(1):
            try:
                line = file.readline(limit + 3)
            except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
                raise ValueError(f"{describe(path)}, near line {number}: {error}") from error
            if line in ("", "\ufeff"):
                return
            line = line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
            if _NOT_TEXT.search(line):
                raise ValueError(f"{describe(path)}, line {number}: not {encoding} text. Set --encoding")
            if len(line) > limit:
                raise ValueError(f"{describe(path)}, line {number}: longer than the limit of {limit} characters")
            yield line


def read_objects(path: Path, encoding: str, hint: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSON Lines file, after its place for messages. Blank lines are passed over."""
    for number, line in enumerate(read_lines(path, encoding, MAX_JSON_LINE), 1):
        if not line.strip():
            continue
        place = f"{describe(path)}, line {number}"
        try:
            value = json.loads(line)
            deep = line.count("[") + line.count("{") > MAX_NESTING and _too_deep(value)
        except RecursionError:
            deep = True
        except ValueError as error:
            raise ValueError(
                f"{place}: not a JSON object on one line ({getattr(error, 'msg', error)}){hint}"
            ) from error
        if deep:
            raise ValueError(f"{place}: nested deeper than the limit of {MAX_NESTING} levels")
        if not isinstance(value, dict):
            raise ValueError(f"{place}: not a JSON object{hint}")
        yield place, value


def json_line(record: dict[str, Any]) -> str:
    return _SEPARATORS.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(record, ensure_ascii=False))


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        inner = chain.from_iterable(x.values() if isinstance(x, dict) else x for x in level)
        level = [x for x in inner if isinstance(x, dict | list)]
    return bool(level)
