"""Pretrained models from Hugging Face, and their exports, which are kept in build/models."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
import torchvision
import transformers
from torch.nn.functional import cross_entropy

from tools import BUILD

EXPORTERS = ["dynamo", "torchscript"]


@dataclass
class Network:
    """`free` gives the names of each input's free axes. `feeds` makes inputs of a batch size and a length."""

    name: str
    load: Callable[[], torch.nn.Module]
    feeds: Callable[[int, int], dict]
    free: dict
    outputs: list = field(default_factory=lambda: ["out"])


class Wrapper(torch.nn.Module):
    """Gives a network positional tensors as its inputs, and tensors as its outputs."""

    def __init__(self, net, call):
        super().__init__()
        self.net, self.call = net, call

    def forward(self, *inputs):
        return self.call(self.net, *inputs)


def export(network, exporter, fold_constants=True):
    path = BUILD / "models" / f"{network.name}-{exporter}{'' if fold_constants else '-unfolded'}" / "model.onnx"
    if path.exists():
        return path
    draft = path.parent.with_suffix(".part")
    draft.mkdir(parents=True, exist_ok=True)
    feeds = network.feeds(2, 6)
    if exporter == "dynamo":
        options = {"dynamic_shapes": (tuple(network.free[name] for name in feeds),)}
    else:
        options = {"dynamic_axes": network.free, "dynamo": False, "do_constant_folding": fold_constants}
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    model = network.load().eval()
    torch.onnx.export(
        model, inputs, draft / path.name, input_names=list(feeds), output_names=network.outputs, **options
    )
    draft.rename(path.parent)
    return path


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(batch, length):
    return np.random.default_rng(0).integers(1000, 20000, (batch, length))


def sentences(batch, length):
    """The first is padded."""
    mask = np.ones((batch, length), np.int64)
    mask[0, length // 2 :] = 0
    return {"input_ids": tokens(batch, length), "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def classifier(name):
    return Wrapper(transformers.AutoModelForImageClassification.from_pretrained(name), lambda net, x: net(x).logits)


RESNET50 = Network(
    "resnet50",
    lambda: classifier("microsoft/resnet-50"),
    lambda batch, length: {"x": normal(batch, 3, 16 * length, 15 * length)},
    {"x": {0: "batch", 2: "height", 3: "width"}},
)

VIT = Network(
    "vit",
    lambda: classifier("google/vit-base-patch16-224"),
    lambda batch, _: {"x": normal(batch, 3, 224, 224)},
    {"x": {0: "batch"}},
)

WHISPER_ENCODER = Network(
    "whisper-tiny-encoder",
    lambda: Wrapper(
        transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder,
        lambda net, x: net(x).last_hidden_state,
    ),
    lambda batch, _: {"x": normal(batch, 80, 3000)},
    {"x": {0: "batch"}},
)

GPT2_NAME = "distilbert/distilgpt2"
CACHE_NAMES = [f"{part}{layer}" for layer in range(6) for part in ("key", "value")]


def decode_step(net, ids, positions, mask, *past):
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    result = net(ids, position_ids=positions, attention_mask=mask, past_key_values=cache)
    return result.logits, *(part for layer in result.past_key_values.layers for part in (layer.keys, layer.values))


def positions_and_mask(ids, past):
    batch, length = ids.shape
    seen = past[0].shape[2]
    return np.tile(np.arange(seen, seen + length), (batch, 1)), np.ones((batch, seen + length), np.int64)


def decoder_feeds(ids, past):
    positions, mask = positions_and_mask(ids, past)
    return {"ids": ids, "positions": positions, "mask": mask} | dict(zip(CACHE_NAMES, past, strict=True))


GPT2_WITH_CACHE = Network(
    "distilgpt2-with-cache",
    lambda: Wrapper(transformers.GPT2LMHeadModel.from_pretrained(GPT2_NAME), decode_step),
    lambda batch, length: decoder_feeds(tokens(batch, length), [normal(batch, 12, 3, 64) for _ in CACHE_NAMES]),
    {"ids": {0: "batch", 1: "length"}, "positions": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "total"}}
    | {name: {0: "batch", 2: "past"} for name in CACHE_NAMES},
    ["logits"] + [f"next_{name}" for name in CACHE_NAMES],
)


SMOLLM_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM_CACHES = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]
SMOLLM_INPUTS = ["input_ids", "position_ids", "attention_mask", *(f"past_key_values.{name}" for name in SMOLLM_CACHES)]


def smollm_feeds(ids, past):
    return dict(zip(SMOLLM_INPUTS, [ids, *positions_and_mask(ids, past), *past], strict=True))


SMOLLM_WITH_CACHE = Network(
    "smollm2-with-cache",
    lambda: Wrapper(transformers.AutoModelForCausalLM.from_pretrained(SMOLLM_NAME, dtype=torch.float32), decode_step),
    lambda batch, length: smollm_feeds(tokens(batch, length), [normal(batch, 3, 5, 64) for _ in SMOLLM_CACHES]),
    {name: {0: "batch", 2: "past"} for name in SMOLLM_INPUTS}
    | {name: {0: "batch", 1: size} for name, size in zip(SMOLLM_INPUTS, ["length", "length", "total"], strict=False)},
    ["logits", *(f"present.{name}" for name in SMOLLM_CACHES)],
)


def with_loss(build, loss):
    """The exporter would merge parameters that hold equal values, so all get some noise."""
    torch.manual_seed(0)
    model = Wrapper(build(), loss)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 1e-3 * torch.randn_like(parameter)
    return model


def encoder_loss(net, ids, mask, types):
    return net(ids, attention_mask=mask, token_type_ids=types).pooler_output.square().sum()


def next_token_loss(net, ids):
    logits = net(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
    return cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


WITH_LOSSES = [
    Network(
        "resnet18-loss",
        lambda: with_loss(torchvision.models.resnet18, lambda net, x, labels: cross_entropy(net(x), labels)),
        lambda batch, length: {"x": normal(batch, 3, 10 * length, 9 * length), "labels": np.arange(batch)},
        {"x": {0: "batch", 2: "height", 3: "width"}, "labels": {0: "batch"}},
        ["loss"],
    ),
    Network(
        "minilm-loss",
        lambda: with_loss(
            lambda: transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), encoder_loss
        ),
        sentences,
        {name: {0: "batch", 1: "length"} for name in sentences(1, 1)},
        ["loss"],
    ),
    Network(
        "distilgpt2-loss",
        lambda: with_loss(lambda: transformers.GPT2LMHeadModel.from_pretrained(GPT2_NAME), next_token_loss),
        lambda batch, length: {"ids": tokens(batch, length)},
        {"ids": {0: "batch", 1: "length"}},
        ["loss"],
    ),
    Network(
        "lstm-loss",
        lambda: with_loss(lambda: torch.nn.LSTM(24, 64, num_layers=2), lambda net, x: net(x)[0].square().sum()),
        lambda batch, length: {"x": normal(length, batch, 24)},
        {"x": {0: "length", 1: "batch"}},
        ["loss"],
    ),
]
