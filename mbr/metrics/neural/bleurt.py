"""BLEURT (Sellam et al. 2020; Pu et al. 2021), from the checkpoints of bleurt-pytorch."""

from collections.abc import Sequence

import transformers as hf
from torch import Tensor

from mbr.metrics.neural.joint import JointMetric
from mbr.metrics.neural.pretrained import load_whole, loading
from mbr.metrics.neural.runner import Runner
from mbr.metrics.neural.texts import Ids, tokenize, warn_of_cut

_SIZES = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    *("hidden_act", "max_position_embeddings", "type_vocab_size", "layer_norm_eps", "pad_token_id"),
)


class BLEURT(JointMetric):
    def __init__(
        self, model: str = "lucadiliello/BLEURT-20", device: str | None = None, dtype: str = "float32"
    ) -> None:
        self.model, self.dtype, self.runner = model, dtype, Runner(device, dtype)
        with loading(model):
            stored = hf.PreTrainedConfig.get_config_dict(model)[0]
            if stored.get("model_type") != "bleurt":
                raise OSError("it has no config.json of the model type `bleurt`")
            sizes = {key: stored[key] for key in _SIZES if key in stored} | {"num_labels": 1}
            # A BERT with a projection after its embeddings is a RemBERT.
            if narrow := stored.get("embedding_size"):
                cls, config = (
                    hf.RemBertForSequenceClassification,
                    hf.RemBertConfig(input_embedding_size=narrow, **sizes),
                )
            else:
                cls, config = hf.BertForSequenceClassification, hf.BertConfig(**sizes)
            names = {
                r"^bleurt\.encoder\.embedding_projection": "rembert.encoder.embedding_hidden_mapping_in",
                r"^bleurt\.": f"{cls.base_model_prefix}.",
            }
            self.network = self.runner.place(load_whole(cls, model, model, config=config, key_mapping=names))
            pieces = hf.utils.cached_file(model, "spm.model", _raise_exceptions_for_missing_entries=False)
            self.tokenizer = (hf.DebertaV2Tokenizer if pieces else hf.BertTokenizer).from_pretrained(model)
        self.limit = min(config.max_position_embeddings, self.tokenizer.model_max_length)

    def judge(self, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str]) -> list[float]:
        pairs = zip(*(tokenize(self.tokenizer, texts, special=False) for texts in (references, hypotheses)))
        return self.runner.run([self._join(*pair) for pair in pairs], self.tokenizer.pad_token_id, self._read)

    def _join(self, reference: Ids, hypothesis: Ids) -> Ids:
        room = self.limit - 3
        if len(reference) + len(hypothesis) > room:  # the longer side gives way
            warn_of_cut("BLEURT", self.limit)
            hypothesis = hypothesis[: max(room // 2, room - len(reference))]
            reference = reference[: room - len(hypothesis)]
        # Negative ids mark the second segment, since a text may hold a separator of its own.
        second = (~i for i in (*hypothesis, self.tokenizer.sep_token_id))
        return (self.tokenizer.cls_token_id, *reference, self.tokenizer.sep_token_id, *second)

    def _read(self, ids: Tensor, mask: Tensor) -> list[float]:
        inputs = {"input_ids": ids.where(ids >= 0, ~ids), "token_type_ids": (ids < 0).long(), "attention_mask": mask}
        return self.network(**inputs).logits[:, 0].tolist()
