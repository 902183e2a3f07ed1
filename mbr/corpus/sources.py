"""Source texts: the lines of a file, or a column of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mbr.corpus.files import STDIN, describe, has_suffix, read_lines, read_objects

Record = dict[str, Any]


@dataclass(frozen=True)
class Sources:
    """With `column`, the path is a JSON Lines or parquet file, or a `datasets` folder or Hub name."""

    path: Path
    encoding: str = "utf-8"
    column: str | None = None
    subset: str | None = None
    split: str | None = None

    @property
    def paths(self) -> list[Path]:
        return [self.path]

    def place(self, index: int) -> str:
        return f"{describe(self.path)}, {'row' if self.column else 'line'} {index + 1}"

    def __iter__(self) -> Iterator[Record]:
        return ({"source": text} for text in self.texts())

    def texts(self) -> Iterator[str]:
        if self.column is None:
            if self.subset or self.split or has_suffix(self.path, ".parquet") or has_suffix(self.path, ".jsonl"):
                raise ValueError(f"{describe(self.path)}: name the column of source texts with --column")
            yield from read_lines(self.path, self.encoding)
            return
        for index, value in enumerate(self._rows()):
            for key in [self.column] if self.column in value else self.column.split("."):
                if not isinstance(value, dict) or key not in value:
                    found = ", ".join(value) if isinstance(value, dict) else "none"
                    raise ValueError(f"{self.place(index)}: no column {key!r}. Found: {found}")
                value = value[key]
            if not isinstance(value, str):
                raise ValueError(f"{self.place(index)}: {self.column} must be text, not {value!r:.80}")
            yield value

    def _rows(self) -> Iterator[Any]:
        if self.path == STDIN or (self.path.exists() and not self.path.is_dir() and self.path.suffix != ".parquet"):
            yield from (row for _, row in read_objects(self.path, self.encoding))
            return
        try:
            import datasets
            from pyarrow.parquet import ParquetFile
        except ImportError as error:
            raise ImportError("tables need the extra `datasets`: pip install datasets") from error
        if self.path.suffix == ".parquet":
            for batch in ParquetFile(self.path).iter_batches(1024):
                yield from batch.to_pylist()
            return
        if any((self.path / name).exists() for name in ("state.json", "dataset_dict.json")):
            data = datasets.load_from_disk(self.path)
        else:
            data = datasets.load_dataset(self.path.as_posix(), self.subset, streaming=True)
        if isinstance(data, dict):
            split = self.split or (next(iter(data)) if len(data) == 1 else None)
            if split not in data:
                raise ValueError(f"{self.path}: set --split to one of {', '.join(data)}")
            data = data[split]
        yield from data
