"""Loading a metric's model quietly, and only if it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers.utils import logging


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
