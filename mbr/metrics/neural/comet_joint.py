"""The COMET classes that read texts together: unified, as in CometKiwi, and XCOMET (Guerreiro et al. 2024)."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mbr.metrics.neural.checkpoint import Checkpoint
from mbr.metrics.neural.comet import CometBase, Head
from mbr.metrics.neural.joint import JointMetric
from mbr.metrics.neural.runner import Runner
from mbr.metrics.neural.texts import Ids, cut

# XCOMET's weights for the passes with the source, the reference and both.
_SCORE_WEIGHTS, _TAG_WEIGHTS, _SPAN_WEIGHT = (0.12, 0.33, 0.33), (0.1667, 0.3333, 0.5), 0.22
_PENALTIES, _WORST = (0, 1, 5, 10), 25  # no error, minor, major, critical


class JointComet(CometBase, JointMetric):
    def __init__(self, checkpoint: Checkpoint, runner: Runner, reference: bool | None) -> None:
        super().__init__(checkpoint, runner, checkpoint.settings["sent_layer"])
        if not self.options["encoder_model"].startswith("XLM-RoBERTa"):
            raise ValueError(f"{checkpoint.name}: a unified model needs an XLM-RoBERTa encoder")
        self.head = Head(checkpoint.head(), runner)
        self.tagger = runner.place(checkpoint.linear("hidden2tag")) if checkpoint.kind == "xcomet_metric" else None
        segments = ("src", "ref") if self.tagger else self.options["input_segments"]
        self.needs_source = "src" in segments
        self.needs_reference = "ref" in segments and (reference is not False or not self.needs_source)

    def judge(self, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str]) -> list[float]:
        others = [
            [self.ids(texts)]
            for texts, used in ((sources, self.needs_source), (references, self.needs_reference))
            if used
        ]
        if len(others) == 2:
            others.append(others[0] + others[1])
        first = self.ids(hypotheses)
        passes = [
            self.runner.run([self._join(parts) for parts in zip(first, *more)], self.tokenizer.pad_token_id, self._read)
            for more in others
        ]
        if self.tagger is None:
            return [sum(score for score, _ in results) / len(results) for results in zip(*passes)]
        return [_blend(results, len(ids)) for ids, results in zip(first, zip(*passes))]

    def _join(self, parts: Sequence[Ids]) -> Ids:
        first, *rest = (tuple(i for i in ids if i != self.tokenizer.pad_token_id) for ids in parts)
        return cut(sum(((first[-1], *ids[1:]) for ids in rest), first), self.limit, "COMET", keep_last=False)

    def _read(self, ids: Tensor, mask: Tensor) -> Iterable[tuple[float, NDArray | None]]:
        layers = self.encoder(ids, mask, output_hidden_states=True).hidden_states
        scores = self.head(self.mix(layers, mask, slice(1))[:, 0]).tolist()
        if self.tagger is None:
            return [(score, None) for score in scores]
        return zip(scores, self.tagger(layers[self.options["word_layer"]]).float().softmax(2).cpu().numpy())


def _blend(passes: Sequence[tuple[float, NDArray]], length: int) -> float:
    """XCOMET's score: the passes' estimates, and a penalty for the error spans in the hypothesis."""
    score_weights, tag_weights = (_SCORE_WEIGHTS, _TAG_WEIGHTS) if len(passes) > 1 else ([sum(_SCORE_WEIGHTS)], [1])
    length = min(length, *(len(tags) for _, tags in passes))
    labels = np.sum([weight * tags[:length] for weight, (_, tags) in zip(tag_weights, passes)], axis=0).argmax(1)
    penalty = opening = 0
    for label in labels.tolist():  # a span is as severe as its first token, and counts once it closes
        penalty, opening = (penalty, opening or label) if label else (penalty + _PENALTIES[opening], 0)
    estimate = sum(weight * min(score, 1) for weight, (score, _) in zip(score_weights, passes))
    return estimate + _SPAN_WEIGHT * (1 - min(penalty, _WORST) / _WORST)
