"""Texts as token ids, within a model's limit."""

import warnings
from collections.abc import Sequence
from typing import Any

Ids = tuple[int, ...]


class TruncationWarning(UserWarning):
    """A text is longer than a metric's model can read."""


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
