"""What the report says of each segment. The checks follow Müller & Sennrich (2021)."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mbr.config import MBRConfig
from mbr.corpus.sources import Record
from mbr.corpus.tasks import Select
from mbr.metrics import load_metric
from mbr.metrics.tokens import space_out
from mbr.selection import select

SHOWN, IN_HEAT_MAP = 100, 24
_NUMBER = re.compile(r"\d+(?:[.,:]\d+|[ \xa0\u202f]\d{3}(?!\d))*")


def numbers(text: str) -> Counter[str]:
    """Each number's digits, whatever its separators and script."""
    return Counter("".join(str(int(c)) for c in number if c.isdecimal()) for number in _NUMBER.findall(text))


def describe_segments(records: Iterable[Record], config: MBRConfig) -> Iterator[dict[str, Any]]:
    metric, task = load_metric(config.metric), Select(config, top=SHOWN)
    for record in records:
        best, counts, source = (
            next(task.selections([record])),
            Counter[str](record["candidates"]),
            record.get("source"),
        )
        gold = record["reference"] if isinstance(record.get("reference"), str) else None
        texts = [ranked.text for ranked in best.ranking[:IN_HEAT_MAP]]
        heat = metric.pairwise(texts, texts, source)
        low, high = float(heat.min()), float(heat.max())
        shades = np.round(255 * (heat - low) / (high - low or 1)).astype(np.uint8)
        yield {
            "source": source,
            "reference": gold,
            "candidates": [[ranked.text, counts[ranked.text], float(f"{ranked.score:.6g}")] for ranked in best.ranking],
            "size": len(record["candidates"]),
            "distinct": len(counts),
            "heat": {"low": low, "high": high, "shades": b64encode(shades.tobytes()).decode()},
            "flags": _flags(record, best.index, gold),
        }


def _flags(record: Record, index: int, gold: str | None) -> list[str]:
    pool, source, cut_off = record["candidates"], record.get("source"), record.get("cut_off")
    winner, others = pool[index], pool[:index] + pool[index + 1 :]
    words, source_words = (set(space_out(text).split()) for text in (winner, source or ""))
    agreement = select([winner], others).score if others and winner.strip() else 100
    checks = {
        "copy": len(words & source_words) > 0.9 * len(words),
        "hallucination": (select([winner], [gold]).score if gold else agreement) < 15,
        "numbers": source is not None and numbers(winner) != numbers(source),
        "cut": isinstance(cut_off, list) and index in cut_off,
        "agreement": agreement < 50,
    }
    return [name for name, found in checks.items() if found]
