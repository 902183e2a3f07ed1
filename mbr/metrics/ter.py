"""Translation edit rate (Snover et al. 2006), equal to sacrebleu's, whose search limits are Tercom's."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numba
import numpy as np
from sacrebleu.tokenizers.tokenizer_ter import TercomTokenizer

from mbr.metrics import tercom
from mbr.metrics.base import BlockMetric, Indexes, Scores
from mbr.metrics.ngrams import Sequences, words
from mbr.metrics.tokens import space_out

MAX_WORDS = 5000
_WORDS_PER_THREAD = 20_000


@dataclass
class TER(BlockMetric):
    """Edits and phrase moves for each 100 reference words: 0 is best, and it can pass 100."""

    normalized: bool = False
    no_punct: bool = False
    asian_support: bool = False
    case_sensitive: bool = False
    tokenize: Literal["auto", "none"] = "auto"
    lower_is_better = True

    def __post_init__(self) -> None:
        self._tercom = TercomTokenizer(self.normalized, self.no_punct, self.asian_support, self.case_sensitive)

    @property
    def spaces_out(self) -> bool:
        return self.tokenize == "auto" and not (self.asian_support and self.normalized)

    def encode(self, texts: Sequence[str], source: str | None = None) -> tuple[Sequences, Sequences]:
        hypotheses = [self._tercom(text.rstrip()) for text in texts]
        # sacrebleu tokenizes a reference twice, which can change it.
        references = [self._tercom(text) for text in hypotheses] if self.normalized or self.no_punct else hypotheses
        ids, starts, size = words(
            (space_out(text) if self.spaces_out else text).split() for text in hypotheses + references
        )
        if np.diff(starts).max(initial=0) > MAX_WORDS:
            raise ValueError(f"TER takes texts of at most {MAX_WORDS} words")
        return Sequences(ids, starts[: len(texts) + 1], size), Sequences(ids, starts[len(texts) :], size)

    def block(self, encoded: tuple[Sequences, Sequences], rows: Indexes, columns: Indexes) -> Scores:
        edits, lengths = count_edits(encoded, np.tile(rows, len(columns)), columns.repeat(len(rows)))
        return np.where(lengths, 100 * edits / np.maximum(lengths, 1), 100 * (edits > 0)).reshape(len(columns), -1).T


def count_edits(encoded: tuple[Sequences, Sequences], rows: Indexes, columns: Indexes) -> tuple[Indexes, Indexes]:
    """The edits of aligned pairs, and their references' lengths. Pairs with one reference are best adjacent."""
    hypotheses, references = encoded
    lengths = np.diff(references.starts)[columns]
    count = partial(tercom.count, *hypotheses, references.starts)
    if (parts := min(lengths.sum() // _WORDS_PER_THREAD, 64)) < 2:
        return count(rows, columns), lengths
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as threads:
        edits = list(threads.map(count, np.array_split(rows, parts), np.array_split(columns, parts)))
    return np.concatenate(edits), lengths
