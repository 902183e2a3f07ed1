"""Word and character error rates, on RapidFuzz, equal to jiwer's."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from mbr.metrics.base import BlockMetric, Indexes, Scores
from mbr.metrics.tokens import space_out

_GAP = re.compile(r"\s\s+| ")


@dataclass
class CER(BlockMetric):
    """Edits for each reference character: 0 is best, and it can pass 1."""

    lowercase: bool = False
    lower_is_better = True

    def encode(self, texts: Sequence[str], source: str | None = None) -> list:
        return [(text.lower() if self.lowercase else text).strip() for text in texts]

    def block(self, encoded: list, rows: Indexes, columns: Indexes) -> Scores:
        edits, _, lengths = compare(Levenshtein.distance, encoded, rows, columns)
        return edits / np.maximum(lengths, 1)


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


def compare(scorer: Callable, texts: list, rows: Indexes, columns: Indexes) -> tuple[NDArray, NDArray, NDArray]:
    """The scorer's matrix, and the lengths of its rows' and columns' texts."""
    hypotheses, references = ([texts[i] for i in ids.tolist()] for ids in (rows, columns))
    down, across = (np.array([len(text) for text in side]) for side in (hypotheses, references))
    workers = -1 if down.sum() * across.sum() > 1e7 else 1
    return cdist(hypotheses, references, scorer=scorer, dtype=np.int32, workers=workers), down, across
