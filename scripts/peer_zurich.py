"""Times ZurichNLP's mbr with its fastest metric. Runs in its own environment, called by bench_generate.py."""

import json
import sys
import time

from transformers import AutoTokenizer, GenerationConfig, T5ForConditionalGeneration

from mbr import MBR, MBRConfig
from mbr.metrics.fastchrf import FastChrfMetricRunner

name, samples, prompts = json.load(sys.stdin)
model, tokenizer = MBR(T5ForConditionalGeneration).from_pretrained(name), AutoTokenizer.from_pretrained(name)
sampling = GenerationConfig.from_pretrained(
    name, do_sample=True, top_k=0, epsilon_cutoff=0.02, max_new_tokens=128
)
config = MBRConfig(num_samples=samples)
runner = FastChrfMetricRunner(config, tokenizer)


def seconds(batch_size):
    start = time.perf_counter()
    for first in range(0, len(prompts), batch_size):
        inputs = tokenizer(prompts[first : first + batch_size], return_tensors="pt", padding=True)
        model.generate(
            **inputs, generation_config=sampling, mbr_config=config, tokenizer=tokenizer, metric_runner=runner
        )
    return time.perf_counter() - start


print(json.dumps([seconds(1), seconds(len(prompts))]))
