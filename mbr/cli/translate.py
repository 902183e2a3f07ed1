"""`mbr translate`."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mbr.cli import options

if TYPE_CHECKING:
    from mbr.generation.translator import Translator


def translate(
    model: Annotated[str, Option("--model", "-m", help="Model name on the Hub, or a folder.")],
    source: Annotated[
        Path | None, Argument(metavar="[INPUT]", help="One text a line. Default: standard input.")
    ] = None,
    source_lang: Annotated[
        str | None, Option("--from", help="Source language: an ISO code or the model's.")
    ] = None,
    target_lang: Annotated[str | None, Option("--to", help="Target language.")] = None,
    num_samples: Annotated[
        int | None, Option("--num-samples", "-n", help="Samples for each line. Default: 32.")
    ] = None,
    output: options.Output = None,
    metric: options.MetricOption = None,
    strategy: options.StrategyOption = None,
    top: options.Top = 1,
    seed: options.Seed = None,
    output_format: options.FormatOption = options.Format.text,
    config_file: options.ConfigFile = None,
    search_beams: Annotated[
        int | None, Option(help="Beam width; 1 adds only greedy, 0 neither. Default: 4.")
    ] = None,
    temperature: Annotated[float | None, Option(help="Default: 1.")] = None,
    epsilon_cutoff: Annotated[float | None, Option(help="Default: 0.02 without another truncation.")] = None,
    top_k: Annotated[int | None, Option(help="Sample from the k likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(help="Nucleus sampling.")] = None,
    min_p: Annotated[float | None, Option(help="Min-p sampling.")] = None,
    prompt: Annotated[str | None, Option(help="Your own prompt, with {source} in it.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="Default: follows the source's length.")] = None,
    max_rows: Annotated[
        int | None, Option(help="Most rows in a model call. Lower it to save memory.")
    ] = None,
    device: Annotated[str | None, Option(help="cpu, cuda, cuda:1, mps... Default: the best present.")] = None,
    dtype: Annotated[
        str | None, Option(help="float32, bfloat16 or float16. Default on a CPU: float32.")
    ] = None,
    encoding: options.Encoding = "utf-8",
    quiet: options.Quiet = False,
) -> None:
    """Translate one text a line.

    \b
    Example:
      mbr translate news.en -m google-t5/t5-small --from en --to de -o news.de
    """
    from mbr.corpus.translate import translate_file
    from mbr.metrics import load_metric

    jsonl = output_format is options.Format.jsonl
    if top > 1 and not jsonl:
        raise ValueError("--top needs --format jsonl, since text output has one line for each input")
    config = options.make_config(
        config_file,
        num_samples=num_samples,
        search_beams=search_beams,
        metric=metric,
        strategy=strategy,
        seed=seed,
        temperature=temperature,
        epsilon_cutoff=epsilon_cutoff,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        max_rows=max_rows,
    )

    def load() -> "Translator":
        loaded = replace(
            config, metric=load_metric(config.metric)
        )  # a mistake in it shows before the model loads
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        from transformers.utils import logging

        from mbr.generation.translator import Translator

        logging.set_verbosity_error()
        if quiet or not sys.stderr.isatty():
            logging.disable_progress_bar()
        settings: dict = {
            "prompt": prompt,
            "max_new_tokens": max_new_tokens,
            "device": device,
            "dtype": dtype,
        }
        return Translator(model, source_lang, target_lang, loaded, **settings)

    translate_file(load, None if source == Path("-") else source, output, encoding, jsonl, top, quiet)
