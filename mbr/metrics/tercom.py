"""The edit matrix of two word sequences within a band, 64 cells at a time (Myers 1999).

A row is kept as the value at its anchor column, and as two bit rows: where the next cell is one higher,
and where it is one lower. Past the band a row only rises and no word matches, so no path gains by leaving.
"""

import numpy as np
from numpy.typing import NDArray

from mbr.metrics.base import Indexes
from mbr.metrics.jit import kernel, popcount

OUTSIDE = 1 << 28
_ONE, _TOP = np.uint64(1), np.uint64(63)
_RISES, _FALLS = 0, 1


@kernel
def new_matrix(n: int, m: int, reach: int) -> tuple[Indexes, NDArray]:
    """For n by m words, within `reach` of the diagonal: the band, and room for two versions of each row.

    The band is [row, (first column, last column + 1, anchor, each version's value there)].
    """
    band = np.zeros((n + 1, 5), np.int64)
    for i in range(n + 1):
        centre = int(np.floor(i * (m / n)))
        band[i, 0], band[i, 1] = max(centre - reach, 0), min(centre + reach, m + 1) if 0 < i < n else m + 1
        band[i, 2] = max(band[i, 0] - 1, band[i - 1, 0]) if i else 0
    bits = np.zeros((2 * (n + 1), 4 * (min(2 * reach, m) // 64) + 6), np.uint64)
    bits[:, _RISES::2] = ~np.uint64(0)
    return band, bits


@kernel
def fill(band: Indexes, bits: NDArray, matches: NDArray, text: NDArray, first: int, last: int, version: int) -> int:
    """Compute a version's rows after row `first` of version 0. `matches[word]` marks the word in the reference.

    Version 1 differs from version 0 in the words `first` to `last`. It returns how many edits that saves.
    """
    n, above, value = len(text), first, band[first, 3]
    for i in range(first + 1, n + 1):
        anchor, row = band[i, 2], version * (n + 1) + i
        shift, width = anchor - band[i - 1, 2], band[i, 1] - 1 - anchor
        value += 1 + _climb(bits, above, shift)
        band[i, 3 + version] = value
        gain, loss, same = _ONE, np.uint64(0), version > 0 and i >= last
        for k in range((width + 63) >> 6):
            rises, falls = _deltas(bits, above, shift + 64 * k, _RISES), _deltas(bits, above, shift + 64 * k, _FALLS)
            equal = window(matches, text[i - 1], anchor + 64 * k) & lowest(band[i - 1, 1] - anchor - 64 * k)
            free = ((((equal | loss) & rises) + rises) ^ rises) | equal | loss
            gains, losses = falls | ~(free | rises), rises & free
            gained, lost = gains << _ONE | gain, losses << _ONE | loss
            gain, loss, inside = gains >> _TOP, losses >> _TOP, lowest(width - 64 * k)
            rises, falls = lost | ~(equal | falls | gained) | ~inside, gained & (equal | falls) & inside
            bits[row, 2 * k + _RISES], bits[row, 2 * k + _FALLS] = rises, falls
            same &= rises == bits[i, 2 * k + _RISES] and falls == bits[i, 2 * k + _FALLS]
        if same:  # from here on, the two versions differ by a constant
            return band[i, 3] - value
        above = row
    m = band[n, 1] - 1
    return cell(band, bits, n, m) - value - _climb(bits, above, m - band[n, 2])


@kernel
def cell(band: Indexes, bits: NDArray, i: int, j: int) -> int:
    return band[i, 3] + _climb(bits, i, j - band[i, 2]) if band[i, 0] <= j < band[i, 1] else OUTSIDE


@kernel
def window(bits: NDArray, row: int, start: int) -> np.uint64:
    """64 bits of a bit row."""
    word = np.uint64(start >> 6)
    return _join(bits[np.uint64(row), word], bits[np.uint64(row), word + _ONE], start)


@kernel
def lowest(count: int) -> np.uint64:
    return ~np.uint64(0) if count >= 64 else (_ONE << np.uint64(max(count, 0))) - _ONE


@kernel
def _deltas(bits: NDArray, row: int, start: int, kind: int) -> np.uint64:
    word = np.uint64(2 * (start >> 6) + kind)
    return _join(bits[np.uint64(row), word], bits[np.uint64(row), word + np.uint64(2)], start)


@kernel
def _join(low: np.uint64, high: np.uint64, start: int) -> np.uint64:
    offset = np.uint64(start & 63)
    return low >> offset | high << _ONE << (_TOP - offset)


@kernel
def _climb(bits: NDArray, row: int, columns: int) -> int:
    """By how much a row rises over its first `columns`."""
    total = 0
    for k in range((columns + 63) >> 6):
        mask = lowest(columns - 64 * k)
        total += popcount(bits[row, 2 * k + _RISES] & mask) - popcount(bits[row, 2 * k + _FALLS] & mask)
    return total
