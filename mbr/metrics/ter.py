"""Translation edit rate (Snover et al. 2006), equal to sacrebleu's, whose search limits are Tercom's."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from sacrebleu.tokenizers.tokenizer_ter import TercomTokenizer

from mbr.metrics.banded import cell, fill, lowest, new_matrix, window
from mbr.metrics.base import BlockMetric, Indexes, Scores
from mbr.metrics.jit import kernel, popcount
from mbr.metrics.ngrams import Sequences, words
from mbr.metrics.tokens import space_out

MAX_WORDS = 5000
_LONGEST_PHRASE, _FARTHEST_MATCH, _MOST_TRIALS, _BAND = 10, 50, 1000, 25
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

    def encode(self, texts: Sequence[str], source: str | None = None) -> tuple[Sequences, Sequences]:
        hypotheses = [self._tercom(text.rstrip()) for text in texts]
        # sacrebleu tokenizes a reference twice, which can change it.
        references = [self._tercom(text) for text in hypotheses] if self.normalized or self.no_punct else hypotheses
        spaced = self.tokenize == "auto" and not (self.asian_support and self.normalized)
        ids, starts, size = words((space_out(text) if spaced else text).split() for text in hypotheses + references)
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
    count = partial(_count, *hypotheses, references.starts)
    if (parts := min(lengths.sum() // _WORDS_PER_THREAD, 64)) < 2:
        return count(rows, columns), lengths
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return np.concatenate(
            [*threads.map(count, np.array_split(rows, parts), np.array_split(columns, parts))]
        ), lengths


@kernel
def _count(
    ids: NDArray, starts: Indexes, size: int, reference_starts: Indexes, rows: Indexes, columns: Indexes
) -> Indexes:
    edits, places = np.empty(len(rows), np.int64), np.zeros(size, np.int64)
    reference, matches = ids[:0], np.zeros((0, 0), np.uint64)
    for pair, (row, column) in enumerate(zip(rows, columns)):
        if not pair or column != columns[pair - 1]:
            # A word now goes by a place that it has in the reference, from 1, or else by 0.
            places[reference] = 0
            reference = ids[reference_starts[column] : reference_starts[column + 1]]
            matches = np.zeros((len(reference) + 1, len(reference) // 64 + 2), np.uint64)
            for j, word in enumerate(reference):
                places[word] = places[word] or j + 1
                matches[places[word], j >> 6] |= np.uint64(1) << np.uint64(j & 63)
            numbered = places[reference]
        text = places[ids[starts[row] : starts[row + 1]]]
        edits[pair] = _edits(text, numbered, matches) if len(text) and len(reference) else len(text) + len(reference)
    return edits


@kernel
def _edits(text: Indexes, reference: Indexes, matches: NDArray) -> int:
    """Greedily make the phrase move that saves the most edits, while one does."""
    n, m = len(text), len(reference)
    band, bits = new_matrix(n, m, int(np.ceil(m / n / 2 + _BAND)) if m / n / 2 > _BAND else _BAND)
    moved = text.copy()
    moves = trials = first = 0
    while True:
        fill(band, bits, matches, text, first, n, 0)
        aligned, text_errors, reference_errors = _align(band, bits, text, reference)
        best, best_place = (0, 0, 0, 0), 0
        for start in range(n):
            stop = min(start + _FARTHEST_MATCH + 1, m)
            match = _find(matches, text[start], max(start - _FARTHEST_MATCH, 0), stop)
            while match < stop:
                for length in range(1, min(_LONGEST_PHRASE, n - start, m - match) + 1):
                    if text[start + length - 1] != reference[match + length - 1]:
                        break
                    if (
                        text_errors[start + length] == text_errors[start]
                        or reference_errors[match + length] == reference_errors[match]
                        or start < aligned[match + 1] <= start + length
                    ):
                        continue
                    for k in range(match, match + length + 1):
                        target = aligned[k]
                        if k > match and target == aligned[k - 1]:
                            continue
                        place = target - length if target > start + length else min(target, n - length)
                        first, last = _move(text, moved, start, length, place)
                        option = fill(band, bits, matches, moved, first, last, 1), length, -start, -target
                        if option > best:
                            best, best_place = option, place
                        for i in range(first, last):
                            moved[i] = text[i]
                        trials += 1
                    if trials >= _MOST_TRIALS:
                        return moves + cell(band, bits, n, m)
                match = _find(matches, text[start], match + 1, stop)
        if best[0] <= 0:
            return moves + cell(band, bits, n, m)
        first, last = _move(text, moved, -best[2], best[1], best_place)
        for i in range(first, last):
            text[i] = moved[i]
        moves += 1


@kernel
def _find(matches: NDArray, word: int, start: int, stop: int) -> int:
    """The word's first place in the reference from `start`, or else `stop`."""
    for first in range(start, stop, 64):
        found = window(matches, word, first) & lowest(stop - first)
        if found:
            return first + popcount(~found & (found - np.uint64(1)))
    return stop


@kernel
def _align(band: Indexes, bits: NDArray, text: Indexes, reference: Indexes) -> tuple[Indexes, Indexes, Indexes]:
    """How many words of the text go with the first j of the reference, and running counts of errors."""
    i, j = len(text), len(reference)
    aligned, text_errors, reference_errors = np.zeros((3, max(i, j) + 1), np.int64)
    edits = cell(band, bits, i, j)
    while i or j:
        wrong = 1 if text[i - 1] != reference[j - 1] else 0
        if i and j and edits == cell(band, bits, i - 1, j - 1) + wrong:
            aligned[j], text_errors[i], reference_errors[j] = i, wrong, wrong
            i, j, edits = i - 1, j - 1, edits - wrong
        elif i and edits == cell(band, bits, i - 1, j) + 1:
            text_errors[i] = 1
            i, edits = i - 1, edits - 1
        else:
            aligned[j], reference_errors[j] = i, 1
            j, edits = j - 1, edits - 1
    for k in range(1, len(aligned)):
        text_errors[k] += text_errors[k - 1]
        reference_errors[k] += reference_errors[k - 1]
    return aligned, text_errors, reference_errors


@kernel
def _move(text: NDArray, moved: NDArray, start: int, length: int, place: int) -> tuple[int, int]:
    """Write into `moved` the span that changes when a phrase goes from `start` to `place`."""
    first, last = min(start, place), max(start, place) + length
    for i in range(first, last):
        if place <= i < place + length:
            moved[i] = text[start + i - place]
        else:
            moved[i] = text[i + length if i < place else i - length]
    return first, last
