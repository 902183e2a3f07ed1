"""COMET (Rei et al. 2020, 2022): the parts that all its classes share, and the way in."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mbr.metrics.base import Metric
from mbr.metrics.neural.checkpoint import Checkpoint
from mbr.metrics.neural.runner import Runner
from mbr.metrics.neural.texts import Ids, cut, tokenize


class CometBase(Metric):
    needs_source = True
    name = "comet"

    def __init__(self, checkpoint: Checkpoint, runner: Runner, layer: int | str) -> None:
        self.model, self.runner, self.options = checkpoint.name, runner, checkpoint.settings
        encoder, self.tokenizer = checkpoint.encoder()
        self.encoder = runner.place(encoder)
        self.limit = encoder.config.max_position_embeddings - 2

        layers = range(encoder.config.num_hidden_layers + 1)
        self.standardise = layer == "mix" and self.options["layer_norm"]
        if layer == "mix":
            logits = torch.cat([checkpoint.tensor(f"layerwise_attention.scalar_parameters.{i}") for i in layers])
            shares = _sparsemax(logits) if self.options["layer_transformation"] == "sparsemax" else logits.softmax(0)
            self.mixture = (checkpoint.tensor("layerwise_attention.gamma") * shares).tolist()
        elif layer in layers:
            self.mixture = [float(i == layer) for i in layers]
        else:
            raise ValueError(f"{checkpoint.name} asks for layer {layer!r}, which its encoder lacks")

    def settings(self) -> dict[str, Any]:
        return {"model": self.model, "reference": self.needs_reference, "dtype": self.runner.dtype}

    def ids(self, texts: Sequence[str]) -> list[Ids]:
        return [cut(ids, self.limit - 2, "COMET") for ids in tokenize(self.tokenizer, texts)]

    def mix(self, layers: Sequence[Tensor], mask: Tensor, tokens: slice = slice(None)) -> Tensor:
        """The weighted sum of the layers at `tokens`, in float32."""
        mixed = torch.zeros_like(layers[0][:, tokens], dtype=torch.float32)
        for weight, states in zip(self.mixture, layers):
            if weight and self.standardise:  # with one mean and variance for each text
                real, states = mask[:, :, None], states.float()
                size = real.sum(1, keepdim=True) * states.shape[2]
                states = states - (states * real).sum((1, 2), keepdim=True) / size
                variance = (states * real).square().sum((1, 2), keepdim=True) / size
                mixed.addcmul_(states[:, tokens], (variance + 1e-12).rsqrt(), value=weight)
            elif weight:
                mixed.add_(states[:, tokens], alpha=weight)
        return mixed


class Head(nn.Module):
    """Its last layer stays in float32, so that close scores stay apart in half precision."""

    def __init__(self, layers: Any, runner: Runner) -> None:
        super().__init__()
        self.dtype = runner.dtype
        self.body, self.last = runner.place(layers[:-2]), runner.place(layers[-2:], torch.float32)

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.body(features.to(self.dtype)).float())[..., 0]


def load_comet(
    model: str = "Unbabel/wmt22-comet-da",
    reference: bool | None = None,
    device: str | None = None,
    dtype: str = "float32",
) -> Metric:
    """`model` is a Hub name, a folder or a .ckpt file. `reference=false` asks for quality estimation."""
    from mbr.metrics.neural.comet_joint import JointComet
    from mbr.metrics.neural.comet_pooled import PooledComet

    runner, checkpoint = Runner(device, dtype), Checkpoint(model)
    pooled = "regression" in checkpoint.kind
    metric = PooledComet(checkpoint, runner) if pooled else JointComet(checkpoint, runner, reference)
    if reference not in (None, metric.needs_reference):
        raise ValueError(f"{model} cannot score {'with' if reference else 'without'} a reference")
    return metric


def _sparsemax(logits: Tensor) -> Tensor:
    """The nearest point of the simplex (Martins & Astudillo 2016)."""
    ordered = logits.sort(descending=True).values
    threshold = ((ordered.cumsum(0) - 1) / torch.arange(1, len(logits) + 1)).max()
    return (logits - threshold).clamp(min=0)
