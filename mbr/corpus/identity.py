"""What tells one run from another, so that only the same one is continued."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def stamp(path: Path) -> list[Any]:
    """The sizes and times of a file, or of a model folder's files."""
    if os.path.isfile(path):
        files = [path]
    else:
        patterns = ("*config.json", "*.safetensors", "*.bin", "*.model", "tokenizer.json", "checkpoints/*.ckpt")
        files = sorted(file for pattern in patterns for file in path.glob(pattern)) if os.path.isdir(path) else []
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def revision(model: str) -> str | None:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, "config.json")).parent.name
    except (OSError, ValueError):
        return None  # loading the model will say what is wrong
