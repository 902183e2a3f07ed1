"""How much each distinct reference counts. Results are indexed by text id and sum to 1."""

from collections.abc import Sequence

import numpy as np

from mbr.metrics.base import Indexes, Scores

# Log-probabilities of one token sequence differ by less than this between batches.
_SAME_SEQUENCE = 1e-2


def count_weights(ids: Indexes) -> Scores:
    return np.bincount(ids) / len(ids)


def model_weights(ids: Indexes, logprobs: Sequence[float]) -> Scores:
    """Each text's probability under the model (Jinnai et al. 2024).

    A repeated sample counts once. Different token sequences that spell one text add up.
    """
    values = np.asarray(logprobs, dtype=np.float64)
    if values.shape != ids.shape:
        raise ValueError(f"got {values.size} logprobs for {len(ids)} references")
    if not np.isfinite(values.max()):
        raise ValueError("logprobs must hold a finite number, and neither NaN nor +inf")
    order = np.lexsort((values, ids))
    ids, values = ids[order], np.maximum(values[order] - values.max(), -1e4)
    new = np.r_[True, (np.diff(ids) != 0) | (np.diff(values) > _SAME_SEQUENCE)]
    weights = np.bincount(ids[new], np.exp(values[new]))
    return weights / weights.sum()
