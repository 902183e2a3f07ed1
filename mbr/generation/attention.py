"""Attention of one new token for each row, over keys and values that are never copied to the row."""

import math
import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import sdpa_mask


class Unsupported(Exception):
    """The model does more with its keys and values than to attend to them."""


class View:
    """Where the rows of one model call find their keys. All layers share its indexes."""

    def __init__(self, paths: Tensor, groups: NDArray) -> None:
        """`paths` [row, step] are node numbers; `groups` [row] are sorted indexes into the shared parts."""
        self.paths, self.groups = paths, groups - groups[0]
        self.span = slice(int(groups[0]), int(groups[-1]) + 1)
        self.ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
        self.widest = int(self.ranks.max()) + 1
        self._nodes: dict[tuple[int, int], Tensor] = {}
        self._slots: dict[int, Tensor] = {}

    def nodes(self, heads: int, key_heads: int) -> Tensor:
        """[row * head, step]: the vectors to read in a store of [node * key head, width]."""
        if (heads, key_heads) not in self._nodes:
            key_head = torch.arange(heads, device=self.paths.device) // (heads // key_heads)
            self._nodes[heads, key_heads] = (self.paths[:, None] * key_heads + key_head[:, None]).flatten(
                0, 1
            )
        return self._nodes[heads, key_heads]

    def slots(self, heads: int) -> Tensor:
        """[row * head]: each query's place in a layout of [input, head, rank among the input's rows]."""
        if heads not in self._slots:
            slots = (self.groups[:, None] * heads + np.arange(heads)) * self.widest + self.ranks[:, None]
            self._slots[heads] = torch.as_tensor(slots.ravel(), device=self.paths.device)
        return self._slots[heads]


class Memory:
    """One layer's keys and values: a part shared by each input's rows, then the rows' own nodes."""

    def __init__(self, shared: tuple[Tensor, Tensor] | None) -> None:
        self.shared = shared and [
            x.to(_dtype(x)).contiguous() for x in shared
        ]  # [input, key head, token, width]
        self.own: list[Tensor] = []  # [node, key head, width]
        self.view: View | None = None

    def write(self, start: int, keys: Tensor, values: Tensor) -> None:
        stop = start + len(keys)
        if not self.own or stop > len(self.own[0]):
            larger = [
                x.new_empty(2 * stop + 32 * len(x), *x.shape[1:], dtype=_dtype(x)) for x in (keys, values)
            ]
            for new, old in zip(larger, self.own):
                new[:start] = old[:start]
            self.own = larger
        self.own[0][start:stop], self.own[1][start:stop] = keys, values

    def keep(self, inputs: Tensor) -> None:
        self.shared = self.shared and [x.index_select(0, inputs) for x in self.shared]

    def handle(self, rows: int, length: int) -> Tensor:
        """A placeholder with the keys' shape, which leads `attend` back here."""
        like = (self.shared or self.own)[0]
        handle: Any = _placeholder(like.device).expand(rows, like.shape[1], length, like.shape[-1])
        handle.memory = self
        return handle

    def attend(
        self, query: Tensor, mask: Tensor | None, bias: Tensor | None, scale: float, cap: float | None
    ) -> Tensor:
        """`query` is [row, head, width]; `mask` and `bias` are [row, head, 1, token], or broadcast to that."""
        view, self.view = self.view, None
        if view is None:
            raise Unsupported
        rows, heads, _ = query.shape
        queries = query.to(_dtype(query)).flatten(0, 1)
        parts = []
        if self.shared:
            parts.append(_by_input(view, heads, queries, self.shared[0][view.span].mT))
        if self.own:
            nodes = view.nodes(heads, self.own[0].shape[1])
            parts.append(_dot(queries, self.own[0].flatten(0, 1), nodes))

        scores = (torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]).float().view(rows, heads, 1, -1)
        seen = slice(-scores.shape[-1], None)  # a sliding window has already dropped the prompt's start
        if scale != 1:
            scores *= scale
        if cap:
            scores = (scores / cap).tanh_() * cap
        if bias is not None:
            scores += bias[..., seen]
        if mask is not None:
            scores = (
                scores.where(mask[..., seen], -math.inf)
                if mask.dtype == torch.bool
                else scores + mask[..., seen]
            )
        weights = (
            scores.softmax(-1).to(queries.dtype).view(rows * heads, -1).split([p.shape[1] for p in parts], 1)
        )

        outputs = []
        if self.shared:
            outputs.append(_by_input(view, heads, weights[0], self.shared[1][view.span]))
        if self.own:
            values = self.own[1].flatten(0, 1)
            outputs.append(
                nn.functional.embedding_bag(nodes, values, mode="sum", per_sample_weights=weights[-1])
            )
        return sum(outputs[1:], outputs[0]).to(query.dtype).view(rows, 1, heads, -1)


def _by_input(view: View, heads: int, x: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each of `x` [row * head, m] by its input's matrix [input, key head, m, n], all at once."""
    inputs, key_heads, width, _ = matrices.shape
    slots = view.slots(heads)
    grouped = x.new_zeros(inputs * heads * view.widest, width).index_copy_(0, slots, x)
    return (
        torch.bmm(grouped.view(inputs * key_heads, -1, width), matrices.flatten(0, 1))
        .flatten(0, 1)
        .index_select(0, slots)
    )


def _dot(queries: Tensor, keys: Tensor, nodes: Tensor) -> Tensor:
    """Each query's products with its own keys, `keys[nodes]`."""
    if not queries.is_cpu:
        return torch.bmm(keys[nodes], queries[:, :, None])[:, :, 0]
    # On the CPU, gathering the keys first would take four times as long.
    starts = torch.arange(0, nodes.numel() + 1, nodes.shape[1], device="cpu")
    pattern = torch.sparse_csr_tensor(
        starts,
        nodes.view(-1),
        queries.new_zeros(nodes.numel()),
        (len(queries), len(keys)),
        check_invariants=False,
    )
    return torch.sparse.sampled_addmm(pattern, queries, keys.T, beta=0).values().view_as(nodes)


def _dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32) if x.is_cpu else x.dtype


@cache
def _placeholder(device: torch.device) -> Tensor:
    return torch.zeros((), device=device)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    position_ids: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    memory = getattr(key, "memory", None)
    if memory is None or value is not key or any(map(torch.is_tensor, others.values())):
        raise Unsupported
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return memory.attend(query[:, :, 0], attention_mask, position_bias, scale, softcap), None


def enable(shadow: PreTrainedModel) -> None:
    """Let a shadow's attention layers call us from now on."""
    for module in shadow.modules():
        if isinstance(module, PreTrainedModel):
            module.config._attn_implementation = "mbr"


AttentionInterface.register("mbr", _attention)
AttentionMaskInterface.register("mbr", sdpa_mask)

with warnings.catch_warnings():  # torch calls sparse tensors a beta feature, once in a process
    warnings.simplefilter("ignore")
    _dot(
        torch.ones(1, 1, device="cpu"),
        torch.ones(1, 1, device="cpu"),
        torch.zeros(1, 1, dtype=torch.long, device="cpu"),
    )
