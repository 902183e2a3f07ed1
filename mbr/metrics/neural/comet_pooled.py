"""The COMET classes that embed each text alone: regression and referenceless."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mbr.metrics.base import BlockMetric, Indexes, Pool, Scores
from mbr.metrics.neural.checkpoint import Checkpoint, linear
from mbr.metrics.neural.comet import CometBase, Head
from mbr.metrics.neural.runner import LastCall, Runner
from mbr.spec import check_choice


class Embedded(NamedTuple):
    texts: Tensor  # [text, width]
    source: Tensor


class PooledComet(CometBase, BlockMetric):
    """The head's first layer reads h, r, h·r, |h-r|, h·s and |h-s|; without a reference, s stands for r.

    So it splits into a part for each hypothesis, one for each reference, and a symmetric one for each pair.
    """

    def __init__(self, checkpoint: Checkpoint, runner: Runner) -> None:
        super().__init__(checkpoint, runner, checkpoint.settings["layer"])
        check_choice("COMET pooling", self.options["pool"], ("avg", "max", "cls", "default"))
        self.needs_reference = checkpoint.kind == "regression_metric"
        self.aggregation = "approximate" if self.needs_reference else "none"
        self.embed = LastCall(lambda texts: runner.run(self.ids(texts), self.tokenizer.pad_token_id, self._pool))

        head = checkpoint.head()
        self.rest = Head(head[1:], runner)
        weight, bias = checkpoint.tensor("estimator.ff.0.weight"), checkpoint.tensor("estimator.ff.0.bias")
        h, r, product, gap, *with_source = weight.split(self.encoder.config.hidden_size, dim=1)
        self.hypothesis = runner.place(linear(torch.cat([h, *with_source], 1), bias))
        self.reference = runner.place(linear(r.contiguous()))
        self.pair = runner.place(linear(torch.cat([product, gap], 1)))

    def encode_many(self, pools: Sequence[Pool]) -> list[Embedded]:
        known = self.embed([text for texts, source in pools for text in (*texts, source or "")])
        return [Embedded(torch.stack([known[text] for text in texts]), known[source or ""]) for texts, source in pools]

    def block(self, encoded: Embedded, rows: Indexes, columns: Indexes) -> Scores:
        if not self.needs_reference:
            return self._against(encoded, rows, encoded.source[None]).repeat(len(columns), axis=1)
        return self._against(encoded, rows, encoded.texts[columns], columns)

    def aggregate(self, encoded: Embedded, rows: Indexes, columns: Indexes, weights: Scores) -> Scores:
        """Against the mean embedding (Vamvas & Sennrich 2024)."""
        mean = encoded.texts.new_tensor(weights) @ encoded.texts[columns]
        return self._against(encoded, rows, mean[None])[:, 0]

    def vectors(self, encoded: Embedded, columns: Indexes) -> NDArray:
        return encoded.texts[columns].cpu().numpy()

    @torch.inference_mode()
    def _against(self, encoded: Embedded, rows: Indexes, references: Tensor, columns: Indexes | None = None) -> Scores:
        dtype, hypotheses = self.runner.dtype, encoded.texts[rows]
        own = [hypotheses, _compared(hypotheses, encoded.source)] if self.needs_reference else [hypotheses]
        down_part, across_part = (self.hypothesis(torch.cat(own, 1).to(dtype)), self.reference(references.to(dtype)))
        scores = hypotheses.new_empty(len(rows), len(references))
        for down, across, mirrored in self.runner.tiles(rows, np.array([-1]) if columns is None else columns):
            shared = self.pair(_compared(hypotheses[down, None], references[across]).to(dtype))
            if mirrored:
                scores[across, down] = self.rest((shared + down_part[across]).add_(across_part[down, None])).T
            scores[down, across] = self.rest(shared.add_(down_part[down, None]).add_(across_part[across]))
        return scores.cpu().double().numpy()

    def _pool(self, ids: Tensor, mask: Tensor) -> Tensor:
        output, pool = self.encoder(ids, mask, output_hidden_states=True), self.options["pool"]
        if pool == "default":
            pooled = output.last_hidden_state[:, 0] if output.pooler_output is None else output.pooler_output
            return pooled.to(torch.float32, copy=True)
        if pool == "cls":
            return self.mix(output.hidden_states, mask, slice(1))[:, 0]
        # A pad token that is written in the text is left out too, though it counts towards the length.
        states, padding = (self.mix(output.hidden_states, mask), (ids == self.tokenizer.pad_token_id)[:, :, None])
        if pool == "max":
            return states.masked_fill_(padding, -math.inf).amax(1)
        return states.masked_fill_(padding, 0).sum(1) / mask.sum(1, keepdim=True)


def _compared(one: Tensor, other: Tensor) -> Tensor:
    return torch.cat([one * other, (one - other).abs_()], dim=-1)
