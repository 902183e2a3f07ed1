"""What `generate` returns with `return_dict_in_generate=True`."""

from dataclasses import dataclass

from torch import Tensor
from transformers.utils import ModelOutput

from mbr.selection import Selection


@dataclass
class MBROutput(ModelOutput):
    """`sequences` is as `generate` returns it. The other fields have one entry for each input.

    They are lists because the text-generation pipeline takes a tuple for per-step tensors.
    """

    sequences: Tensor | None = None
    candidates: list[list[str]] | None = None  # duplicates kept, search outputs first
    logprobs: list[list[float]] | None = None  # of each candidate, under the model alone
    references: list[list[str]] | None = None  # only where they are not the candidates
    selections: list[Selection] | None = None
    cut_off: list[bool] | None = None  # whether the length limit ended the winner
