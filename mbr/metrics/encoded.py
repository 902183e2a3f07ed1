"""A pool of texts under one metric. Every call into a metric goes through here, and is checked."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from mbr.metrics.base import Metric

Indexes = NDArray[np.int64]
Scores = NDArray[np.float64]

# The most rows and columns scored at once: it bounds memory and keeps the n-gram kernel in cache.
BLOCK = 256
# Pools are encoded together until they hold this many texts.
_BATCH_TEXTS = 1024


class Encoded:
    """Numbers each distinct text, and has the metric encode them when a score is first needed."""

    def __init__(self, metric: "Metric", source: str | None) -> None:
        metric.check_source(source)
        self.metric, self.source = metric, source
        self.texts: list[str] = []
        self._ids: dict[str, int] = {}
        self._state: Any = None
        self._encoded = 0

    def add(self, name: str, texts: Iterable[str]) -> Indexes:
        """The ids of `texts`, which an error calls `name`."""
        known = self._ids
        ids = np.array([known.setdefault(text, len(known)) for text in as_texts(name, texts)], dtype=np.int64)
        self.texts = list(known)
        return ids

    @staticmethod
    def together(pools: Iterable["Encoded"]) -> Iterator["Encoded"]:
        """Pools of one metric, encoded in batches that span pools, and forgotten as the caller moves on."""
        pools, size = iter(pools), 0
        batch: list[Encoded] = []
        while (pool := next(pools, None)) or batch:
            if pool:
                batch.append(pool)
                size += len(pool.texts)
            if size >= _BATCH_TEXTS or not pool:
                Encoded._encode(batch)
                for ready in batch:
                    yield ready
                    ready._state, ready._encoded = None, 0
                batch, size = [], 0

    @staticmethod
    def _encode(pools: list["Encoded"]) -> None:
        states = pools[0]._call(pools[0].metric.encode_many, [(pool.texts, pool.source) for pool in pools])
        for pool, state in zip(pools, states, strict=True):
            pool._state, pool._encoded = state, len(pool.texts)

    @property
    def state(self) -> Any:
        if self._encoded < len(self.texts):
            self._encode([self])
        return self._state

    def blocks(self, rows: Indexes, columns: Indexes) -> Iterator[tuple[slice, slice, Scores]]:
        """The matrix of `rows` by `columns`, in pieces of bounded size."""
        square = len(rows) > BLOCK and np.array_equal(rows, columns)
        for top in range(0, len(rows), BLOCK):
            for left in range(top if square else 0, len(columns), BLOCK):
                down, across = slice(top, top + BLOCK), slice(left, left + BLOCK)
                ids = rows[down], columns[across]
                if square and left > top:
                    there, back = self._call(self.metric.both_ways, self.state, *ids)
                    yield across, down, self._checked(back, *reversed(ids))
                else:
                    there = self._call(self.metric.block, self.state, *ids)
                yield down, across, self._checked(there, *ids)

    def matrix(self, rows: Indexes, columns: Indexes) -> Scores:
        matrix = np.empty((len(rows), len(columns)))
        for down, across, scores in self.blocks(rows, columns):
            matrix[down, across] = scores
        return matrix

    def aggregate(self, rows: Indexes, columns: Indexes, weights: Scores) -> Scores:
        return self._checked(self._call(self.metric.aggregate, self.state, rows, columns, weights), rows)

    def _checked(self, result: Any, *axes: Indexes) -> Scores:
        scores = self._call(np.asarray, result, np.float64)
        if scores.shape != (shape := tuple(map(len, axes))):
            raise ValueError(f"the metric {self.metric.name} returned shape {scores.shape}, not {shape}")
        if not np.isfinite(scores).all():
            cell = tuple(np.argwhere(~np.isfinite(scores))[0])
            texts = " against ".join(f"{self.texts[ids[i]]!r:.80}" for ids, i in zip(axes, cell))
            value = "NaN" if np.isnan(scores[cell]) else scores[cell]
            raise ValueError(f"the metric {self.metric.name} returned {value} for {texts}")
        return scores

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except Exception as error:
            raise ValueError(f"the metric {self.metric.name} failed: {type(error).__name__}: {error}") from error


def as_texts(name: str, texts: Iterable[str]) -> list[str]:
    """`texts` as a list. A bare string would be read as one text for each character."""
    if isinstance(texts, str | bytes):
        raise TypeError(f"{name} must be a list of strings, not one string")
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"{name} must be strings, but item {index} is {text!r:.80}")
    return texts
