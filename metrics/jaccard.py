"""Overlap of word sets, as a module in the format of Hugging Face `evaluate`: `--metric metrics/jaccard.py`."""

import datasets
import evaluate


class Jaccard(evaluate.Metric):
    def _info(self):
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="The share of all distinct words that both texts have.",
            citation="",
            features=datasets.Features({"predictions": text, "references": text}),
        )

    def _compute(self, predictions, references):
        # One score for each example lets mbr score a whole block in one call.
        sets = [(set(p.lower().split()), set(r.lower().split())) for p, r in zip(predictions, references)]
        return {"scores": [len(ours & theirs) / max(len(ours | theirs), 1) for ours, theirs in sets]}
