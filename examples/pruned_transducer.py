"""Trains a tiny transducer with the pruned loss on made-up speech, and decodes it. Give it `cuda` to use a GPU."""

import sys

import ndgraph
import torch
from ndgraph import ops
from ndgraph.torch import (
    PrunedTransducerLoss,
    SimpleTransducerLoss,
    transducer_prune_gather,
    transducer_prune_ranges,
)
from torch import Tensor, nn

CLASSES, FEATURES, HIDDEN, BAND, STEPS = 9, 16, 64, 3, 400
device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
torch.set_default_device(device)
sounds = torch.randn(CLASSES, FEATURES)


def utterances(batch: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each label differs from the one before, and is heard through noise for two to four frames. Class 0 is the blank."""
    labels = 1 + torch.randint(1, CLASSES - 1, [batch, 8]).cumsum(1) % (CLASSES - 1)
    y_len, ends = torch.randint(3, 9, [batch]), torch.randint(2, 5, [batch, 8]).cumsum(1)
    spoken = (torch.arange(32)[:, None] >= ends[:, None, :-1]).sum(-1)
    audio = sounds[labels.gather(1, spoken)] + 0.3 * torch.randn(batch, 32, FEATURES)
    return audio, labels, ends[torch.arange(batch), y_len - 1], y_len


# The predictor sees only the last label. `to_am` and `to_lm` serve only to choose the band.
encoder, predictor, output = (
    nn.Linear(FEATURES, HIDDEN),
    nn.Embedding(CLASSES, HIDDEN),
    nn.Linear(HIDDEN, CLASSES),
)
to_am, to_lm = nn.Linear(HIDDEN, CLASSES), nn.Linear(HIDDEN, CLASSES)
optimizer = torch.optim.Adam(nn.ModuleList([encoder, predictor, output, to_am, to_lm]).parameters(), lr=1e-2)
simple_loss, pruned_loss = SimpleTransducerLoss(lm_scale=0.25), PrunedTransducerLoss()

for step in range(STEPS):
    audio, labels, f_len, y_len = utterances(16)
    f, g = encoder(audio), predictor(nn.functional.pad(labels, [1, 0]))
    simple, blank_occupancy, label_occupancy = simple_loss(to_am(f), to_lm(g), labels, f_len, y_len)
    starts = transducer_prune_ranges(blank_occupancy, label_occupancy, f_len, y_len, BAND)
    logits = output((f[:, :, None] + transducer_prune_gather(g, starts, BAND)).relu())
    pruned = pruned_loss(logits, labels, f_len, y_len, starts)
    # The bands mean little until the simple loss has learnt something.
    warmth = min(1, step / 100)
    optimizer.zero_grad()
    ((1 - 0.5 * warmth) * simple + (0.1 + 0.9 * warmth) * pruned).mean().backward()
    optimizer.step()
    if step % 100 == 99:
        print(f"step {step + 1}: simple loss {simple.mean():.2f}, pruned loss {pruned.mean():.2f}")

# Larger networks would come from torch.onnx.export and ndgraph.Graph.load.
predicting, joining = ndgraph.Graph(), ndgraph.Graph()
last_labels = predicting.input("labels", "int64", ["batch"])
predicting.output(ops.gather(predicting.constant(predictor.weight.detach().cpu()), last_labels))
hidden = ops.relu(
    joining.input("f", "float32", ["batch", HIDDEN]) + joining.input("g", "float32", ["batch", HIDDEN])
)
joining.output(ops.xw_plus_b(hidden, output.weight.detach().cpu().T, output.bias.detach().cpu()))
decoder = ndgraph.transducer_decoder(predicting, joining).compile(device)

audio, labels, f_len, y_len = utterances(100)
decoded = decoder.run({"f": encoder(audio).detach(), "f_len": f_len})
said = [row[:length] for row, length in zip(labels.tolist(), y_len.tolist(), strict=True)]
heard = [
    row[:length] for row, length in zip(decoded["labels"].tolist(), decoded["lengths"].tolist(), strict=True)
]
print(f"said {said[0]}, heard {heard[0]}")
print(
    f"{sum(one == other for one, other in zip(said, heard, strict=True))} of {len(said)} utterances are exactly right"
)
