import threading
from concurrent.futures import ThreadPoolExecutor

import ndgraph
import numpy as np
import pytest
from conftest import same
from ndgraph import ops
from numpy.testing import assert_allclose

WIDTH = 64
WEIGHTS = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 8
EMPTY = np.zeros((1, 2, 0, WIDTH // 2), np.float32)


def decoder(is_carried=True):
    """One token attends to itself and to all before it."""
    graph = ndgraph.Graph()
    past = graph.input("past", "float32", [1, 2, None, WIDTH // 2])
    new = ops.reshape(graph.input("x", "float32", [1, WIDTH]) @ WEIGHTS, shape=[1, 2, 1, WIDTH // 2])
    present = graph.output(ops.concat(past, new, axis=2), "present")
    graph.output(ops.attention(new, present, present), "y")
    return graph.carry(present, past) if is_carried else graph


def tokens(seed, count):
    return np.random.default_rng(seed).standard_normal((count, 1, WIDTH), np.float32)


def assert_is_last_of(outputs, text):
    cache = (text.astype(float) @ WEIGHTS).reshape(1, -1, 2, WIDTH // 2).swapaxes(1, 2)
    weights = np.exp(cache[:, :, -1:] @ cache.swapaxes(2, 3) / (WIDTH // 2) ** 0.5)
    assert_allclose(np.asarray(outputs["present"]), cache, atol=1e-5)
    assert_allclose(np.asarray(outputs["y"]), weights / weights.sum(-1, keepdims=True) @ cache, atol=1e-5)


def generate(model, text, past=EMPTY):
    for position, x in enumerate(text):
        yield model.run({"x": x} if position else {"x": x, "past": past})


def test_a_cache_outgrows_its_room_and_earlier_outputs_keep_their_values(device):
    text = tokens(1, 140)
    for length, outputs in enumerate(list(generate(decoder().compile(device), text)), 1):
        assert_is_last_of(outputs, text[:length])


def test_feeding_back_by_hand_gives_the_same_bits(device):
    text, by_hand, past = tokens(2, 70), decoder(is_carried=False).compile(device), EMPTY
    for x, carried in zip(text, generate(decoder().compile(device), text), strict=True):
        outputs = by_hand.run({"x": x, "past": past})
        past = outputs["present"]
        same(outputs["y"], carried["y"])


def test_threads_generate_at_once(device):
    model, threads = decoder().compile(device), 4
    in_step = threading.Barrier(threads, timeout=120)

    def converse(seed):
        all_outputs = []
        for outputs in generate(model, tokens(seed, 70)):
            all_outputs.append({name: np.asarray(array) for name, array in outputs.items()})
            in_step.wait()
        return all_outputs[-1]

    with ThreadPoolExecutor(threads) as pool:
        for seed, last in enumerate(pool.map(converse, range(threads))):
            assert_is_last_of(last, tokens(seed, 70))


def test_a_conversation_forks_to_another_thread(device):
    model, start, ours, theirs = decoder().compile(device), tokens(3, 5), tokens(4, 1), tokens(5, 3)
    *_, shared = generate(model, start)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(ValueError, match="past"):
            pool.submit(model.run, {"x": theirs[0]}).result()
        *_, forked = pool.submit(list, generate(model, theirs, shared["present"])).result()
    assert_is_last_of(model.run({"x": ours[0]}), np.concatenate([start, ours]))
    assert_is_last_of(forked, np.concatenate([start, theirs]))


def test_going_back_to_an_earlier_output_spoils_no_later_one(device):
    model, text, other = decoder().compile(device), tokens(6, 6), tokens(7, 3)
    outputs = list(generate(model, text))
    *_, retried = generate(model, other, outputs[2]["present"])
    assert_is_last_of(retried, np.concatenate([text[:3], other]))
    assert_is_last_of(outputs[-1], text)


def test_a_refused_run_leaves_the_state(device):
    model, text = decoder().compile(device), tokens(8, 3)
    list(generate(model, text[:2]))
    with pytest.raises(ValueError, match="`x`"):
        model.run({"x": text[2, :, 1:]})
    assert_is_last_of(model.run({"x": text[2]}), text)


def test_a_file_keeps_its_carries(device, tmp_path):
    decoder().save(tmp_path / "decoder.json")
    *_, last = generate(ndgraph.load(tmp_path / "decoder.json", device), tokens(9, 3))
    assert_is_last_of(last, tokens(9, 3))


def test_a_carry_needs_an_input_of_its_dtype():
    graph = decoder(is_carried=False)
    with pytest.raises(ValueError, match="`y`"):
        graph.carry("present", "y").compile()
    graph = decoder(is_carried=False)
    with pytest.raises(TypeError, match="int32"):
        graph.carry(ops.cast(graph["present"], dtype="int32"), "past").compile()
