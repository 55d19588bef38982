"""A chat with SmolLM2-135M-Instruct, or with another model that takes ChatML. Each line that you type is a message.

python examples/generate/export.py smollm2
python examples/generate/chat.py smollm2 --device cuda
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ndgraph
import numpy as np
from ndgraph import ops
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

SYSTEM = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
END = "<|im_end|>"


class Chat:
    def __init__(self, folder: Path, device: str, temperature: float) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        graph = ndgraph.Graph.load(folder / "model.onnx")
        self.feeds: dict[str, object] = {}
        for name in graph.inputs:
            if name.startswith("past_key_values"):
                graph.carry(name.replace("past_key_values", "present"), name)
                past: Any = graph[name]
                self.feeds[name] = np.zeros((1, past.shape[1], 0, past.shape[3]), past.dtype)

        # The next token is chosen on the device, and stays there as the next run's input.
        logits = ops.gather(graph["logits"], -1, axis=1)
        if temperature > 0:
            token = ops.random_multinomial(logits / temperature)
        else:
            token = ops.argmax(logits, axes=[-1], keep_dims=True)
        graph.carry(token, "input_ids")
        graph.outputs = [token]
        self.model = graph.compile(device)
        self.seen = 0
        self.unseen = self.tokenizer.encode(SYSTEM).ids

    def reply(self, message: str, most_tokens: int) -> Iterator[int]:
        turn = f"{END}\n<|im_start|>user\n{message}{END}\n<|im_start|>assistant\n"
        tokens = self.unseen + self.tokenizer.encode(turn).ids
        self.feeds["input_ids"] = np.array([tokens])
        self.seen += len(tokens) - 1
        for _ in range(most_tokens):
            self.seen += 1
            [token] = self.model.run(
                {"attention_mask": np.ones((1, self.seen), np.int64), **self.feeds}
            ).values()
            self.feeds, self.unseen = {}, []
            if token.item() == self.tokenizer.token_to_id(END):
                break
            self.unseen = [token.item()]
            yield token.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds model.onnx and tokenizer.json")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--temperature", type=float, default=0.5, help="0 takes the likeliest token")
    parser.add_argument("--most-tokens", type=int, default=256, help="in one reply")
    options = parser.parse_args()
    chat = Chat(options.folder, options.device, options.temperature)
    print("> ", end="", flush=True)
    for line in sys.stdin:
        text = DecodeStream()
        for token in chat.reply(line.strip(), options.most_tokens):
            print(text.step(chat.tokenizer, token) or "", end="", flush=True)
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    main()
