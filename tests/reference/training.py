"""The first losses of examples/train, from the same data and weights, in float64."""

import json
import math
from pathlib import Path

import torch
import torch.nn.functional as F

BATCH, FRAMES, FEATURES, CLASSES, MOST_LABELS, CHANNELS, HIDDEN, KERNEL = 16, 48, 16, 11, 5, 32, 48, 5
torch.set_default_dtype(torch.float64)


class Random:
    def __init__(self, seed):
        self.state = seed

    def below(self, limit):
        bits = self.state = (self.state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return (bits ^ bits >> 31) % limit

    def uniform(self, *shape):
        return torch.tensor([self.below(2**16) / 2**15 - 1 for _ in range(math.prod(shape))]).reshape(shape)


def batch(seed):
    patterns, random = Random(0).uniform(CLASSES, FEATURES), Random(seed)
    x, labels, lengths = random.uniform(BATCH, FRAMES, FEATURES), [], []
    for recording in x:
        end = 0
        lengths.append(1 + random.below(MOST_LABELS))
        for _ in range(lengths[-1]):
            labels.append(1 + random.below(CLASSES - 1))
            start, end = end + 3, end + 7 + random.below(3)
            recording[start:end] += patterns[labels[-1]]
    return x, torch.tensor(labels), lengths


def initial(fan_in, *shape):
    return random.uniform(*shape) / math.sqrt(fan_in)


random = Random(2**40)
conv, dense = torch.nn.Conv1d(FEATURES, CHANNELS, KERNEL, 2, 2), torch.nn.Linear(2 * HIDDEN, CLASSES)
lstm = torch.nn.LSTM(CHANNELS, HIDDEN, batch_first=True, bidirectional=True)
with torch.no_grad():
    conv.weight.copy_(initial(KERNEL * FEATURES, KERNEL, FEATURES, CHANNELS).permute(2, 1, 0))
    conv.bias.copy_(initial(KERNEL * FEATURES, CHANNELS))
    for name, rows in [("weight_ih", [CHANNELS]), ("weight_hh", [HIDDEN]), ("bias_ih", [])]:
        for suffix in ("", "_reverse"):
            getattr(lstm, f"{name}_l0{suffix}").copy_(initial(HIDDEN, *rows, 4 * HIDDEN).t())
    for second_bias in (lstm.bias_hh_l0, lstm.bias_hh_l0_reverse):
        second_bias.zero_().requires_grad_(False)
    dense.weight.copy_(initial(2 * HIDDEN, 2 * HIDDEN, CLASSES).T)
    dense.bias.copy_(initial(2 * HIDDEN, CLASSES))

adam, losses = torch.optim.Adam([*conv.parameters(), *lstm.parameters(), *dense.parameters()], 0.01), []
for step in range(20):
    x, labels, lengths = batch(1 + step)
    logits = dense(lstm(conv(x.mT).relu().mT)[0]).transpose(0, 1)
    loss = F.ctc_loss(logits.log_softmax(-1), labels, [FRAMES // 2] * BATCH, lengths, reduction="none").mean()
    adam.zero_grad()
    loss.backward()
    adam.step()
    losses.append(loss.item())
(Path(__file__).parent / "files" / "training_losses.json").write_text(json.dumps(losses, indent=0) + "\n")
