"""Ask a chat model, and get the answer that its others agree with most: python examples/chat.py 'A question?'"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

from mbr import MBRConfig, MBRGenerator

tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
messages = [{"role": "user", "content": sys.argv[1]}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")

generator = MBRGenerator(tokenizer, MBRConfig(num_samples=16, seed=0))
output = model.generate(**inputs, custom_generate=generator, max_new_tokens=128, return_dict_in_generate=True)
best = output.selections[0]
print(f"{best.text}\n\nMean chrF against all {len(output.candidates[0])} answers: {best.score:.0f}")
