"""What the neural metrics share: loading a model, and running it in batches sorted by length."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.utils import logging

from mbr.loading import find_device, find_dtype
from mbr.metrics.base import Indexes
from mbr.onednn import pack_in_place

Ids = tuple[int, ...]

# Tokens in a batch. On a CPU, small batches stay in cache and need little padding.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 384, 32768
# Texts along each side of a tile.
_CPU_TILE, _ACCELERATOR_TILE = 16, 96


class TruncationWarning(UserWarning):
    """A text is longer than a metric's model can read."""


class Runner:
    """A device and a precision."""

    def __init__(self, device: str | None, dtype: str) -> None:
        self.device, self.dtype = find_device(device), find_dtype(dtype)
        self.on_cpu = self.device.type == "cpu"

    def place(self, module: nn.Module, dtype: torch.dtype | None = None) -> Any:
        module = module.to(self.device, dtype or self.dtype).eval().requires_grad_(False)
        pack_in_place(module)
        return module

    @torch.inference_mode()
    def run(self, sequences: Sequence[Ids], pad: int, forward: Callable[[Tensor, Tensor], Any]) -> list:
        """`forward(ids, mask)[row]` for each sequence. Equal sequences are computed once."""
        waiting = sorted(set(sequences), key=lambda ids: (-len(ids), ids))
        budget, start = _CPU_TOKENS if self.on_cpu else _ACCELERATOR_TOKENS, 0
        results: dict[Ids, Any] = {}
        while start < len(waiting):
            width = len(waiting[start])
            batch = waiting[start : start + max(budget // width, 1)]
            if self.on_cpu:  # stop early rather than pad much
                padding = np.cumsum([width - len(ids) for ids in batch])
                batch = batch[: np.searchsorted(padding, 24, "right")]
            lengths = torch.tensor([len(ids) for ids in batch], device=self.device)
            ids = torch.tensor([row + (pad,) * (width - len(row)) for row in batch], device=self.device)
            results.update(zip(batch, forward(ids, torch.arange(width, device=self.device) < lengths[:, None])))
            start += len(batch)
        return [results[ids] for ids in sequences]

    def tiles(self, rows: Indexes, columns: Indexes, cost: int = 1) -> Iterator[tuple[slice, slice, bool]]:
        """Pieces of the matrix. Where the flag is set, the mirrored piece is the caller's to fill too."""
        side = max((_CPU_TILE if self.on_cpu else _ACCELERATOR_TILE) // cost, 1)
        square = np.array_equal(rows, columns)
        height = side if square else side * side // min(len(columns), side)
        width = side if square else side * side // min(len(rows), height)
        for top in range(0, len(rows), height):
            for left in range(top if square else 0, len(columns), width):
                yield slice(top, top + height), slice(left, left + width), square and left > top


class LastCall:
    """Remembers the latest call's results, since a pool that gains references is encoded again."""

    def __init__(self, compute: Callable[[list[str]], list]) -> None:
        self.compute = compute
        self.known: dict[str, Any] = {}

    def __call__(self, texts: Sequence[str]) -> dict[str, Any]:
        previous = self.known
        self.known = known = {text: previous[text] for text in texts if text in previous}
        del previous
        new = [text for text in dict.fromkeys(texts) if text not in known]
        known.update(zip(new, self.compute(new) if new else ()))
        return known


def tokenize(tokenizer: Any, texts: Sequence[str], special: bool = True) -> list[Ids]:
    distinct = list(dict.fromkeys(texts))
    # Tokenizers refuse lone surrogates.
    valid = [text.encode(errors="replace").decode() for text in distinct]
    ids = dict(zip(distinct, map(tuple, tokenizer(valid, add_special_tokens=special, verbose=False)["input_ids"])))
    return [ids[text] for text in texts]


def cut(ids: Ids, limit: int, name: str, keep_last: bool = True) -> Ids:
    """At most `limit` tokens, by default still with the end token."""
    if len(ids) <= limit:
        return ids
    warn_of_cut(name, limit)
    return ids[: limit - 1] + ids[-1:] if keep_last else ids[:limit]


def warn_of_cut(name: str, limit: int) -> None:
    message = f"{name} reads only the first {limit} tokens of a long text, and cannot see differences past them"
    warnings.warn(message, TruncationWarning, stacklevel=1)


@contextmanager
def loading(name: object) -> Iterator[None]:
    """Keep transformers quiet, and say what could not be loaded."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, RuntimeError) as error:
        if "GatedRepoError" in (type(error).__name__, type(error.__cause__).__name__):
            help_ = f"accept its terms at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN"
            raise ValueError(f"{name} is gated: {help_}") from error
        raise ValueError(f"cannot load {name}: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_whole(cls: Any, name: str | None, label: str, **arguments: Any) -> Any:
    """`cls.from_pretrained`, which would fill in missing tensors at random."""
    model, report = cls.from_pretrained(name, output_loading_info=True, trust_remote_code=False, **arguments)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"{label} lacks {len(missing)} tensors, such as {missing[0]}")
    return model
