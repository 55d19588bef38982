"""Checks that the greedy replies of examples/generate are those of transformers, over two turns.

python tests/models/chat.py FOLDER [--device cuda]

It needs the Python package, and exports SmolLM2-135M-Instruct to FOLDER unless it is there.
"""

import argparse
import sys
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from generate.chat import Chat
from generate.export import export

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_TOKENS = 40

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--device", default="cpu")
options = parser.parse_args()
if not (options.folder / "model.onnx").exists():
    export(options.folder, NAME)

chat, messages = Chat(options.folder, options.device, temperature=0), []
model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
for question in ["What is the capital of France?", "Tell me a story about it."]:
    messages.append({"role": "user", "content": question})
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    tokens = model.generate(**prompt, do_sample=False, max_new_tokens=MOST_TOKENS)[
        0, prompt["input_ids"].shape[1] :
    ]
    expected = [token for token in tokens.tolist() if token != tokenizer.eos_token_id]
    got = list(chat.reply(question, MOST_TOKENS))
    assert expected and got == expected, (tokenizer.decode(got), tokenizer.decode(expected))
    messages.append({"role": "assistant", "content": tokenizer.decode(got)})
    print(f"{len(got)} tokens agree: {messages[-1]['content']}")
