"""Runs one peer through one stream: stream_peer.py PEER FOLDER THREADS. It prints the figures as graph-run does."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from peer import peak_memory_mb

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], list[np.ndarray]]
Load = Callable[[Path], Run]


def for_onnxruntime(threads: int) -> Load:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def load(model: Path) -> Run:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return lambda feeds: session.run(None, feeds)

    return load


def for_openvino(threads: int) -> Load:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}

    def load(model: Path) -> Run:
        request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
        return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())

    return load


PEERS = {"ONNX Runtime": for_onnxruntime, "OpenVINO": for_openvino}


def settings_of(folder: Path) -> Any:
    return json.loads((folder / "settings.json").read_text())


def check(result: np.ndarray, folder: Path) -> None:
    np.testing.assert_allclose(result, np.load(folder / "answer.npy"), rtol=0, atol=settings_of(folder)["tolerance"])


def play(run: Run, folder: Path, carried: dict[str, str]) -> tuple[np.ndarray, list[float]]:
    """Gives the last call's answer, and each call's time in ms."""
    times: list[float] = []
    states: Arrays = {}
    for file in sorted((folder / "calls").iterdir()):
        feeds = states | dict(np.load(file))
        start = time.perf_counter()
        result, *others = run(feeds)
        times.append(1e3 * (time.perf_counter() - start))
        states = dict(zip(carried.values(), others, strict=True))
    return result, times


def main() -> None:
    load, folder = PEERS[sys.argv[1]](int(sys.argv[3])), Path(sys.argv[2])
    start = time.perf_counter()
    run = load(folder / "model.onnx")
    load_ms = 1e3 * (time.perf_counter() - start)
    result, times = play(run, folder, settings_of(folder)["carried"])
    figures = {"load_ms": load_ms, "compile_ms": times[0], "call_ms": np.mean(times[1:])}
    print(json.dumps(figures | {"peak_memory_mb": peak_memory_mb()}))
    check(result, folder)


if __name__ == "__main__":
    main()
