"""Translating a file, a window of lines at a time."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from mbr.corpus.files import describe, open_output, read_lines

if TYPE_CHECKING:
    from mbr.generation.translator import Translation, Translator

# Lines are sorted by length within a window, which also bounds memory.
WINDOW = 1000


def translate_file(
    load: Callable[[], "Translator"],
    source: Path | None,
    output: Path | None,
    encoding: str,
    jsonl: bool,
    top: int,
    quiet: bool,
) -> None:
    """Write one line for each line of `source`. Faults in the files show before the model loads."""
    total = None
    if source is not None and (source.is_file() or not source.exists() or source.is_dir()):
        total = sum(1 for _ in read_lines(source, encoding))
    with open_output(output, source) as file:
        translator = load()
        from mbr.generation.translator import TooLongError

        typed = source is None and sys.stdin.isatty()
        done = 0
        bar = _Progress(total, quiet or typed)
        try:
            for window in _windows(read_lines(source, encoding), 1 if typed else WINDOW):
                for line, translation in zip(window, translator.translate(window, top, bar.update)):
                    done += 1
                    if translation.cut_off:
                        note = f"mbr: line {done} was cut off at the length limit. See --max-new-tokens"
                        tqdm.write(note, sys.stderr)
                    text = _record(line, translation) if jsonl else " ".join(translation.text.splitlines())
                    file.write(text.encode() + b"\n")
                file.flush()
        except TooLongError as error:
            raise ValueError(f"{describe(source)}, line {done + error.index + 1} {error.problem}") from error
        finally:
            bar.close()


class _Progress:
    """A bar that appears once work starts, so that a refused input gives its error alone."""

    def __init__(self, total: int | None, hidden: bool) -> None:
        self.total, self.hidden = total, hidden
        self.bar: tqdm | None = None

    def update(self, count: int) -> None:
        if self.bar is None:
            self.bar = tqdm(total=self.total, unit=" lines", disable=self.hidden, smoothing=0)
        self.bar.update(count)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def _windows(lines: Iterable[str], size: int) -> Iterator[list[str]]:
    lines = iter(lines)
    while window := list(islice(lines, size)):
        yield window


def _record(source: str, translation: "Translation") -> str:
    chosen = asdict(translation.selection) if translation.selection else {}
    record = {"source": source, **chosen, "text": translation.text, "cut_off": translation.cut_off}
    # JSON allows these separators unescaped, but some readers end a line at them.
    escapes = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(record, ensure_ascii=False).translate(escapes)
