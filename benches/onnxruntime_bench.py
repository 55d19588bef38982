"""What `ndgraph bench --json` does, with ONNX Runtime on the CPU."""

import argparse
from typing import Any

import program
from safetensors.numpy import load_file
from timing import median_ms


def open_session(options: argparse.Namespace) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    return onnxruntime.InferenceSession(options.model, settings, providers=["CPUExecutionProvider"])


def main() -> None:
    options = program.parse_options(argparse.ArgumentParser(description=__doc__))
    session, feeds = open_session(options), load_file(options.inputs)
    milliseconds = median_ms(lambda: session.run(None, feeds), lambda: None, options.seconds)
    program.report(options, "onnxruntime", milliseconds, session.run(None, feeds))


if __name__ == "__main__":
    main()
