"""Runs a language model token by token. As a program, it times that on the CPU, with ndgraph or ONNX Runtime."""

import argparse
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import program
from onnxruntime_bench import open_session
from safetensors.numpy import load_file

Run = Callable[[Mapping[str, Any]], Mapping[str, Any]]


def generate(
    run: Run, prompt: np.ndarray, tokens: np.ndarray, empty_cache: Mapping[str, Any], is_carried: bool = False
) -> Iterator[Any]:
    """Gives the logits of the prompt, and then of each token.

    It reads the best next token, as a user would, but goes on with the given one, so that all contenders do the same.
    """
    cache, length = empty_cache, 0
    for ids in [prompt, *tokens.reshape(-1, 1, 1)]:
        length += ids.shape[1]
        outputs = run({"input_ids": ids, "attention_mask": np.ones((1, length), np.int64), **cache})
        fed_back = () if is_carried else empty_cache
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in fed_back}
        logits = outputs["logits"]
        del outputs
        logits[0, -1].argmax().item()
        yield logits
        del logits


def ndgraph_run(options: argparse.Namespace) -> Run:
    import ndgraph

    ndgraph.set_threads(options.threads)
    return ndgraph.load(options.model, device="cpu").run


def onnxruntime_run(options: argparse.Namespace) -> Run:
    session = open_session(options)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def main() -> None:
    runtimes = {"ndgraph": ndgraph_run, "onnxruntime": onnxruntime_run}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=runtimes)
    options = program.parse_options(parser)
    run, empty_cache = runtimes[options.runtime](options), load_file(options.inputs)
    prompt, tokens = empty_cache.pop("prompt"), empty_cache.pop("tokens")
    # These lengths do not come again.
    list(generate(run, prompt[:, :4], tokens[:2], empty_cache))
    steps = generate(run, prompt, tokens, empty_cache)
    next(steps)
    start = time.perf_counter()
    for _ in tokens:
        logits = next(steps)
    program.report(options, options.runtime, (time.perf_counter() - start) / len(tokens) * 1e3, [logits])


if __name__ == "__main__":
    main()
