"""Sum up an article in three different ways, the best first: python examples/summarise.py article.txt"""

import sys
from pathlib import Path

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from mbr import MBR, MBRConfig

tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
model = MBR(AutoModelForSeq2SeqLM).from_pretrained("google/flan-t5-small")
inputs = tokenizer("Summarize: " + Path(sys.argv[1]).read_text("utf-8-sig"), return_tensors="pt")

# Summaries vary more than translations, so compare their words, in any order.
config = MBRConfig(num_samples=32, metric="rouge1", strategy="diverse", seed=0)
ids = model.generate(**inputs, mbr_config=config, tokenizer=tokenizer, num_return_sequences=3, max_new_tokens=96)
print(*tokenizer.batch_decode(ids, skip_special_tokens=True), sep="\n")
