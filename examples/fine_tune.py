"""Fine-tunes MiniLM to tell praise from complaint, negation included, and writes reviews.onnx."""

import ndgraph
import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

name, random = "Xenova/all-MiniLM-L6-v2", np.random.default_rng(0)
tokenize = AutoTokenizer.from_pretrained(name)
things = ["the soup", "our room", "this film", "the battery of my new phone", "the service at the front desk"]
words = {"great": 1, "lovely": 1, "really good": 1, "awful": 0, "dull": 0, "a waste of money": 0}
reviews = [
    (f"{t} was {'not ' * n}{w}", good ^ n) for t in things for w, good in words.items() for n in (0, 1)
]
samples = [zip(*(reviews[at] for at in random.choice(len(reviews), 8)), strict=True) for _ in range(100)]
batches = [{**tokenize(x, padding=True, return_tensors="np"), "labels": np.array(y)} for x, y in samples]

model = ndgraph.Graph.load(hf_hub_download(name, "onnx/model.onnx"))
first_token = ndgraph.ops.gather(model["last_hidden_state"], 0, axis=1)
model.output(first_token @ model.constant(np.zeros((384, 2), np.float32), "head"), "logits")
model.add_loss("cross_entropy", "logits", "labels")

trainer = ndgraph.Trainer(model, "adamw", lr=1e-4, schedule="linear", total_steps=len(batches), clip_norm=1)
trainer.fit(batches)
trainer.model().save("reviews.onnx")
