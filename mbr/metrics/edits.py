"""Word and character error rates, on RapidFuzz, equal to jiwer's."""

import re
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from mbr.metrics.base import BlockMetric, Indexes, Scores
from mbr.metrics.tokens import space_out

_SHORT = 64  # RapidFuzz scores several such texts at once, but not within a triangle
_GAP = re.compile(r"\s\s+| ")


class EditMetric(BlockMetric):
    """A formula over one of RapidFuzz's symmetric measures and the two texts' lengths."""

    scorer: ClassVar[Callable]

    @abstractmethod
    def ratio(self, values: NDArray, hypotheses: NDArray, references: NDArray) -> Scores: ...

    def block(self, encoded: list, rows: Indexes, columns: Indexes) -> Scores:
        return self.ratio(*self._compare(encoded, rows, columns))

    def both_ways(self, encoded: list, rows: Indexes, columns: Indexes) -> tuple[Scores, Scores]:
        values, down, across = self._compare(encoded, rows, columns)
        return self.ratio(values, down, across), self.ratio(values.T, across, down)

    def _compare(self, texts: list, rows: Indexes, columns: Indexes) -> tuple[NDArray, NDArray, NDArray]:
        hypotheses, references = ([texts[i] for i in ids.tolist()] for ids in (rows, columns))
        down, across = (np.array([len(text) for text in side]) for side in (hypotheses, references))
        if down.max(initial=0) > _SHORT and hypotheses == references:
            references = hypotheses  # given one list twice, RapidFuzz fills one triangle
        workers = -1 if down.sum() * across.sum() > 1e7 else 1
        return cdist(hypotheses, references, scorer=type(self).scorer, dtype=np.int32, workers=workers), down, across


@dataclass
class CER(EditMetric):
    """Edits for each reference character: 0 is best, and it can pass 1."""

    lowercase: bool = False
    lower_is_better = True
    scorer = Levenshtein.distance

    def encode(self, texts: Sequence[str], source: str | None = None) -> list:
        return [(text.lower() if self.lowercase else text).strip() for text in texts]

    def ratio(self, values: NDArray, hypotheses: NDArray, references: NDArray) -> Scores:
        return values / np.maximum(references, 1)


@dataclass
class WER(CER):
    """Edits for each reference word. `tokenize=none` splits at spaces only, as jiwer does."""

    tokenize: Literal["auto", "none"] = "auto"

    def encode(self, texts: Sequence[str], source: str | None = None) -> list:
        texts = super().encode([space_out(text) for text in texts] if self.tokenize == "auto" else texts)
        return number_words([_GAP.split(text) if text else [] for text in texts])


def number_words(texts: list[list[str]]) -> list:
    """Each text with one character for each word, which RapidFuzz reads fastest."""
    ids = {word: i for i, word in enumerate(dict.fromkeys(chain.from_iterable(texts)))}
    numbered = [list(map(ids.__getitem__, text)) for text in texts]
    return numbered if len(ids) > sys.maxunicode else ["".join(map(chr, text)) for text in numbered]
