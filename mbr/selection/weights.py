"""How much each reference counts."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mbr.metrics.base import Indexes, Scores

# Log-probabilities of one token sequence differ by less than this between batches.
_SAME_SEQUENCE = 1e-2


@dataclass
class Weighting:
    """The options that every strategy has.

    `model` weighs each distinct text by its probability, and `normalized` by that of its mean token
    (Jinnai et al. 2024). `systems` splits the references into that many equal runs, one for each weight.
    `first` is how many times the first reference counts: in a generated pool, that is the beam output.
    """

    _: KW_ONLY
    weights: Literal["count", "model", "normalized"] | None = None
    temperature: float = 1.0
    systems: list[float] | None = None
    first: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.temperature < np.inf:
            raise ValueError(f"the temperature of the weights must be above 0, not {self.temperature}")
        if self.temperature != 1 and not self.reads_logprobs:
            raise ValueError("the temperature option goes with weights=model or weights=normalized")
        if self.systems and not (min(self.systems) >= 0 and 0 < sum(self.systems) < np.inf):
            raise ValueError("system weights must be at least 0, and not all 0")
        if not 0 < self.first < np.inf:
            raise ValueError(f"the weight of the first reference must be above 0, not {self.first}")

    @property
    def reweighs(self) -> bool:
        return self.reads_logprobs or bool(self.systems) or self.first != 1

    @property
    def reads_logprobs(self) -> bool:
        return self.weights in ("model", "normalized")

    def weigh(self, ids: Indexes, logprobs: Sequence[float] | None, lengths: Sequence[int] | None) -> Scores:
        """A weight for each reference, given their text ids."""
        shares = np.ones(len(ids))
        if self.systems:
            if len(ids) % len(self.systems):
                raise ValueError(f"{len(ids)} references cannot come from {len(self.systems)} systems")
            shares = np.repeat(self.systems, len(ids) // len(self.systems)).astype(float)
        shares[0] *= self.first
        if self.reads_logprobs or (self.weights is None and logprobs is not None):
            if self.first != 1:
                raise ValueError("the option first goes with weights=count, not with log-probabilities")
            values = self.log_weights(ids, logprobs, lengths, shares > 0) / self.temperature
            shares = shares * np.exp(values - values.max())
        return shares

    def log_weights(
        self, ids: Indexes, logprobs: Sequence[float] | None, lengths: Sequence[int] | None, used: NDArray
    ) -> Scores:
        """A repeated sample counts once. Different token sequences that spell one text add up."""
        values = np.where(used, _numbers("logprobs", logprobs, len(ids)), -np.inf)
        if not np.isfinite(values.max()):
            raise ValueError("logprobs must hold a finite number, and neither NaN nor +inf")
        order = np.lexsort((values, ids))
        repeats = (np.diff(ids[order]) == 0) & (np.diff(np.maximum(values[order], -1e300)) <= _SAME_SEQUENCE)
        values[order[1:][repeats]] = -np.inf
        if self.weights == "normalized":
            values /= np.maximum(_numbers("lengths", lengths, len(ids)), 1)
        return values


def _numbers(name: str, values: Sequence[float] | None, count: int) -> Scores:
    if values is None:
        raise ValueError(f"model-based weights need {name}, one for each reference")
    if (array := np.asarray(values, dtype=np.float64)).shape != (count,):
        raise ValueError(f"got {array.size} {name} for {count} references")
    return array
