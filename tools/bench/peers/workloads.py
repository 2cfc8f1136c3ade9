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


def inference(net: nn.Module, *shape: int) -> Workload:
    """Batch norms get the statistics of a real batch, so that activations neither vanish nor explode."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        net.train()(torch.randn(4, *shape[1:]))
    return Workload(net, {"x": torch.randn(shape)})


def training(net: nn.Module, *shape: int) -> Workload:
    inputs = inference(net, *shape).inputs | {"label": torch.randint(10, shape[:1])}
    return Workload(Formula(lambda net, x, label: functional.cross_entropy(net(x), label), net), inputs)


# A name begins with what is timed: "grad" for a value and its gradients by the inputs, "train" for a step of Adam,
# "infer" for the forward run.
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
    workload, mode = build(folder.name), folder.name.split("-")[0]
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
    wrt = {"infer": [], "grad": list(workload.inputs), "train": list(dict(workload.model.named_parameters()))}[mode]
    (folder / "settings.json").write_text(json.dumps({"mode": mode, "wrt": wrt, "rate": LEARNING_RATE}))
