"""Work whose shapes change from call to call, through the Python package: requests to BERT, and generating text.

Each request's inputs start on the host, and its answer ends there. Kernels are compiled beforehand, on other lengths.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import model_files as files
import numpy as np
import torch
from generation import generate
from model_files import LLAMA, Size, architectures, exports, zoo
from workload import Captured, Peer, Program, Requests, Workload, compiled

Form = Callable[[Callable[..., object]], Callable[..., object]]
FORMS: dict[str, Form] = {"eager + graph": lambda function: function, "torch.compile + graph": compiled}

BUCKET = 64
PROMPT, TOKENS = 512, 128


def bert() -> Workload:
    possible = range(8, 257)
    lengths = np.random.default_rng(0).choice(possible, 300).tolist()
    module = functools.cache(lambda: files.BERT.module().cuda())

    def ours() -> Iterator[object]:
        import ndgraph

        model, requests = ndgraph.load(files.BERT.file(), device="cuda"), [zoo.tokens(1, n) for n in lengths]

        def answer(feeds: zoo.Feeds) -> np.ndarray:
            [states] = model.run(feeds).values()
            return np.asarray(states)

        for length in sorted(set(possible) - set(lengths))[::4]:
            answer(zoo.tokens(1, length))
        yield None
        yield None
        yield from map(answer, requests)

    def padded(form: Form) -> Iterator[object]:
        """There is a CUDA graph for each multiple of the bucket."""
        run, requests = torch.no_grad()(form(module())), [zoo.tokens(1, length) for length in lengths]
        sizes = range(BUCKET, possible.stop, BUCKET)
        inputs = [torch.ones(3, 1, size, dtype=torch.int64, device="cuda") for size in sizes]
        for feeds in inputs:
            run(*feeds)
        yield None
        graphs = [Captured(run) for _ in sizes]
        outputs: list[Any] = [graph.capture(*feeds) for graph, feeds in zip(graphs, inputs, strict=True)]
        for graph in graphs:
            graph()
        torch.cuda.synchronize()
        yield None
        for request, length in zip(requests, lengths, strict=True):
            bucket = (length - 1) // BUCKET
            staged = np.zeros(inputs[bucket].shape, np.int64)
            staged[..., :length] = list(request.values())
            inputs[bucket].copy_(torch.from_numpy(staged))
            graphs[bucket]()
            yield outputs[bucket][:, :length].cpu()

    peers = {name: Requests(functools.partial(padded, form)) for name, form in FORMS.items()}
    name = "BERT-base, each of 300 requests of 8 to 256 tokens"
    return Workload(name, files.BERT.file, dict, peers, 1.25, ours=Requests(ours), preparation_seconds=150)


def empty_cache(sizes: Size, dtype: type[np.floating[Any]]) -> zoo.Feeds:
    layers, heads, width = sizes
    names = exports.cache_names("past_key_values", layers)
    return {name: np.zeros((1, heads, 0, width), dtype) for name in names}


def llama(is_carried: bool) -> Workload:
    sizes = LLAMA["num_hidden_layers"], LLAMA["num_key_value_heads"], LLAMA["head_dim"]
    text = np.random.default_rng(0).integers(0, LLAMA["vocab_size"], (1, 2 * PROMPT))
    prompt, tokens = text[:, :PROMPT], text[0, PROMPT : PROMPT + TOKENS]
    module = functools.cache(files.llama)

    def file() -> Path:
        return files.cached_file("llama-cached-random-f16", files.llama, sizes, np.float16)

    def ours() -> Iterator[object]:
        import ndgraph

        graph, empty = ndgraph.Graph.load(file()), empty_cache(sizes, np.float16)
        for name in empty if is_carried else []:
            graph.carry(name.replace("past_key_values", "present"), name)
        run = graph.compile("cuda").run
        del graph
        for length in [PROMPT - 32, PROMPT + TOKENS + 32]:
            list(generate(run, text[:, :length], tokens[:4], empty, is_carried))
        yield None
        steps = generate(run, prompt, tokens, empty, is_carried)
        next(steps)
        yield None
        yield from steps

    def with_fixed_cache(form: Form) -> Iterator[object]:
        from transformers import StaticCache

        model, token = module(), torch.zeros(1, 1, dtype=torch.int64, device="cuda")
        cache = StaticCache(config=model.config, max_cache_len=PROMPT + TOKENS)

        def forward(ids: torch.Tensor) -> object:
            return model(ids, past_key_values=cache).logits

        step = Captured(form(forward))
        forward(torch.from_numpy(prompt).cuda())
        step(token)
        yield None
        logits: Any = step.capture(token)
        step()
        cache.reset()
        forward(torch.from_numpy(prompt).cuda())
        torch.cuda.synchronize()
        yield None
        for next_token in tokens.tolist():
            token.fill_(next_token)
            step()
            logits[0, -1].argmax().item()
            yield logits

    peers = {name: Requests(functools.partial(with_fixed_cache, form)) for name, form in FORMS.items()}
    name = f"Llama, each of {TOKENS} tokens after {PROMPT}, " + (
        "with carry" if is_carried else "fed back by hand"
    )
    return Workload(name, file, dict, peers, 1.3, ours=Requests(ours), preparation_seconds=140)


def smollm() -> Workload:
    sizes, prompt, tokens = (30, 3, 64), 64, 64

    def file() -> Path:
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        build = functools.partial(architectures.published, "LlamaForCausalLM", name, False)
        return files.cached_file("smollm2-cached", lambda: build().float(), sizes, np.float32)

    def inputs() -> dict[str, torch.Tensor]:
        cache = {name: torch.from_numpy(array) for name, array in empty_cache(sizes, np.float32).items()}
        return {"prompt": torch.randint(1000, [1, prompt]), "tokens": torch.randint(1000, [tokens]), **cache}

    def program(runtime: str) -> Program:
        return Program([sys.executable, str(files.BENCHES / "generation.py"), runtime])

    peers: dict[str, Peer] = {"ONNX Runtime": program("onnxruntime")}
    name = f"SmolLM2-135M, each of {tokens} tokens after {prompt}, fed back by hand"
    return Workload(name, file, inputs, peers, 1.25, ours=program("ndgraph"))


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield from [bert(), llama(is_carried=True), llama(is_carried=False)]
    else:
        yield smollm()
