"""Checks dodiff's answers on each workload, times it beside each peer, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import peer
import report
import stream_peer
import streams
import workloads
from report import OURS, Result

BUILD = Path(__file__).parents[3] / "build"
# The idle threads of the runner before may still be spinning.
PAUSE_SECONDS = 0.25
# jax_steps.py lacks many ops of the fine-tuned models.
PEERS_OF_GROUP = {"infer": list(peer.PEERS), "tune": ["PyTorch", "torch.compile"]}


def output_of(tool: str, *arguments: object) -> str:
    return subprocess.run(
        [BUILD / "bin" / tool, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def run_ours(folder: Path, *flags: object) -> Any:
    settings = json.loads((folder / "settings.json").read_text())
    model, data = folder / "model.onnx", folder / "input.npz"
    flags = (*flags, *(f"--wrt={name}" for name in settings["wrt"]), "--json")
    if settings["mode"] == "train":
        batches = "--batch-size", len(np.load(data)["x"]), "--no-shuffle"
        update = "--loss=out", "--updater=adam", "--lr", settings["rate"]
        return json.loads(output_of("graph-train", model, "--data", data, *batches, *update, *flags))
    gradients = ["--grad=out"] if settings["wrt"] else []
    return json.loads(output_of("graph-run", model, "--input", data, *gradients, *flags))


def check_ours(folder: Path) -> None:
    answer = np.load(folder / "answer.npy")
    if folder.name.startswith(("train", "tune")):
        losses = run_ours(folder, "--steps", len(answer))["losses"]
        np.testing.assert_allclose(losses, answer, rtol=0, atol=0.01 * np.ptp(answer))
    else:
        run_ours(folder, "--save", folder / "ours.npz")
        results = np.load(folder / "ours.npz")
        np.testing.assert_allclose(results.get("x-grad", results["out"]), answer, 0, 1e-3 * np.abs(answer).max())


class Peer:
    """A process that stays for all rounds. It starts with an empty cache of compiled code."""

    def __init__(self, name: str, folder: Path, threads: int, stack: ExitStack) -> None:
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())}
        command = [sys.executable, "-B", peer.__file__, name, str(folder), str(threads)]
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)
        )
        self.start = self.reply()

    def reply(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or sys.exit(f"this failed: {self.process.args!r}"))

    def median_ms(self, seconds: float) -> float:
        print(seconds, file=self.process.stdin, flush=True)
        median = float(self.reply())
        time.sleep(PAUSE_SECONDS)
        return median


def race(name: str, options: argparse.Namespace) -> Result:
    folder = BUILD / "workloads" / name
    if not (folder / "settings.json").exists():
        workloads.export(folder)
    check_ours(folder)
    names = PEERS_OF_GROUP.get(name.split("-")[0], ["PyTorch", "torch.compile", "JAX"])
    with ExitStack() as stack:
        peers = {each: Peer(each, folder, options.threads, stack) for each in names if re.search(options.only, each)}
        result = Result(name, {each: [] for each in [OURS, *peers]}, {each: peers[each].start for each in peers})
        for _ in range(options.rounds):
            for each, process in peers.items():
                result.times[each].append(process.median_ms(options.seconds))
            figures = run_ours(folder, "--threads", options.threads, "--bench", options.seconds)
            result.times[OURS].append(figures["median_ms"])
            result.starts[OURS] = figures | {"cold_ms": figures["load_ms"] + figures["compile_ms"]}
            result.one_thread.append(run_ours(folder, "--threads", 1, "--bench", options.seconds)["median_ms"])
    print(f"{name}: {result.ratio():.2f} times as fast as {result.fastest_peer()}", file=sys.stderr)
    return result


def race_stream(name: str, options: argparse.Namespace) -> Result:
    """Each runner is a new process in each round, so no size has been seen before."""
    folder = BUILD / "workloads" / name
    if not (folder / "settings.json").exists():
        streams.export(folder, BUILD / "bin/graph-convert")
    calls = sorted((folder / "calls").iterdir())
    carried = stream_peer.settings_of(folder)["carried"]

    def run(runner: str, *flags: object) -> Any:
        if runner != OURS:
            command = [sys.executable, "-B", stream_peer.__file__, runner, str(folder), str(options.threads)]
            return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        carry = (f"--carry={output}={target}" for output, target in carried.items())
        return json.loads(output_of("graph-run", folder / "model.onnx", "--series", *calls, *carry, *flags, "--json"))

    run(OURS, "--save", folder / "ours.npz")
    stream_peer.check(np.load(folder / "ours.npz")[f"{len(calls) - 1}/out"], folder)
    runners = [OURS, *(each for each in stream_peer.PEERS if re.search(options.only, each))]
    result = Result(name, {runner: [] for runner in runners}, {})
    for _ in range(options.rounds):
        for runner in runners:
            figures = run(runner, "--threads", options.threads)
            result.times[runner].append(figures["call_ms"])
            result.starts[runner] = figures | {"cold_ms": figures["load_ms"] + figures["compile_ms"]}
        result.one_thread.append(run(OURS, "--threads", 1)["call_ms"])
    print(f"{name}: {result.ratio():.2f} times as fast as {result.fastest_peer()}", file=sys.stderr)
    return result


def race_derivative(graph: Path, options: argparse.Namespace) -> Result:
    result = Result(graph.stem, {OURS: [], "JAX": []}, {})
    script = Path(__file__).with_name("derivatives.py")
    theirs = [sys.executable, "-B", str(script), graph.stem, str(graph.parent), str(options.seconds)]

    def run(*flags: object) -> Any:
        return json.loads(output_of("graph-run", graph, "--input", graph.with_suffix(".npz"), *flags, "--json"))

    for _ in range(options.rounds):
        result.times["JAX"].append(float(subprocess.run(theirs, stdout=subprocess.PIPE, check=True).stdout))
        result.times[OURS].append(run("--threads", options.threads, "--bench", options.seconds)["median_ms"])
        result.one_thread.append(run("--threads", 1, "--bench", options.seconds)["median_ms"])
    run("--save", graph.with_name("ours.npz"))
    answer = np.load(graph.with_suffix(".npy"))
    np.testing.assert_allclose(np.load(graph.with_name("ours.npz"))["out"], answer, 0, 1e-9 * np.abs(answer).max())
    return result


def race_derivatives(options: argparse.Namespace) -> list[Result]:
    folder = BUILD / "workloads" / "derivatives"
    folder.mkdir(parents=True, exist_ok=True)
    output_of("derivative-graphs", folder)
    graphs = [graph for graph in sorted(folder.glob("*.ddg")) if re.search(options.pattern, f"derivative-{graph.stem}")]
    return [race_derivative(graph, options) for graph in graphs]


def race_poisson(seconds: float) -> str:
    import jax_steps

    rows = []
    for points, ours in re.findall(r"(\d+) points +([\d.]+) ms", output_of("dodiff-bench", "poisson")):
        times = [peer.median_ms(step, seconds) for step in jax_steps.poisson_steps(int(points)).values()]
        rows.append([points, float(ours), *times, min(times) / float(ours)])
    return report.table(["Points", OURS, "JAX, reverse mode", "JAX, forward mode", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench --peers", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks workloads, or poisson")
    parser.add_argument("--only", default="", help="a regular expression that picks peers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="for each runner in each round")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="JAX always takes every core")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    options = parser.parse_args()
    results = [race(name, options) for name in workloads.WORKLOADS if re.search(options.pattern, name)]
    results += [race_stream(name, options) for name in streams.STREAMS if re.search(options.pattern, name)]
    if results:
        print(report.speed_table(results), report.start_table(results), sep="\n")
        if options.chart:
            options.chart.write_text(report.chart(results))
    if derivatives := race_derivatives(options):
        print(report.speed_table(derivatives))
    if re.search(options.pattern, "poisson"):
        print(race_poisson(options.seconds))


if __name__ == "__main__":
    main()
