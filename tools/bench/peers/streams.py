"""Streams of calls whose sizes keep changing, as a server meets them. The first call of each warms up."""

import json
import subprocess
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import stream_peer
import torch
import torchvision
import transformers
from torch import Tensor, nn
from workloads import Formula, encoder, inference

Arrays = dict[str, np.ndarray]


@dataclass
class Stream:
    model: nn.Module
    calls: list[Arrays]
    free: dict[str, dict[int, str]]
    """The names of each input's free axes."""
    carried: dict[str, str] = field(default_factory=dict)
    """The input that each further output is fed to."""
    example: Arrays | None = None
    """What the model is traced on, if not the first call."""
    quantize: list[str] = field(default_factory=list)
    """What follows `graph-convert --quantize`. All runners get the quantized file."""


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def sentences() -> Stream:
    lengths = [256, *np.random.default_rng(0).permutation(np.arange(4, 128))]
    return Stream(encoder(6, 384, 12), [{"x": normal(1, length, 384)} for length in lengths], {"x": {1: "length"}})


def pictures() -> Stream:
    sides = [(320, 320), *np.random.default_rng(0).integers(128, 320, (20, 2))]
    net = inference(torchvision.models.resnet18(), 1, 3, 128, 128).model
    return Stream(net, [{"x": normal(1, 3, *side)} for side in sides], {"x": {2: "height", 3: "width"}})


def photos(net: nn.Module) -> Stream:
    return Stream(inference(net, 1, 3, 224, 224).model, [{"x": normal(1, 3, 224, 224)}] * 100, {})


def decoder(prompts: list[int], steps: int) -> Stream:
    """Llama's architecture at the size of SmolLM2-135M. It reads each prompt, and then takes `steps` single tokens."""
    layers, key_heads, features = 30, 3, 64
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "vocab_size": 49152}
    config = transformers.LlamaConfig.from_dict(sizes | {"num_hidden_layers": layers, "num_key_value_heads": key_heads})
    carried = {f"present.{index}": f"past.{index}" for index in range(2 * layers)}

    def step(net: nn.Module, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = net(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, logits_to_keep=1)
        return result.logits, *(part for each in result.past_key_values.layers for part in (each.keys, each.values))

    def call(seen: int, count: int) -> Arrays:
        positions = np.arange(seen, seen + count)[None]
        return {"ids": positions * 7 + 1, "mask": np.ones((1, seen + count), np.int64), "positions": positions}

    def with_cache(seen: int, count: int) -> Arrays:
        return call(seen, count) | dict.fromkeys(carried.values(), normal(1, key_heads, seen, features))

    calls = [with_cache(0, 17)]
    for prompt in prompts:
        calls += [with_cache(0, prompt), *(call(prompt + index, 1) for index in range(steps))]
    free = {"ids": {1: "length"}, "mask": {1: "total"}, "positions": {1: "length"}}
    free |= {name: {2: "past"} for name in carried.values()}
    return Stream(Formula(step, transformers.LlamaForCausalLM(config)), calls, free, carried, with_cache(3, 5))


STREAMS: dict[str, Callable[[], Stream]] = {
    "stream-encoder": sentences,
    "stream-resnet18": pictures,
    "stream-prefill": lambda: decoder([93, 260, 151, 40], 0),
    "stream-decode": lambda: decoder([24], 64),
    "quantized-encoder": lambda: replace(sentences(), quantize=["dynamic"]),
    "quantized-resnet50": lambda: replace(photos(torchvision.models.resnet50()), quantize=["static"]),
    "quantized-mobilenet-v2": lambda: replace(photos(torchvision.models.mobilenet_v2()), quantize=["static"]),
    "quantized-decode": lambda: replace(decoder([24], 64), quantize=["int4", "--round-inputs"]),
}


def quantize(folder: Path, converter: Path, stream: Stream, exact: np.ndarray) -> tuple[np.ndarray, float]:
    """Gives ONNX Runtime's answer on the quantized model, and how far quantization has moved that."""
    model = folder / "model.onnx"
    data = ["--data", folder / "calls/0000.npz"] if "static" in stream.quantize else []
    command = [converter, model, model, "--quantize", *stream.quantize, *data]
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    answer, _ = stream_peer.play(stream_peer.for_onnxruntime(1)(model), folder, stream.carried)
    return answer, float(np.abs(answer - exact).max())


def export(folder: Path, converter: Path) -> None:
    """Writes model.onnx, calls/*.npz, the last call's answer.npy and, last, settings.json."""
    torch.manual_seed(0)
    stream = STREAMS[folder.name]()
    (folder / "calls").mkdir(parents=True, exist_ok=True)
    model, example = stream.model.eval(), stream.example or stream.calls[0]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model,
            tuple(map(torch.from_numpy, example.values())),
            folder / "model.onnx",
            input_names=list(example),
            output_names=["out", *stream.carried],
            dynamic_axes=stream.free,
            opset_version=20,
            dynamo=False,
        )
        states: dict[str, Tensor] = {}
        for index, call in enumerate(stream.calls):
            np.savez(folder / f"calls/{index:04}.npz", allow_pickle=False, **call)
            feeds = states | {name: torch.from_numpy(array) for name, array in call.items()}
            results = model(*(feeds[name] for name in example))
            answer, *carried = results if stream.carried else [results]
            states = dict(zip(stream.carried.values(), carried, strict=True))
    answer, tolerance = answer.numpy(), 1e-3 * float(answer.abs().max())
    if stream.quantize:
        answer, tolerance = quantize(folder, converter, stream, answer)
    np.save(folder / "answer.npy", answer)
    (folder / "settings.json").write_text(json.dumps({"carried": stream.carried, "tolerance": tolerance}))
