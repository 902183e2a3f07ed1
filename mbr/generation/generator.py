"""MBR as a `custom_generate` callable."""

import inspect
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase, StopStringCriteria
from transformers.generation import GenerateEncoderDecoderOutput
from transformers.models.whisper.generation_whisper import WhisperGenerationMixin

from mbr.config import MBRConfig
from mbr.generation.call import read_call
from mbr.generation.job import Draft, Job, Plan
from mbr.generation.output import MBROutput, Pool, Samples
from mbr.generation.pool import draw_pools, shares_rows
from mbr.generation.rules import Rules
from mbr.generation.sampling import WARPERS, Sampling
from mbr.generation.tree import Spares
from mbr.metrics import load_metric
from mbr.metrics.encoded import as_texts
from mbr.selection import load_strategy, select_many
from mbr.selection.table import OnDemand
from mbr.spec import check_count

# `generate` keeps the keywords that our signature names out of its config. It would refuse some of
# these without `do_sample` or a tokenizer, and repeat every input for others.
_CAUGHT = (*WARPERS, "do_sample", "num_beams", "num_return_sequences", "stop_strings", "sources")
_REFERENCE_STREAMS = 1 << 32


class CutOffWarning(UserWarning):
    """A winner reached the length budget that applies when no length is set."""


