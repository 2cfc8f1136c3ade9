"""The workloads of the race. Each is defined in PyTorch, and exported as ONNX for dodiff and the other peers."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional

LEARNING_RATE = 1e-4
CHECKED_STEPS = 4


@dataclass
class Workload:
    model: nn.Module
    inputs: dict[str, Tensor]


class Formula(nn.Module):
    """A function of some layers and the inputs, as a module."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*self.layers, *inputs)


def seed_chain() -> Workload:
    def chain(x: Tensor, y: Tensor) -> Tensor:
        a = torch.atanh(torch.atan(x) * 0.5) + torch.tan(x * 0.25)
        b = torch.log(torch.sqrt(y) + 1.0) * torch.pow(y, x)
        return (functional.elu(a - b) + 2.0 / (y + a * a)).mean()

    return Workload(Formula(chain), {"x": torch.rand(1 << 20) * 2 - 1, "y": torch.rand(1 << 20) + 0.5})


def cheap_chain() -> Workload:
    def chain(x: Tensor, y: Tensor, bias: Tensor) -> Tensor:
        a = torch.relu(x * 1.5 + bias) - y
        b = a * a * 0.5 + torch.abs(y - x) * bias
        return torch.where(b > 1.0, b - 0.5, b * b * 0.5).sum(dim=1).mean()

    inputs = {"x": torch.randn(1024, 1024), "y": torch.randn(1024, 1024), "bias": torch.randn(1024)}
    return Workload(Formula(chain), inputs)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        parts = (project(x).view(batch, length, self.heads, -1).transpose(1, 2) for project in self.projections)
        mixed = functional.scaled_dot_product_attention(*parts).transpose(1, 2).reshape(batch, length, width)
        x = self.norms[0](x + self.merge(mixed))
        return self.norms[1](x + self.feed_forward(x))


def encoder(layers: int, width: int, heads: int) -> nn.Module:
    return nn.Sequential(*(EncoderLayer(width, heads) for _ in range(layers)))


def perceptron(*widths: int) -> nn.Module:
    return nn.Sequential(*[layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())][:-1])


def convnet() -> nn.Module:
    stages = [nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 32), (32, 64))]
    return nn.Sequential(*stages, nn.Flatten(), perceptron(64 * 7 * 7, 128, 10))


def sentence_classifier() -> nn.Module:
    return Formula(lambda body, head, x: head(body(x).mean(dim=1)), encoder(2, 256, 4), nn.Linear(256, 10))


class LowRank(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)

    def forward(self, x: Tensor) -> Any:
        return self.base(x) + 2.0 * self.up(self.down(x))


def lora_decoder() -> nn.Module:
    """Six frozen layers of SmolLM2-135M's sizes, with adapters on the queries and values."""
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 6}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3)
    decoder = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for layer in decoder.model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = LowRank(attention.q_proj, 8), LowRank(attention.v_proj, 8)
    return Formula(lambda net, x: net(x, torch.ones_like(x), use_cache=False).logits.flatten(0, 1), decoder)


def text_classifier() -> nn.Module:
    """MiniLM's sizes, with its embeddings and a padding mask."""
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
    bert = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes, num_labels=10))
    return Formula(lambda net, x: net(x, attention_mask=(x > 3000).long()).logits, bert)


