"""Label looping against greedy decoding of one item at a time."""

import ndgraph
import numpy as np
import pytest
from ndgraph import ops

TOKENS, WIDTH = 6, 5


class Model:
    """A recurrent predictor whose state has its batch on axis 1, as PyTorch's do, and a joint."""

    def __init__(self, durations=(), blank=0, blank_bias=1.5):
        self.random, self.durations, self.blank = np.random.default_rng(0), durations, blank % TOKENS
        self.embedding, self.recurrence = (
            self.random.normal(size=(TOKENS, WIDTH)),
            self.random.normal(size=(WIDTH, WIDTH)),
        )
        self.weight, self.bias = (
            self.random.normal(size=(WIDTH, TOKENS + len(durations))),
            np.zeros(TOKENS + len(durations)),
        )
        self.bias[self.blank] = blank_bias

    def graphs(self, batch="batch"):
        predictor, joint = ndgraph.Graph(), ndgraph.Graph()
        labels, state = (
            predictor.input("labels", "int32", [batch]),
            predictor.input("f", "float64", [1, batch, WIDTH]),
        )
        following = ops.tanh(
            ops.gather(predictor.constant(self.embedding, "w"), labels) + state @ self.recurrence
        )
        predictor.outputs = [ops.squeeze(following, axes=[0]), following]
        f, g = (joint.input(name, "float64", [batch, WIDTH]) for name in "fg")
        joint.output(ops.tanh(f + g) @ joint.constant(self.weight, "w") + self.bias)
        return predictor, joint

    def decode(self, frames, max_symbols):
        state, written, t, repeats, score = np.tanh(self.embedding[self.blank]), [], 0, 0, 0.0
        while t < len(frames):
            scores = np.tanh(frames[t] + state) @ self.weight + self.bias
            label, duration = (
                scores[:TOKENS].argmax(),
                self.durations[scores[TOKENS:].argmax()] if self.durations else 0,
            )
            if label == self.blank:
                t += max(duration, 1)
                continue
            repeats = repeats + 1 if written and written[-1][1] == t else 1
            written.append((label, t, duration)[: 3 if self.durations else 2])
            state, score = np.tanh(self.embedding[label] + state @ self.recurrence), score + scores[label]
            t += duration or repeats >= max_symbols
        return written, score


def transcripts(outputs):
    columns = [
        np.asarray(outputs[name].to("cpu")) for name in ("labels", "frames", "durations") if name in outputs
    ]
    rows = list(zip(np.stack(columns, -1), outputs["lengths"].tolist(), strict=True))
    assert all((row[length:] == -1).all() for row, length in rows)
    return [[tuple(entry) for entry in row[:length]] for row, length in rows]


@pytest.mark.parametrize(
    "model, options, batch",
    [
        ({}, {}, "batch"),
        ({"blank": -1, "blank_bias": 3}, {"blank": -1, "window": 3}, None),
        ({"blank_bias": -9}, {"max_symbols": 2}, 4),
        (
            {"durations": [0, 1, 2, 4], "blank": -1},
            {"durations": [0, 1, 2, 4], "blank": -1, "max_symbols": 2},
            "batch",
        ),
    ],
)
def test_a_batch_is_decoded_as_its_items_are(device, model, options, batch):
    model = Model(**model)
    decoder = ndgraph.transducer_decoder(*model.graphs(batch), **options).compile(device)
    for frames, f_len in (30, [30, 0, 1, 17]), (30, [9, 30, 30, 2]), (30, [0, 0, 0, 0]), (0, [0, 0, 0, 0]):
        f = model.random.normal(size=(4, frames, WIDTH))
        f[np.arange(frames) >= np.array(f_len)[:, None]] = np.nan
        outputs = decoder.run({"f": f, "f_len": np.array(f_len)})
        expected = [
            model.decode(own[:length], options.get("max_symbols", 10))
            for own, length in zip(f, f_len, strict=True)
        ]
        assert transcripts(outputs) == [written for written, _ in expected]
        assert any(f_len) == any(written for written, _ in expected)
        np.testing.assert_allclose(outputs["scores"].tolist(), [score for _, score in expected], atol=1e-9)


@pytest.mark.parametrize("durations", [[], [0, 1, 7]])
def test_a_stream_goes_on_between_chunks_until_it_restarts(device, durations):
    model = Model(durations)
    decoder = ndgraph.transducer_decoder(*model.graphs(), durations=durations, streaming=True).compile(device)
    heard, written = [[], [], []], [[], [], []]
    for chunk in range(8):
        f, f_len = model.random.normal(size=(3, 5, WIDTH)), model.random.integers(0, 6, 3)
        feeds = {"f": f, "f_len": f_len}
        if chunk == 3:
            feeds["restart"], heard[1], written[1] = np.array([False, True, False]), [], []
        for item, entries in enumerate(transcripts(decoder.run(feeds))):
            heard[item].extend(f[item, : f_len[item]])
            written[item].extend(entries)
    assert all(written) and written == [model.decode(frames, 10)[0] for frames in heard]


def test_a_stream_of_one_item_does_not_go_on_as_several(device):
    model = Model()
    decoder = ndgraph.transducer_decoder(*model.graphs(), streaming=True).compile(device)
    f, f_len = model.random.normal(size=(3, 4, WIDTH)), np.full(3, 4)
    decoder.run({"f": f[:1], "f_len": f_len[:1]})
    with pytest.raises(ValueError, match="the stream's batch size has changed"):
        decoder.run({"f": f, "f_len": f_len})["lengths"].tolist()


def test_what_does_not_fit_is_refused(device):
    predictor, joint = Model().graphs()
    decoder = ndgraph.transducer_decoder(predictor, joint).compile(device)
    with pytest.raises(ValueError, match="`f_len` of item 1 is 4, but must be from 0 to 3"):
        decoder.run({"f": np.zeros((2, 3, WIDTH)), "f_len": np.array([3, 4])})["lengths"].tolist()
    for message, graphs, options in [
        ("the predictor has 2 inputs and 1 outputs", (joint, joint), {}),
        ("the joint has 2 inputs and 2 outputs", (predictor, predictor), {}),
        ("`blank` is 4, but the joint has 4 tokens", (predictor, joint), {"blank": 4, "durations": [0, 1]}),
        ("`max_symbols` is 0", (predictor, joint), {"max_symbols": 0}),
        ("`durations` cannot be -1", (predictor, joint), {"durations": [-1, 1]}),
    ]:
        with pytest.raises(ValueError, match=message):
            ndgraph.transducer_decoder(*graphs, **options)
