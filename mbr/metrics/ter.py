"""Translation edit rate (Snover et al. 2006), equal to sacrebleu's, whose search limits are Tercom's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from sacrebleu.tokenizers.tokenizer_ter import TercomTokenizer

from mbr.metrics.base import BlockMetric, Indexes, Scores
from mbr.metrics.jit import kernel
from mbr.metrics.ngrams import Sequences, words
from mbr.metrics.tokens import space_out

MAX_WORDS = 5000
_LONGEST_PHRASE, _FARTHEST_MATCH, _MOST_TRIALS, _BAND = 10, 50, 1000, 25
_NEVER = 1 << 28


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
        hypotheses, references = encoded
        return _rates(hypotheses.ids, hypotheses.starts, references.starts, rows, columns)


@kernel
def _rates(ids: NDArray, starts: Indexes, reference_starts: Indexes, rows: Indexes, columns: Indexes) -> Scores:
    rates = np.empty((len(rows), len(columns)))
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            text, reference = (
                ids[starts[row] : starts[row + 1]],
                ids[reference_starts[column] : reference_starts[column + 1]],
            )
            if len(text) and len(reference):
                rates[i, j] = 100 * _edits(text.copy(), reference) / len(reference)
            else:
                rates[i, j] = 100 * (len(text) != len(reference))
    return rates


@kernel
def _edits(text: NDArray, reference: NDArray) -> int:
    """Greedily make the phrase move that saves the most edits, while one does."""
    n, m = len(text), len(reference)
    # Row i of the edit matrix is only filled from band[i, 0] up to band[i, 1].
    band = np.empty((n + 1, 2), np.int64)
    width = int(np.ceil(m / n / 2 + _BAND)) if m / n / 2 > _BAND else _BAND
    for i in range(n + 1):
        centre = int(np.floor(i * (m / n)))
        band[i, 0], band[i, 1] = max(centre - width, 0), min(centre + width, m + 1) if 0 < i < n else m + 1
    ahead, behind, trial = np.empty((3, n + 1, m + 2), np.int32)
    for i in range(n + 1):  # a row reads its neighbours just outside their bands
        low, high = max(band[max(i - 1, 0), 0] - 1, 0), band[min(i + 1, n), 1] + 1 if i else m + 2
        ahead[i, low:high] = behind[i, low:high] = trial[i, low:high] = _NEVER
    for j in range(m + 1):
        ahead[0, j] = j
    moved = text.copy()
    moves = trials = 0
    while True:
        for i in range(n):
            _advance(ahead[i], ahead[i + 1], text[i], reference, band[i + 1, 0], band[i + 1, 1])
        _fill_behind(behind, text, reference, band)
        aligned, text_errors, reference_errors = _align(ahead, text, reference)
        best, best_place = (0, 0, 0, 0), 0
        for start in range(n):
            for match in range(max(start - _FARTHEST_MATCH, 0), min(start + _FARTHEST_MATCH + 1, m)):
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
                        # Only the rows between the old and the new place change.
                        first, last = _move(text, moved, start, length, place)
                        for i in range(first, last):
                            above = ahead[i] if i == first else trial[i]
                            _advance(above, trial[i + 1], moved[i], reference, band[i + 1, 0], band[i + 1, 1])
                        edits = _NEVER
                        for j in range(band[last, 0], band[last, 1]):
                            edits = min(edits, trial[last, j] + behind[last, j])
                        option = int(ahead[n, m] - edits), length, -start, -target
                        if option > best:
                            best, best_place = option, place
                        trials += 1
                    if trials >= _MOST_TRIALS:
                        return moves + ahead[n, m]
        if best[0] <= 0:
            return moves + ahead[n, m]
        first, last = _move(text, moved, -best[2], best[1], best_place)
        for i in range(first, last):
            text[i] = moved[i]
        moves += 1


@kernel
def _advance(above: NDArray, row: NDArray, word: int, reference: NDArray, low: int, high: int) -> None:
    left = _NEVER
    if low == 0:
        row[0] = left = above[0] + 1
    for j in range(max(low, 1), high):
        row[j] = left = min(above[j - 1] + (word != reference[j - 1]), above[j] + 1, left + 1)


@kernel
def _fill_behind(behind: NDArray, text: NDArray, reference: NDArray, band: Indexes) -> None:
    """The edits from each cell to the end."""
    n, m = len(text), len(reference)
    for j in range(band[n, 0], m + 1):
        behind[n, j] = m - j
    for i in range(n - 1, 0, -1):
        for j in range(band[i, 1] - 1, band[i, 0] - 1, -1):
            diagonal = behind[i + 1, j + 1] + (text[i] != reference[j]) if j < m else _NEVER
            behind[i, j] = min(diagonal, behind[i + 1, j] + 1, behind[i, j + 1] + 1)


@kernel
def _align(ahead: NDArray, text: NDArray, reference: NDArray) -> tuple[Indexes, Indexes, Indexes]:
    """How many words of the text go with the first j of the reference, and running counts of errors."""
    i, j = len(text), len(reference)
    aligned, text_errors, reference_errors = (
        np.zeros(j + 1, np.int64),
        np.zeros(i + 1, np.int64),
        np.zeros(j + 1, np.int64),
    )
    while i or j:
        if i and j and ahead[i, j] == ahead[i - 1, j - 1] + (text[i - 1] != reference[j - 1]):
            aligned[j] = i
            text_errors[i] = reference_errors[j] = text[i - 1] != reference[j - 1]
            i, j = i - 1, j - 1
        elif i and ahead[i, j] == ahead[i - 1, j] + 1:
            text_errors[i] = 1
            i -= 1
        else:
            aligned[j], reference_errors[j] = i, 1
            j -= 1
    return aligned, text_errors.cumsum(), reference_errors.cumsum()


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
