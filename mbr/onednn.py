"""Matrix products on the CPU through the oneDNN inside torch, where that is faster."""

import math
import os
import time
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary
from transformers.pytorch_utils import Conv1D

from mbr.shadow import Forward

# A packed weight is a second copy, so larger models multiply with their weights as they are.
MAX_PACKED_BYTES = 4 << 30
_SMALL = 1 << 16  # weights with fewer numbers gain nothing

_packed = WeakIdKeyDictionary()  # weight -> (fingerprint, packed copy), for as long as the weight lives


def accelerate(model: nn.Module) -> None:
    """Route the linear layers of a shadow through oneDNN. MBR_ONEDNN=0 or 1 overrides the timing."""
    layers = [
        module
        for module in model.modules()
        if type(module) in (nn.Linear, Conv1D) and "forward" not in vars(module) and _suits(module.weight)
    ]
    pack = sum(layer.weight.nbytes for layer in layers) <= MAX_PACKED_BYTES  # type: ignore[misc]
    for layer in layers:
        layer.forward = Product(layer, pack)


class Product(Forward):
    """One linear layer. Its weight is packed on first use."""

    def __init__(self, layer: nn.Module, pack: bool) -> None:
        self.source: Tensor = layer.get_parameter("weight")
        self.transposed, self.bias, self.pack = isinstance(layer, Conv1D), layer.bias, pack
        self.weight: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight is None:
            weight = self.source.detach().T if self.transposed else self.source.detach()
            self.weight = self._packed(weight) if self.pack else weight
        return _linear(x.to(self.source.dtype), self.weight, self.bias)

    def _packed(self, weight: Tensor) -> Tensor:
        # Training and adapter merges write to weights without a trace, so compare their effect.
        probe = _probe(self.source.shape[1], weight.dtype)
        fingerprint = _linear(probe, self.source.detach(), None).view(torch.uint8)
        known, packed = _packed.get(self.source, (None, None))
        if known is None or not torch.equal(known, fingerprint):
            packed = _pack(weight)
            _packed[self.source] = fingerprint, packed
        return packed


def _linear(x: Tensor, weight: Tensor, bias: object) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64)


@cache
def _probe(size: int, dtype: torch.dtype) -> Tensor:
    return torch.randn(1, size, generator=torch.Generator().manual_seed(0), device="cpu").to(dtype)


def _suits(weight: object) -> bool:
    if type(weight) is not nn.Parameter or not weight.is_cpu or weight.numel() < _SMALL:
        return False
    if not _supported(weight.dtype) or torch.is_autocast_enabled("cpu"):
        return False
    choice = os.environ.get("MBR_ONEDNN")
    return choice != "0" if choice else _faster(weight.dtype)


@cache
def _supported(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@cache
def _faster(dtype: torch.dtype) -> bool:
    """Time both on a typical product, once in a process."""

    def seconds(product: Callable[..., Tensor], weight: Tensor) -> float:
        best = math.inf
        for _ in range(8):
            start = time.perf_counter()
            product(x, weight, None)
            best = min(best, time.perf_counter() - start)
        return best

    x, weight = (torch.ones(rows, 512, dtype=dtype, device="cpu") for rows in (16, 2048))
    return seconds(_linear, _pack(weight)) < seconds(nn.functional.linear, weight)
