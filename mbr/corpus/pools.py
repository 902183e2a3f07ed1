"""Pools of candidates from files: JSON Lines, runs of N lines, or one file for each system."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mbr.config import MBRConfig
from mbr.corpus.aligned import Runs, aligned
from mbr.corpus.files import MAX_LINE, describe, has_suffix, read_lines, read_objects
from mbr.corpus.sources import Record, Sources
from mbr.selection import load_strategy
from mbr.spec import check_count

MAX_POOL = 100_000


@dataclass(frozen=True)
class Pools:
    files: tuple[Path, ...]
    size: int | None = None
    sources: Sources | None = None
    references: Path | None = None
    num_references: int | None = None
    logprobs: Path | None = None
    lengths: Path | None = None
    encoding: str = "utf-8"
    gold: Path | None = None

    @property
    def paths(self) -> list[Path]:
        beside = self.sources.path if self.sources else None, self.references, self.logprobs, self.lengths, self.gold
        return [*self.files, *filter(None, beside)]

    def place(self, index: int) -> str:
        return f"segment {index + 1}"

    def weighed(self, config: MBRConfig) -> MBRConfig:
        """A file of log-probabilities asks for model-based weights. The field in JSON Lines does not."""
        if not (self.logprobs or self.lengths) or load_strategy(config.strategy).weights:
            return config
        spec, option = str(config.strategy), f"weights={'normalized' if self.lengths else 'model'}"
        return replace(config, strategy=f"{spec}{',' if '=' in spec else ':'}{option}")

    def __iter__(self) -> Iterator[Record]:
        size, jsonl = self.size or 1, self.size is None and len(self.files) == 1
        check_count("the pool size", size * len(self.files), 1, MAX_POOL)
        if not jsonl and (tables := [path for path in self.files if has_suffix(path, ".jsonl")]):
            raise ValueError(f"{tables[0]} holds whole pools, so it takes neither -n nor further files")
        if jsonl:
            streams = [Runs(self.files[0], _read_pools(self.files[0], self.encoding), 1, "pools")]
        else:
            streams = [Runs(path, read_lines(path, self.encoding), size) for path in self.files]
        beside = self._beside(None if jsonl else size * len(self.files))
        for runs in aligned([*streams, *beside.values()]):
            record = runs[0][0] if jsonl else {"candidates": [text for run in runs[: len(streams)] for text in run]}
            for field, run in zip(beside, runs[len(streams) :]):
                record[field] = run[0] if field in ("source", "reference") else run
            yield record

    def _beside(self, pool_size: int | None) -> dict[str, Runs]:
        """The files that give further fields."""
        beside, each = {}, self.num_references or pool_size
        if self.num_references and not (self.references or self.logprobs or self.lengths):
            raise ValueError("--num-references goes with --references")
        if self.sources:
            beside["source"] = Runs(self.sources.path, self.sources.texts(), 1)
        if self.gold:
            beside["reference"] = Runs(self.gold, read_lines(self.gold, self.encoding), 1)
        if self.references:
            each = self.num_references or self.size or 1
            check_count("the number of references", each, 1, MAX_POOL)
            beside["references"] = Runs(self.references, read_lines(self.references, self.encoding), each)
        for field, path in (("logprobs", self.logprobs), ("lengths", self.lengths)):
            if path and each is None:
                raise ValueError(f"in JSON Lines, {field} go in the field of that name")
            if path and each:
                beside[field] = Runs(path, _read_numbers(path, self.encoding), each)
        return beside


def _read_numbers(path: Path, encoding: str) -> Iterator[float]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            if not (value := float(line)) < math.inf:
                raise ValueError
        except ValueError:
            raise ValueError(f"{describe(path)}, line {number}: {line!r:.40} is not a number") from None
        yield value


def _read_pools(path: Path, encoding: str) -> Iterator[Record]:
    hint = "" if has_suffix(path, ".jsonl") else ". For a text file, set -n to the candidates for each source"
    for place, record in read_objects(path, encoding, hint):
        if fault := _fault(record):
            raise ValueError(f"{place}: {fault}")
        yield record


def _fault(record: Record) -> str | None:
    if record.get("candidates") is None:
        return f"no field `candidates`. Found: {', '.join(record) or 'none':.200}"
    if not isinstance(record.get("source"), str | None):
        return "`source` must be a string"
    for field in ("candidates", "references"):
        if (texts := record.get(field)) is not None:
            if not isinstance(texts, list) or set(map(type, texts)) != {str}:
                return f"`{field}` must be a list of one or more strings"
            if len(texts) > MAX_POOL or max(map(len, texts)) > MAX_LINE:
                return f"`{field}` is past the limit of {MAX_POOL} texts of {MAX_LINE} characters"
    count = len(record.get("references") or record["candidates"])
    for field in ("logprobs", "lengths"):
        values = record.get(field)
        if values is not None and not (
            isinstance(values, list) and len(values) == count and set(map(type, values)) <= {int, float}
        ):
            return f"`{field}` must be a list of {count} numbers, one for each reference, or else each candidate"
    return None
