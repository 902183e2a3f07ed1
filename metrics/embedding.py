"""Cosine of sentence embeddings: `--metric metrics/embedding.py:model=NAME`."""

import torch
from transformers import AutoModel, AutoTokenizer

from mbr import BlockMetric


class Embedding(BlockMetric):
    # Cosines of unit vectors are linear in the reference, so one mean vector gives exact MBR.
    aggregation = "exact"

    def __init__(self, model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"):
        self.model = model
        self.tokenizer, self.encoder = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model)

    @torch.inference_mode()
    def encode(self, texts, source=None):
        sums = []
        for start in range(0, len(texts), 64):
            inputs = self.tokenizer(texts[start : start + 64], padding=True, truncation=True, return_tensors="pt")
            sums.append((self.encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(sums).double()).numpy()

    def block(self, vectors, rows, columns):
        return vectors[rows] @ vectors[columns].T

    def aggregate(self, vectors, rows, columns, weights):
        return vectors[rows] @ (weights @ vectors[columns])
