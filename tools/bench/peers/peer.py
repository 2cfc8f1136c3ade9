"""Runs one peer on one workload: peer.py PEER FOLDER THREADS.

It prints a line of JSON with the figures of a cold start. Then, for each number of seconds on stdin, it repeats the
step for that long and prints the median in ms.
"""

import ctypes
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Step = Callable[[], object]
Load = Callable[[], Step]


def for_torch(folder: Path, threads: int, is_compiled: bool = False) -> Load:
    import torch
    import workloads

    torch.set_num_threads(threads)
    workload = workloads.build(folder.name)
    model, inputs = workload.model, list(workload.inputs.values())
    if is_compiled:
        importlib.import_module("torch._inductor.config").freezing = folder.name.startswith("infer")  # type: ignore[attr-defined]
        model = torch.compile(model.to(memory_format=torch.channels_last))
    if folder.name.startswith("infer"):
        torch.set_grad_enabled(False)
        return lambda: lambda: model(*inputs).numpy()
    if folder.name.startswith("grad"):
        inputs = [x.requires_grad_() for x in inputs]
        return lambda: lambda: torch.autograd.grad(model(*inputs), inputs)[0].numpy()
    optimizer = torch.optim.Adam(model.parameters(), lr=workloads.LEARNING_RATE, fused=True)

    def step() -> object:
        optimizer.zero_grad()
        loss = model(*inputs)
        loss.backward()
        optimizer.step()
        return loss.item()

    return lambda: step


def for_jax(folder: Path, _threads: int) -> Load:
    import jax_steps

    return lambda: jax_steps.workload_step(folder)


def for_onnxruntime(folder: Path, threads: int) -> Load:
    import onnxruntime

    options, inputs = onnxruntime.SessionOptions(), dict(np.load(folder / "input.npz"))
    options.intra_op_num_threads = threads

    def load() -> Step:
        session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, inputs)[0]

    return load


def for_openvino(folder: Path, threads: int) -> Load:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    inputs = dict(np.load(folder / "input.npz"))

    def load() -> Step:
        request = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings).create_infer_request()
        return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    return load


# Each imports its library, which is not timed, and returns what loads the model.
PEERS: dict[str, Callable[[Path, int], Load]] = {
    "PyTorch": for_torch,
    "torch.compile": lambda folder, threads: for_torch(folder, threads, is_compiled=True),
    "JAX": for_jax,
    "ONNX Runtime": for_onnxruntime,
    "OpenVINO": for_openvino,
}


def median_ms(step: Step, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def peak_memory_mb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def keep_freed_pages() -> None:
    """So that a peer is not timed on page faults. It would inflate the peak memory, which is therefore read before."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def main() -> None:
    peer, folder, threads = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    load = PEERS[peer](folder, threads)
    start = time.perf_counter()
    step = load()
    loaded = time.perf_counter()
    first = np.array(step())
    figures = {"load_ms": 1e3 * (loaded - start), "cold_ms": 1e3 * (time.perf_counter() - start)}
    answer = np.load(folder / "answer.npy")
    expected = answer[0] if folder.name.startswith(("train", "tune")) else answer
    np.testing.assert_allclose(first, expected, rtol=0, atol=2e-3 * np.abs(expected).max())
    median_ms(step, 0)
    figures["peak_memory_mb"] = peak_memory_mb()
    keep_freed_pages()
    print(json.dumps(figures), flush=True)
    for seconds in sys.stdin:
        print(median_ms(step, float(seconds)), flush=True)


if __name__ == "__main__":
    main()