class MBRGenerator:
    """Pass an instance to `model.generate(..., custom_generate=...)`."""

    __signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in (*_CAUGHT, "inputs_tensor")]
    )

    def __init__(self, tokenizer: PreTrainedTokenizerBase, config: MBRConfig | None = None) -> None:
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
        if not hasattr(self.tokenizer, "batch_decode"):
            raise TypeError(f"MBR scores text, so it needs the model's tokenizer, not {tokenizer!r:.80}")
        self.config = MBRConfig() if config is None else config
        if not isinstance(self.config, MBRConfig):
            raise TypeError(f"the MBR config must be an MBRConfig, not {config!r:.80}")
        self.metric, self.strategy = load_metric(self.config.metric), load_strategy(self.config.strategy)
        self._spares: Spares = {}

    def __call__(
        self,
        model: PreTrainedModel,
        input_ids: Tensor,
        logits_processor: list,
        stopping_criteria: list,
        generation_config: GenerationConfig,
        inputs_tensor: Tensor,
        **kwargs: Any,
    ) -> Any:
        call = read_call(model)
        streamer = call.asked.get("streamer")
        try:
            call.check(generation_config, self.config.search_beams)
            model_kwargs = {key: value for key, value in kwargs.items() if key not in _CAUGHT}
            job = Job(model, call, generation_config, inputs_tensor, input_ids, model_kwargs, self.config.seed)
            if stop_strings := call.asked.get("stop_strings"):
                stopping_criteria = [*stopping_criteria, StopStringCriteria(self.tokenizer, stop_strings)]
            output = self.decode(Rules(job, logits_processor, stopping_criteria, call.asked.get("logits_processor")))
            if streamer is not None:
                for tokens in output["sequences"][:, input_ids.shape[1] :].T.cpu():
                    streamer.put(tokens)
        finally:
            if streamer is not None:
                streamer.end()
        if not generation_config.return_dict_in_generate:
            return output.sequences
        # Whisper's own `generate` takes every field for a tensor.
        return GenerateEncoderDecoderOutput(output.sequences) if isinstance(model, WhisperGenerationMixin) else output

    def decode(self, rules: Rules) -> MBROutput:
        job, config = rules.job, self.config
        top = job.call.repeats if job.call.repeats > 1 else job.call.asked.get("num_return_sequences", 1)
        check_count("num_return_sequences", top, 1)
        sources, plan = self._sources(job), self._plan(job.call.asked)
        size = min(config.search_beams, 2) + config.num_samples
        first_reference = size - bool(plan.beams)  # among the plan's paths
        later = 0
        # Stock `generate` can only repeat the whole batch, so there nothing is sampled on demand.
        if config.reference_sampling is not None and self.strategy.stops_early and shares_rows(rules):
            later = 0 if self.strategy.reads_logprobs or self.strategy.systems else len(plan.kinds) - first_reference
        drafts = draw_pools(
            rules,
            plan.part(0, first_reference + min(later, 16) if later else len(plan.kinds)),
            config.max_rows,
            self._spares,
        )

        def references(index: int, count: int) -> list[str]:
            missing = plan.part(len(drafts[index]) - bool(plan.beams), first_reference + count)
            if len(missing.kinds):
                drafts[index] += draw_pools(rules, missing, config.max_rows, self._spares, [index])[0]
            return self._samples(drafts[index][size : size + count]).texts

        pools = [self._pool(pool, size) for pool in drafts]
        records = [
            pool.record() | {"source": source, "seed": int(key)} for pool, source, key in zip(pools, sources, job.keys)
        ]
        for index, record in enumerate(records):
            if not self.strategy.reads_logprobs:
                del record["logprobs"]
            if later:
                record["references"] = OnDemand(later, partial(references, index))
        selections = list(select_many(records, self.metric, self.strategy, top))
        if later:
            pools = [self._pool(pool, size) for pool in drafts]

        # `generate` promises `top` rows for each input, so a short ranking repeats its last text.
        rankings = [s.ranking + s.ranking[-1:] * (top - len(s.ranking)) for s in selections]
        best = [pool[ranked.index] for pool, ranking in zip(drafts, rankings) for ranked in ranking]
        cut_off = [draft.cut_off for draft in best[::top]]
        if job.own_budget and (where := np.flatnonzero(cut_off).tolist()):
            message = f"the length budget cut off the output for inputs {where}: set max_new_tokens"
            warnings.warn(message, CutOffWarning, stacklevel=2)
        candidates, logprobs = ([pool.candidates.texts for pool in pools], [pool.candidates.logprobs for pool in pools])
        return MBROutput(_sequences(job, best), candidates, logprobs, selections, cut_off, pools)

    def _pool(self, drafts: list[Draft], size: int) -> Pool:
        config, references = self.config, drafts[size:]
        if config.reference_sampling is None and config.num_references:
            references = drafts[size - config.num_samples :][: config.num_references]
        return Pool(self._samples(drafts[:size]), self._samples(references) if references else None)

    def _plan(self, asked: dict[str, Any]) -> Plan:
        config = self.config
        settings = asked | config.sampling
        samplings, counts = [None, Sampling(settings)], [min(config.search_beams, 1), config.num_samples]
        if config.reference_sampling is not None:
            samplings.append(Sampling(config.reference_sampling or settings))
            counts.append(config.num_references or config.num_samples)
        kinds = np.repeat(np.arange(len(counts)), counts)
        streams = kinds * _REFERENCE_STREAMS + np.concatenate([np.arange(count) for count in counts])
        return Plan(config.search_beams if config.search_beams > 1 else 0, samplings, kinds, streams)

    def _sources(self, job: Job) -> Sequence[str | None]:
        sources: Sequence[str | None] = [None] * len(job.prompts)
        if "sources" in job.call.asked:
            sources = as_texts("sources", job.call.asked["sources"])
            if len(sources) != len(job.prompts):
                raise ValueError(f"got {len(sources)} sources for {len(job.prompts)} inputs")
        elif self.metric.needs_source and job.reads_text:
            # Marian has a second tokenizer for the source side.
            options = {"use_source_tokenizer": True} if hasattr(self.tokenizer, "spm_source") else {}
            sources = [self.tokenizer.decode(ids.tolist(), skip_special_tokens=True, **options) for ids in job.inputs]
        self.strategy.check(self.metric, sources[0])
        return sources

    def _samples(self, drafts: list[Draft]) -> Samples:
        distinct = list(dict.fromkeys(draft.tokens for draft in drafts))
        # M2M100's tokenizer does not always count its language tokens as special.
        languages = set(getattr(self.tokenizer, "lang_code_to_id", {}).values())
        words = [list(tokens[tokens[0] in languages :]) for tokens in distinct]
        texts = dict(zip(distinct, self.tokenizer.batch_decode(words, skip_special_tokens=True)))
        return Samples(*map(list, zip(*((texts[d.tokens], d.logprob, len(d.tokens), d.cut_off) for d in drafts))))


def _sequences(job: Job, drafts: list[Draft]) -> Tensor:
    """The drafts after their prompts, padded on the right."""
    length, pad = max(len(draft.tokens) for draft in drafts), int(job.config._pad_token_tensor or 0)
    tokens = job.prompts.new_tensor([draft.tokens + (pad,) * (length - len(draft.tokens)) for draft in drafts])
    return torch.cat([job.prompts.repeat_interleave(len(drafts) // len(job.prompts), dim=0), tokens], dim=1)
