"""`mbr translate` and `mbr sample`."""

from typing import Annotated, Any

from typer import Option

from mbr.cli import options


def model_options(
    model: Annotated[str, Option("--model", "-m", help="Model name on the Hub, or a folder.")],
    source_lang: Annotated[str | None, Option("--from", help="Source language: an ISO code or the model's.")] = None,
    target_lang: Annotated[str | None, Option("--to", help="Target language.")] = None,
    prompt: Annotated[str | None, Option(help="Your own prompt, with {source} in it.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="Default: follows the source's length.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda, cuda:1, mps... Default: the best present.")] = None,
    dtype: Annotated[str | None, Option(help="float32, bfloat16 or float16. Default on a CPU: float32.")] = None,
) -> dict[str, Any]:
    given = dict(locals())
    return {"model": given.pop("model"), "options": given}


def sampling_options(
    num_samples: Annotated[
        int | None, Option("--num-samples", "-n", help="Samples for each line. Default: 32.")
    ] = None,
    search_beams: Annotated[int | None, Option(help="Beam width; 1 adds only greedy, 0 neither. Default: 4.")] = None,
    num_references: Annotated[int | None, Option(help="Use only this many samples as references.")] = None,
    temperature: Annotated[float | None, Option(help="Default: 1.")] = None,
    epsilon_cutoff: Annotated[float | None, Option(help="Default: 0.02 without another truncation.")] = None,
    top_k: Annotated[int | None, Option(help="Sample from the k likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(help="Nucleus sampling.")] = None,
    min_p: Annotated[float | None, Option(help="Min-p sampling.")] = None,
    max_rows: Annotated[int | None, Option(help="Most rows in a model call. Lower it to save memory.")] = None,
) -> dict[str, Any]:
    return locals()


_SHARED: dict[str, Any] = {
    "sources": options.sources,
    "model": model_options,
    "sampling": sampling_options,
    "configure": options.settings,
    "job": options.job,
}


@options.command(**_SHARED, choice=options.choice, layout=options.layout)
def translate(model: dict, sampling: dict, choice: dict, configure: Any, layout: dict, sources: Any, job: dict) -> None:
    """Translate one text a line.

    \b
    Example:
      mbr translate news.en -m google-t5/t5-small --from en --to de -o news.de
    """
    from mbr.corpus.job import run_job
    from mbr.corpus.tasks import Translate

    run_job(Translate(configure(**sampling, **choice), **layout, **model), sources, **job)


@options.command(**_SHARED)
def sample(model: dict, sampling: dict, configure: Any, sources: Any, job: dict) -> None:
    """Write each line's pool as JSON Lines, to select from later.

    \b
    Example:
      mbr sample news.en -m google-t5/t5-small --from en --to de -n 64 -o pools.jsonl
    """
    from mbr.corpus.job import run_job
    from mbr.corpus.tasks import Translate

    run_job(Translate(configure(**sampling), "pools", **model), sources, **job)