def recurrent_classifier() -> nn.Module:
    layers = nn.LSTM(40, 256, num_layers=2, batch_first=True), nn.Linear(256, 10)
    return Formula(lambda lstm, head, x: head(lstm(x)[0][:, -1]), *layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(channels: int, filters: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(channels, filters, 3, padding=1), nn.GroupNorm(4, filters), nn.SiLU())

        self.top, self.middle, self.bottom = block(3, 24), block(24, 48), block(48, 96)
        self.rise, self.lower, self.upper = nn.ConvTranspose2d(96, 48, 2, 2), block(96, 48), block(72, 24)
        self.head = nn.Conv2d(24, 10, 1)

    def forward(self, x: Tensor) -> Any:
        top = self.top(x)
        middle = self.middle(functional.max_pool2d(top, 2))
        risen = self.rise(self.bottom(functional.avg_pool2d(middle, 2)))
        resized = functional.interpolate(self.lower(torch.cat([risen, middle], 1)), scale_factor=2.0, mode="bilinear")
        return self.head(self.upper(torch.cat([resized, top], 1)))


class GraphNet(nn.Module):
    """Three rounds of message passing along random edges."""

    senders: Tensor
    receivers: Tensor

    def __init__(self, nodes: int, edges: int, width: int) -> None:
        super().__init__()
        self.register_buffer("senders", torch.randint(nodes, (edges,)))
        self.register_buffer("receivers", torch.randint(nodes, (edges, 1)))
        self.layers, self.head = nn.ModuleList(nn.Linear(width, width) for _ in range(3)), nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Any:
        for layer in self.layers:
            messages = layer(x)[self.senders]
            x = torch.relu(x + 0.1 * torch.zeros_like(x).scatter_add(0, self.receivers.expand_as(messages), messages))
        return self.head(x)


def inference(net: nn.Module, *shape: int) -> Workload:
    """Batch norms get the statistics of a real batch, so that activations neither vanish nor explode."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        net.train()(torch.randn(4, *shape[1:]))
    return Workload(net, {"x": torch.randn(shape)})


def classifying(net: nn.Module, x: Tensor, *labels: int) -> Workload:
    loss = Formula(lambda net, x, label: functional.cross_entropy(net(x), label), net)
    return Workload(loss, {"x": x, "label": torch.randint(10, labels)})


def training(net: nn.Module, *shape: int) -> Workload:
    return classifying(net, inference(net, *shape).inputs["x"], shape[0])


def language_modelling(net: nn.Module, x: Tensor) -> Workload:
    loss = Formula(lambda net, x, label: functional.cross_entropy(net(x), label.flatten()), net)
    return Workload(loss, {"x": x, "label": torch.randint(10, x.shape)})


# A name begins with what is timed: "grad" for a value and its gradients by the inputs, "train" for a step of Adam,
# "infer" for the forward run. "tune" is a step of Adam too, on the kinds of model that are often fine-tuned.
WORKLOADS: dict[str, Callable[[], Workload]] = {
    "grad-seed-chain": seed_chain,
    "grad-cheap-chain": cheap_chain,
    "train-mlp-small": lambda: training(perceptron(64, 128, 64, 10), 32, 64),
    "train-mlp": lambda: training(perceptron(784, 512, 256, 10), 128, 784),
    "train-convnet": lambda: training(convnet(), 64, 1, 28, 28),
    "train-encoder": lambda: training(sentence_classifier(), 8, 64, 256),
    "train-resnet18": lambda: training(torchvision.models.resnet18(num_classes=10), 8, 3, 128, 128),
    "infer-resnet50": lambda: inference(torchvision.models.resnet50(), 1, 3, 224, 224),
    "infer-mobilenet-v2": lambda: inference(torchvision.models.mobilenet_v2(), 1, 3, 224, 224),
    "infer-encoder": lambda: inference(encoder(6, 384, 12), 1, 128, 384),
    "tune-lora": lambda: language_modelling(lora_decoder(), torch.randint(49152, (2, 192))),
    "tune-minilm": lambda: classifying(text_classifier(), torch.randint(30000, (8, 48)), 8),
    "tune-mobilenet-v3": lambda: training(torchvision.models.mobilenet_v3_small(num_classes=10), 16, 3, 128, 128),
    "tune-lstm": lambda: training(recurrent_classifier(), 32, 60, 40),
    "tune-unet": lambda: classifying(UNet(), torch.randn(4, 3, 96, 96), 4, 96, 96),
    "tune-graph-net": lambda: classifying(GraphNet(10000, 80000, 64), torch.randn(10000, 64), 10000),
}


def build(name: str) -> Workload:
    """Batch norms keep their statistics, as in fine-tuning. The noise keeps the exporter from merging parameters."""
    torch.manual_seed(0)
    workload = WORKLOADS[name]()
    with torch.no_grad():
        for parameter in workload.model.eval().parameters():
            parameter += 1e-3 * torch.randn_like(parameter)
    return workload


def answer(name: str) -> np.ndarray:
    """In f64: the output, the gradient by x, or the losses of the first steps."""
    workload = build(name)
    model = workload.model.double()
    inputs = [x.double().requires_grad_() if x.is_floating_point() else x for x in workload.inputs.values()]
    if name.startswith("infer"):
        return model(*inputs).detach().numpy()
    if name.startswith("grad"):
        return torch.autograd.grad(model(*inputs), inputs[0])[0].numpy()
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE), []
    for _ in range(CHECKED_STEPS):
        optimizer.zero_grad()
        losses.append(model(*inputs))
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach().numpy()


def export(folder: Path) -> None:
    """Writes model.onnx, input.npz, answer.npy and, last, settings.json for the workload of the folder's name."""
    workload, mode = build(folder.name), folder.name.split("-")[0].replace("tune", "train")
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.register_custom_op_symbolic("aten::atanh", lambda graph, x: graph.op("Atanh", x), 20)
        torch.onnx.export(
            workload.model,
            tuple(workload.inputs.values()),
            folder / "model.onnx",
            input_names=list(workload.inputs),
            output_names=["out"],
            opset_version=20,
            do_constant_folding=mode == "infer",
            dynamo=False,
        )
    np.savez(folder / "input.npz", **{name: x.numpy() for name, x in workload.inputs.items()})
    np.save(folder / "answer.npy", answer(folder.name))
    trained = [name for name, parameter in workload.model.named_parameters() if parameter.requires_grad]
    wrt = {"infer": [], "grad": list(workload.inputs), "train": trained}[mode]
    (folder / "settings.json").write_text(json.dumps({"mode": mode, "wrt": wrt, "rate": LEARNING_RATE}))
