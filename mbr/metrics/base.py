"""What every metric has in common."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indexes = NDArray[np.int64]
Scores = NDArray[np.float64]

# The most rows and columns scored at once: it bounds memory and keeps the n-gram kernel in cache.
BLOCK_ROWS, BLOCK_COLUMNS = 512, 256


class Metric(ABC):
    """A utility function. Subclasses implement `score`; `encode` and `block` can make them faster."""

    lower_is_better = False
    needs_source = False

    @abstractmethod
    def score(
        self, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str] | None = None
    ) -> ArrayLike:
        """One number for each aligned pair. `sources` is aligned too, if the metric needs them."""

    def encode(self, texts: Sequence[str], source: str | None = None) -> Any:
        """Do the work that depends on one text only. `block` gets the result."""
        return texts, source

    def block(self, encoded: Any, rows: Indexes, columns: Indexes) -> ArrayLike:
        """Score the encoded texts at `rows`, as hypotheses, against those at `columns`."""
        texts, source = encoded
        hypotheses = [texts[row] for row in rows.repeat(len(columns)).tolist()]
        references = [texts[column] for column in columns.tolist()] * len(rows)
        sources = [[source] * len(hypotheses)] if self.needs_source else []
        scores = np.asarray(self.score(hypotheses, references, *sources), dtype=np.float64)
        if scores.shape != (len(hypotheses),):
            raise ValueError(f"it returned scores of shape {scores.shape} for {len(hypotheses)} pairs")
        return scores.reshape(len(rows), len(columns))

    def pairwise(
        self, hypotheses: Iterable[str], references: Iterable[str], source: str | None = None
    ) -> Scores:
        """The utility of every hypothesis (rows) against every reference (columns)."""
        pool = Encoded(self, source, hypotheses=hypotheses, references=references)
        (rows, row_of), (columns, column_of) = (np.unique(ids, return_inverse=True) for ids in pool.ids)
        return pool.matrix(rows, columns)[np.ix_(row_of, column_of)]

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def signature(self) -> str:
        """The name and options, for reporting results reproducibly."""
        keys = [key for key in inspect.signature(type(self)).parameters if hasattr(self, key)]
        return "|".join([self.name, *(f"{key}:{getattr(self, key)}" for key in keys)])

    def check_source(self, source: str | None) -> None:
        if self.needs_source and source is None:
            raise ValueError(f"the metric {self.name} needs the source text, and none was given")


class BlockMetric(Metric):
    """A metric defined by `encode` and `block`."""

    def score(
        self, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str] | None = None
    ) -> Scores:
        given: Sequence[str | None] = [None] * len(hypotheses) if sources is None else sources
        triples = zip(hypotheses, references, given, strict=True)
        return np.array([self.pairwise([h], [r], source)[0, 0] for h, r, source in triples])


class Encoded:
    """Lists of texts under one metric: each distinct text is encoded once, and each score is checked."""

    def __init__(self, metric: Metric, source: str | None, **lists: Iterable[str]) -> None:
        metric.check_source(source)
        known: dict[str, int] = {}
        self.ids = [
            np.array([known.setdefault(text, len(known)) for text in as_texts(name, texts)], dtype=np.int64)
            for name, texts in lists.items()
        ]
        self.metric, self.texts = metric, list(known)
        self.state = self._call(metric.encode, self.texts, source)

    def blocks(self, rows: Indexes, columns: Indexes) -> Iterator[tuple[slice, slice, Scores]]:
        """The matrix of `rows` by `columns`, in pieces of bounded size."""
        for top in range(0, len(rows), BLOCK_ROWS):
            for left in range(0, len(columns), BLOCK_COLUMNS):
                down, across = slice(top, top + BLOCK_ROWS), slice(left, left + BLOCK_COLUMNS)
                yield down, across, self._block(rows[down], columns[across])

    def matrix(self, rows: Indexes, columns: Indexes) -> Scores:
        matrix = np.empty((len(rows), len(columns)))
        for down, across, scores in self.blocks(rows, columns):
            matrix[down, across] = scores
        return matrix

    def _block(self, rows: Indexes, columns: Indexes) -> Scores:
        scores = np.asarray(self._call(self.metric.block, self.state, rows, columns), dtype=np.float64)
        if scores.shape != (shape := (len(rows), len(columns))):
            raise ValueError(f"the metric {self.metric.name} returned shape {scores.shape}, not {shape}")
        if not np.isfinite(scores).all():
            row, column = np.argwhere(~np.isfinite(scores))[0]
            value = "NaN" if np.isnan(scores[row, column]) else scores[row, column]
            pair = f"{self.texts[rows[row]]!r:.80} against {self.texts[columns[column]]!r:.80}"
            raise ValueError(f"the metric {self.metric.name} returned {value} for {pair}")
        return scores

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except Exception as error:
            raise ValueError(
                f"the metric {self.metric.name} failed: {type(error).__name__}: {error}"
            ) from error


def as_texts(name: str, texts: Iterable[str]) -> list[str]:
    """`texts` as a list. A bare string would be read as one text for each character."""
    if isinstance(texts, str | bytes):
        raise TypeError(f"{name} must be a list of strings, not one string")
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"{name} must be strings, but item {index} is {text!r:.80}")
    return texts
